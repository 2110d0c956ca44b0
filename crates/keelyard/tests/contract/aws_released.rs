//! What a newer keelyard does to a cluster on AWS that the first release made.

use keelyard_testbed::web::HttpRequest;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::aws::Account;
use crate::cloud::Cloud;
use crate::cluster::{APPLY, Cluster};

/// The actions that the first release's manual asked for, by service.
const DOCUMENTED_ACTIONS: [(&str, &str); 7] = [
    (
        "ec2",
        "Describe* CreateVpc DeleteVpc CreateSubnet DeleteSubnet *InternetGateway *RouteTable *NatGateway \
         *SecurityGroup *LaunchTemplate *Tags CreateLaunchTemplateVersion CreateRoute ReplaceRoute \
         ReplaceRouteTableAssociation AllocateAddress ReleaseAddress AuthorizeSecurityGroup* RevokeSecurityGroup* \
         ModifyVpcAttribute ModifySubnetAttribute ModifyNetworkInterfaceAttribute ModifyInstanceMetadataOptions \
         RunInstances StartInstances TerminateInstances AssociateIamInstanceProfile ReplaceIamInstanceProfileAssociation",
    ),
    (
        "autoscaling",
        "Describe* *AutoScalingGroup CreateOrUpdateTags DeleteTags DetachInstances SuspendProcesses ResumeProcesses \
         PutLifecycleHook DeleteLifecycleHook",
    ),
    (
        "elasticloadbalancing",
        "Describe* *LoadBalancer CreateListener DeleteListener *TargetGroup ModifyTargetGroup* RegisterTargets \
         DeregisterTargets SetSecurityGroups SetSubnets AddTags RemoveTags",
    ),
    (
        "iam",
        "CreateRole GetRole DeleteRole TagRole UntagRole *InstanceProfile *OpenIDConnectProvider ListRoles \
         List*RolePolicies GetRolePolicy PutRolePolicy DeleteRolePolicy DetachRolePolicy UpdateAssumeRolePolicy PassRole",
    ),
    // It allowed everything on the discovery bucket, and so nothing on the account.
    ("s3", "*Bucket* *Object"),
    ("sqs", "*Queue GetQueueUrl GetQueueAttributes SetQueueAttributes ListQueueTags"),
    ("events", "ListRules ListTargetsByRule ListTagsForResource PutRule DeleteRule *Targets TagResource UntagResource"),
];

fn documented_policy() -> Value {
    let mut actions = Vec::new();
    for (service, names) in DOCUMENTED_ACTIONS {
        actions.extend(names.split_whitespace().map(|name| format!("{service}:{name}")));
    }
    json!({"Statement": [{"Effect": "Allow", "Action": actions, "Resource": "*"}]})
}

/// Puts a cluster's policies and event rules back as that release made them, and applies the unchanged spec.
pub fn is_updated_under_its_own_policy(account: &Account, cluster: &Cluster) {
    remove_kms_statements(account);
    enable_every_event_rule(account);
    account.0.set_account(&json!({"policy": documented_policy()})).unwrap();
    let before = account.all_resources();

    let changes = cluster.plan();
    let mut kinds = Vec::from_iter(changes.iter().map(|change| change["kind"].as_str().unwrap()));
    kinds.sort_unstable();
    assert_eq!(kinds, ["event-rule", "policy"], "{changes:#?}");
    assert!(changes.iter().all(|change| change["action"] == "update"), "{changes:#?}");
    cluster.run(APPLY);
    cluster.assert_no_changes("under the first release's policy");
    assert_eq!(account.all_resources(), before);
}

fn remove_kms_statements(account: &Account) {
    for role in account.call("iam", "ListRoles", &[]).texts("*/Roles/member/RoleName") {
        for name in account.call("iam", "ListRolePolicies", &[("RoleName", &role)]).texts("*/PolicyNames/member") {
            let key = [("RoleName", role.as_str()), ("PolicyName", name.as_str())];
            let reply = account.call("iam", "GetRolePolicy", &key);
            let text = percent_decode_str(reply.get("*/PolicyDocument")).decode_utf8().unwrap();
            let mut document: Value = serde_json::from_str(&text).unwrap();
            let statements = document["Statement"].as_array_mut().unwrap();
            statements.retain(|statement| !statement["Action"].to_string().contains("kms:"));
            account.call("iam", "PutRolePolicy", &[key[0], key[1], ("PolicyDocument", &document.to_string())]);
        }
    }
}

fn enable_every_event_rule(account: &Account) {
    for rule in account.call_json("events", "AWSEvents.ListRules")["Rules"].as_array().unwrap() {
        let request = HttpRequest::new("POST", "/")
            .with_header("x-amz-target", "AWSEvents.EnableRule")
            .with_header("content-type", "application/x-amz-json-1.1")
            .with_body(json!({"Name": rule["Name"]}).to_string());
        account.0.send("events", request).unwrap().ok().unwrap();
    }
}
