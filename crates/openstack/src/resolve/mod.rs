//! From the spec's names to the cloud's ids, and an address and a zone for each node.
//!
//! The lookups run concurrently. Each asks the cloud only about what state lacks, and returns what it has found as
//! [`CloudChoices`].

mod load_balancer;
mod network;
pub mod offerings;
mod slots;

use anyhow::{Result, bail, ensure};
use futures::future::{BoxFuture, join_all};
use keelyard_cloud::{CloudChoices, Note};
use serde::de::DeserializeOwned;

use crate::api::{CommonFields, Service, Session, into_error};
use crate::{Openstack, is_uuid, notes};

impl Openstack {
    pub(crate) async fn resolve(&self, choices: &mut CloudChoices) -> Result<()> {
        let session = self.session().await?;
        let is_new = !choices.has(&notes::PROJECT);
        require_same_project(&session, choices)?;
        choices.set(&notes::PROJECT, session.project.clone())?;
        choices.set(&notes::REGION, session.region.clone())?;
        self.apply_spec(choices)?;

        let known = &*choices;
        let lookups: Vec<BoxFuture<'_, Result<CloudChoices>>> = vec![
            Box::pin(self.find_external_network(known)),
            Box::pin(self.find_load_balancer_provider(known)),
            Box::pin(self.find_load_balancer_flavor(known)),
            Box::pin(self.check_zones(known)),
            Box::pin(self.find_new_slots(known)),
            Box::pin(self.find_flavors(known)),
            Box::pin(self.find_security_groups(known)),
            Box::pin(self.find_images(known)),
            Box::pin(self.find_dns_zone(known)),
            Box::pin(self.find_volume_zones(is_new)),
        ];
        let results = join_all(lookups).await;

        let mut problems = Vec::new();
        for result in results {
            match result {
                Ok(found) => choices.merge(found),
                Err(error) => problems.push(format!("{error:#}")),
            }
        }
        require_no_problems(problems)
    }

    /// Returns false if that leaves more open than Terraform can look up.
    pub(crate) fn resolve_offline(&self, choices: &mut CloudChoices) -> Result<bool> {
        // Only from 2.0 on does Terraform's provider look up a load balancer's flavor by its name.
        let flavor = self.settings.load_balancer.flavor.as_ref();
        let lacks_flavor = flavor
            .is_some_and(|requested| !is_uuid(requested) && !choices.has(&notes::LOAD_BALANCER_FLAVORS.of(requested)));
        let lacks_addresses =
            self.settings.network_id.is_some() && !choices.nodes_without_slots(&self.spec, false).is_empty();
        if lacks_flavor || lacks_addresses {
            return Ok(false);
        }
        self.apply_spec(choices)?;
        if self.settings.network_id.is_none() {
            let slots = self.slots_in_own_subnet(choices)?;
            choices.slots.extend(slots);
        }
        Ok(true)
    }

    /// Makes the choices that follow from the spec alone.
    fn apply_spec(&self, choices: &mut CloudChoices) -> Result<()> {
        if choices.slots.is_empty() {
            choices.set(&notes::LISTENER_ALLOWS_ROUTER, true)?;
        }
        self.record_load_balancer_of_spec(choices)?;
        let dns_zone = self.spec.api_dns().and_then(|dns| dns.zone.as_deref());
        if dns_zone.is_some() {
            choices.set(&notes::USED_DESIGNATE, true)?;
        }

        // A name keeps its id for as long as the spec has it.
        let groups = &self.settings.security_groups;
        let has_flavor = |name: &str| self.spec.pools.iter().any(|pool| notes::flavor_name(pool) == name);
        let has_group =
            |name: &str| groups.control_plane.iter().chain(&groups.workers).any(|requested| requested == name);
        choices.retain(&notes::FLAVORS, has_flavor);
        choices.retain(&notes::SECURITY_GROUPS, has_group);
        choices
            .retain(&notes::LOAD_BALANCER_FLAVORS, |name| self.settings.load_balancer.flavor.as_deref() == Some(name));
        choices.retain(&notes::DNS_ZONES, |name| dns_zone == Some(name));
        Ok(())
    }

    async fn session(&self) -> Result<std::sync::Arc<Session>> {
        self.api()?.session().await.map_err(into_error)
    }

    async fn look_up<T: DeserializeOwned>(
        &self,
        service: Service,
        path: &str,
        filter: &[(&str, &str)],
    ) -> Result<Vec<T>> {
        self.api()?.list(service, path, filter).await.map_err(into_error)
    }
}

/// In another project or region the cluster would seem to be gone.
pub fn require_same_project(session: &Session, choices: &CloudChoices) -> Result<()> {
    let places: [(&str, Note<String>, &String); 2] =
        [("project", notes::PROJECT, &session.project), ("region", notes::REGION, &session.region)];
    for (what, note, now) in places {
        if let Some(was) = choices.get(&note)?.filter(|was| was != now) {
            bail!(
                "the cluster is in the OpenStack {what} {was}, but these credentials are for {now}; \
                 check provider.openstack.cloud and the OS_* variables"
            );
        }
    }
    Ok(())
}

pub fn require_no_problems(problems: Vec<String>) -> Result<()> {
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    Ok(())
}

/// The item with this id, or else the only one with this name.
pub fn find_by_id_or_name<'v, T: AsRef<CommonFields>>(what: &str, requested: &str, all: &'v [T]) -> Result<&'v T> {
    if let Some(item) = all.iter().find(|item| common(*item).id == requested) {
        return Ok(item);
    }
    match all.iter().filter(|item| common(*item).name == requested).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        [] if all.is_empty() => bail!("there is no {what} `{requested}`, nor any other"),
        [] => bail!("there is no {what} `{requested}`; choose from: {}", names(all)),
        ref matches => {
            let ids: Vec<&str> = matches.iter().map(|item| common(*item).id.as_str()).collect();
            bail!("more than one {what} is named `{requested}`; give one of the ids: {}", ids.join(", "))
        }
    }
}

fn common<T: AsRef<CommonFields>>(item: &T) -> &CommonFields {
    item.as_ref()
}

fn names<T: AsRef<CommonFields>>(all: &[T]) -> String {
    const SHOWN: usize = 30;
    let mut names: Vec<String> = all.iter().map(common).map(|item| format!("{} ({})", item.name, item.id)).collect();
    names.sort();
    let rest = names.split_off(names.len().min(SHOWN));
    if !rest.is_empty() {
        names.push(format!("and {} more", rest.len()));
    }
    names.join(", ")
}
