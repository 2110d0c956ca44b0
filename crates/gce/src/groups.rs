//! Managed groups and their members.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow};
use futures::future::try_join_all;
use keelyard_cloud::Instance;
use keelyard_engine::Failure;
use reqwest::Method;
use serde_json::{Value, json};

use crate::api::{Service, items_of, unless_missing};
use crate::json::{items, link, name_in, text};
use crate::resource::{Group, rolls_itself, size_of, templates_of};
use crate::{Gce, POLL_PAUSE};

/// Whether a group still counts this entry of its listing.
pub fn is_counted(managed: &Value) -> bool {
    !matches!(managed["currentAction"].as_str(), Some("ABANDONING" | "DELETING"))
}

impl Gce {
    fn manager_path(&self, zone: &str, name: &str) -> String {
        self.home.zonal(zone, &format!("instanceGroupManagers/{name}"))
    }

    /// The groups of this name, by zone.
    async fn managers(&self, name: &str) -> Result<BTreeMap<String, Value>, Failure> {
        let listed = self.in_zones("instanceGroupManagers", Some(name)).await?;
        Ok(listed.into_iter().filter(|one| self.owns(one)).map(|one| (name_in(&one["zone"]), one)).collect())
    }

    /// With those that it is about to make.
    pub(crate) async fn managed_instances(&self, manager: &str) -> Result<Vec<Value>, Failure> {
        let path = format!("{manager}/listManagedInstances");
        let listed = self.api.pages(Service::Compute, Method::POST, &path, &[], None, items_of("managedInstances"));
        Ok(unless_missing(listed.await)?.unwrap_or_default())
    }

    async fn resize(&self, manager: &str, size: u32) -> Result<(), Failure> {
        self.api.operate(Method::POST, &format!("{manager}/resize"), &[("size", &size.to_string())], None).await
    }

    /// `surveyed_size` is the size that the plan started from, and 0 for a new group.
    pub(crate) async fn put_group(&self, group: &Group, surveyed_size: u32) -> Result<(), Failure> {
        let managers = self.managers(&group.name).await?;
        let present: BTreeMap<_, _> = managers.iter().map(|(zone, manager)| (zone.clone(), size_of(manager))).collect();
        let group = &Group { size: group.size_to_set(surveyed_size, present.values().sum()), ..group.clone() };
        let sizes = group.spread(present);
        let zones: Vec<_> =
            sizes.iter().map(|(zone, size)| self.put_zone(group, zone, *size, managers.get(zone))).collect();
        try_join_all(zones).await.map(drop)
    }

    async fn put_zone(&self, group: &Group, zone: &str, size: u32, present: Option<&Value>) -> Result<(), Failure> {
        let (path, mut body) = (self.manager_path(zone, &group.name), group.settings(&self.home));
        let Some(present) = present else {
            body["name"] = json!(group.name);
            body["baseInstanceName"] = json!(group.name);
            body["description"] = json!(group.description(&self.home));
            body["targetSize"] = json!(size);
            self.api.post(&self.home.zonal(zone, "instanceGroupManagers"), &body).await?;
            return self.await_members(&path).await;
        };
        // The members of a zone that has left the pool count as outdated. Its group goes once they are replaced.
        if size == 0 && !group.zones.iter().any(|wanted| wanted == zone) {
            return self.api.delete(&path, &self.home.id).await;
        }
        if templates_of(present) != group.templates || rolls_itself(present) != group.rolls_itself {
            body["fingerprint"] = present["fingerprint"].clone();
            self.api.operate(Method::PATCH, &path, &[], Some(&body)).await?;
        }
        if size_of(present) != size {
            self.resize(&path, size).await?;
            self.await_members(&path).await?;
        }
        Ok(())
    }

    /// A group's operation ends before it has tried to make anything. A lack of quota shows only here.
    async fn await_members(&self, manager: &str) -> Result<(), Failure> {
        loop {
            let listed = self.managed_instances(manager).await?;
            let unmade: Vec<_> = listed.iter().filter(|one| one["currentAction"] == "CREATING").collect();
            if let Some(error) = unmade.iter().find_map(|one| items(&one["lastAttempt"]["errors"]["errors"]).next()) {
                let message = text(&error["message"]);
                return Err(anyhow!("{manager} cannot make a machine, and goes on trying: {message}").into());
            }
            if unmade.is_empty() {
                return Ok(());
            }
            tokio::time::sleep(POLL_PAUSE).await;
        }
    }

    pub(crate) async fn delete_group(&self, group: &Group) -> Result<(), Failure> {
        let paths: Vec<_> = group.zones.iter().map(|zone| self.manager_path(zone, &group.name)).collect();
        let deletions: Vec<_> = paths.iter().map(|path| self.api.delete(path, &self.home.id)).collect();
        try_join_all(deletions).await.map(drop)
    }

    /// Has the group abandon or delete a member, if it still counts it. Either makes the group smaller, so unless it
    /// is to shrink the pool gets its size back: in the same zone, where the member's volumes are, if it still has that.
    pub(crate) async fn take_out(&self, member: &Instance, verb: &str, shrink: bool) -> Result<(), Failure> {
        let _turn = self.sizing_turn.lock().await;
        let (zone, name) = (zone_of(member)?, self.home.names().group(&member.pool));
        let path = self.manager_path(zone, &name);
        let listed = self.managed_instances(&path).await?;
        let Some(entry) = listed.iter().find(|one| one["id"] == member.id && is_counted(one)) else { return Ok(()) };
        let body = json!({"instances": [link(&entry["instance"])]});
        self.api.post(&format!("{path}/{verb}"), &body).await?;
        let Some(pool) = self.spec.pool(&member.pool).filter(|_| !shrink) else { return Ok(()) };

        // A second call would find the member gone and stop there, so this one must get to its end.
        let refill = || async {
            let managers = self.managers(&name).await?;
            let own = managers.iter().filter(|(one, _)| pool.zones.contains(one));
            let best = own.min_by_key(|(one, manager)| (one.as_str() != zone, size_of(manager)));
            let (best, manager) = best.with_context(|| format!("pool {} has no group", member.pool))?;
            Ok::<_, Failure>((self.manager_path(best, &name), size_of(manager) + 1))
        };
        let limits = keelyard_engine::Limits::default();
        let (path, size) = keelyard_engine::retrying(&limits, refill).await?;
        Ok(keelyard_engine::retrying(&limits, || self.resize(&path, size)).await?)
    }

    pub(crate) async fn end_member(&self, member: &Instance, shrink: bool) -> Result<(), Failure> {
        self.take_out(member, "deleteInstances", shrink).await?;
        let zone = zone_of(member)?;
        let manager = self.manager_path(zone, &self.home.names().group(&member.pool));
        if let Some(entry) = self.managed_instances(&manager).await?.iter().find(|one| one["id"] == member.id) {
            let last_seen = format!("its group is {} it", text(&entry["currentAction"]).to_lowercase());
            return Err(Failure::NotYet { last_seen });
        }
        // A group repairs a member by making another under the same name.
        let path = self.home.zonal(zone, &format!("instances/{}", member.name));
        match unless_missing(self.api.get(&path).await)? {
            Some(instance) if instance["id"] == member.id => self.api.delete(&path, &self.home.id).await,
            _ => Ok(()),
        }
    }
}

fn zone_of(member: &Instance) -> anyhow::Result<&str> {
    member.zone.as_deref().with_context(|| format!("{} has no zone", member.name))
}
