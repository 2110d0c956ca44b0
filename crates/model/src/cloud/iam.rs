//! AWS policy documents.

use keelyard_spec::{ProviderSpec, Spec};
use serde_json::{Value, json};

use super::{CloudPermissions, aws_partition};

/// How many characters the inline policies of one role may have together.
pub(crate) const ROLE_LIMIT: usize = 10_240;

/// A service, and its space-separated actions.
pub(crate) type Actions<'a> = (&'a str, &'a str);

pub(crate) struct Policy(Vec<Value>);

impl Policy {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn allow(self, actions: &[Actions]) -> Self {
        self.statement(qualified_actions(actions), "*".to_owned())
    }

    pub fn allow_on(self, service: &str, actions: &str, resource: String) -> Self {
        self.statement(qualified_actions(&[(service, actions)]), resource)
    }

    pub fn statement(mut self, actions: Vec<String>, resource: String) -> Self {
        self.0.push(json!({"Effect": "Allow", "Action": actions, "Resource": resource}));
        self
    }

    /// Adds a condition to the last statement.
    pub fn when(mut self, condition: Value) -> Self {
        if let Some(last) = self.0.last_mut() {
            last["Condition"] = condition;
        }
        self
    }

    /// Limits the last statement to resources that have this tag, with any value.
    pub fn when_tagged(self, key: &str) -> Self {
        self.when(json!({"Null": {format!("aws:ResourceTag/{key}"): "false"}}))
    }

    /// Allows the use of KMS keys, but only by a service that acts for the caller, such as `s3.*` or `ec2.eu-west-1`.
    pub fn allow_keys_via(self, service: &str, actions: &str) -> Self {
        // This name ends in `amazonaws.com` in every partition.
        self.allow(&[("kms", actions)])
            .when(json!({"StringLike": {"kms:ViaService": format!("{service}.amazonaws.com")}}))
    }

    /// Allows creating the service-linked role that an account's first load balancer needs.
    pub fn allow_load_balancing_role(self) -> Self {
        self.allow(&[("iam", "CreateServiceLinkedRole")])
            .when(json!({"StringEquals": {"iam:AWSServiceName": "elasticloadbalancing.amazonaws.com"}}))
    }

    /// Allows tagging only what this action creates. A caller that could tag other resources could take them over.
    pub fn allow_tags_at(self, ec2_action: &str) -> Self {
        self.allow(&[("ec2", "CreateTags")]).when(json!({"StringEquals": {"ec2:CreateAction": ec2_action}}))
    }

    /// Like [`Self::allow_tags_at`], for load balancers and their parts.
    pub fn allow_tags_on_new_load_balancers(self) -> Self {
        self.allow(&[("elasticloadbalancing", "AddTags")])
            .when(json!({"Null": {"elasticloadbalancing:CreateAction": "false"}}))
    }
}

impl From<Policy> for CloudPermissions {
    fn from(policy: Policy) -> Self {
        Self::Iam(json!({"Version": "2012-10-17", "Statement": policy.0}))
    }
}

fn qualified_actions(actions: &[Actions]) -> Vec<String> {
    let mut qualified = Vec::new();
    for (service, names) in actions {
        qualified.extend(names.split_whitespace().map(|name| format!("{service}:{name}")));
    }
    qualified
}

/// Escapes text so that IAM finds no wildcard and no variable in it.
pub(super) fn literal(text: &str) -> String {
    text.chars().map(|c| if "*?$".contains(c) { format!("${{{c}}}") } else { c.to_string() }).collect()
}

/// The ARN of a resource in the cluster's region. The account is a wildcard, since it is not known offline.
pub(crate) fn arn(spec: &Spec, service: &str, resource: &str) -> String {
    let region = region(spec);
    format!("arn:{}:{service}:{region}:*:{resource}", aws_partition(region))
}

pub(crate) fn region(spec: &Spec) -> &str {
    if let ProviderSpec::Aws(aws) = &spec.provider { &aws.region } else { "*" }
}
