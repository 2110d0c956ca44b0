//! Connects the real observer and executor to a [`World`], and injects one fault into a run.

mod perform;
mod read;
mod waits;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::{Result, bail};
use keelyard_engine::Change;
use keelyard_lifecycle::backend::Performer;
use keelyard_lifecycle::intent::{Desired, Intent};
use keelyard_lifecycle::planner::labels_and_taints_of_member;
use keelyard_lifecycle::record::{ClusterRecord, NodeRecord};
use keelyard_lifecycle::snapshot::Snapshot;
use keelyard_lifecycle::step::Step;

use crate::invariants::{self, BeforeStep};
use crate::shape::Platform;
use crate::trace::Trace;
use crate::world::{ComponentConfig, Credentials, Database, DesiredMachine, Offer, World};

/// A run of the simulation's small clusters that takes this many steps is in a loop.
const MAX_STEPS: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// keelyard is killed just before the step.
    KillBefore,
    /// keelyard is killed when the step is half done.
    KillWithin,
    /// The step changes nothing, and returns an error.
    Fail,
    /// The step is carried out, but its reply is lost.
    FailAfter,
}

impl Fault {
    pub const ALL: [Self; 4] = [Self::KillBefore, Self::KillWithin, Self::Fail, Self::FailAfter];
}

/// How much of a step is carried out.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Extent {
    Half,
    Whole,
}

pub struct Simulation<'a> {
    pub world: &'a RefCell<World>,
    pub desired: &'a Desired,
    pub intent: &'a Intent,
    pub backup: Option<&'a Database>,
    /// The fault to inject, with the number of its step, counted from 0.
    pub fault: Option<(usize, Fault)>,
    pub trace: &'a Trace,
    /// The invariants check every machine after each step, which a benchmark leaves out.
    pub checks_invariants: bool,
    /// The control-plane nodes of the latest observation.
    pub observed_api_servers: Rc<BTreeSet<String>>,
    pub member_node: OnceCell<Rc<keelyard_kube::Node>>,
}

impl Simulation<'_> {
    /// Counts a step, and returns the fault to inject into it.
    async fn begin_step(&self) -> Option<Fault> {
        if self.trace.is_killed.get() {
            return self.die().await;
        }
        let number = self.trace.count.replace(self.trace.count.get() + 1);
        assert!(number < MAX_STEPS || !self.checks_invariants, "the run does not end");
        let fault = self.fault.filter(|(at, _)| *at == number).map(|(_, fault)| fault);
        if fault == Some(Fault::KillBefore) { self.die().await } else { fault }
    }

    /// Simulates a kill. It never returns, so the executor cannot clean anything up.
    async fn die<T>(&self) -> T {
        self.trace.is_killed.set(true);
        std::future::pending().await
    }

    fn wanted<'a>(
        &'a self,
        world: &World,
        node: &NodeRecord,
        record: &ClusterRecord,
        api_servers: Rc<BTreeSet<String>>,
    ) -> DesiredMachine<'a> {
        let kubernetes = &self.desired.spec.kubernetes;
        let keys = world.keys.clone().unwrap_or_default();
        let credentials = Credentials { signer: keys.signer, also_trusted: keys.also_trusted, issued: world.now() };
        let offer = || {
            let patch = || labels_and_taints_of_member(self.desired.pool("workers").unwrap());
            let node = self.member_node.get_or_init(|| Rc::new(serde_json::from_value(patch()).unwrap())).clone();
            let credentials = Credentials { issued: jiff::Timestamp::UNIX_EPOCH, ..credentials };
            let kubelet = ComponentConfig {
                version: kubernetes.version,
                flags: kubernetes.extra_args.kubelet.clone(),
                credentials,
            };
            Offer { kubelet, api_servers: api_servers.clone(), node }
        };
        DesiredMachine {
            version: kubernetes.version,
            is_control_plane: node.is_control_plane(),
            offer: (world.platform == Platform::Groups && node.is_control_plane()).then(offer),
            api_servers,
            credentials,
            issued_after: record.renew_before,
            etcd_flags: &kubernetes.extra_args.etcd,
            api_server_flags: &kubernetes.extra_args.api_server,
            kubelet_flags: &kubernetes.extra_args.kubelet,
        }
    }

    fn image(&self) -> String {
        self.desired.spec.pools[0].image.clone().unwrap_or_default()
    }

    fn worker_count(&self) -> u32 {
        self.desired.spec.pool("workers").map_or(0, |pool| pool.count)
    }

    fn execute_step(
        &self,
        step: &Step,
        record: &ClusterRecord,
        snapshot: &Snapshot,
        extent: Extent,
    ) -> Result<Vec<Change>> {
        let world = &mut *self.world.borrow_mut();
        if changes_nothing(step) {
            return self.change(world, step, record, snapshot, extent);
        }
        let before = self.checks_invariants.then(|| BeforeStep::step(world, step, self.intent, self.trace));
        let result = self.change(world, step, record, snapshot, extent);
        match step {
            Step::Upload { .. } => {}
            Step::Configure { node, .. } if !node.starts_with("control") => world.report_statuses(Some(node)),
            _ => world.reconcile(),
        }
        if let Some(before) = before {
            invariants::after_step(world, step, &before);
            if world.database().is_some() {
                let workers = world.schedulable_nodes().into_iter().filter(|name| !name.starts_with("control"));
                self.trace.serving_workers.borrow_mut().insert(workers.count());
            }
        }
        result
    }
}

fn api_servers_among<'a>(nodes: impl Iterator<Item = &'a NodeRecord>) -> Rc<BTreeSet<String>> {
    Rc::new(nodes.filter(|node| node.is_control_plane()).map(|node| node.name().to_owned()).collect())
}

fn changes_nothing(step: &Step) -> bool {
    use Step::{Await, CheckEtcdWritable, CheckQuorum, CheckWebhooks, FetchBundle, StoreFiles, WriteUserFiles};
    matches!(
        step,
        Await(..)
            | CheckEtcdWritable { .. }
            | CheckQuorum { .. }
            | Step::CheckVolumes { .. }
            | CheckWebhooks
            | FetchBundle
            | StoreFiles
            | WriteUserFiles
    )
}

impl Performer for Simulation<'_> {
    async fn save(&self, record: &ClusterRecord) -> Result<()> {
        let fault = self.begin_step().await;
        if fault != Some(Fault::Fail) {
            self.world.borrow_mut().record = Some(Rc::new(record.clone()));
        }
        match fault {
            Some(Fault::KillWithin) => self.die().await,
            Some(_) => bail!("an injected fault"),
            None => Ok(()),
        }
    }

    async fn perform(&self, step: &Step, record: &ClusterRecord, snapshot: &Snapshot) -> Result<Vec<Change>> {
        let fault = self.begin_step().await;
        self.trace.steps.borrow_mut().push(step.clone());
        if changes_nothing(step) {
            self.trace.harmless.borrow_mut().insert(self.trace.count.get() - 1);
        }
        match (fault, step) {
            (Some(Fault::Fail), _) | (Some(Fault::FailAfter), Step::Await(..)) => bail!("an injected fault"),
            (Some(Fault::KillWithin), Step::Await(..)) => self.die().await,
            (Some(Fault::KillWithin), _) => {
                let _ = self.execute_step(step, record, snapshot, Extent::Half);
                self.die().await
            }
            (Some(_), _) => {
                self.execute_step(step, record, snapshot, Extent::Whole).and_then(|_| bail!("an injected fault"))
            }
            (None, Step::Await(condition, _)) => self.wait_for(condition, snapshot).await.map(|()| Vec::new()),
            (None, _) => self.execute_step(step, record, snapshot, Extent::Whole),
        }
    }
}
