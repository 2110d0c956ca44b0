//! Changes to the cluster, and failures that it must survive.

use std::collections::BTreeSet;

use keelyard_kube::object::items;

use crate::harness::{VERSION, eventually};
use crate::{BUCKET, CONTROL_PLANE, Fixture, WORKERS};

/// keelyard does not run meanwhile, so the scaling group and the join service must do it alone.
pub fn a_terminated_worker_is_replaced(fixture: &Fixture) {
    let lost = fixture.ready(WORKERS).remove(0);
    fixture.aws.call("ec2", "TerminateInstances", &[("InstanceId.1", &lost)]).unwrap();
    eventually("another worker has joined, and the lost one's Node is gone", || {
        let count = fixture.nodes(WORKERS).len();
        let ready = fixture.ready(WORKERS);
        if count == 2 && ready.len() == 2 && !ready.contains(&lost) {
            Ok(())
        } else {
            Err(format!("{ready:?} of {count}"))
        }
    });
}

pub fn an_upgrade_rolls_the_pool(fixture: &Fixture) {
    let machines = |selector| BTreeSet::from_iter(fixture.ready(selector).iter().map(|node| fixture.instance(node).id));
    let control_plane = machines(CONTROL_PLANE);
    let workers = machines(WORKERS);
    fixture.apply(VERSION);
    assert_eq!(
        fixture.cluster.kubectl("get nodes -o jsonpath={..kubeletVersion}").matches(&format!("v{VERSION}")).count(),
        5
    );
    assert_eq!(machines(CONTROL_PLANE), control_plane);
    assert!(machines(WORKERS).is_disjoint(&workers));
    fixture.cluster.kubectl("rollout status deployment/web --timeout 2m");
    // The control plane wrote the backups with its own role: one in the first `apply`, and one before the upgrade.
    assert!(fixture.aws.objects(BUCKET).unwrap().iter().filter(|key| key.ends_with(".kybackup")).count() >= 2);
}

pub fn a_control_plane_machine_is_replaced(fixture: &Fixture) {
    let names = fixture.ready(CONTROL_PLANE);
    let before = fixture.instance(&names[0]);
    eprint!("{}", fixture.cluster.keelyard(&format!("replace {} --yes --timeout 4m", names[0])).ok().err);
    let after = fixture.instance(&names[0]);
    assert!(after.id != before.id && after.address == before.address);
    assert_eq!(fixture.cluster.etcd_members(&names[0]), (names, 3));
    assert!(!items(&fixture.cluster.get("deployments")["items"]).is_empty());
}

/// The ids of all the account's resources, of the kinds that a cluster creates.
pub fn all_resources(fixture: &Fixture) -> BTreeSet<String> {
    let kinds = [
        ("ec2", "DescribeVpcs", "vpcSet/item/vpcId"),
        ("ec2", "DescribeSubnets", "subnetSet/item/subnetId"),
        ("ec2", "DescribeSecurityGroups", "securityGroupInfo/item/groupId"),
        ("ec2", "DescribeAddresses", "addressesSet/item/allocationId"),
        ("ec2", "DescribeVolumes", "volumeSet/item/volumeId"),
        ("ec2", "DescribeLaunchTemplates", "launchTemplates/item/launchTemplateId"),
        ("autoscaling", "DescribeAutoScalingGroups", "*/AutoScalingGroups/member/AutoScalingGroupName"),
        ("elasticloadbalancing", "DescribeTargetGroups", "*/TargetGroups/member/TargetGroupArn"),
        ("iam", "ListRoles", "*/Roles/member/Arn"),
        ("iam", "ListInstanceProfiles", "*/InstanceProfiles/member/Arn"),
    ];
    kinds.iter().flat_map(|(service, action, id)| fixture.aws.call(service, action, &[]).unwrap().texts(id)).collect()
}
