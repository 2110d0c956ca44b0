//! The machines that run now, with one call for each group however large it is.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::future::try_join_all;
use keelyard_cloud::{CloudInstance, CloudInventory, Outputs};
use keelyard_engine::{ObservedResource, ProviderError};
use keelyard_model::cloud::{GCE_CLUSTER_LABEL, GCE_POOL_LABEL, fact};
use keelyard_spec::Role;
use serde::Deserialize;

use crate::Gce;
use crate::api::{Labels, Link};
use crate::design::{INTERNAL_API, api_address};
use crate::groups::MemberReply;
use crate::groups::sizes::ZonalGroup;
use crate::kinds::Address;
use crate::kinds::instance::is_running;
use crate::kinds::machine::Interface;
use crate::kinds::managed_group::ManagerReply;
use crate::ownership::owner_in;

/// Only an instance's identity and location. There may be thousands, and each comes with its user data.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InstanceSummary {
    id: String,
    name: String,
    self_link: Link,
    description: Option<String>,
    status: String,
    #[serde(default)]
    labels: Labels,
    pub network_interfaces: Vec<Interface>,
}

/// The group that lists an instance, and its entry there.
type Membership<'a> = (&'a ManagerReply, &'a MemberReply);

impl Gce {
    pub(crate) async fn take_inventory(
        &self,
        observed: &[ObservedResource<Outputs>],
    ) -> Result<CloudInventory, ProviderError> {
        let (instances, group_sizes) = self.machines().await?;
        let address_named = |name: &str| {
            let existing = Outputs::all::<Address>(observed).find(|existing| existing.resource.name == name)?;
            Some(existing.resource.address?.to_string())
        };
        let mut other_api_hosts = Vec::new();
        if !self.project.settings.common.private_api {
            other_api_hosts.extend(address_named(&self.project.name(INTERNAL_API)));
        }
        let facts = [(fact::NETWORK, self.project.network()), (fact::SUBNET, self.project.subnet())];
        Ok(CloudInventory {
            instances,
            group_sizes,
            api_host: address_named(&api_address(&self.project)),
            other_api_hosts,
            facts: facts.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
            ..CloudInventory::default()
        })
    }

    /// The machines, and each pool's size.
    pub(crate) async fn machines(&self) -> Result<(Vec<CloudInstance>, BTreeMap<String, u32>), ProviderError> {
        // Instances are listed before the groups, since a member created in between would otherwise seem detached.
        let pattern = format!("{}(-.*)?", self.project.name_pattern());
        let summaries: Vec<InstanceSummary> = self.list_zonal("instances", Some(&pattern)).await?;
        let managers = self.managers().await?;
        let groups = managers.iter().map(ManagerReply::zonal_group).collect::<Result<Vec<_>>>()?;
        let listings: Vec<_> = groups.iter().map(|group| self.members(group)).collect();
        let listings = try_join_all(listings).await?;

        let mut sizes = BTreeMap::new();
        let mut memberships = BTreeMap::new();
        for (manager, members) in managers.iter().zip(&listings) {
            if let Some(pool) = manager.pool() {
                *sizes.entry(pool).or_default() += manager.target_size;
            }
            for member in members {
                if let Some(link) = &member.instance {
                    memberships.insert(link.path(), (manager, member));
                }
            }
        }
        let mut instances = Vec::new();
        for summary in &summaries {
            instances.extend(self.machine(summary, memberships.get(summary.self_link.path()).copied())?);
        }
        Ok((instances, sizes))
    }

    /// `None` for an instance that is not the cluster's, is being deleted, or has no address yet.
    fn machine(&self, summary: &InstanceSummary, membership: Option<Membership<'_>>) -> Result<Option<CloudInstance>> {
        let is_single = owner_in(summary.description.as_deref()).as_ref() == Some(&self.project.cluster_id);
        let pool_of_group = membership.and_then(|(manager, _)| manager.pool());
        // Without its labels, a single machine is still the cluster's. The next `apply` puts them back.
        let pool = pool_of_group.or_else(|| summary.labels.get(GCE_POOL_LABEL).cloned()).unwrap_or_default();
        let belongs_to_cluster = is_single || membership.is_some() || self.was_created_by_group(summary, &pool);
        let is_being_deleted = membership.is_some_and(|(_, entry)| entry.current_action == "DELETING");
        if !belongs_to_cluster || is_being_deleted {
            return Ok(None);
        }
        let Some(interface) = summary.network_interfaces.first() else { return Ok(None) };
        let Some(address) = interface.address else { return Ok(None) };

        let is_current = match membership {
            Some(membership) => self.is_current(&pool, membership)?,
            None => false,
        };
        let is_counted = membership.is_some_and(|(_, entry)| entry.is_counted());
        let zone = summary.self_link.zone()?;
        Ok(Some(CloudInstance {
            id: summary.id.clone(),
            name: summary.name.clone(),
            provider_id: format!("gce://{}/{zone}/{}", self.project.id(), summary.name),
            pool,
            zone: Some(zone.to_owned()),
            address,
            public_address: interface.access_configs.first().and_then(|access| access.address),
            is_group_member: !is_single,
            is_outdated: !is_single && !is_current,
            is_detached: !is_single && !is_counted,
            is_stopped: !is_running(&summary.status),
        }))
    }

    /// A member that its group has abandoned is known only by its labels and its name. Its machine type does not tell
    /// its group, since a group whose type has left the pool creates members of another.
    fn was_created_by_group(&self, summary: &InstanceSummary, pool: &str) -> bool {
        let has_label = summary.labels.get(GCE_CLUSTER_LABEL) == Some(&self.project.cluster_id);
        let is_worker = !pool.is_empty() && self.spec.pool(pool).is_none_or(|pool| pool.role == Role::Worker);
        has_label && is_worker && self.project.group_in(&summary.name).is_some()
    }

    /// Whether the pool still wants a member's group, and the member was created from that group's present template.
    fn is_current(&self, pool: &str, (manager, entry): Membership<'_>) -> Result<bool> {
        let group = manager.zonal_group()?;
        let is_wanted =
            self.spec.pool(pool).is_none_or(|pool| ZonalGroup::all_of(&self.project, pool).contains(&group));
        let template = entry.version.as_ref().and_then(|version| version.instance_template.as_ref());
        Ok(is_wanted && template.is_some_and(|template| manager.templates().contains(template.name())))
    }
}
