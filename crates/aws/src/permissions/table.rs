//! Every call that keelyard can make to AWS. The client refuses any other.

use keelyard_cloud::ApiCall;
use keelyard_model::cloud::TERMINATION_HANDLER;
use keelyard_spec::{AwsProvider, Spec};

use crate::notes::{DnsName, ManagedReferences};
use crate::settings_of;

/// A call that needs the IAM action of its own name, and any others that AWS checks along with it.
macro_rules! call {
    ($name:literal $(, $dependent:literal)* $(,)?) => {
        ApiCall::new($name, &[$name $(, $dependent)*])
    };
}

pub const TABLE: &[ApiCall] = &[
    // Who the caller is, and what a plan finds out early.
    ApiCall::new("sts:GetCallerIdentity", &[]),
    call!("iam:GetPolicy").when(has_named_policies),
    call!("iam:SimulatePrincipalPolicy"),
    call!("servicequotas:GetServiceQuota"),
    call!("ec2:DescribeAccountAttributes"),
    call!("ec2:DescribeImages"),
    call!("ec2:DescribeInstanceTypeOfferings"),
    call!("ec2:DescribeInstanceTypes"),
    // The network.
    call!("ec2:AllocateAddress").when(has_own_subnets),
    call!("ec2:AssociateRouteTable").when(has_own_subnets),
    call!("ec2:AttachInternetGateway").when(has_own_subnets),
    call!("ec2:CreateInternetGateway").when(has_own_subnets),
    call!("ec2:CreateNatGateway").when(has_own_subnets),
    call!("ec2:CreateRoute").when(has_own_subnets),
    call!("ec2:CreateRouteTable").when(has_own_subnets),
    call!("ec2:CreateSubnet").when(has_own_subnets),
    call!("ec2:DeleteInternetGateway").when(has_own_subnets),
    call!("ec2:DeleteNatGateway").when(has_own_subnets),
    call!("ec2:DeleteRouteTable").when(has_own_subnets),
    call!("ec2:DeleteSubnet").when(has_own_subnets),
    call!("ec2:DetachInternetGateway").when(has_own_subnets),
    call!("ec2:DisassociateRouteTable").when(has_own_subnets),
    call!("ec2:ModifySubnetAttribute").when(has_own_subnets),
    call!("ec2:ReleaseAddress").when(has_own_subnets),
    call!("ec2:ReplaceRoute").when(has_own_subnets),
    call!("ec2:ReplaceRouteTableAssociation").when(has_own_subnets),
    call!("ec2:CreateVpc").when(has_own_vpc),
    call!("ec2:DeleteVpc").when(has_own_vpc),
    call!("ec2:ModifyVpcAttribute").when(has_own_vpc),
    call!("ec2:DescribeVpcAttribute").when(has_own_vpc),
    call!("ec2:DescribeNetworkInterfaces").when(has_pre_existing_subnets),
    call!("ec2:DescribeAddresses"),
    call!("ec2:DescribeInternetGateways"),
    call!("ec2:DescribeNatGateways"),
    call!("ec2:DescribeRouteTables"),
    call!("ec2:DescribeSubnets"),
    call!("ec2:DescribeVpcs"),
    call!("ec2:CreateTags"),
    call!("ec2:DeleteTags"),
    // Security groups.
    call!("ec2:AuthorizeSecurityGroupEgress"),
    call!("ec2:AuthorizeSecurityGroupIngress"),
    call!("ec2:CreateSecurityGroup"),
    call!("ec2:DeleteSecurityGroup"),
    call!("ec2:DescribeSecurityGroupRules"),
    call!("ec2:DescribeSecurityGroups"),
    call!("ec2:RevokeSecurityGroupEgress"),
    call!("ec2:RevokeSecurityGroupIngress"),
    // Machines and their volumes.
    call!("ec2:AssociateIamInstanceProfile", "iam:PassRole"),
    call!("ec2:CreateLaunchTemplate"),
    call!("ec2:CreateLaunchTemplateVersion"),
    call!("ec2:DeleteLaunchTemplate"),
    call!("ec2:DescribeIamInstanceProfileAssociations"),
    call!("ec2:DescribeInstances"),
    call!("ec2:DescribeLaunchTemplateVersions"),
    call!("ec2:DescribeLaunchTemplates"),
    call!("ec2:DescribeVolumes"),
    call!("ec2:ModifyInstanceMetadataOptions"),
    call!("ec2:ModifyNetworkInterfaceAttribute"),
    call!("ec2:ReplaceIamInstanceProfileAssociation", "iam:PassRole"),
    call!(
        "ec2:RunInstances",
        "iam:PassRole",
        "kms:CreateGrant",
        "kms:Decrypt",
        "kms:DescribeKey",
        "kms:GenerateDataKeyWithoutPlaintext",
        "kms:ReEncrypt*"
    ),
    call!("ec2:StartInstances"),
    call!("ec2:TerminateInstances"),
    // Scaling groups.
    call!("autoscaling:CreateAutoScalingGroup", "ec2:RunInstances", "iam:CreateServiceLinkedRole", "iam:PassRole"),
    call!("autoscaling:CreateOrUpdateTags"),
    call!("autoscaling:DeleteAutoScalingGroup"),
    call!("autoscaling:DeleteTags"),
    call!("autoscaling:DescribeAutoScalingGroups"),
    call!("autoscaling:DescribeAutoScalingInstances"),
    call!("autoscaling:DescribeLifecycleHooks"),
    call!("autoscaling:DescribeScalingActivities"),
    call!("autoscaling:DetachInstances"),
    call!("autoscaling:ResumeProcesses"),
    call!("autoscaling:SuspendProcesses"),
    call!("autoscaling:TerminateInstanceInAutoScalingGroup"),
    call!("autoscaling:UpdateAutoScalingGroup", "ec2:RunInstances", "iam:PassRole"),
    // Load balancers.
    call!("elasticloadbalancing:AddTags"),
    call!("elasticloadbalancing:CreateListener"),
    call!("elasticloadbalancing:CreateLoadBalancer", "ec2:GetSecurityGroupsForVpc", "iam:CreateServiceLinkedRole"),
    call!("elasticloadbalancing:CreateTargetGroup"),
    call!("elasticloadbalancing:DeleteListener"),
    call!("elasticloadbalancing:DeleteLoadBalancer"),
    call!("elasticloadbalancing:DeleteTargetGroup"),
    call!("elasticloadbalancing:DeregisterTargets"),
    call!("elasticloadbalancing:DescribeListeners"),
    call!("elasticloadbalancing:DescribeLoadBalancers"),
    call!("elasticloadbalancing:DescribeTags"),
    call!("elasticloadbalancing:DescribeTargetGroupAttributes"),
    call!("elasticloadbalancing:DescribeTargetGroups"),
    call!("elasticloadbalancing:DescribeTargetHealth"),
    call!("elasticloadbalancing:ModifyTargetGroup"),
    call!("elasticloadbalancing:ModifyTargetGroupAttributes"),
    call!("elasticloadbalancing:RegisterTargets"),
    call!("elasticloadbalancing:RemoveTags"),
    call!("elasticloadbalancing:SetSecurityGroups"),
    call!("elasticloadbalancing:SetSubnets"),
    // The API's DNS name.
    call!("route53:ChangeResourceRecordSets").when(has_dns_record),
    call!("route53:GetHostedZone").when(has_dns_record),
    call!("route53:ListResourceRecordSets").when(has_dns_record),
    // Roles.
    call!("iam:AddRoleToInstanceProfile", "iam:PassRole"),
    call!("iam:AttachRolePolicy").when(has_managed_policies),
    call!("iam:CreateInstanceProfile"),
    call!("iam:CreateRole"),
    call!("iam:DeleteInstanceProfile"),
    call!("iam:DeleteRole"),
    call!("iam:DeleteRolePermissionsBoundary").when(has_boundary),
    call!("iam:DeleteRolePolicy"),
    call!("iam:DetachRolePolicy"),
    call!("iam:GetInstanceProfile"),
    call!("iam:GetRole"),
    call!("iam:GetRolePolicy"),
    call!("iam:ListAttachedRolePolicies"),
    call!("iam:ListRolePolicies"),
    call!("iam:ListRoles"),
    call!("iam:PutRolePermissionsBoundary").when(has_boundary),
    call!("iam:PutRolePolicy"),
    call!("iam:RemoveRoleFromInstanceProfile"),
    call!("iam:TagInstanceProfile"),
    call!("iam:TagRole"),
    call!("iam:UntagInstanceProfile"),
    call!("iam:UntagRole"),
    call!("iam:UpdateAssumeRolePolicy"),
    // IRSA. Every plan looks for its bucket and its provider, in case an earlier spec had them.
    call!("iam:GetOpenIDConnectProvider"),
    call!("s3:GetBucketLocation"),
    call!("iam:CreateOpenIDConnectProvider").when(uses_irsa),
    call!("iam:DeleteOpenIDConnectProvider").when(uses_irsa),
    call!("iam:TagOpenIDConnectProvider").when(uses_irsa),
    call!("iam:UntagOpenIDConnectProvider").when(uses_irsa),
    call!("s3:CreateBucket").when(uses_irsa),
    call!("s3:DeleteBucket").when(uses_irsa),
    call!("s3:DeleteObject").when(uses_irsa),
    call!("s3:GetAccountPublicAccessBlock").when(uses_irsa),
    call!("s3:GetBucketPolicy").when(uses_irsa),
    call!("s3:GetBucketTagging").when(uses_irsa),
    call!("s3:GetObject", "s3:ListBucket").when(uses_irsa),
    ApiCall::new("s3:GetPublicAccessBlock", &["s3:GetBucketPublicAccessBlock"]).when(uses_irsa),
    call!("s3:PutBucketPolicy").when(uses_irsa),
    call!("s3:PutBucketTagging").when(uses_irsa),
    call!("s3:PutObject").when(uses_irsa),
    ApiCall::new("s3:PutPublicAccessBlock", &["s3:PutBucketPublicAccessBlock"]).when(uses_irsa),
    // The termination handler. Every plan looks for its queue and its rules too.
    call!("events:ListRules"),
    call!("sqs:GetQueueUrl"),
    call!("autoscaling:CompleteLifecycleAction").when(has_termination_handler),
    call!("autoscaling:DeleteLifecycleHook").when(has_termination_handler),
    call!("autoscaling:PutLifecycleHook").when(has_termination_handler),
    call!("events:DeleteRule").when(has_termination_handler),
    call!("events:ListTagsForResource").when(has_termination_handler),
    call!("events:ListTargetsByRule").when(has_termination_handler),
    call!("events:PutRule").when(has_termination_handler),
    call!("events:PutTargets").when(has_termination_handler),
    call!("events:RemoveTargets").when(has_termination_handler),
    call!("events:TagResource").when(has_termination_handler),
    call!("events:UntagResource").when(has_termination_handler),
    call!("sqs:CreateQueue").when(has_termination_handler),
    call!("sqs:DeleteQueue").when(has_termination_handler),
    call!("sqs:GetQueueAttributes").when(has_termination_handler),
    call!("sqs:ListQueueTags").when(has_termination_handler),
    call!("sqs:SetQueueAttributes").when(has_termination_handler),
    call!("sqs:TagQueue").when(has_termination_handler),
    call!("sqs:UntagQueue").when(has_termination_handler),
];

fn settings_match(spec: &Spec, condition: impl Fn(&AwsProvider) -> bool) -> bool {
    settings_of(spec).is_ok_and(condition)
}

fn has_own_vpc(spec: &Spec) -> bool {
    settings_match(spec, |aws| aws.vpc_id.is_none())
}

fn has_own_subnets(spec: &Spec) -> bool {
    settings_match(spec, |aws| aws.subnet_ids.is_empty())
}

fn has_pre_existing_subnets(spec: &Spec) -> bool {
    !has_own_subnets(spec)
}

fn has_dns_record(spec: &Spec) -> bool {
    DnsName::of(spec).is_some()
}

fn has_boundary(spec: &Spec) -> bool {
    settings_match(spec, |aws| aws.permissions_boundary.is_some())
}

fn has_managed_policies(spec: &Spec) -> bool {
    settings_match(spec, |aws| !ManagedReferences::of(spec, aws).attachments.is_empty())
}

fn has_named_policies(spec: &Spec) -> bool {
    has_boundary(spec) || has_managed_policies(spec)
}

fn uses_irsa(spec: &Spec) -> bool {
    spec.uses_irsa()
}

fn has_termination_handler(spec: &Spec) -> bool {
    spec.addons.iter().any(|addon| addon.name == TERMINATION_HANDLER)
}
