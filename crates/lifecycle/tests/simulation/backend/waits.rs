//! The steps that wait. Time passes only in that other sequences take their steps.

use std::task::Poll;

use anyhow::{Result, anyhow, ensure};
use keelyard_lifecycle::planner::{MemberRules, check_pool_complete};
use keelyard_lifecycle::snapshot::Snapshot;
use keelyard_lifecycle::step::WaitCondition;

use super::Simulation;
use crate::world::{Machine, Power, World};

/// A wait times out once no other sequence has taken a step for this many turns.
const IDLE_TURNS: u32 = 3;

async fn let_others_run() {
    let mut has_yielded = false;
    std::future::poll_fn(|context| {
        context.waker().wake_by_ref();
        if std::mem::replace(&mut has_yielded, true) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

impl Simulation<'_> {
    pub(super) async fn wait_for(&self, condition: &WaitCondition, snapshot: &Snapshot) -> Result<()> {
        let mut idle_turns = 0;
        loop {
            let result = self.check(&self.world.borrow(), condition, snapshot);
            if result.is_ok() {
                return result;
            }
            if idle_turns == IDLE_TURNS {
                self.world.borrow_mut().minutes += 10;
                return result.map_err(|error| error.context(format!("timed out waiting for {condition:?}")));
            }
            let steps_before = self.trace.count.get();
            let_others_run().await;
            idle_turns = if self.trace.count.get() == steps_before { idle_turns + 1 } else { 0 };
        }
    }

    fn check(&self, world: &World, condition: &WaitCondition, snapshot: &Snapshot) -> Result<()> {
        let version = self.desired.spec.kubernetes.version;
        let database = world.database().ok_or_else(|| anyhow!("the API does not answer"));
        let holds = |name: &str, test: &dyn Fn(&Machine) -> bool| world.machines.get(name).is_some_and(test);
        let is_met = match condition {
            WaitCondition::Api => database.is_ok(),
            WaitCondition::ControlPlane { node } => world.serves_api(node) && holds(node, &Machine::runs_kubelet),
            WaitCondition::Kubelet { node } => holds(node, &Machine::runs_kubelet),
            WaitCondition::Node { node, must_be_ready, must_be_current } => {
                let object = database?.nodes.get(node).ok_or_else(|| anyhow!("{node} has no Node"))?;
                let is_current = object.status.as_ref().is_some_and(|status| status.version == version);
                holds(node, &|machine| world.reaches_api(machine))
                    && (object.is_ready() || !must_be_ready)
                    && (is_current || !must_be_current)
            }
            WaitCondition::NodesRegistered { nodes } => {
                let objects = &database?.nodes;
                nodes.iter().all(|name| objects.get(name).is_some_and(|object| object.status.is_some()))
            }
            WaitCondition::NodesReady { nodes } => {
                let objects = &database?.nodes;
                nodes.iter().all(|name| objects.get(name).is_some_and(|object| object.is_ready()))
            }
            WaitCondition::Available(availability) => {
                let objects = &database?.nodes;
                let is_ready = |name: &str| objects.get(name).map(|object| object.is_ready());
                return availability.check(snapshot, is_ready).map_err(|why| anyhow!(why));
            }
            WaitCondition::VolumesDetached { node } => {
                database.is_ok() && world.has_stuck_volume.as_ref() != Some(node)
            }
            WaitCondition::Deregistered { .. } => database.is_ok(),
            WaitCondition::DaemonPods { node } | WaitCondition::Agent { node } => {
                holds(node, &|machine| world.reaches_api(machine))
            }
            WaitCondition::Pools { pools, ignoring, .. } => {
                let objects = database?.nodes.iter().map(|(name, object)| (name.clone(), object.to_node())).collect();
                let groups = world.groups(&self.image(), 0);
                let members = MemberRules::of_spec(self.desired).classify(&groups, &objects);
                let ignoring = ignoring.iter().map(String::as_str).collect();
                let whole = pools
                    .iter()
                    .try_for_each(|pool| check_pool_complete(self.desired, &groups, &members, pool, &ignoring));
                return whole.map_err(|why| anyhow!(why));
            }
            WaitCondition::CurrentStatuses { .. } => database.is_ok(),
            // A DaemonSet is not rolled out while a Node that has reported is down.
            WaitCondition::Addons | WaitCondition::InstalledAddons => {
                let database = database?;
                database.addons.is_some() && database.nodes.values().all(|object| object.is_ready())
            }
            WaitCondition::Dns { node } => {
                super::perform::node_in(snapshot, node);
                database?.addons.is_some() && holds(node, &|machine| machine.power == Power::Running)
            }
            WaitCondition::DnsOnNewMembers => database?.addons.is_some(),
        };
        ensure!(is_met, "it does not hold");
        Ok(())
    }
}
