//! The real cluster, as the observer reads it and the executor changes it. All decisions are made by the planner.

mod addons;
mod api;
mod config_check;
mod default_objects;
mod dns;
mod eviction;
mod first_pods;
mod join;
mod kubeadm_proxy;
mod nodes;
mod pause;
mod perform;
mod prefetch;
mod probes;
mod read;
mod reboot;
mod restart;
mod secrets;
mod setup;
mod system_objects;
mod terminated_members;
mod user_files;
mod volumes;
mod waits;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use keelyard_addons::Addon;
use keelyard_model::ClusterFacts;
use keelyard_poll::Poller;
use keelyard_protocol::Phase;
use keelyard_provider::{Infrastructure, MachineProvider};
use tokio::sync::OnceCell;

pub use self::read::desired_cloud_state;
pub use self::restart::release_leases;
pub use self::secrets::{KeyRing, store_files};
pub use self::user_files::UserFiles;
use crate::access::ApiConnection;
use crate::artifacts::{self, NodeArtifacts};
use crate::images::{self, Archive};
use crate::intent::{Desired, Intent};
use crate::operation::Operation;
use crate::record::{ClusterRecord, NodeRecord};
use crate::remote::RemoteNode;
use crate::snapshot::{NodeSnapshot, Snapshot};
use crate::timeline::Timeline;

pub struct LiveCluster<'a> {
    operation: &'a Operation<'a>,
    desired: &'a Desired,
    pub timeline: Timeline,
    pub pause: pause::MaintenancePause,
    keys: KeyRing,
    /// Whether the nodes were still kubeadm's when the command began.
    began_adopting: bool,
    /// `None` until the first survey.
    provider: Option<Box<dyn MachineProvider>>,
    artifacts: OnceCell<NodeArtifacts>,
    /// The spec's `images`.
    archives: Vec<Archive>,
    round: RoundCache,
    user_files: Mutex<Option<UserFiles>>,
}

/// Connections and results that are cached for one round, and dropped when the cluster is observed again.
#[derive(Default)]
struct RoundCache {
    /// The inspections that came with the survey.
    prefetched: Option<prefetch::Prefetched>,
    /// The observer's connection, through whichever node responded first.
    for_reading: Option<ApiConnection>,
    /// The steps' connection, through a node that is not being removed.
    for_steps: OnceCell<ApiConnection>,
    api_is_up: OnceCell<()>,
    addons: OnceCell<Vec<Addon>>,
    /// The runtime's socket, as each node reported it when it was configured.
    cri_sockets: Mutex<BTreeMap<String, String>>,
    /// By node: the DaemonSets' pods that were ready when it was told to reboot.
    pods_before_reboot: Mutex<BTreeMap<String, Vec<keelyard_kube::Pod>>>,
}

/// What a step works with.
#[derive(Clone, Copy)]
struct StepContext<'a> {
    live: &'a LiveCluster<'a>,
    /// The record as state holds it now.
    record: &'a ClusterRecord,
    snapshot: &'a Snapshot,
}

impl<'a> LiveCluster<'a> {
    pub async fn open(operation: &'a Operation<'a>, desired: &'a Desired, record: &ClusterRecord) -> Result<Self> {
        Ok(Self {
            operation,
            desired,
            timeline: Timeline::start(operation.tools),
            pause: pause::MaintenancePause::default(),
            keys: KeyRing::open(operation.state, record, operation.backup, operation.tools).await?,
            began_adopting: record.adopting,
            provider: None,
            artifacts: OnceCell::new(),
            archives: archives_of(operation, desired).await?,
            round: RoundCache::default(),
            user_files: Mutex::default(),
        })
    }

    pub fn user_files(&self) -> Option<UserFiles> {
        lock(&self.user_files).clone()
    }

    fn provider(&self) -> Result<&dyn MachineProvider> {
        self.provider.as_deref().context("the machines have not been surveyed")
    }

    pub fn artifacts(&self) -> Result<&NodeArtifacts> {
        self.artifacts.get().context("the bundle has not been fetched")
    }

    async fn fetch_bundle(&self, nodes: &[&NodeRecord]) -> Result<()> {
        crate::compiled_in::require_backup_support(&self.desired.spec)?;
        let fetch = || {
            let existing = nodes.iter().map(|node| node.place.node.clone());
            let all: Vec<_> = existing.chain(artifacts::sample_nodes(&self.desired.spec)).collect();
            self.timeline.time("gather the bundle", async move {
                NodeArtifacts::fetch(self.operation.tools, self.operation.blueprint, &all).await
            })
        };
        self.artifacts.get_or_try_init(fetch).await.map(drop)
    }

    pub fn remote(&self, node: &NodeRecord) -> Result<RemoteNode> {
        let binary = self.artifacts()?.node_binary(node.place.node.arch)?.clone();
        Ok(RemoteNode { machine: self.provider()?.machine(&node.place)?, binary })
    }

    /// What the add-ons are rendered from.
    pub fn cluster_facts(&self, snapshot: &Snapshot) -> Result<ClusterFacts> {
        let facts = || snapshot.nodes.iter().filter_map(NodeSnapshot::facts);
        let mut cri_sockets = facts().filter_map(|facts| facts.cri_socket.as_deref());
        Ok(ClusterFacts {
            node_image: self.artifacts()?.node_image(),
            nodes_are_containers: facts().any(|facts| facts.conditions.in_container),
            has_other_runtime: cri_sockets.any(|socket| !socket.contains("containerd")),
            no_resolver: facts().any(|facts| facts.no_resolver),
            cloud: self.provider()?.infrastructure().map(|cloud| cloud.cloud_facts()).unwrap_or_default(),
            ..snapshot.target.cluster_facts()
        })
    }
}

impl<'a> StepContext<'a> {
    fn node(&self, name: &str) -> Result<&'a NodeSnapshot> {
        self.snapshot.node(name).with_context(|| format!("the plan names a node {name}, which the snapshot lacks"))
    }

    fn remote(&self, name: &str) -> Result<RemoteNode> {
        self.live.remote(&self.node(name)?.record)
    }

    fn cloud(&self) -> Result<&'a dyn Infrastructure> {
        self.live.provider()?.infrastructure().context("the cluster is not on a cloud")
    }

    fn tools(&self) -> &'a crate::CommandContext {
        self.live.operation.tools
    }
}

/// Polling, for conditions that cannot be watched.
impl StepContext<'_> {
    async fn poll<T>(&self, label: String, timeout: Duration, attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        self.poll_every(label, timeout, Duration::from_millis(100)..Duration::from_secs(1), attempt).await
    }

    /// Times the wait, and shows the error of the last attempt as its reason.
    async fn poll_every<T>(
        &self,
        label: String,
        timeout: Duration,
        intervals: Range<Duration>,
        attempt: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        let timed = self.live.timeline.begin(label);
        let show_reason = |error: &anyhow::Error| timed.activity.waiting_for(&format!("{error:#}"));
        let poller = Poller::proportional(100, intervals.start, intervals.end).with_timeout(timeout);
        poller.until_ok(show_reason, attempt).await
    }
}

async fn archives_of(operation: &Operation<'_>, desired: &Desired) -> Result<Vec<Archive>> {
    let needs_them = operation.phases.has(Phase::Images) || operation.phases.has(Phase::JoinService);
    if !needs_them || operation.intent == Intent::Infrastructure {
        return Ok(Vec::new());
    }
    images::read_all(operation.tools, &desired.spec, operation.intent.applies_spec()).await
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
