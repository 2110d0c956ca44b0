//! `stop` and `start`. Like `delete`, `stop` needs no node to be healthy, and no bundle.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use keelyard_engine::Change;
use keelyard_protocol::PhaseSelection;
use keelyard_protocol::request::{StopSystemPods, StopWorkloads};
use keelyard_provider::PowerControl;
use keelyard_spec::{Location, ProviderKind};

use crate::backend::Performer;
use crate::executor::Execution;
use crate::intent::{Desired, Intent};
use crate::live::release_leases;
use crate::plan::RunProgress;
use crate::record::{ClusterRecord, NodeRecord};
use crate::remote::RemoteNode;
use crate::runner::ApplyOutcome;
use crate::snapshot::{MachineKind, Snapshot};
use crate::step::Step;
use crate::timeline::Timeline;
use crate::{Cluster, CommandContext, load, planner, refuse};

/// Releasing the leases only speeds up the next start, so a slow API must not delay the stop.
const LEASE_RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

impl Cluster {
    /// Like [`Self::open`], but it refuses a cluster that is not local before it contacts that cluster's provider.
    pub async fn open_local(tools: &CommandContext, location: &Location, name: &str, command: &str) -> Result<Self> {
        let state = load::state(location, name, tools.passphrase.clone())?;
        let record = load::record_of(&state, location).await?;
        let provider = record.spec.provider.kind();
        if provider != ProviderKind::Local {
            refuse!(
                "`{command}` is for local clusters, and {name} is on {provider}. Switch its machines off and on by \
                 their own means; `keelyard apply` then waits until the cluster is Ready"
            );
        }
        Self::of(tools, state, record).await
    }

    /// Stops the pods and etcd gracefully, and then the machines. Returns false if no node was running.
    pub async fn stop(mut self) -> Result<bool> {
        let _lock = self.lock("stop").await?;
        let running = self.power()?.running_nodes()?;
        let mut snapshot = Snapshot::of_record(self.record.clone(), Vec::new());
        snapshot.machines.kind = MachineKind::Local;
        let names = self.nodes().map(|node| node.name().to_owned());
        snapshot.machines.survey.absent = names.filter(|name| !running.contains(name)).collect();
        let desired = Desired::without_phases(self.spec());
        let plan = planner::plan(&desired, &snapshot, &Intent::Stop, &RunProgress::default(), Timestamp::now())?;

        let stopper = Stopper { cluster: &self, remotes: self.remotes()?, timeline: Timeline::start(&self.tools) };
        Execution::new(&plan, &snapshot, &*self.tools.observer).run_round(&stopper, &plan, &snapshot).await?;
        Ok(!plan.is_empty())
    }

    /// Boots the stopped nodes with their existing settings, and returns when the cluster is Ready.
    pub async fn start(mut self) -> Result<ApplyOutcome> {
        let _lock = self.lock("start").await?;
        self.run(Intent::Start, PhaseSelection::default(), None).await
    }

    /// Whether this is a local cluster of which no node runs.
    pub(crate) fn is_stopped(&self) -> bool {
        let running = self.power().and_then(PowerControl::running_nodes);
        self.record.initialized && running.is_ok_and(|nodes| nodes.is_empty())
    }

    fn power(&self) -> Result<&dyn PowerControl> {
        self.provider.power().context("the provider cannot switch its machines off")
    }
}

struct Stopper<'a> {
    cluster: &'a Cluster,
    remotes: Vec<(&'a NodeRecord, RemoteNode)>,
    timeline: Timeline,
}

impl Stopper<'_> {
    fn remote(&self, name: &str) -> Result<&RemoteNode> {
        let found = self.remotes.iter().find(|(node, _)| node.name() == name);
        Ok(&found.with_context(|| format!("the plan names a node {name}, which state lacks"))?.1)
    }

    async fn release_leases(&self, renewed_before: Option<Timestamp>) -> Result<()> {
        let keys = self.cluster.keys().await?;
        let release = async { release_leases(&*self.cluster.connect(&keys).await?, renewed_before).await };
        tokio::time::timeout(LEASE_RELEASE_TIMEOUT, release).await.context("the Kubernetes API does not answer")?
    }
}

impl Performer for Stopper<'_> {
    async fn save(&self, _: &ClusterRecord) -> Result<()> {
        bail!("a stop changes no state")
    }

    async fn perform(&self, step: &Step, _: &ClusterRecord, _: &Snapshot) -> Result<Vec<Change>> {
        let _timed = self.timeline.begin(step.to_string());
        match step {
            Step::StopWorkloads { node } => self.remote(node)?.call(StopWorkloads).await?,
            Step::ReleaseLeases { renewed_before } => self.release_leases(*renewed_before).await?,
            Step::StopSystemPods { node } => self.remote(node)?.call(StopSystemPods).await?,
            Step::PowerOff { node } => self.cluster.power()?.power_off(node).await?,
            Step::StopNetwork => self.cluster.power()?.stop_network().await?,
            other => bail!("the step `{other}` is not part of a stop"),
        }
        Ok(Vec::new())
    }
}
