//! The cloud controller manager for AWS.

use keelyard_spec::{ProviderSpec, Spec};
use serde_json::Value;

use super::{Controller, component};
use crate::catalog::BuiltinAddon;
use crate::catalog::cloud_common::{CloudConfig, ini_section};
use crate::cloud::iam::Policy;
use crate::cloud::{CloudNames, CloudPermissions, fact};
use crate::{Blueprint, ClusterFacts};

const NAME: &str = "aws-cloud-controller-manager";

pub const ADDON: BuiltinAddon =
    BuiltinAddon { cloud_permissions: Some(permissions), ..BuiltinAddon::new(NAME, &[component(NAME)], objects) };

fn objects(blueprint: &Blueprint, facts: &ClusterFacts) -> Vec<Value> {
    let spec = blueprint.spec();
    let ProviderSpec::Aws(aws) = &spec.provider else { return Vec::new() };
    let version = match spec.kubernetes.version.minor {
        ..=31 => "1.31.8",
        32 => "1.32.5",
        33 => "1.33.2",
        34 => "1.34.0",
        35 => "1.35.2",
        36 => "1.36.1",
        _ => "1.37.0",
    };
    // With all four settings the controller never queries instance metadata, which it cannot reach under IRSA.
    let settings = [
        ("Region", aws.region.clone()),
        ("VPC", facts.cloud.fact(fact::NETWORK)),
        ("SubnetID", facts.cloud.fact(fact::SUBNET)),
        ("KubernetesClusterID", CloudNames::new(spec, &facts.cloud.id).cluster_name_for_controllers()),
    ];
    let controller = Controller {
        name: NAME,
        provider: "aws",
        image: format!("registry.k8s.io/provider-aws/cloud-controller-manager:v{version}"),
        command: None,
        settings: CloudConfig::public(ini_section("Global", &settings)),
        namespaced_rules: Vec::new(),
    };
    controller.objects(blueprint, facts)
}

/// The upstream policy without routes and volumes, and with every change limited to resources with the cluster's tag.
fn permissions(_: &Spec, names: CloudNames) -> Vec<CloudPermissions> {
    let anywhere = [
        (
            "ec2",
            "CreateSecurityGroup DescribeAvailabilityZones DescribeInstances DescribeInstanceTopology DescribeRegions \
             DescribeRouteTables DescribeSecurityGroups DescribeSubnets DescribeVpcs",
        ),
        ("elasticloadbalancing", "CreateLoadBalancer CreateTargetGroup Describe*"),
    ];
    let on_tagged_resources = [
        ("ec2", "AuthorizeSecurityGroupIngress CreateTags DeleteSecurityGroup RevokeSecurityGroupIngress"),
        (
            "elasticloadbalancing",
            "AddTags ApplySecurityGroupsToLoadBalancer AttachLoadBalancerToSubnets ConfigureHealthCheck CreateListener \
             CreateLoadBalancerListeners CreateLoadBalancerPolicy DeleteListener DeleteLoadBalancer \
             DeleteLoadBalancerListeners DeleteTargetGroup DeregisterInstancesFromLoadBalancer DeregisterTargets \
             DetachLoadBalancerFromSubnets ModifyListener ModifyLoadBalancerAttributes ModifyTargetGroup \
             ModifyTargetGroupAttributes RegisterInstancesWithLoadBalancer RegisterTargets \
             SetLoadBalancerPoliciesForBackendServer SetLoadBalancerPoliciesOfListener",
        ),
    ];
    let policy = Policy::new()
        .allow(&anywhere)
        .allow(&on_tagged_resources)
        .when_tagged(&names.controllers_tag())
        .allow_tags_at("CreateSecurityGroup")
        .allow_tags_on_new_load_balancers()
        .allow_load_balancing_role();
    vec![policy.into()]
}
