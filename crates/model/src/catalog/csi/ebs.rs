//! The CSI driver for AWS's Elastic Block Store.

use keelyard_spec::Spec;
use serde_json::{Value, json};

use super::{Class, Driver, components};
use crate::catalog::{BuiltinAddon, cloud_common};
use crate::cloud::iam::{self, Policy};
use crate::cloud::{CloudNames, CloudPermissions};
use crate::{Blueprint, ClusterFacts};

const NAME: &str = "ebs-csi";
const NODE: &str = "ebs-csi-node";

pub const ADDON: BuiltinAddon =
    BuiltinAddon { cloud_permissions: Some(permissions), ..BuiltinAddon::new(NAME, &components(NAME, NODE), objects) };

fn objects(blueprint: &Blueprint, facts: &ClusterFacts) -> Vec<Value> {
    let cluster = CloudNames::new(blueprint.spec(), &facts.cloud.id).cluster_name_for_controllers();
    let mut controller_args = vec!["controller".to_owned(), format!("--k8s-tag-cluster-id={cluster}")];
    let labels = cloud_common::label_list(blueprint.spec());
    if !labels.is_empty() {
        controller_args.extend([format!("--extra-tags={}", labels.join(",")), "--warn-on-invalid-tag".to_owned()]);
    }
    let driver = Driver {
        provisioner: "ebs.csi.aws.com",
        controller: NAME,
        node: NODE,
        image: "registry.k8s.io/provider-aws/aws-ebs-csi-driver:v1.58.0",
        command: None,
        controller_args,
        node_args: vec!["node".to_owned()],
        node_name_flag: None,
        pre_stop: &["/bin/aws-ebs-csi-driver", "pre-stop-hook"],
        settings: None,
        host_directories: &[],
        classes: vec![Class { name: "gp3", fields: json!({"parameters": {"type": "gp3", "encrypted": "true"}}) }],
    };
    driver.objects(blueprint)
}

/// The upstream policy without snapshots and clones, and with every change limited to resources with the cluster's tag.
fn permissions(spec: &Spec, names: CloudNames) -> Vec<CloudPermissions> {
    let read = "DescribeAvailabilityZones DescribeInstances DescribeInstanceTypes DescribeSnapshots DescribeTags \
                DescribeVolumes DescribeVolumesModifications DescribeVolumeStatus";
    let policy = Policy::new()
        .allow(&[("ec2", read)])
        // CreateVolume is not allowed on snapshots, because the driver could then read any snapshot in the account.
        .allow_on("ec2", "CreateVolume", iam::arn(spec, "ec2", "volume/*"))
        .allow_tags_at("CreateVolume")
        .allow(&[("ec2", "AttachVolume DeleteVolume DetachVolume ModifyVolume")])
        .when_tagged(&names.controllers_tag())
        // The account's default key for EBS may be one of the user's.
        .allow_keys_via(&format!("ec2.{}", iam::region(spec)), "Decrypt DescribeKey GenerateDataKey* ReEncrypt*")
        .allow(&[("kms", "CreateGrant")])
        .when(json!({"Bool": {"kms:GrantIsForAWSResource": "true"}}));
    vec![policy.into()]
}
