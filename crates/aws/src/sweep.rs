//! Removes what the cluster's controllers made, which would outlast it and hold on to its network.

use futures::future::try_join_all;
use keelyard_model::cloud::POOL_TAG;
use serde_json::json;

use crate::client::{Xml, filter};
use crate::kinds::{Tagged, balancer, firewall, target};
use crate::tags::{RESOURCE_TAG, Tags};
use crate::{Aws, Result, members};

/// How the AWS Load Balancer Controller marks what it makes.
const BALANCER_CONTROLLER_TAG: &str = "elbv2.k8s.aws/cluster";

pub async fn run(aws: &Aws) -> Result<Vec<String>> {
    let ((), (), (), warnings) = tokio::try_join!(members(aws), balancers(aws), classic_balancers(aws), volumes(aws))?;
    security_groups(aws).await?;
    Ok(warnings)
}

fn is_controllers(aws: &Aws, tags: &Tags) -> bool {
    let names = aws.names();
    tags.get(RESOURCE_TAG).is_none()
        && (tags.get(&names.controllers_tag()) == Some("owned")
            || tags.get(BALANCER_CONTROLLER_TAG) == Some(&names.for_controllers()))
}

async fn members(aws: &Aws) -> Result<()> {
    for id in members::strays(aws).await? {
        aws.client.ec2("TerminateInstances", json!({"InstanceId": [id]})).remove().await?;
    }
    Ok(())
}

async fn arns_of_controllers(aws: &Aws, items: Vec<Xml>, arn: &str) -> Result<Vec<String>> {
    let all = balancer::with_tags(&aws.client, items, arn).await?;
    Ok(all.iter().filter(|one| is_controllers(aws, &one.tags)).map(|one| one.item.string(arn)).collect())
}

async fn balancers(aws: &Aws) -> Result<()> {
    let client = &aws.client;
    for arn in arns_of_controllers(aws, balancer::all_balancers(client).await?, "LoadBalancerArn").await? {
        client.elb("DeleteLoadBalancer", json!({"LoadBalancerArn": arn})).remove().await?;
    }
    for arn in arns_of_controllers(aws, target::all_groups(client).await?, "TargetGroupArn").await? {
        client.elb("DeleteTargetGroup", json!({"TargetGroupArn": arn})).remove().await?;
    }
    Ok(())
}

async fn classic_balancers(aws: &Aws) -> Result<()> {
    let client = &aws.client;
    let all =
        client.classic_elb("DescribeLoadBalancers", json!({"PageSize": 400})).list("LoadBalancerDescriptions").await?;
    let names = Vec::from_iter(all.iter().map(|one| one.string("LoadBalancerName")));
    for names in names.chunks(20) {
        // One that somebody has just deleted fails the whole call.
        let call = client.classic_elb("DescribeTags", json!({"LoadBalancerNames": names})).blocked_by(&["NotFound"]);
        for one in call.list("TagDescriptions").await? {
            if is_controllers(aws, &Tags::of(one.at("Tags"))) {
                let request = json!({"LoadBalancerName": one.text("LoadBalancerName")});
                client.classic_elb("DeleteLoadBalancer", request).remove().await?;
            }
        }
    }
    Ok(())
}

async fn security_groups(aws: &Aws) -> Result<()> {
    let client = &aws.client;
    let keys = filter("tag-key", [aws.names().controllers_tag(), BALANCER_CONTROLLER_TAG.to_owned()]);
    let marked = client.ec2("DescribeSecurityGroups", json!({"Filter": [keys], "MaxResults": 1000}));
    let (marked, own) = tokio::try_join!(marked.list("securityGroupInfo"), firewall::groups(aws))?;
    let theirs = marked.iter().filter(|item| is_controllers(aws, &Tags::of_ec2(item)));
    let theirs = Vec::from_iter(theirs.map(|item| item.string("groupId")));
    if theirs.is_empty() {
        return Ok(());
    }
    // A group cannot go while a rule of another names it.
    let all = Vec::from_iter(own.iter().map(|Tagged { item, .. }| item.string("groupId")).chain(theirs.clone()));
    let mut rules = firewall::rules_of(client, &all).await?;
    rules.retain(|rule| theirs.contains(&rule.string("referencedGroupInfo/groupId")));
    let revoked = rules.iter().map(|rule| {
        firewall::revoke(client, rule.text("groupId"), rule.text("securityGroupRuleId"), rule.flag("isEgress"))
    });
    try_join_all(revoked).await?;
    for id in theirs {
        client.ec2("DeleteSecurityGroup", json!({"GroupId": id})).remove().await?;
    }
    Ok(())
}

/// Volumes hold the user's data, so they stay.
async fn volumes(aws: &Aws) -> Result<Vec<String>> {
    let request = json!({"Filter": [filter("tag-key", [aws.names().controllers_tag()])], "MaxResults": 500});
    let volumes = aws.client.ec2("DescribeVolumes", request).list("volumeSet").await?;
    let warning = |volume: &Xml| {
        let (tags, id) = (Tags::of_ec2(volume), volume.text("volumeId"));
        let claim = ["namespace", "name"].map(|part| tags.get(&format!("kubernetes.io/created-for/pvc/{part}")));
        let claim =
            if let [Some(namespace), Some(name)] = claim { format!(" of {namespace}/{name}") } else { String::new() };
        tags.get(POOL_TAG).is_none().then(|| {
            let (size, region) = (volume.text("size"), &aws.settings.region);
            format!(
                "the volume {id}{claim} ({size} GiB) is kept, and is billed until you run \
                 `aws ec2 delete-volume --region {region} --volume-id {id}`"
            )
        })
    };
    Ok(volumes.iter().filter_map(warning).collect())
}
