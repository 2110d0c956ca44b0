//! The behaviour that is specific to AWS, which the contract suite does not cover.

use std::time::Duration;

use keelyard_model::cloud::CLUSTER_TAG;
use keelyard_testbed::aws::XmlElement;
use keelyard_testbed::web::HttpRequest;
use serde_json::{Value, json};

use crate::aws::{Account, ZONES, is_alive};
use crate::cloud::Cloud;
use crate::cluster::{APPLY, Cluster, DELETE};
use crate::proxy::{Faults, Proxy};

pub fn are_handled(account: &Account) {
    let proxy = Proxy::start(account.origins(), account.wire_protocol(), Faults::None);
    the_check_of_requests_refuses_what_botocore_does_not_know(account);
    let (vpc, subnets) = account.create_vpc();
    let before = account.all_resources();
    let mut cluster = Cluster::new(account, &proxy);
    faults_are_found_before_anything_is_made(&mut cluster, &vpc);
    assert_eq!(account.all_resources(), before);

    cluster.spec = every_setting(account);
    cluster.set_provider(&json!({"vpcId": vpc, "subnetIds": subnets, "irsa": false}));
    cluster.run(APPLY);
    cluster.assert_no_changes("in pre-existing subnets");
    machines_are_closed_to_pods_and_have_their_systems_newest_image(account);
    the_autoscalers_size_and_the_pinned_image_stay(account, &cluster);
    irsa_takes_the_rights_from_the_control_plane(account, &mut cluster);
    let volume = add_controller_resources(account, &vpc, &subnets[0]);
    cluster.assert_no_changes("beside what its controllers made");
    cluster.run(DELETE);
    assert!(cluster.stderr().contains(&format!("the volume {volume}")), "{}", cluster.stderr());
    assert_eq!(account.all_resources(), before);
}

/// A resource that a killed run created last may be listed only when `delete` is already waiting for its VPC.
pub fn delete_finds_what_is_listed_late(account: &Account) {
    let proxy = Proxy::start(account.origins(), account.wire_protocol(), Faults::None);
    let before = account.all_resources();
    let cluster = Cluster::new(account, &proxy);
    cluster.run(APPLY);
    let vpc = account.tagged("DescribeVpcs", "main");
    let described = account.call("ec2", "DescribeVpcs", &[("VpcId.1", &vpc)]);
    let tags = described.all("vpcSet/item/tagSet/item");
    let id = tags.iter().find(|tag| tag.get("key") == CLUSTER_TAG).unwrap().get("value");
    let table = account.call("ec2", "CreateRouteTable", &[("VpcId", &vpc)]);
    std::thread::scope(|scope| {
        let delete = scope.spawn(|| cluster.run(DELETE));
        while !delete.is_finished() && !proxy.stats().writes.iter().any(|write| write.ends_with(" DeleteVpc")) {
            std::thread::sleep(Duration::from_millis(50));
        }
        // Without these tags, no listing of the cluster's resources includes the route table.
        let owner_tags = [
            ("ResourceId.1", table.get("routeTable/routeTableId")),
            ("Tag.1.Key", CLUSTER_TAG),
            ("Tag.1.Value", id),
            ("Tag.2.Key", "keelyard.io/resource"),
            ("Tag.2.Value", "late"),
        ];
        account.call("ec2", "CreateTags", &owner_tags);
    });
    assert_eq!(account.all_resources(), before);
}

/// A cluster with every system, both architectures, and every add-on that calls AWS.
pub fn every_setting(account: &Account) -> Value {
    let mut spec = account.spec();
    spec["name"] = json!("a-name-that-is-too-long-for-a-load-balancer.example.org");
    spec["addons"] = json!(["node-termination-handler", "cluster-autoscaler", "aws-load-balancer-controller"]);
    spec["firewall"]["allowAllInClusterTraffic"] = json!(true);
    spec["firewall"]["rules"] = json!([{"name": "db port", "from": "web", "to": "batch", "ports": "5432-5433"}]);
    spec["pools"] = json!([
        {"name": "control", "role": "control-plane", "os": "ubuntu"},
        {"name": "web", "count": 1, "minCount": 1, "maxCount": 5, "os": "flatcar", "arch": "arm64", "labels": {"tier": "web"}},
        {"name": "batch", "count": 1, "spot": true, "os": "fedora-coreos", "zones": [ZONES[1]], "cloudLabels": {"team": "batch"},
         "disk": {"sizeGB": 50, "iops": 4000}},
    ]);
    spec
}

fn the_check_of_requests_refuses_what_botocore_does_not_know(account: &Account) {
    for (form, fault) in [("CidrBlocks=10.0.0.0/16", "CidrBlocks"), ("InstanceTenancy=some", "some")] {
        let request = HttpRequest::new("POST", "/").with_header("user-agent", "keelyard/0");
        let request = request.with_header("content-type", "application/x-www-form-urlencoded");
        let reply =
            account.0.send("ec2", request.with_body(format!("Action=CreateVpc&Version=2016-11-15&{form}"))).unwrap();
        assert!(reply.status == 400 && reply.text().contains("NotInServiceModel") && reply.text().contains(fault));
    }
}

fn faults_are_found_before_anything_is_made(cluster: &mut Cluster, vpc: &str) {
    cluster.set_provider(&json!({"vpcId": vpc, "subnetIds": ["subnet-0123"]}));
    cluster.spec["pools"][0]["image"] = json!("ami-0123");
    cluster.spec["pools"][1]["machineType"] = json!("m99.large");
    cluster.refuses(APPLY, &["pool control: there is no image ami-0123", "m99.large", "no IPv4 subnet subnet-0123"]);
}

fn templates(account: &Account) -> XmlElement {
    account.call("ec2", "DescribeLaunchTemplateVersions", &[("LaunchTemplateVersion.1", "$Latest")])
}

fn machines_are_closed_to_pods_and_have_their_systems_newest_image(account: &Account) {
    let templates = templates(account);
    let id = account.tagged("DescribeInstances", "control-1");
    let control = account.call("ec2", "DescribeInstances", &[("InstanceId.1", &id)]);
    let mut images = Vec::new();
    let all = [
        templates.all("launchTemplateVersionSet/item/launchTemplateData"),
        control.all("reservationSet/item/instancesSet/item"),
    ];
    for machine in all.concat() {
        let metadata =
            ["httpTokens", "httpPutResponseHopLimit"].map(|name| machine.get(&format!("metadataOptions/{name}")));
        assert_eq!(metadata, ["required", "1"]);
        let image = account.call("ec2", "DescribeImages", &[("ImageId.1", machine.get("imageId"))]);
        images.push(image.get("imagesSet/item/name").to_owned());
    }
    images.sort();
    let newest = [
        "Flatcar-stable-2-arm64",
        "fedora-coreos-2-amd64",
        "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-2",
    ];
    assert_eq!(images, newest);
    let disks =
        |field| templates.texts(&format!("launchTemplateVersionSet/item/*/blockDeviceMappingSet/item/ebs/{field}"));
    let [mut sizes, mut iops] = ["volumeSize", "iops"].map(disks);
    sizes.sort();
    iops.sort();
    assert_eq!(
        [sizes, iops, disks("encrypted"), disks("volumeType")],
        [["30", "50"], ["3000", "4000"], ["true"; 2], ["gp3"; 2]]
    );
}

fn the_autoscalers_size_and_the_pinned_image_stay(account: &Account, cluster: &Cluster) {
    let groups = account.call("autoscaling", "DescribeAutoScalingGroups", &[]);
    let is_scaled =
        |group: &&XmlElement| group.texts("Tags/member/Key").contains(&"k8s.io/cluster-autoscaler/enabled".into());
    let scaled: Vec<_> = groups.all("*/AutoScalingGroups/member").into_iter().filter(is_scaled).collect();
    let [web] = scaled[..] else { panic!("{scaled:?}") };
    let larger = [("AutoScalingGroupName", web.get("AutoScalingGroupName")), ("DesiredCapacity", "4")];
    account.call("autoscaling", "SetDesiredCapacity", &larger);
    account.0.publish_images().unwrap();
    cluster.assert_no_changes("after the autoscaler chose a size, and newer images came out");
}

fn irsa_takes_the_rights_from_the_control_plane(account: &Account, cluster: &mut Cluster) {
    let policies = || {
        let profiles = account.call("iam", "ListInstanceProfiles", &[]);
        let roles = profiles.texts("*/InstanceProfiles/member/Roles/member/RoleName");
        let of_role = |role: &String| {
            account.call("iam", "ListRolePolicies", &[("RoleName", role)]).texts("*/PolicyNames/member")
        };
        Vec::from_iter(roles.iter().flat_map(of_role))
    };
    assert!(policies().contains(&"cluster-autoscaler".to_owned()));
    cluster.set_provider(&json!({"irsa": true}));
    let changes = cluster.plan();
    let policy_changes = changes.iter().filter(|change| change["kind"] == "policy");
    let creates_come_first = policy_changes.is_sorted_by_key(|change| change["action"] != "create");
    assert!(creates_come_first, "a policy is removed before its replacement exists: {changes:#?}");
    cluster.run(APPLY);
    cluster.assert_no_changes("with IRSA");
    assert_eq!(Vec::from_iter(policies().into_iter().filter(|name| name != "image-pulls")), ["join"]);
}

/// Returns the id of the volume.
fn add_controller_resources(account: &Account, vpc: &str, subnet: &str) -> String {
    let own = account.tagged("DescribeSecurityGroups", "controllers");
    let keys = account
        .call("ec2", "DescribeSecurityGroups", &[("GroupId.1", &own)])
        .texts("securityGroupInfo/item/tagSet/item/key");
    let owner_tag = keys.iter().find(|key| key.starts_with("kubernetes.io/cluster/")).unwrap().as_str();
    let in_ec2 = |action, kind, fields: &[(&str, &str)]| {
        let tag = [
            ("TagSpecification.1.ResourceType", kind),
            ("TagSpecification.1.Tag.1.Key", owner_tag),
            ("TagSpecification.1.Tag.1.Value", "owned"),
        ];
        account.call("ec2", action, &[fields, &tag].concat())
    };
    let group = in_ec2(
        "CreateSecurityGroup",
        "security-group",
        &[("GroupName", "k8s-elb-a1"), ("GroupDescription", "web"), ("VpcId", vpc)],
    );
    let from_balancer = [
        ("GroupId", own.as_str()),
        ("IpPermissions.1.IpProtocol", "-1"),
        ("IpPermissions.1.Groups.1.GroupId", group.get("groupId")),
    ];
    account.call("ec2", "AuthorizeSecurityGroupIngress", &from_balancer);
    let balancer = [
        ("Name", "a1"),
        ("Type", "network"),
        ("Subnets.member.1", subnet),
        ("Tags.member.1.Key", owner_tag),
        ("Tags.member.1.Value", "owned"),
    ];
    account.call("elasticloadbalancing", "CreateLoadBalancer", &balancer);
    let volume = in_ec2("CreateVolume", "volume", &[("Size", "5"), ("AvailabilityZone", ZONES[0])]);
    assert!(is_alive(&volume));
    volume.get("volumeId").to_owned()
}
