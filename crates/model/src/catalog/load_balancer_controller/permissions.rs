//! The load balancer controller's RBAC rules and IAM policy.

use keelyard_spec::Spec;
use serde_json::{Value, json};

use crate::catalog::cloud_common;
use crate::catalog::k8s::{self, READ};
use crate::cloud::iam::Policy;
use crate::cloud::{CloudNames, CloudPermissions};

const EDIT: &[&str] = &["get", "list", "watch", "patch", "update"];
const WRITE: &[&str] = &["patch", "update"];
const ELBV2_GROUP: &str = "elbv2.k8s.aws";

pub fn rbac_rules() -> Vec<Value> {
    vec![
        k8s::rule("", &["endpoints", "namespaces", "nodes", "pods"], READ),
        k8s::rule("", &["configmaps"], &["create", "delete", "get", "update"]),
        k8s::rule("", &["services"], EDIT),
        k8s::rule("", &["pods/status", "services/status"], WRITE),
        k8s::rule("discovery.k8s.io", &["endpointslices"], READ),
        k8s::rule("networking.k8s.io", &["ingressclasses"], READ),
        k8s::rule("networking.k8s.io", &["ingresses"], EDIT),
        k8s::rule("networking.k8s.io", &["ingresses/status"], WRITE),
        k8s::rule(ELBV2_GROUP, &["ingressclassparams"], READ),
        k8s::rule(ELBV2_GROUP, &["targetgroupbindings"], &[EDIT, &["create", "delete"]].concat()),
        k8s::rule(ELBV2_GROUP, &["targetgroupbindings/status"], WRITE),
        cloud_common::events_rule(),
    ]
}

/// The upstream policy without WAF Classic, Shield and Outposts. Every change is limited to this cluster's resources.
pub fn iam_policy(_: &Spec, names: CloudNames) -> Vec<CloudPermissions> {
    let anywhere = [
        ("acm", "DescribeCertificate ListCertificates"),
        ("cognito-idp", "DescribeUserPoolClient"),
        (
            "ec2",
            "CreateSecurityGroup DescribeAccountAttributes DescribeAddresses DescribeAvailabilityZones DescribeInstances \
             DescribeInternetGateways DescribeIpamPools DescribeNetworkInterfaces DescribeRouteTables \
             DescribeSecurityGroups DescribeSubnets DescribeTags DescribeVpcPeeringConnections DescribeVpcs \
             GetSecurityGroupsForVpc",
        ),
        // The last two actions accept no condition on a tag.
        ("elasticloadbalancing", "CreateLoadBalancer CreateTargetGroup Describe* SetRulePriorities SetWebAcl"),
        ("iam", "GetServerCertificate ListServerCertificates"),
        ("wafv2", "AssociateWebACL DisassociateWebACL GetWebACL GetWebACLForResource"),
    ];
    let rules = ("ec2", "AuthorizeSecurityGroupIngress RevokeSecurityGroupIngress");
    let on_tagged_resources = [
        rules,
        ("ec2", "CreateTags DeleteSecurityGroup DeleteTags"),
        (
            "elasticloadbalancing",
            "AddListenerCertificates AddTags CreateListener CreateRule DeleteListener DeleteLoadBalancer DeleteRule \
             DeleteTargetGroup DeregisterTargets ModifyCapacityReservation ModifyIpPools ModifyListener \
             ModifyListenerAttributes ModifyLoadBalancerAttributes ModifyRule ModifyTargetGroup \
             ModifyTargetGroupAttributes RegisterTargets RemoveListenerCertificates RemoveTags SetIpAddressType \
             SetSecurityGroups SetSubnets",
        ),
    ];
    let policy = Policy::new()
        .allow(&anywhere)
        .allow(&on_tagged_resources)
        .when(json!({"StringEquals": {format!("aws:ResourceTag/{ELBV2_GROUP}/cluster"): names.cluster_name_for_controllers()}}))
        // This statement covers the nodes' security group that keelyard leaves to the controllers.
        .allow(&[rules])
        .when_tagged(&names.controllers_tag())
        .allow_tags_at("CreateSecurityGroup")
        .allow_tags_on_new_load_balancers()
        .allow_load_balancing_role();
    vec![policy.into()]
}
