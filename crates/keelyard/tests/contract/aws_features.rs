//! The user's own policies, security groups, DNS name and spot machine types on AWS.

use keelyard_testbed::aws::XmlElement;
use serde_json::{Value, json};

use crate::aws::{Account, reading_policy};
use crate::aws_account::restrict_to_printed_policy;
use crate::cloud::Cloud;
use crate::cluster::{APPLY, Cluster, DELETE};
use crate::proxy::{Faults, Proxy};

/// The user's pre-existing resources that the spec names.
pub struct UserResources {
    zone: String,
    boundary: String,
    policy: String,
}

/// Sets each of these features but the security groups, which need a VPC of the user's. The last pool must be spot.
pub fn add_to(spec: &mut Value, account: &Account) -> UserResources {
    let existing = UserResources {
        zone: account.create_zone(),
        boundary: account.create_policy("boundary"),
        policy: account.create_policy("extra"),
    };
    let aws = &mut spec["provider"]["aws"];
    aws["apiDNS"] = json!({"name": "api.example.com", "zone": existing.zone});
    aws["permissionsBoundary"] = json!(existing.boundary);
    aws["extraPolicies"] = json!({"workers": {"policyARNs": [existing.policy], "policy": reading_policy()}});
    aws["serviceAccountRoles"] = json!([{"namespace": "shop", "name": "uploads", "policyARNs": [existing.policy]}]);
    last_pool(spec)["extraMachineTypes"] = json!(["t3a.medium"]);
    existing
}

fn last_pool(spec: &mut Value) -> &mut Value {
    spec["pools"].as_array_mut().unwrap().last_mut().unwrap()
}

pub fn are_added_and_removed(account: &Account) {
    let proxy = Proxy::start(account.origins(), account.wire_protocol(), Faults::None);
    let mut cluster = Cluster::new(account, &proxy);
    let (vpc, _) = account.create_vpc();
    let group = account.create_security_group(&vpc);
    cluster.set_provider(&json!({"vpcId": vpc}));
    last_pool(&mut cluster.spec)["spot"] = json!(true);
    let plain = cluster.spec.clone();
    let existing = add_to(&mut cluster.spec, account);
    cluster.set_provider(&json!({"securityGroups": {"controlPlane": [group], "workers": [group]}}));
    let full = cluster.spec.clone();
    let before = account.all_resources();
    restrict_to_printed_policy(account, &cluster);

    wrong_names_are_refused(&mut cluster, &existing);
    cluster.spec = full.clone();
    a_name_that_is_taken_is_refused(account, &cluster, &existing.zone);
    assert_eq!(proxy.stats().writes, [""; 0]);

    cluster.run(APPLY);
    cluster.assert_no_changes("with the user's policies, groups and name");
    assert_present(account, &existing, &group);
    cluster.run("render terraform --out module");
    for file in ["control-plane.tf", "workers.tf"] {
        assert!(fs_err::read_to_string(cluster.path("module").join(file)).unwrap().contains(&format!("\"{group}\"")));
    }

    let control_plane = role(account, "control-plane");
    account.call("iam", "AttachRolePolicy", &[("RoleName", &control_plane), ("PolicyArn", &existing.policy)]);
    cluster.spec = plain;
    cluster.run(APPLY);
    cluster.assert_no_changes("without them");
    assert_eq!(
        attached(account, &control_plane),
        [existing.policy.as_str()],
        "a policy that was attached by hand is gone"
    );
    assert_absent(account, &existing, &group);

    let admins = account.create_policy("admins");
    let by_hand = [("RoleName", control_plane.as_str()), ("PermissionsBoundary", admins.as_str())];
    account.call("iam", "PutRolePermissionsBoundary", &by_hand);
    cluster.assert_no_changes("with a boundary that was set by hand");

    cluster.spec = full;
    cluster.run(APPLY);
    cluster.assert_no_changes("with them again");
    assert_present(account, &existing, &group);
    cluster.run(DELETE);
    assert_eq!(account.all_resources(), before);
}

fn wrong_names_are_refused(cluster: &mut Cluster, existing: &UserResources) {
    cluster.set_provider(&json!({
        "apiDNS": {"name": "api.example.org", "zone": existing.zone},
        "permissionsBoundary": "arn:aws:iam::123456789012:policy/none",
        "securityGroups": {"workers": ["sg-0123", "sg-4567"]},
    }));
    last_pool(&mut cluster.spec)["extraMachineTypes"] = json!(["m99.large"]);
    let faults = [
        "api.example.org is not in the hosted zone",
        "there is no policy arn:aws:iam::123456789012:policy/none",
        "no security group sg-0123",
        "the account allows 5",
        "no machine type m99.large",
    ];
    cluster.refuses(APPLY, &faults);
}

fn a_name_that_is_taken_is_refused(account: &Account, cluster: &Cluster, zone: &str) {
    let change = |action: &str| {
        let body = format!(
            "<ChangeResourceRecordSetsRequest><ChangeBatch><Changes><Change><Action>{action}</Action>\
             <ResourceRecordSet><Name>api.example.com.</Name><Type>A</Type><TTL>60</TTL><ResourceRecords>\
             <ResourceRecord><Value>192.0.2.1</Value></ResourceRecord></ResourceRecords></ResourceRecordSet>\
             </Change></Changes></ChangeBatch></ChangeResourceRecordSetsRequest>"
        );
        account.route53(&format!("/hostedzone/{zone}/rrset/"), Some(&body));
    };
    change("CREATE");
    cluster.refuses(APPLY, &["api.example.com exists but does not belong to this cluster"]);
    change("DELETE");
}

fn roles(account: &Account) -> Vec<String> {
    account.call("iam", "ListRoles", &[]).texts("*/Roles/member/RoleName")
}

#[track_caller]
fn role(account: &Account, part: &str) -> String {
    roles(account).into_iter().find(|name| name.contains(part)).expect(part)
}

fn attached(account: &Account, role: &str) -> Vec<String> {
    account.call("iam", "ListAttachedRolePolicies", &[("RoleName", role)]).texts("*/AttachedPolicies/member/PolicyArn")
}

fn inline(account: &Account, role: &str) -> Vec<String> {
    account.call("iam", "ListRolePolicies", &[("RoleName", role)]).texts("*/PolicyNames/member")
}

fn boundary(account: &Account, role: &str) -> String {
    let reply = account.call("iam", "GetRole", &[("RoleName", role)]);
    reply.get("*/Role/PermissionsBoundary/PermissionsBoundaryArn").to_owned()
}

fn scaling_group(account: &Account) -> XmlElement {
    account.call("autoscaling", "DescribeAutoScalingGroups", &[])
}

/// Whether the control plane's machine and the workers' template are in the security group.
pub fn are_in(account: &Account, group: &str) -> [bool; 2] {
    let machine = account.tagged("DescribeInstances", "control-1");
    let machine = account.call("ec2", "DescribeInstances", &[("InstanceId.1", &machine)]);
    let template = account.call("ec2", "DescribeLaunchTemplateVersions", &[("LaunchTemplateVersion.1", "$Latest")]);
    let groups = [
        machine.texts("reservationSet/item/instancesSet/item/networkInterfaceSet/item/groupSet/item/groupId"),
        template.texts("launchTemplateVersionSet/item/launchTemplateData/securityGroupIdSet/item"),
    ];
    groups.map(|ids| ids.iter().any(|id| id == group))
}

fn assert_present(account: &Account, existing: &UserResources, group: &str) {
    for role in roles(account) {
        assert_eq!(boundary(account, &role), existing.boundary, "{role}");
    }
    let worker = role(account, "worker");
    let workload = role(account, "shop-uploads");
    assert_eq!([attached(account, &worker), attached(account, &workload)], [[existing.policy.as_str()]; 2]);
    let mut policies = inline(account, &worker);
    policies.sort();
    assert_eq!(policies, ["custom", "image-pulls"]);
    let trust = account.call("iam", "GetRole", &[("RoleName", &workload)]);
    let trust = trust.get("*/Role/AssumeRolePolicyDocument").replace("%3A", ":");
    assert!(trust.contains("system:serviceaccount:shop:uploads"), "{trust}");
    assert_eq!(are_in(account, group), [true; 2]);

    let balancers = account.call("elasticloadbalancing", "DescribeLoadBalancers", &[]);
    let public = balancers.all("*/LoadBalancers/member").into_iter().find(|own| own.get("Scheme") != "internal");
    assert_eq!(account.aliases(&existing.zone), [format!("api.example.com. {}", public.unwrap().get("DNSName"))]);

    let reply = scaling_group(account);
    let group = reply.all("*/AutoScalingGroups/member")[0];
    let types = group.texts("MixedInstancesPolicy/LaunchTemplate/Overrides/member/InstanceType");
    assert_eq!(types, ["t3.medium", "t3a.medium"]);
    assert_eq!(group.get("MixedInstancesPolicy/InstancesDistribution/OnDemandPercentageAboveBaseCapacity"), "0");
    assert_eq!(group.get("CapacityRebalance"), "true");
    assert_no_notice_leaves_a_node_cordoned(account);
}

fn assert_no_notice_leaves_a_node_cordoned(account: &Account) {
    let reply = account.call_json("events", "AWSEvents.ListRules");
    let enabled = reply["Rules"].as_array().unwrap().iter().filter(|rule| rule["State"] == "ENABLED");
    let patterns = Vec::from_iter(enabled.map(|rule| rule["EventPattern"].as_str().unwrap()));
    assert!(patterns.iter().all(|pattern| !pattern.contains("Rebalance")), "{patterns:?}");
    let states = patterns.iter().find(|pattern| pattern.contains("State-change")).unwrap();
    assert!(states.contains(r#""state":["shutting-down","terminated"]"#), "{states}");
}

fn assert_absent(account: &Account, existing: &UserResources, group: &str) {
    for role in roles(account) {
        assert!(boundary(account, &role).is_empty() && !role.contains("shop-uploads"), "{role}");
    }
    let worker = role(account, "worker");
    assert_eq!(attached(account, &worker), [""; 0]);
    assert_eq!(inline(account, &worker), ["image-pulls"]);
    assert_eq!(are_in(account, group), [false; 2]);
    assert_eq!(account.aliases(&existing.zone), [""; 0]);
    assert!(scaling_group(account).all("*/AutoScalingGroups/member/MixedInstancesPolicy").is_empty());
}
