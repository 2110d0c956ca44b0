//! The instances that exist now, and the facts about AWS that add-ons need.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::Ipv4Addr;

use futures::future::try_join_all;
use keelyard_cloud::{CloudInstance, CloudInventory, FoundResources, Outputs, ResourceKind};
use keelyard_engine::ObservedResource;
use keelyard_model::cloud::{POOL_TAG, fact};
use serde::Deserialize;

use crate::groups::{DETACHED_TAG, is_counted, is_terminating};
use crate::kinds::launch_template::{self, Version};
use crate::kinds::load_balancer::{self, INTERNAL};
use crate::kinds::security_group::CONTROLLERS;
use crate::kinds::{self, LoadBalancer, Queue, SecurityGroup, Subnet, Vpc, instance, scaling_group};
use crate::ownership::{RESOURCE_TAG, Tags, cluster_tag_filter};
use crate::{Aws, Result};

const GROUP_TAG: &str = "aws:autoscaling:groupName";

/// Only an instance's identity and location, since there may be thousands. One that is just starting may have no
/// address yet.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    instance_id: String,
    #[serde(rename = "instanceState/name")]
    state: String,
    #[serde(rename = "placement/availabilityZone")]
    zone: String,
    subnet_id: Option<String>,
    private_ip_address: Option<Ipv4Addr>,
    ip_address: Option<Ipv4Addr>,
    tag_set: Tags,
}

/// The version of a launch template from which an instance was created.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TemplateVersion<'a> {
    template_id: &'a str,
    version: &'a str,
}

impl Reply {
    fn template_version(&self) -> Option<TemplateVersion<'_>> {
        let template_id = self.tag_set.get("aws:ec2launchtemplate:id")?;
        Some(TemplateVersion { template_id, version: self.tag_set.get("aws:ec2launchtemplate:version")? })
    }

    fn matches(&self, group: &scaling_group::Reply, stale: &BTreeSet<TemplateVersion<'_>>) -> bool {
        let is_latest = |template_version: TemplateVersion<'_>| {
            group.template_id() == Some(template_version.template_id) && !stale.contains(&template_version)
        };
        let is_in_its_subnets = group.subnet_ids().any(|subnet| self.subnet_id.as_deref() == Some(subnet));
        self.template_version().is_some_and(is_latest) && is_in_its_subnets
    }
}

pub async fn take(aws: &Aws, observed: &[ObservedResource<Outputs>]) -> Result<CloudInventory> {
    let (replies, groups, latest) = tokio::try_join!(
        instance::list_non_terminated::<Reply>(&aws.client, vec![cluster_tag_filter(&aws.id)]),
        scaling_group::list_own(aws),
        launch_template::latest_versions(aws),
    )?;
    let stale = stale_versions(aws, &replies, &latest).await?;
    let mut inventory = endpoints_and_facts(aws, observed);
    inventory.facts.insert(fact::ACCOUNT.to_owned(), aws.client.account().await?.to_owned());

    let groups = BTreeMap::from_iter(groups.iter().map(|group| (group.tags.name(), group)));
    inventory.group_sizes = groups.iter().map(|(pool, group)| (pool.clone(), group.desired_capacity)).collect();
    let members = groups.values().flat_map(|group| &group.instances);
    let states: HashMap<_, _> = members.map(|member| (&member.instance_id, member.lifecycle_state.as_str())).collect();
    for reply in &replies {
        let id = &reply.instance_id;
        let tags = &reply.tag_set;
        let Some(address) = reply.private_ip_address else { continue };
        let state = states.get(id).copied();
        let is_group_member = tags.get(RESOURCE_TAG).is_none();
        if state.is_some_and(is_terminating) || (is_group_member && reply.template_version().is_none()) {
            continue;
        }
        let pool = tags.get(POOL_TAG).unwrap_or_default();
        let group = groups.get(pool);
        let has_left = group.is_none() || tags.get(GROUP_TAG).is_none() || tags.get(DETACHED_TAG).is_some();
        inventory.instances.push(CloudInstance {
            id: id.clone(),
            name: if is_group_member {
                id.clone()
            } else {
                instance::private_name(&aws.settings.region, &address.to_string())
            },
            provider_id: format!("aws:///{}/{id}", reply.zone),
            pool: pool.to_owned(),
            zone: Some(reply.zone.clone()),
            address,
            public_address: reply.ip_address,
            is_group_member,
            is_outdated: is_group_member && !group.is_some_and(|group| reply.matches(group, &stale)),
            is_detached: is_group_member && has_left && !state.is_some_and(is_counted),
            is_stopped: !instance::is_running(&reply.state),
        });
    }
    Ok(inventory)
}

/// The template versions in use whose settings differ from those of their template's latest version.
async fn stale_versions<'a>(
    aws: &Aws,
    replies: &'a [Reply],
    latest: &[Version],
) -> Result<BTreeSet<TemplateVersion<'a>>> {
    let mut older = Vec::new();
    let mut reads = Vec::new();
    for template_version in BTreeSet::from_iter(replies.iter().filter_map(Reply::template_version)) {
        let latest = latest.iter().find(|version| version.launch_template_id == template_version.template_id);
        if let Some(latest) = latest.filter(|latest| latest.version_number != template_version.version) {
            older.push((template_version, latest));
            reads.push(launch_template::version(&aws.client, template_version.template_id, template_version.version));
        }
    }
    let versions = try_join_all(reads).await?;
    let no_names = FoundResources::new(&aws.id);
    let mut stale = BTreeSet::new();
    for ((template_version, latest), version) in older.into_iter().zip(versions) {
        if version.is_none_or(|version| version.launch(&no_names) != latest.launch(&no_names)) {
            stale.insert(template_version);
        }
    }
    Ok(stale)
}

/// The API's names, and the facts that add-ons need.
fn endpoints_and_facts(aws: &Aws, observed: &[ObservedResource<Outputs>]) -> CloudInventory {
    let outputs = |key| observed.iter().find(|item| item.key == key).map(|item| &item.outputs);
    let host = |name| Some(outputs(LoadBalancer::key(name))?.get::<LoadBalancer>()?.attributes.dns_name.clone());
    let vpc = observed.iter().find(|item| item.key.kind == Vpc::KIND).map(|item| &item.outputs);
    let subnet = Outputs::all::<kinds::Instance>(observed).find_map(|own| outputs(Subnet::key(&own.resource.subnet)));
    let facts = [
        (fact::NETWORK, vpc),
        (fact::SUBNET, subnet),
        (fact::CONTROLLERS_GROUP, outputs(SecurityGroup::key(CONTROLLERS))),
        (fact::QUEUE, outputs(Queue::key(Queue::NAME))),
    ];
    let is_private = aws.settings.common.private_api;
    CloudInventory {
        api_host: host(load_balancer::for_users(is_private)),
        other_api_hosts: if is_private { Vec::new() } else { Vec::from_iter(host(INTERNAL)) },
        facts: facts.into_iter().filter_map(|(key, found)| Some((key.to_owned(), found?.id().to_owned()))).collect(),
        ..CloudInventory::default()
    }
}
