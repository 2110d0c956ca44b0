//! Removes what the cluster's controllers created, which would outlast it and hold on to its network.

use serde::Deserialize;
use serde_json::json;

use crate::api::filter;
use crate::kinds::{bucket, security_group, security_group_rule};
use crate::ownership::{RESOURCE_TAG, Tags, elb_tags};
use crate::{Aws, Result, inventory, volumes};

/// How the AWS Load Balancer Controller marks what it creates.
const BALANCER_CONTROLLER_TAG: &str = "elbv2.k8s.aws/cluster";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Balancer {
    load_balancer_arn: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TargetGroup {
    target_group_arn: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClassicBalancer {
    load_balancer_name: String,
    /// Only DescribeTags returns the tags.
    tags: Tags,
}

pub async fn run(aws: &Aws) -> Result<Vec<String>> {
    let ((), (), (), mut warnings) = tokio::try_join!(
        detached_members(aws),
        balancers(aws),
        classic_balancers(aws),
        volumes::warn_of_retained(aws)
    )?;
    security_groups(aws).await?;
    if aws.settings.irsa && bucket::is_foreign(aws).await? {
        let name = aws.names().discovery_bucket();
        warnings.push(format!("the bucket {name} is kept: it is another account's, or you may not read it"));
    }
    Ok(warnings)
}

fn is_created_by_controller(aws: &Aws, tags: &Tags) -> bool {
    let names = aws.names();
    tags.get(RESOURCE_TAG).is_none()
        && (tags.get(&names.controllers_tag()) == Some("owned")
            || tags.get(BALANCER_CONTROLLER_TAG) == Some(&names.cluster_name_for_controllers()))
}

/// Terminates the detached members, since no scaling group will.
async fn detached_members(aws: &Aws) -> Result<()> {
    for instance in inventory::take(aws, &[]).await?.instances {
        if instance.is_detached {
            aws.client.ec2("TerminateInstances", json!({"InstanceId": [instance.id]})).execute_delete().await?;
        }
    }
    Ok(())
}

async fn arns_of_controllers(aws: &Aws, arns: Vec<String>) -> Result<Vec<String>> {
    let mut tags = elb_tags(&aws.client, arns).await?;
    tags.retain(|_, tags| is_created_by_controller(aws, tags));
    Ok(tags.into_keys().collect())
}

async fn balancers(aws: &Aws) -> Result<()> {
    let client = &aws.client;
    let all: Vec<Balancer> =
        client.elb("DescribeLoadBalancers", json!({"PageSize": 400})).list("LoadBalancers").await?;
    let arns = all.into_iter().map(|balancer| balancer.load_balancer_arn).collect();
    for arn in arns_of_controllers(aws, arns).await? {
        client.elb("DeleteLoadBalancer", json!({"LoadBalancerArn": arn})).execute_delete().await?;
    }
    let all: Vec<TargetGroup> =
        client.elb("DescribeTargetGroups", json!({"PageSize": 400})).list("TargetGroups").await?;
    let arns = all.into_iter().map(|group| group.target_group_arn).collect();
    for arn in arns_of_controllers(aws, arns).await? {
        client.elb("DeleteTargetGroup", json!({"TargetGroupArn": arn})).execute_delete().await?;
    }
    Ok(())
}

async fn classic_balancers(aws: &Aws) -> Result<()> {
    let client = &aws.client;
    let call = client.classic_elb("DescribeLoadBalancers", json!({"PageSize": 400}));
    let all: Vec<ClassicBalancer> = call.list("LoadBalancerDescriptions").await?;
    let names = Vec::from_iter(all.into_iter().map(|balancer| balancer.load_balancer_name));
    for names in names.chunks(20) {
        // A load balancer that somebody has just deleted fails the whole call.
        let call = client.classic_elb("DescribeTags", json!({"LoadBalancerNames": names})).blocked_by(&["NotFound"]);
        for balancer in call.list::<ClassicBalancer>("TagDescriptions").await? {
            if is_created_by_controller(aws, &balancer.tags) {
                let request = json!({"LoadBalancerName": balancer.load_balancer_name});
                client.classic_elb("DeleteLoadBalancer", request).execute_delete().await?;
            }
        }
    }
    Ok(())
}

async fn security_groups(aws: &Aws) -> Result<()> {
    let client = &aws.client;
    let keys = filter("tag-key", [aws.names().controllers_tag(), BALANCER_CONTROLLER_TAG.to_owned()]);
    let call = client.ec2("DescribeSecurityGroups", json!({"Filter": [keys], "MaxResults": 1000}));
    let (mut marked, own) =
        tokio::try_join!(call.list::<security_group::Reply>("securityGroupInfo"), security_group::list_own(aws))?;
    marked.retain(|group| is_created_by_controller(aws, &group.tag_set));
    let theirs = Vec::from_iter(marked.into_iter().map(|group| group.group_id));
    if theirs.is_empty() {
        return Ok(());
    }
    // A security group cannot be deleted while a rule of another refers to it.
    let all = Vec::from_iter(own.into_iter().map(|group| group.group_id).chain(theirs.clone()));
    for rule in security_group_rule::list_of(client, &all).await? {
        if rule.peer_group_id.as_ref().is_some_and(|peer| theirs.contains(peer)) {
            security_group_rule::revoke(client, &rule.group_id, &rule.security_group_rule_id, rule.is_egress).await?;
        }
    }
    for id in theirs {
        client.ec2("DeleteSecurityGroup", json!({"GroupId": id})).execute_delete().await?;
    }
    Ok(())
}
