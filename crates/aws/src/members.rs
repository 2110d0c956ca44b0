//! What runs, and how a worker leaves its group.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::future::try_join_all;
use keelyard_cloud::{Instance, Inventory};
use keelyard_engine::Observed;
use keelyard_model::cloud::{POOL_TAG, fact};
use serde_json::json;

use crate::client::Xml;
use crate::kinds::balancer::{INTERNAL, PUBLIC};
use crate::kinds::firewall::CONTROLLERS;
use crate::kinds::{self, Launch, LoadBalancer, Queue, SecurityGroup, Subnet, Tagged, Vpc, group, instance, template};
use crate::resource::{Found, Kind};
use crate::tags::{RESOURCE_TAG, Tags};
use crate::{Aws, Handle, Resource, Result};

/// Tells a member that was detached from one that its group has not listed yet.
const DETACHED_TAG: &str = "keelyard.io/detached";
const GROUP_TAG: &str = "aws:autoscaling:groupName";

/// A template's id, and a version's number.
type Origin<'a> = (&'a str, &'a str);

fn tag<'a>(item: &'a Xml, key: &str) -> &'a str {
    item.list("tagSet").find(|tag| tag.text("key") == key).map_or("", |tag| tag.text("value"))
}

fn origin(item: &Xml) -> Origin<'_> {
    (tag(item, "aws:ec2launchtemplate:id"), tag(item, "aws:ec2launchtemplate:version"))
}

fn is_counted(state: &str) -> bool {
    !["", "Detaching", "Detached"].contains(&state)
}

pub async fn inventory(aws: &Aws, observed: &[Observed<Handle>]) -> Result<Inventory> {
    let (items, groups, latest) =
        tokio::try_join!(instance::all_in_brief(aws), group::groups(aws), template::latest_versions(&aws.client))?;
    let stale = stale_origins(aws, &items, &latest).await?;
    let groups = BTreeMap::from_iter(groups.iter().map(|Tagged { item, tags }| (tags.name(), item)));
    let listed = groups.values().flat_map(|group| group.list("Instances"));
    let states: HashMap<_, _> = listed.map(|one| (one.text("InstanceId"), one.text("LifecycleState"))).collect();

    let mut inventory = surroundings(aws, observed);
    inventory.facts.insert(fact::ACCOUNT.to_owned(), aws.client.account().await?.to_owned());
    for (pool, group) in &groups {
        inventory.group_sizes.insert(pool.clone(), group.number("DesiredCapacity").unwrap_or_default());
    }
    for item in &items {
        let (id, pool, zone) = (item.text("instanceId"), tag(item, POOL_TAG), item.text("placement/availabilityZone"));
        let (state, group) = (states.get(id).copied().unwrap_or_default(), groups.get(pool));
        let Ok(address) = item.text("privateIpAddress").parse() else { continue };
        let is_member = tag(item, RESOURCE_TAG).is_empty();
        if state.starts_with("Terminat") || (is_member && origin(item).0.is_empty()) {
            continue;
        }
        let is_current = |group: &&Xml| {
            origin(item).0 == group.text("LaunchTemplate/LaunchTemplateId")
                && !stale.contains(&origin(item))
                && group::subnet_ids(group).any(|subnet| subnet == item.text("subnetId"))
        };
        let has_left = group.is_none() || tag(item, GROUP_TAG).is_empty() || !tag(item, DETACHED_TAG).is_empty();
        inventory.instances.push(Instance {
            id: id.to_owned(),
            name: match is_member {
                true => id.to_owned(),
                false => instance::private_name(&aws.settings.region, item.text("privateIpAddress")),
            },
            provider_id: format!("aws:///{zone}/{id}"),
            pool: pool.to_owned(),
            zone: Some(zone.to_owned()),
            address,
            public_address: item.text("ipAddress").parse().ok(),
            is_member,
            is_outdated: is_member && !group.is_some_and(is_current),
            is_detached: is_member && has_left && !is_counted(state),
            is_stopped: !instance::is_running(item),
        });
    }
    Ok(inventory)
}

/// The versions in use that say something else than their template's latest.
async fn stale_origins<'a>(aws: &Aws, items: &'a [Xml], latest: &[Xml]) -> Result<BTreeSet<Origin<'a>>> {
    let mut older = Vec::new();
    for used in BTreeSet::from_iter(items.iter().map(origin)) {
        let latest = latest.iter().find(|one| one.text("launchTemplateId") == used.0);
        older.extend(latest.filter(|latest| latest.text("versionNumber") != used.1).map(|latest| (used, latest)));
    }
    let mut reads = Vec::new();
    for ((template, number), _) in &older {
        reads.push(template::version(&aws.client, template, number));
    }
    let versions = try_join_all(reads).await?;
    let launch = |version| Launch::read(version, &Found::default());
    let differing = older.iter().zip(&versions).filter(|((_, latest), version)| launch(latest) != launch(version));
    Ok(differing.map(|((used, _), _)| *used).collect())
}

/// The API's names, and the facts that add-ons need.
fn surroundings(aws: &Aws, observed: &[Observed<Handle>]) -> Inventory {
    let handle = |key| observed.iter().find(|one| one.key == key).map(|one| &one.outputs);
    let host = |name| handle(LoadBalancer::named(name)).map(|balancer| balancer.detail.clone());
    let vpc = observed.iter().find(|one| one.key.kind == Vpc::KIND).map(|one| &one.outputs);
    let subnet = observed.iter().find_map(|one| match one.outputs.found.as_deref()? {
        Resource::Instance(kinds::Instance { subnet, .. }) => handle(Subnet::named(subnet)),
        _ => None,
    });
    let facts = [
        (fact::NETWORK, vpc),
        (fact::SUBNET, subnet),
        (fact::CONTROLLERS_GROUP, handle(SecurityGroup::named(CONTROLLERS))),
        (fact::QUEUE, handle(Queue::named(Queue::NAME))),
    ];
    let is_private = aws.settings.common.private_api;
    Inventory {
        api_host: host(if is_private { INTERNAL } else { PUBLIC }),
        other_api_hosts: host(INTERNAL).filter(|_| !is_private).into_iter().collect(),
        facts: facts.into_iter().filter_map(|(key, handle)| Some((key.to_owned(), handle?.id.clone()))).collect(),
        ..Inventory::default()
    }
}

/// A member's state in its group and that group's name, both empty if it is in none.
async fn standing(aws: &Aws, id: &str) -> Result<(String, String)> {
    let call = aws.client.scaling("DescribeAutoScalingInstances", json!({"InstanceIds": [id]}));
    let found = call.list("AutoScalingInstances").await?.pop().unwrap_or_default();
    Ok((found.string("LifecycleState"), found.string("AutoScalingGroupName")))
}

pub async fn detach(aws: &Aws, id: &str) -> Result<()> {
    let (state, group) = standing(aws, id).await?;
    if !is_counted(&state) || state.starts_with("Terminat") {
        return Ok(());
    }
    Tags::default().with(DETACHED_TAG, "true").put_in_ec2(&Tags::default(), &[id], &aws.client).await?;
    let request = json!({"AutoScalingGroupName": group, "InstanceIds": [id], "ShouldDecrementDesiredCapacity": false});
    let call = aws.client.scaling("DetachInstances", request).once();
    call.blocked_by(&["ValidationError: inservice", "ValidationError: not part of", "ScalingActivityInProgress"])
        .done()
        .await
}

pub async fn terminate(aws: &Aws, id: &str, shrink: bool) -> Result<()> {
    let (state, group) = standing(aws, id).await?;
    if state.starts_with("Terminat") {
        Ok(())
    } else if is_counted(&state) {
        if shrink {
            allow_one_less(aws, &group).await?;
        }
        let request = json!({"InstanceId": id, "ShouldDecrementDesiredCapacity": shrink});
        let call = aws.client.scaling("TerminateInstanceInAutoScalingGroup", request).once();
        call.blocked_by(&["ValidationError: not found", "ScalingActivityInProgress"]).done().await
    } else {
        aws.client.ec2("TerminateInstances", json!({"InstanceId": [id]})).remove().await
    }
}

/// AWS shrinks no group below its least size, which that of a pool that has left the spec still has.
async fn allow_one_less(aws: &Aws, group: &str) -> Result<()> {
    let found = kinds::group::describe(&aws.client, group).await?;
    let [least, size] = ["MinSize", "DesiredCapacity"].map(|name| found.number::<u32>(name).unwrap_or_default());
    if size == 0 || least < size {
        return Ok(());
    }
    aws.client
        .scaling("UpdateAutoScalingGroup", json!({"AutoScalingGroupName": group, "MinSize": size - 1}))
        .done()
        .await
}

/// The members that no group will end.
pub async fn strays(aws: &Aws) -> Result<Vec<String>> {
    let instances = inventory(aws, &[]).await?.instances;
    Ok(instances.into_iter().filter(|one| one.is_detached).map(|one| one.id).collect())
}
