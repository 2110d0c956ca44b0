//! The IAM policy that the operator needs, derived from the table of calls.

mod table;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use keelyard_cloud::{CallTable, OperatorPolicy};
use keelyard_model::cloud::{CloudFacts, CloudNames, aws_partition};
use keelyard_spec::{Location, Role, Spec};
use serde_json::{Value, json};

use crate::notes::DnsName;
use crate::settings_of;

/// A role's name keeps at least this much of the cluster's, however it is shortened.
const KEPT_PREFIX: usize = 40;

pub fn calls(spec: &Spec) -> CallTable {
    CallTable::new(table::TABLE, spec)
}

/// What an action is limited to. Each is a statement of the policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum StatementScope {
    Resources,
    Roles,
    ServiceLinkedRoles,
    DiscoveryBucket,
    DnsZone,
    DiskKeys,
}

impl StatementScope {
    fn of(action: &str) -> Self {
        match action.split_once(':').unwrap_or_default() {
            ("iam", "GetPolicy" | "ListRoles" | "SimulatePrincipalPolicy") => Self::Resources,
            ("iam", "CreateServiceLinkedRole") => Self::ServiceLinkedRoles,
            ("iam", _) => Self::Roles,
            ("s3", "GetAccountPublicAccessBlock") => Self::Resources,
            ("s3", _) => Self::DiscoveryBucket,
            ("route53", _) => Self::DnsZone,
            ("kms", _) => Self::DiskKeys,
            _ => Self::Resources,
        }
    }

    fn statement(self, spec: &Spec, region: &str, actions: &BTreeSet<&str>) -> Value {
        let partition = aws_partition(region);
        let mut statement = json!({"Sid": format!("{self:?}"), "Effect": "Allow", "Action": actions, "Resource": "*"});
        match self {
            Self::Resources => {}
            Self::Roles => {
                let prefix = role_prefix(spec);
                statement["Resource"] = json!([
                    format!("arn:{partition}:iam::*:role/{prefix}*"),
                    format!("arn:{partition}:iam::*:instance-profile/{prefix}*"),
                    format!("arn:{partition}:iam::*:oidc-provider/keelyard-oidc-*"),
                ]);
            }
            Self::ServiceLinkedRoles => {
                let services =
                    ["autoscaling", "elasticloadbalancing", "spot"].map(|name| format!("{name}.amazonaws.com"));
                statement["Condition"] = json!({"StringEquals": {"iam:AWSServiceName": services}});
            }
            Self::DiscoveryBucket => statement["Resource"] = json!(format!("arn:{partition}:s3:::keelyard-oidc-*")),
            Self::DnsZone => {
                let zone = DnsName::of(spec).map(|name| name.zone).unwrap_or_default();
                statement["Resource"] = json!(format!("arn:{partition}:route53:::hostedzone/{zone}"));
            }
            Self::DiskKeys => {
                statement["Condition"] = json!({"StringLike": {"kms:ViaService": format!("ec2.{region}.*")}})
            }
        }
        statement
    }
}

/// The prefix of the names of the cluster's roles and instance profiles, whatever the cluster's id is.
fn role_prefix(spec: &Spec) -> String {
    let names = CloudNames::new(spec, CloudFacts::PLACEHOLDER_ID);
    let [one, other] = [Role::ControlPlane, Role::Worker].map(|role| names.machine_role(role));
    let shared = one.chars().zip(other.chars()).take_while(|(left, right)| left == right);
    shared.map(|(letter, _)| letter).take(KEPT_PREFIX).collect()
}

/// The actions that the spec needs on every resource. IAM's simulator can evaluate these without knowing the cluster.
pub fn unscoped_actions(spec: &Spec) -> Vec<&'static str> {
    calls(spec)
        .permissions()
        .into_iter()
        .filter(|action| StatementScope::of(action) == StatementScope::Resources)
        .collect()
}

/// The buckets of state and backups are reached by another client than the cloud's, so the table lacks them.
fn bucket_statement(spec: &Spec, region: &str) -> Option<Value> {
    let mut resources = BTreeSet::new();
    for location in [&spec.state, &spec.backups.to] {
        if let Location::S3 { bucket, prefix } = location {
            let bucket = format!("arn:{}:s3:::{bucket}", aws_partition(region));
            resources.insert(if prefix.is_empty() { format!("{bucket}/*") } else { format!("{bucket}/{prefix}/*") });
            resources.insert(bucket);
        }
    }
    let actions = ["s3:DeleteObject", "s3:GetObject", "s3:ListBucket", "s3:PutObject"];
    let statement = json!({"Sid": "StateAndBackups", "Effect": "Allow", "Action": actions, "Resource": resources});
    (!resources.is_empty()).then_some(statement)
}

pub fn operator_policy(spec: &Spec) -> Result<OperatorPolicy> {
    let region = &settings_of(spec)?.region;
    let mut by_scope = BTreeMap::<StatementScope, BTreeSet<&str>>::new();
    for action in calls(spec).permissions() {
        by_scope.entry(StatementScope::of(action)).or_default().insert(action);
    }
    let mut statements = Vec::from_iter(by_scope.iter().map(|(scope, actions)| scope.statement(spec, region, actions)));
    statements.extend(bucket_statement(spec, region));
    let json = json!({"Version": "2012-10-17", "Statement": statements});
    let notes = [
        "Save it as policy.json, run `aws iam create-policy --policy-name keelyard --policy-document file://policy.json`, \
         and attach the policy to whoever runs keelyard.",
        "When you take a feature out of the spec, keep the former policy until `apply` has removed its resources.",
        "This policy can create roles with any permissions, so give it only to the account's administrators.",
        "If a bucket for state or backups is encrypted with a KMS key of yours, also allow kms:Decrypt and \
         kms:GenerateDataKey on that key.",
    ];
    Ok(OperatorPolicy { document: format!("{json:#}\n"), json, notes: notes.map(str::to_owned).into() })
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::tests::spec;

    /// IAM's limit for a managed policy. White space does not count.
    const MAX_POLICY_LENGTH: usize = 6144;

    fn source_of(directory: &Path) -> String {
        let mut source = String::new();
        for entry in fs_err::read_dir(directory).unwrap() {
            let path = entry.unwrap().path();
            if path.is_dir() && !path.ends_with("permissions") {
                source += &source_of(&path);
            } else if path.is_file() && !path.ends_with("tests.rs") {
                source += &fs_err::read_to_string(&path).unwrap();
            }
        }
        source
    }

    /// The client refuses what the table lacks, but only once the call is reached. This also finds those on rare paths.
    #[test]
    fn the_table_has_exactly_the_calls_in_the_source() {
        let source = source_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
        let listed = BTreeSet::from_iter(table::TABLE.iter().map(|call| call.name()));
        let compact = String::from_iter(source.split_whitespace());
        let clients = [
            ("ec2", "ec2"),
            ("create_in_ec2", "ec2"),
            ("scaling", "autoscaling"),
            ("elb", "elasticloadbalancing"),
            ("classic_elb", "elasticloadbalancing"),
            ("iam", "iam"),
            ("sts", "sts"),
            ("sqs", "sqs"),
            ("events", "events"),
            ("quotas", "servicequotas"),
            ("s3", "s3"),
            ("s3_control", "s3"),
            ("route53", "route53"),
        ];
        for (method, service) in clients {
            let uses = Vec::from_iter(compact.split(&format!(".{method}(\"")).skip(1));
            assert!(!uses.is_empty(), "nothing calls {method}");
            for rest in uses {
                let call = format!("{service}:{}", rest.split('"').next().unwrap());
                assert!(listed.contains(call.as_str()), "the table lacks {call}");
            }
        }
        for call in listed {
            let action = call.split_once(':').unwrap().1;
            assert!(source.contains(&format!("\"{action}\"")), "nothing makes the call {call}");
        }
    }

    #[test]
    fn a_plain_spec_needs_no_rights_for_features_that_it_lacks() {
        let policy = operator_policy(&spec("", "")).unwrap().document;
        for action in ["ec2:GetSecurityGroupsForVpc", "ec2:RunInstances", "iam:PassRole", "role/prod-*"] {
            assert!(policy.contains(action), "{action} is not in {policy}");
        }
        for action in ["s3:CreateBucket", "sqs:CreateQueue", "route53", "iam:AttachRolePolicy", "StateAndBackups"] {
            assert!(!policy.contains(action), "{action} is in {policy}");
        }
    }

    #[test]
    fn the_policy_for_every_feature_fits_a_managed_policy() {
        let settings = "irsa: true, apiDNS: {name: api.example.com, zone: Z0123456789ABCDEFGHIJ},\
                        permissionsBoundary: 'arn:aws:iam::123456789012:policy/boundary',\
                        extraPolicies: {workers: {policyARNs: ['arn:aws:iam::aws:policy/ReadOnlyAccess']}}";
        let spec = spec(settings, "addons: [node-termination-handler], state: 's3://example-clusters/state'");
        let policy = operator_policy(&spec).unwrap().json.to_string();
        assert!(policy.contains("hostedzone/Z0123456789ABCDEFGHIJ") && policy.contains("example-clusters/state/*"));
        assert!(policy.len() <= MAX_POLICY_LENGTH, "{} characters", policy.len());
    }

    #[test]
    fn the_policy_covers_the_roles_of_a_cluster_of_any_name() {
        for name in
            ["prod", "1st.example", "internal", "a-name-that-is-too-long-for-a-role.in-a-long-domain.example.org"]
        {
            let spec = Spec { name: name.to_owned(), ..spec("", "") };
            let names = CloudNames::new(&spec, "0123456789ab");
            let prefix = role_prefix(&spec);
            for role in [names.machine_role(Role::Worker), names.addon_role("aws-load-balancer-controller")] {
                assert!(prefix.len() > 4 && role.starts_with(&prefix), "{role} does not start with {prefix}");
            }
        }
    }
}
