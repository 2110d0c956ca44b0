use keelyard_spec::Spec;
use serde_json::{Value, json};

use crate::catalog::cloud_kit;
use crate::catalog::kit::{self, READ};
use crate::cloud::iam::Policy;
use crate::cloud::{Names, Rights};

const EDIT: &[&str] = &["get", "list", "watch", "patch", "update"];
const WRITE: &[&str] = &["patch", "update"];
const OWN_GROUP: &str = "elbv2.k8s.aws";

pub fn in_cluster() -> Vec<Value> {
    vec![
        kit::allow("", &["endpoints", "namespaces", "nodes", "pods"], READ),
        kit::allow("", &["configmaps"], &["create", "delete", "get", "update"]),
        kit::allow("", &["services"], EDIT),
        kit::allow("", &["pods/status", "services/status"], WRITE),
        kit::allow("discovery.k8s.io", &["endpointslices"], READ),
        kit::allow("networking.k8s.io", &["ingressclasses"], READ),
        kit::allow("networking.k8s.io", &["ingresses"], EDIT),
        kit::allow("networking.k8s.io", &["ingresses/status"], WRITE),
        kit::allow(OWN_GROUP, &["ingressclassparams"], READ),
        kit::allow(OWN_GROUP, &["targetgroupbindings"], &[EDIT, &["create", "delete"]].concat()),
        kit::allow(OWN_GROUP, &["targetgroupbindings/status"], WRITE),
        cloud_kit::record_events(),
    ]
}

/// Its makers' policy without WAF Classic, Shield and Outposts, and with every change limited to this cluster's.
pub fn on_aws(_: &Spec, names: Names) -> Vec<Rights> {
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
        // The last two take no condition on a tag.
        ("elasticloadbalancing", "CreateLoadBalancer CreateTargetGroup Describe* SetRulePriorities SetWebAcl"),
        ("iam", "GetServerCertificate ListServerCertificates"),
        ("wafv2", "AssociateWebACL DisassociateWebACL GetWebACL GetWebACLForResource"),
    ];
    let rules = ("ec2", "AuthorizeSecurityGroupIngress RevokeSecurityGroupIngress");
    let on_its_own = [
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
        .allow(&on_its_own)
        .when(json!({"StringEquals": {format!("aws:ResourceTag/{OWN_GROUP}/cluster"): names.for_controllers()}}))
        // The group on the nodes that keelyard leaves to the controllers.
        .allow(&[rules])
        .when_tagged(&names.controllers_tag())
        .allow_tags_at("CreateSecurityGroup")
        .allow_tags_on_new_load_balancers()
        .allow_load_balancing_role();
    vec![policy.into()]
}
