//! What only a running cluster's commands reach, against moto. The contract suite covers the rest.

use keelyard_cloud::Cloud;
use keelyard_model::cloud::{CLUSTER_TAG, CloudNames, POOL_TAG};
use keelyard_spec::{SourceFile, Spec, SpecContext};
use keelyard_testbed::aws::XmlElement;
use keelyard_testbed::moto::Moto;

use crate::kinds::LifecycleHook;
use crate::ownership::RESOURCE_TAG;
use crate::{Aws, groups, inventory};

const ZONE: &str = "us-east-1a";

/// A spec with more fields of `provider.aws`, and more at the top.
pub fn spec(settings: &str, more: &str) -> Spec {
    let text = format!(
        "{{name: prod, provider: {{aws: {{region: us-east-1, zones: [{ZONE}], {settings}}}}},\
         firewall: {{sshAccess: [192.0.2.0/24]}}, {more}}}"
    );
    keelyard_spec::parse(&SourceFile::new("cluster.yaml", text), &SpecContext::new("/", "/"), None).unwrap().spec
}

struct Account {
    moto: Moto,
    aws: Aws,
}

impl Account {
    fn start() -> Self {
        let moto = Moto::start_strict().unwrap();
        let mut aws = Aws::new(&spec("", "addons: [node-termination-handler]"), "0123456789ab").unwrap();
        aws.client.use_emulator(moto.url());
        Self { moto, aws }
    }

    #[track_caller]
    fn call(&self, service: &str, action: &str, parameters: &[(&str, &str)]) -> XmlElement {
        XmlElement::parse(&self.moto.query(service, action, parameters).unwrap()).unwrap()
    }

    fn image(&self) -> String {
        self.call("ec2", "DescribeImages", &[]).get("imagesSet/item/imageId").to_owned()
    }

    fn tag(&self, id: &str, key: &str, value: &str) {
        self.call("ec2", "CreateTags", &[("ResourceId.1", id), ("Tag.1.Key", key), ("Tag.1.Value", value)]);
    }

    fn volume(&self, cluster: CloudNames<'_>) -> String {
        let created = self.call("ec2", "CreateVolume", &[("Size", "5"), ("AvailabilityZone", ZONE)]);
        self.tag(created.get("volumeId"), &cluster.controllers_tag(), "owned");
        created.get("volumeId").to_owned()
    }

    /// The volumes that the cluster's CSI driver may attach.
    fn own_volumes(&self) -> Vec<String> {
        let name = format!("tag:{}", self.aws.names().controllers_tag());
        let reply = self.call("ec2", "DescribeVolumes", &[("Filter.1.Name", &name), ("Filter.1.Value.1", "owned")]);
        reply.texts("volumeSet/item/volumeId")
    }
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_restored_cluster_gets_the_former_ones_volumes_once_its_machines_are_gone() {
    let account = Account::start();
    let former = CloudNames { cluster: "prod", id: "ba9876543210" };
    let volume = account.volume(former);
    account.tag(&account.volume(former), POOL_TAG, "workers");
    account.volume(CloudNames { cluster: "prod", id: "ffffffffffff" });
    let image = account.image();
    let launch = [("ImageId", image.as_str()), ("MinCount", "1"), ("MaxCount", "1")];
    let machine = account.call("ec2", "RunInstances", &launch).get("instancesSet/item/instanceId").to_owned();
    account.tag(&machine, CLUSTER_TAG, former.id);

    let warnings = account.aws.adopt_volumes(former).await.unwrap();
    assert!(warnings.len() == 1 && warnings[0].ends_with(&format!("--resources {volume}`")), "{warnings:?}");
    assert_eq!(account.own_volumes(), [""; 0]);

    account.call("ec2", "TerminateInstances", &[("InstanceId.1", &machine)]);
    for _ in 0..2 {
        assert_eq!(account.aws.adopt_volumes(former).await.unwrap(), [""; 0]);
        assert_eq!(account.own_volumes(), [volume.as_str()]);
    }
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_drained_member_does_not_wait_out_the_lifecycle_hook() {
    let account = Account::start();
    let image = account.image();
    let template = [
        ("LaunchTemplateName", "workers"),
        ("LaunchTemplateData.ImageId", image.as_str()),
        ("LaunchTemplateData.InstanceType", "t3.medium"),
    ];
    account.call("ec2", "CreateLaunchTemplate", &template);
    let subnets = account.call("ec2", "DescribeSubnets", &[]);
    let group = [
        ("AutoScalingGroupName", "workers"),
        ("LaunchTemplate.LaunchTemplateName", "workers"),
        ("VPCZoneIdentifier", subnets.get("subnetSet/item/subnetId")),
        ("MinSize", "2"),
        ("MaxSize", "2"),
    ];
    account.call("autoscaling", "CreateAutoScalingGroup", &group);
    let hook = [
        ("AutoScalingGroupName", "workers"),
        ("LifecycleHookName", LifecycleHook::NAME),
        ("LifecycleTransition", "autoscaling:EC2_INSTANCE_TERMINATING"),
    ];
    account.call("autoscaling", "PutLifecycleHook", &hook);
    let members = |field: &str| {
        let reply = account.call("autoscaling", "DescribeAutoScalingInstances", &[]);
        reply.texts(&format!("*/AutoScalingInstances/member/{field}"))
    };

    groups::terminate(&account.aws.client, &members("InstanceId")[0], true).await.unwrap();
    assert_eq!(members("LifecycleState"), ["InService"]);
}

/// Terraform creates such a version for a cluster of the first release.
#[tokio::test]
#[ignore = "needs moto"]
async fn a_template_version_that_only_switches_off_metadata_tags_outdates_no_member() {
    let account = Account::start();
    let name = account.aws.names().group("workers");
    let image = account.image();
    let launch = |action: &str, machine_type: &str, more: &[(&str, &str)]| {
        let fields = [
            ("LaunchTemplateName", name.as_str()),
            ("LaunchTemplateData.ImageId", image.as_str()),
            ("LaunchTemplateData.InstanceType", machine_type),
            ("LaunchTemplateData.MetadataOptions.HttpTokens", "required"),
        ];
        account.call("ec2", action, &[&fields, more].concat());
    };
    launch("CreateLaunchTemplate", "t3.medium", &[]);
    let subnets = account.call("ec2", "DescribeSubnets", &[]);
    let group = [
        ("AutoScalingGroupName", name.as_str()),
        ("LaunchTemplate.LaunchTemplateName", name.as_str()),
        ("LaunchTemplate.Version", "$Latest"),
        ("VPCZoneIdentifier", subnets.get("subnetSet/item/subnetId")),
        ("MinSize", "1"),
        ("MaxSize", "1"),
        ("Tags.member.1.Key", CLUSTER_TAG),
        ("Tags.member.1.Value", account.aws.id.as_str()),
        ("Tags.member.1.PropagateAtLaunch", "true"),
        ("Tags.member.2.Key", RESOURCE_TAG),
        ("Tags.member.2.Value", "workers"),
        ("Tags.member.2.PropagateAtLaunch", "false"),
        ("Tags.member.3.Key", POOL_TAG),
        ("Tags.member.3.Value", "workers"),
        ("Tags.member.3.PropagateAtLaunch", "true"),
    ];
    account.call("autoscaling", "CreateAutoScalingGroup", &group);
    let outdated = async || {
        let members = inventory::take(&account.aws, &[]).await.unwrap().instances;
        Vec::from_iter(members.iter().map(|member| member.is_outdated))
    };

    let switch = ("LaunchTemplateData.MetadataOptions.InstanceMetadataTags", "disabled");
    launch("CreateLaunchTemplateVersion", "t3.medium", &[switch]);
    assert_eq!(outdated().await, [false]);
    launch("CreateLaunchTemplateVersion", "t3.large", &[switch]);
    assert_eq!(outdated().await, [true]);
}

#[tokio::test]
#[ignore = "needs moto"]
async fn an_image_that_was_deregistered_is_missing() {
    let account = Account::start();
    let images = account.call("ec2", "DescribeImages", &[]).texts("imagesSet/item/imageId");
    let ids = [images[0].as_str(), images[1].as_str()].into();
    assert!(account.aws.missing_images(&ids).await.unwrap().is_empty());
    account.call("ec2", "DeregisterImage", &[("ImageId", &images[1])]);
    assert_eq!(account.aws.missing_images(&ids).await.unwrap(), [images[1].clone()].into());
}
