//! The members of managed instance groups: waiting for them, detaching them and terminating them.

pub mod sizes;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, anyhow};
use keelyard_cloud::CloudInstance;
use keelyard_engine::{CallLimits, ProviderError, RetryWarning, retrying};
use keelyard_poll::Poller;
use serde::Deserialize;
use serde_json::json;

use self::sizes::{Sizes, ZonalGroup, load};
use crate::api::{ApiError, Compute, ErrorList, Link, ignore_not_found};
use crate::kinds::managed_group::{ManagerReply, Version};
use crate::{Gce, POLL_INTERVAL};

/// An entry of a group's listing, which may be a machine that the group is about to create.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberReply {
    /// It is absent until the instance exists.
    id: Option<String>,
    pub instance: Option<Link>,
    pub current_action: String,
    pub version: Option<Version>,
    last_attempt: Option<LastAttempt>,
}

/// The one field of an instance that tells it from a later one of the same name.
#[derive(Deserialize)]
struct InstanceId {
    id: String,
}

#[derive(Deserialize)]
struct LastAttempt {
    errors: Option<ErrorList>,
}

impl MemberReply {
    /// Whether its group still counts it.
    pub fn is_counted(&self) -> bool {
        !matches!(self.current_action.as_str(), "ABANDONING" | "DELETING")
    }

    fn refers_to(&self, instance: &CloudInstance) -> bool {
        self.id.as_ref() == Some(&instance.id)
    }

    fn last_error(&self) -> Option<ApiError> {
        let errors = self.last_attempt.as_ref()?.errors.as_ref().filter(|errors| !errors.is_empty())?;
        Some(ApiError::from_list(400, errors))
    }
}

/// Why a group does not have these members yet.
fn reason_to_wait(uncreated: &[MemberReply]) -> String {
    let state = format!("Google is still creating {} of its machines", uncreated.len());
    match uncreated.iter().find_map(MemberReply::last_error) {
        Some(error) => format!("{state}, and its last attempt failed: {error}"),
        None => state,
    }
}

impl Gce {
    /// The cluster's groups, in any zone of the region.
    pub(crate) async fn managers(&self) -> Result<Vec<ManagerReply>, ProviderError> {
        let pattern = self.project.name_pattern();
        let mut managers: Vec<ManagerReply> = self.list_zonal("instanceGroupManagers", Some(&pattern)).await?;
        managers.retain(|manager| manager.meta.belongs_to(&self.project.cluster_id));
        Ok(managers)
    }

    pub(crate) async fn managers_of(&self, pool: &str) -> Result<BTreeMap<ZonalGroup, ManagerReply>, ProviderError> {
        let mut of_pool = BTreeMap::new();
        for manager in self.managers().await? {
            if manager.pool().as_deref() == Some(pool) {
                of_pool.insert(manager.zonal_group()?, manager);
            }
        }
        Ok(of_pool)
    }

    async fn sizes_of(&self, pool: &str) -> Result<Sizes, ProviderError> {
        Ok(self.managers_of(pool).await?.into_iter().map(|(group, manager)| (group, manager.target_size)).collect())
    }

    /// The members of a group. A group that is gone has none.
    pub(crate) async fn members(&self, group: &ZonalGroup) -> Result<Vec<MemberReply>, ProviderError> {
        let request = Compute.post(format!("{}/listManagedInstances", group.path(&self.project)));
        Ok(ignore_not_found(self.api.list(request).await)?.unwrap_or_default())
    }

    pub(crate) async fn resize(&self, group: &ZonalGroup, size: u32) -> Result<(), ProviderError> {
        self.api.run_operation(Compute.post(format!("{}/resize", group.path(&self.project))).query("size", size)).await
    }

    /// A group's operation finishes before the group has tried to create any member, so its errors show only here.
    /// Members of a machine type that has run out move to another of the pool's types in the same zone.
    pub(crate) async fn await_members(&self, pool: &str, mut pending: Vec<ZonalGroup>) -> Result<(), ProviderError> {
        let mut out_of_stock = BTreeSet::new();
        while let Some(group) = pending.pop() {
            let Some((error, uncreated)) = self.await_group(&group).await? else { continue };
            let mut fallbacks = Vec::new();
            if error.is_stockout() {
                out_of_stock.insert(group.clone());
                if let Some(pool) = self.spec.pool(pool) {
                    fallbacks = ZonalGroup::all_of(&self.project, pool);
                }
                fallbacks.retain(|other| other.zone == group.zone && !out_of_stock.contains(other));
            }
            let Some(fallback) = fallbacks.into_iter().next() else {
                return Err(anyhow!("the group {group} cannot create a machine, and keeps retrying: {error}").into());
            };
            let size =
                self.sizes_of(pool).await?.get(&fallback).copied().unwrap_or(0) + u32::try_from(uncreated.len())?;
            let request = Compute.post(format!("{}/deleteInstances", group.path(&self.project)));
            self.api.run_operation(request.body(json!({"instances": uncreated}))).await?;
            self.resize(&fallback, size).await?;
            pending.push(fallback);
        }
        Ok(())
    }

    /// Returns `None` once the group has created all its members. If it fails, returns why, and the paths of the
    /// members that it lacks.
    async fn await_group(&self, group: &ZonalGroup) -> Result<Option<(ApiError, Vec<String>)>, ProviderError> {
        let mut poller = Poller::every(POLL_INTERVAL);
        let mut warning = RetryWarning::default();
        loop {
            let mut uncreated = self.members(group).await?;
            uncreated.retain(|member| member.current_action == "CREATING");
            if uncreated.is_empty() {
                return Ok(None);
            }
            let reason = reason_to_wait(&uncreated);
            // The group tries again by itself, and succeeds once it knows a new service account.
            uncreated.retain(|member| member.last_error().is_some_and(|error| !error.is_iam_delay()));
            if let Some(error) = uncreated.first().and_then(MemberReply::last_error) {
                let paths = uncreated.iter().filter_map(|member| Some(member.instance.as_ref()?.path().to_owned()));
                return Ok(Some((error, paths.collect())));
            }
            warning.show_if_due(&format!("fill the group {group}"), poller.elapsed(), &reason);
            poller.wait().await;
        }
    }

    /// The group that created this member.
    fn group_of(&self, member: &CloudInstance) -> anyhow::Result<ZonalGroup> {
        let zone = member.zone.clone().with_context(|| format!("{} has no zone", member.name))?;
        let name = match self.project.group_in(&member.name) {
            Some(group) => group.to_owned(),
            None => self.project.names().group(&member.pool),
        };
        Ok(ZonalGroup { zone, name })
    }

    pub(crate) async fn detach_member(&self, member: &CloudInstance) -> Result<(), ProviderError> {
        self.remove_from_group(member, "abandonInstances", false).await
    }

    /// Has the group abandon or delete a member, if it still counts it. Both make the group smaller, so without
    /// `shrink` the pool's size is restored afterwards.
    async fn remove_from_group(&self, member: &CloudInstance, verb: &str, shrink: bool) -> Result<(), ProviderError> {
        let _lock = self.sizing_lock.lock().await;
        let group = self.group_of(member)?;
        let members = self.members(&group).await?;
        if !members.iter().any(|entry| entry.refers_to(member) && entry.is_counted()) {
            return Ok(());
        }
        let body = json!({"instances": [self.project.zonal(&group.zone, &format!("instances/{}", member.name))]});
        self.api.run_operation(Compute.post(format!("{}/{verb}", group.path(&self.project))).body(body)).await?;
        if shrink {
            return Ok(());
        }
        let Some(pool) = self.spec.pool(&member.pool) else { return Ok(()) };

        // A retry of this function would find the member gone and stop there, so the remaining calls are retried here.
        let limits = CallLimits::default();
        let sizes = retrying(&limits, || self.sizes_of(&pool.name)).await?;
        let mut candidates = ZonalGroup::all_of(&self.project, pool);
        candidates.retain(|candidate| sizes.contains_key(candidate));
        // The member's own zone is preferred, since its volumes are there.
        let rank = |candidate: &&ZonalGroup| (candidate.zone != group.zone, load(&sizes, candidate));
        let best = candidates.iter().min_by_key(rank).with_context(|| format!("pool {} has no group", pool.name))?;
        retrying(&limits, || self.resize(best, sizes[best] + 1)).await?;
        if pool.extra_machine_types.is_empty() {
            return Ok(());
        }
        self.await_members(&pool.name, vec![best.clone()]).await
    }

    pub(crate) async fn terminate_member(&self, member: &CloudInstance, shrink: bool) -> Result<(), ProviderError> {
        self.remove_from_group(member, "deleteInstances", shrink).await?;
        let group = self.group_of(member)?;
        let members = self.members(&group).await?;
        if let Some(entry) = members.iter().find(|entry| entry.refers_to(member)) {
            let last_seen = format!("its group is {} it", entry.current_action.to_lowercase());
            return Err(ProviderError::NotYet { last_seen });
        }
        // A group repairs a member by creating another under the same name.
        let path = self.project.zonal(&group.zone, &format!("instances/{}", member.name));
        match self.api.find::<InstanceId>(Compute.get(&path)).await? {
            Some(instance) if instance.id == member.id => self.remove(&path).await,
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_for_members_gives_the_groups_last_error() {
        let attempt = json!({"errors": {"errors": [{"code": "NOT_FOUND", "message": "The account was not found."}]}});
        let members = json!([{"currentAction": "CREATING"}, {"currentAction": "CREATING", "lastAttempt": attempt}]);
        let members: Vec<MemberReply> = serde_json::from_value(members).unwrap();
        assert_eq!(reason_to_wait(&members[..1]), "Google is still creating 1 of its machines");
        assert_eq!(
            reason_to_wait(&members),
            "Google is still creating 2 of its machines, and its last attempt failed: The account was not found"
        );
    }
}
