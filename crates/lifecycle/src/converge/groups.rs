//! Rolls scaling groups, one member at a time: surge, wait, drain, terminate.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use keelyard_kube::object::name;
use keelyard_kube::{Api, Kind, Kubelet, Scope};
use keelyard_model::CONTROL_PLANE_LABEL;
use keelyard_model::node_files::paths;
use keelyard_node::phases as phase;
use keelyard_node::protocol::Mode;
use keelyard_provider::{Groups, Infrastructure};
use serde_json::Value;

use super::is_ours;
use super::roster::{self, Entry, Fate};
use super::run::Run;
use crate::together;

/// What a member that is about to go still needs, so that its DaemonSets' pods and its way to the API keep working.
pub const UNTIL_RETIRED: &[&str] = &[phase::INSTALL, phase::API_PROXY, phase::IMAGES];
/// A cloud cannot be watched.
const POLL: Duration = Duration::from_secs(1);
const LONGEST_POLL: Duration = Duration::from_secs(5);

/// The groups and the Nodes at one moment.
struct Sight {
    groups: Groups,
    nodes: Vec<Value>,
    entries: Vec<Entry>,
}

impl Run<'_> {
    pub fn scaling(&self) -> Option<&dyn Infrastructure> {
        self.provider.infrastructure().filter(|cloud| cloud.join_authority().is_some())
    }

    async fn sight(&self, api: &Api, cloud: &dyn Infrastructure, condemned: &[String]) -> Result<Sight> {
        // In this order, a Node's machine is listed unless it has ended.
        let nodes = api.list(&Kind::NODE, &Scope::all()).await?;
        let groups = cloud.groups_now().await?;
        Ok(Sight { entries: roster::judge(self.spec(), &groups, &nodes, condemned), groups, nodes })
    }

    /// A member that fails here is replaced soon anyway.
    pub async fn keep_retiring_alive(&self) {
        let supply = async |node| {
            self.upload(node).await?;
            self.change(node, UNTIL_RETIRED, Mode::Start).await
        };
        if let Err(error) = together(self.retiring.iter().map(supply)).await {
            self.goal.tools.warn(format!("{error:#}"));
        }
    }

    pub async fn roll_groups(&self, api: &Api) -> Result<()> {
        let Some(cloud) = self.scaling().filter(|_| self.goal.phases.has(phase::KUBELET_START)) else { return Ok(()) };
        let first = self.sight(api, cloud, &[]).await?;
        self.delete_abandoned_nodes(api, &first).await?;
        let condemned = [self.goal.replacing.iter().cloned().collect(), self.disowned(api, &first).await?].concat();
        // Only these, or a group that keeps making outdated members would be rolled for ever.
        let due = roster::judge(self.spec(), &first.groups, &first.nodes, &condemned);
        let due: Vec<_> = due.iter().filter(|entry| entry.fate != Fate::Stays).collect();
        let surplus = due.iter().filter(|entry| entry.fate == Fate::Removed);
        if due.iter().any(|entry| self.spec().pool(&entry.member.place.node.pool).is_none()) {
            // A pool's successor may still be booting.
            let is_settled = |pool: &&String| due.iter().all(|entry| entry.member.place.node.pool != **pool);
            let others = Vec::from_iter(self.spec().pools.iter().map(|pool| &pool.name).filter(is_settled));
            let are_whole = |sight: &Sight| others.iter().try_for_each(|pool| self.pool_is_whole(sight, pool));
            let stopped = "no pool is removed until the others are whole";
            self.await_groups_until(api, cloud, &condemned, are_whole).await.context(stopped)?;
        }
        // Or a pod would move from one of them to the next.
        together(surplus.map(|entry| api.cordon(entry.name()))).await?;
        for entry in due {
            let Entry { member, is_ready, fate, .. } = entry;
            self.changed_anything.set(true);
            self.step(format!("{} {}", if *fate == Fate::Removed { "removing" } else { "replacing" }, entry.name()));
            if *fate != Fate::Removed && *is_ready {
                if !member.is_detached {
                    cloud.detach(member).await?;
                }
                let surged = |sight: &Sight| {
                    let is_counted = |other: &Entry| other.name() == entry.name() && !other.member.is_detached;
                    match sight.entries.iter().any(is_counted) {
                        true => Err(format!("its group still counts {}", entry.name())),
                        false => self.pool_is_whole(sight, &member.place.node.pool),
                    }
                };
                let stopped = "the roll stops here, and the other members stay as they are";
                self.await_groups_until(api, cloud, &condemned, surged).await.context(stopped)?;
            }
            self.drain(api, entry.name(), if *is_ready { Kubelet::Alive } else { Kubelet::Dead }).await?;
            cloud.terminate(member, *fate == Fate::Removed).await?;
            api.delete(&Kind::NODE, "", entry.name()).await?;
        }
        Ok(())
    }

    /// The cloud's controller would too, but it may be what waits for them.
    async fn delete_abandoned_nodes(&self, api: &Api, sight: &Sight) -> Result<()> {
        let mut abandoned = roster::by_provider_id(&sight.nodes);
        sight.groups.members.iter().for_each(|member| _ = abandoned.remove(member.provider_id.as_str()));
        // A listing may lack a machine that has just started.
        let is_dead = |object: &&Value| {
            is_members(object) && !keelyard_kube::object::holds(object, "Ready") && has_reported(object)
        };
        together(abandoned.into_values().filter(is_dead).map(|object| api.delete_exactly(object))).await.map(drop)
    }

    /// Members that have joined and have no Node, as after a restore. Their kubelets never register one.
    async fn disowned(&self, api: &Api, sight: &Sight) -> Result<Vec<String>> {
        let unknown =
            sight.entries.iter().filter(|entry| sight.nodes.iter().all(|object| name(object) != entry.name()));
        let ask = async |entry: &Entry| {
            let machine = self.provider.machine(&entry.member.place)?;
            let has_joined = machine.run(&["test", "-e", paths::KUBELET_CONFIG], &[]).await.is_ok();
            let is_disowned = has_joined && api.get(&Kind::NODE, "", entry.name()).await?.is_none();
            Ok(is_disowned.then(|| entry.name().to_owned()))
        };
        Ok(together(unknown.map(ask)).await?.into_iter().flatten().collect())
    }

    fn pool_is_whole(&self, sight: &Sight, pool: &str) -> Result<(), String> {
        let counted =
            || sight.entries.iter().filter(|entry| entry.member.place.node.pool == pool && !entry.member.is_detached);
        let (size, count) = (sight.groups.sizes.get(pool).copied().unwrap_or_default(), counted().count());
        if count < size as usize {
            return Err(format!(
                "the group of pool {pool} runs {count} of {size} machines; its activity in the cloud's console says why"
            ));
        }
        let is_up = |entry: &Entry| entry.is_ready || entry.joined.is_some() && !self.expects_pod_network();
        match counted().find(|entry| entry.fate == Fate::Stays && !is_up(entry)) {
            Some(entry) if entry.joined.is_some() => Err(format!("{} is not Ready", entry.name())),
            Some(entry) => Err(format!("{} has not joined", entry.name())),
            None => Ok(()),
        }
    }

    /// Waits until every group has its members, and gives those that joined during this run.
    pub async fn await_groups(&self, api: &Api) -> Result<Vec<Entry>> {
        let Some(cloud) = self.scaling() else { return Ok(Vec::new()) };
        let are_whole = |sight: &Sight| sight.groups.sizes.keys().try_for_each(|pool| self.pool_is_whole(sight, pool));
        let mut entries = self.await_groups_until(api, cloud, &[], are_whole).await?.entries;
        entries.retain(|entry| entry.fate == Fate::Stays && self.nodes.iter().all(|node| node.name() != entry.name()));
        Ok(entries)
    }

    async fn await_groups_until(
        &self,
        api: &Api,
        cloud: &dyn Infrastructure,
        condemned: &[String],
        test: impl Fn(&Sight) -> Result<(), String>,
    ) -> Result<Sight> {
        // A machine has to be made and to boot, and then to join.
        let (patience, began) = (self.goal.tools.patience * 2, Instant::now());
        let waited = async {
            loop {
                let sight = self.sight(api, cloud, condemned).await?;
                let Err(why) = test(&sight) else { return Ok(sight) };
                if began.elapsed() > patience {
                    bail!("after {patience:.0?}, {why}{}", self.logs_of_straggler(&sight).await.unwrap_or_default());
                }
                tokio::time::sleep((began.elapsed() / 20).clamp(POLL, LONGEST_POLL)).await;
            }
        };
        self.goal.timeline.time("wait for the workers to join", waited).await
    }

    async fn logs_of_straggler(&self, sight: &Sight) -> Option<String> {
        let entry = sight.entries.iter().find(|entry| entry.fate == Fate::Stays && !entry.is_ready)?;
        let words =
            ["journalctl", "--no-pager", "--output=cat", "--lines=15", "--unit=keelyard-join", "--unit=kubelet"];
        Some(match self.provider.machine(&entry.member.place).ok()?.run(&words, &[]).await {
            Ok(lines) => format!("\nOn {}:\n{}", entry.name(), String::from_utf8_lossy(&lines).trim_end()),
            Err(error) => format!("\n{error:#}"),
        })
    }
}

/// Whether a Node is that of a scaling group's member, on a cloud that has groups.
pub fn is_members(object: &Value) -> bool {
    is_ours(object) && !object["metadata"]["labels"][CONTROL_PLANE_LABEL].is_string()
}

fn has_reported(object: &Value) -> bool {
    !crate::status::kubelet_version(object).is_empty()
}
