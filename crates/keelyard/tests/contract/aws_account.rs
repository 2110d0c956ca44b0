//! AWS accounts with quotas, account-wide settings, narrow policies and other owners' resources.

use keelyard_testbed::web::HttpRequest;
use serde_json::{Value, json};

use crate::aws::Account;
use crate::aws_released;
use crate::cloud::Cloud;
use crate::cluster::{APPLY, Cluster, DELETE};
use crate::proxy::{Faults, Proxy};

const PLAN: &str = "plan --only infrastructure";

fn set(account: &Account, settings: Value) {
    account.0.set_account(&settings).unwrap();
}

/// From now on, keelyard may do only what `explain permissions` prints for the cluster's present spec.
pub fn restrict_to_printed_policy(account: &Account, cluster: &Cluster) -> Value {
    let policy: Value = serde_json::from_str(&cluster.run("explain permissions")).unwrap();
    set(account, json!({"policy": policy}));
    policy
}

#[track_caller]
fn assert_plan_warns(cluster: &Cluster, expected: &str) {
    let output = cluster.run(PLAN) + &cluster.stderr();
    assert!(output.contains(expected), "`{expected}` is not in:\n{output}");
}

pub fn refusals_are_found_at_plan(account: &Account) {
    let proxy = Proxy::start(account.origins(), account.wire_protocol(), Faults::None);
    let before = account.all_resources();
    let mut cluster = Cluster::new(account, &proxy);
    let policy = restrict_to_printed_policy(account, &cluster);

    set(account, json!({"blockPublicAccess": true, "quotas": {"L-1216C47A": 3, "L-F678F1CE": 1}}));
    let addresses = [(); 4].map(|()| account.call("ec2", "AllocateAddress", &[("Domain", "vpc")]));
    let faults = [
        "Block Public Access",
        "2 more Elastic IP addresses, and the account uses 4 of its 5",
        "1 more VPCs, and the account uses 1 of its 1",
        "4 more vCPUs of standard on-demand instances, and the account uses 0 of its 3",
    ];
    cluster.refuses(PLAN, &faults);
    cluster.refuses(APPLY, &faults);
    for address in addresses {
        account.call("ec2", "ReleaseAddress", &[("AllocationId", address.get("allocationId"))]);
    }

    set(account, json!({"blockPublicAccess": false, "quotas": {"L-1216C47A": 4}, "foreignBucket": 403}));
    cluster.refuses(APPLY, &["another account's"]);
    assert_eq!(proxy.stats().writes, [""; 0]);

    let narrower: Value = serde_json::from_str(&policy.to_string().replace("ec2:CreateVpc", "ec2:Other")).unwrap();
    set(account, json!({"foreignBucket": null, "policy": narrower}));
    assert_plan_warns(&cluster, "denies you ec2:CreateVpc;");

    set(account, json!({"policy": policy, "tagsInMetadata": true}));
    cluster.run(APPLY);
    cluster.assert_no_changes("in a restricted account");
    a_pool_grows_only_within_its_quota(account, &mut cluster);
    aws_released::is_updated_under_its_own_policy(account, &cluster);

    set(account, json!({"policy": policy, "blockPublicAccess": true}));
    assert_plan_warns(&cluster, "Block Public Access");
    cluster.run(DELETE);
    assert_eq!(account.all_resources(), before);
}

/// The control plane and the one worker have two vCPUs each.
fn a_pool_grows_only_within_its_quota(account: &Account, cluster: &mut Cluster) {
    set(account, json!({"quotas": {"L-1216C47A": 6}}));
    *cluster.workers() = json!(3);
    cluster.refuses(PLAN, &["4 more vCPUs of standard on-demand instances, and the account uses 4 of its 6"]);
    *cluster.workers() = json!(2);
    assert_eq!(cluster.plan().len(), 1);
    *cluster.workers() = json!(1);
}

pub fn what_others_own_is_left_alone(account: &Account) {
    let proxy = Proxy::start(account.origins(), account.wire_protocol(), Faults::None);
    let before = account.all_resources();
    let mut cluster = Cluster::new(account, &proxy);
    cluster.run(APPLY);
    foreign_tags_stay_and_former_labels_go(account, &mut cluster);

    cluster.set_provider(&json!({"irsa": false}));
    cluster.run(APPLY);
    for status in [301, 403] {
        set(account, json!({"foreignBucket": status}));
        cluster.assert_no_changes("beside a stranger's bucket of its name");
    }
    cluster.run(DELETE);
    assert_eq!(account.all_resources(), before);
}

fn foreign_tags_stay_and_former_labels_go(account: &Account, cluster: &mut Cluster) {
    let vpc = account.tagged("DescribeVpcs", "main");
    account.call(
        "ec2",
        "CreateTags",
        &[("ResourceId.1", &vpc), ("Tag.1.Key", "backup-plan"), ("Tag.1.Value", "daily")],
    );
    let bucket = account.all_resources().into_iter().find(|resource| resource.kind == "bucket").unwrap().id;
    let tagging = format!("/{bucket}?tagging");
    let bucket_tags = || account.0.send("s3", HttpRequest::new("GET", tagging.clone())).unwrap().ok().unwrap();
    let present = bucket_tags();
    let present = present.split("<TagSet>").nth(1).and_then(|rest| rest.split("</TagSet>").next()).unwrap();
    // moto leaves out a value that is empty, and then takes no tag without one.
    let present = present.replace("</Key></Tag>", "</Key><Value/></Tag>");
    let more =
        format!("<Tagging><TagSet>{present}<Tag><Key>backup-plan</Key><Value>daily</Value></Tag></TagSet></Tagging>");
    assert!(account.0.send("s3", HttpRequest::new("PUT", tagging.clone()).with_body(more)).unwrap().status < 300);
    cluster.assert_no_changes("after others added tags");

    cluster.spec["cloudLabels"] = json!({"owner": "platform"});
    cluster.run(APPLY);
    cluster.assert_no_changes("with other labels");
    let vpc_tags = account.call("ec2", "DescribeVpcs", &[("VpcId.1", &vpc)]).texts("vpcSet/item/tagSet/item/key");
    for tags in [vpc_tags.join(" "), bucket_tags()] {
        assert!(tags.contains("backup-plan") && tags.contains("owner") && !tags.contains("team"), "{tags}");
    }
}
