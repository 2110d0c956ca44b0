//! The machines that run now, with one call for each group however large it is.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use keelyard_cloud::{Instance, Inventory};
use keelyard_engine::{Failure, Observed};
use keelyard_model::cloud::{GCE_CLUSTER_LABEL, GCE_POOL_LABEL, fact};
use serde_json::Value;

use crate::Gce;
use crate::design::{INTERNAL_API, PUBLIC_API};
use crate::groups::is_counted;
use crate::home::marked;
use crate::json::{link, name_in, text};
use crate::resource::{Resource, address_of, is_running, size_of, templates_of};

impl Gce {
    pub(crate) async fn take_inventory(&self, observed: &[Observed<Resource>]) -> Result<Inventory, Failure> {
        let (instances, group_sizes) = self.machines().await?;
        let address = |part: &str| {
            let name = self.home.name(part);
            observed.iter().find_map(|item| match &item.outputs {
                Resource::Address(found) if found.name == name => Some(found.address?.to_string()),
                _ => None,
            })
        };
        let is_private = self.home.settings.common.private_api;
        let facts = [(fact::NETWORK, self.home.network()), (fact::SUBNET, self.home.subnet())];
        Ok(Inventory {
            instances,
            group_sizes,
            api_host: address(if is_private { INTERNAL_API } else { PUBLIC_API }),
            other_api_hosts: Vec::from_iter(address(INTERNAL_API).filter(|_| !is_private)),
            facts: facts.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
        })
    }

    /// The machines, and each pool's size.
    pub(crate) async fn machines(&self) -> Result<(Vec<Instance>, BTreeMap<String, u32>), Failure> {
        // Before the groups' listings, or a member that was made in between would seem to have been detached.
        let listed = self.instances_in_brief(Some(&format!(".*-{}(-.*)?", self.home.id))).await?;
        let mut managers = self.named_in_zones("instanceGroupManagers").await?;
        managers.retain(|manager| self.owns(manager));
        let paths: Vec<String> = managers.iter().map(|manager| link(&manager["selfLink"])).collect();
        let listings: Vec<_> = paths.iter().map(|path| self.managed_instances(path)).collect();
        let listings = try_join_all(listings).await?;

        let (mut sizes, mut managed) = (BTreeMap::new(), BTreeMap::new());
        for (manager, listing) in managers.iter().zip(&listings) {
            *sizes.entry(marked(manager, GCE_POOL_LABEL).unwrap_or_default()).or_default() += size_of(manager);
            managed.extend(listing.iter().map(|entry| (link(&entry["instance"]), (manager, entry))));
        }
        let machine = |item: &Value| self.machine(item, managed.get(&link(&item["selfLink"])).copied());
        Ok((listed.iter().filter_map(machine).collect(), sizes))
    }

    /// `managed` is the group that lists the instance, with its entry there.
    fn machine(&self, item: &Value, managed: Option<(&Value, &Value)>) -> Option<Instance> {
        let (name, zone, is_member) = (text(&item["name"]), name_in(&item["zone"]), !self.owns(item));
        let labelled = text(&item["labels"][GCE_POOL_LABEL]);
        let pool = managed.and_then(|(manager, _)| marked(manager, GCE_POOL_LABEL)).unwrap_or(labelled);
        let was_in_group = item["labels"][GCE_CLUSTER_LABEL] == self.home.id
            && name.starts_with(&format!("{}-", self.home.names().group(&pool)));
        let is_ending = managed.is_some_and(|(_, entry)| entry["currentAction"] == "DELETING");
        if is_ending || (is_member && managed.is_none() && !was_in_group) {
            return None;
        }
        let has_left_zone = self.spec.pool(&pool).is_some_and(|pool| !pool.zones.contains(&zone));
        let is_outdated = managed.is_none_or(|(manager, entry)| {
            has_left_zone || !templates_of(manager).contains(&name_in(&entry["version"]["instanceTemplate"]))
        });
        let public_address = item["networkInterfaces"][0]["accessConfigs"][0]["natIP"].as_str();
        Some(Instance {
            id: text(&item["id"]),
            provider_id: format!("gce://{}/{zone}/{name}", self.home.settings.project),
            name,
            pool,
            zone: Some(zone),
            address: address_of(item)?,
            public_address: public_address.and_then(|address| address.parse().ok()),
            is_member,
            is_outdated: is_member && is_outdated,
            is_detached: is_member && managed.is_none_or(|(_, entry)| !is_counted(entry)),
            is_stopped: !is_running(item),
        })
    }
}
