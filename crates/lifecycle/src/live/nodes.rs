//! The steps that are requests to `keelyard-node`.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, anyhow};
use keelyard_engine::Change;
use keelyard_model::node_files::EtcdStart;
use keelyard_protocol::request::{AddMember, AwaitControlPlane, CurrentWait, Logs, PromoteMember};
use keelyard_protocol::{Converge, ConvergeMode, ConvergeReply, NodeRequest, Phase, PhaseSelection};
use keelyard_provider::NodePreload;

use super::setup::NodeSetups;
use super::{StepContext, lock};
use crate::Activity;
use crate::backend::RolledBack;
use crate::intent::Intent;
use crate::remote::RemoteNode;
use crate::step::{ConfigureMode, Step};

/// How often a node that is slow to answer is asked what it waits for.
const REASON_POLL_INTERVAL: Duration = Duration::from_secs(4);

impl StepContext<'_> {
    /// Sends a request, and meanwhile shows what the node waits for.
    pub(super) async fn call<C: NodeRequest>(&self, step: &Step, node: &str, request: C) -> Result<C::Reply> {
        call_as(*self, step.to_string(), &self.remote(node)?, request).await
    }
}

pub(super) async fn call_as<C: NodeRequest>(
    cx: StepContext<'_>,
    label: String,
    remote: &RemoteNode,
    request: C,
) -> Result<C::Reply> {
    let timed = cx.live.timeline.begin(label);
    tokio::select! {
        reply = remote.call(request) => reply,
        never = relay_reasons(remote, &*timed.activity) => match never {},
    }
}

async fn relay_reasons(remote: &RemoteNode, activity: &dyn Activity) -> Infallible {
    loop {
        tokio::time::sleep(REASON_POLL_INTERVAL).await;
        // The request that is being waited for reports any failure of the node.
        if let Ok(reason) = remote.call(CurrentWait).await {
            activity.waiting_for(&reason.unwrap_or_default());
        }
    }
}

pub(super) async fn upload(cx: StepContext<'_>, name: &str) -> Result<()> {
    let node = cx.node(name)?;
    let missing = node.inspection().map_or(&[][..], |inspection| &inspection.missing_blobs);
    let mut contents = NodeSetups::new(cx.live, cx.record)?.offered_by(&node.record)?;
    contents.push(cx.live.artifacts()?.contents(&node.record.place.node)?);
    let blobs = contents
        .iter()
        .flat_map(|NodePreload { binaries, images }| binaries.values().chain(images.iter().map(|image| &image.archive)))
        .chain(cx.live.archives.iter().map(|archive| &archive.blob));
    let blobs: BTreeMap<_, _> =
        blobs.filter(|blob| missing.contains(&blob.sha256)).map(|blob| (&blob.sha256, blob)).collect();
    let remote = cx.remote(name)?;
    let _timed = cx.live.timeline.begin(format!("upload to {name}"));
    for blob in blobs.values() {
        remote.upload(blob).await?;
    }
    Ok(())
}

pub(super) async fn configure(
    cx: StepContext<'_>,
    name: &str,
    phases: PhaseSelection,
    mode: ConfigureMode,
) -> Result<Vec<Change>> {
    let node = &cx.node(name)?.record;
    let setups = NodeSetups::new(cx.live, cx.record)?;
    let node_mode = match mode {
        ConfigureMode::Start | ConfigureMode::Bootstrap => ConvergeMode::Start,
        ConfigureMode::Roll => ConvergeMode::Roll { timeout: cx.tools().timeout },
    };
    let request = Converge {
        etcd: (mode == ConfigureMode::Bootstrap).then(|| EtcdStart::alone(&setups.settings(node))),
        redetect_cri_socket: matches!(cx.live.operation.intent, Intent::RunPhase { .. }),
        ..setups.request(node, phases, node_mode)?
    };
    converge(cx, name, request).await
}

async fn converge(cx: StepContext<'_>, name: &str, request: Converge) -> Result<Vec<Change>> {
    let remote = cx.remote(name)?;
    let mut timed = cx.live.timeline.begin(format!("set up {name}"));
    let outcome: ConvergeReply = tokio::select! {
        reply = remote.call(request) => reply?,
        never = relay_reasons(&remote, &*timed.activity) => match never {},
    };
    timed.parts = outcome.timings.iter().map(|(phase, took)| (phase.to_string(), *took)).collect();
    if let Some(error) = outcome.rolled_back {
        return Err(RolledBack(format!("on {name}: {error}")).into());
    }
    if let Some(socket) = outcome.facts.cri_socket {
        lock(&cx.live.round.cri_sockets).insert(name.to_owned(), socket);
    }
    Ok(outcome.changes.into_iter().map(|(_, change)| change).collect())
}

pub(super) async fn join_etcd(cx: StepContext<'_>, name: &str, via: &str) -> Result<()> {
    cx.tools().step(format!("adding {name} to the control plane"));
    let node = &cx.node(name)?.record;
    let announcement = AddMember { name: name.to_owned(), address: node.place.address };
    let start = call_as(cx, format!("announce {name} to etcd"), &cx.remote(via)?, announcement).await?;
    let phases = cx.live.desired.phases.only(&[Phase::Etcd]);
    let request = Converge {
        etcd: Some(start),
        ..NodeSetups::new(cx.live, cx.record)?.request(node, phases, ConvergeMode::Start)?
    };
    converge(cx, name, request).await.map(drop)
}

pub(super) async fn promote_etcd_member(cx: StepContext<'_>, name: &str, via: &str) -> Result<()> {
    let request = PromoteMember { address: cx.node(name)?.record.place.address };
    let promoted = call_as(cx, format!("join etcd on {name}"), &cx.remote(via)?, request).await;
    if promoted.is_err() {
        // The learner's own error says why it does not run.
        cx.remote(name)?.call(AwaitControlPlane { timeout: Duration::ZERO }).await?;
    }
    promoted
}

/// Adds what the node's kubelet and runtime logged last.
pub(super) async fn with_logs(error: anyhow::Error, remote: &RemoteNode) -> anyhow::Error {
    match remote.call(Logs).await {
        Ok(logs) => anyhow!("{error:#}\nOn {}:\n{}", remote.name(), logs.trim_end()),
        Err(_) => error,
    }
}
