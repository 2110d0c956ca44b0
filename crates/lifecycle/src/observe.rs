//! Reads a cluster into a [`Snapshot`].

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures::{StreamExt, stream};
use keelyard_kube::{Node, node};
use keelyard_protocol::{PhaseSelection, PhaseTrait};
use keelyard_provider::ScalingGroups;

use crate::backend::Reader;
use crate::intent::{Desired, Intent};
use crate::plan::RunProgress;
use crate::planner::{self, MemberRules, UpgradeState};
use crate::record::{ClusterRecord, NodeRecord, NodeStage};
use crate::snapshot::{
    ApiSnapshot, DeprecatedApiRequests, GroupMember, MachineKind, MachineState, Machines, MemberAction, NodeAction,
    NodeObjects, NodeSnapshot, Orphans, Snapshot,
};

/// The limit exists because each inspection takes an SSH session and a local process.
/// On a cloud it also passes through a control-plane node.
pub const CONCURRENT_INSPECTIONS: usize = 32;

/// Reads the cluster. `machines` is the survey of an earlier round, if that is still valid.
pub async fn observe(
    reader: &mut impl Reader,
    desired: &Desired,
    intent: &Intent,
    stored: ClusterRecord,
    progress: &RunProgress,
    machines: Option<Machines>,
) -> Result<Snapshot> {
    planner::check_preconditions(desired, intent, &stored)?;
    let secrets = reader.begin().await?;
    let is_survey_fresh = machines.is_none();
    let mut machines = match machines {
        Some(machines) => machines,
        None => reader.survey(&stored).await?,
    };
    for name in progress.recently_started() {
        // A cloud reports a machine as absent until its node has joined, and an earlier survey cannot know that it was
        // started.
        let has_joined = || stored.initialized && stored.node(name).is_some_and(|node| node.stage == NodeStage::Joined);
        if machines.survey.absent.remove(name) && is_survey_fresh && has_joined() {
            machines.survey.unreachable.insert(name.to_owned(), "its machine could not be started".to_owned());
        }
    }

    // Nodes that state does not record hold pod ranges too, so they must be known before new nodes get theirs.
    let has_groups = machines.kind == MachineKind::CloudWithGroups && stored.initialized;
    let connects = *intent != Intent::Infrastructure || !has_groups;
    let needs_nodes_first = (has_groups || stored.allows_unmanaged_nodes) && connects;
    let mut objects = None;
    if needs_nodes_first {
        let running: Vec<_> = stored.control_plane().filter(|node| is_running(node.name(), &machines)).collect();
        objects = reader.list_nodes(&running).await.map(by_name);
    }
    let target = planner::target(desired, intent, &stored, &machines, objects.as_ref(), progress)?;
    let mut snapshot = Snapshot {
        nodes: single_nodes(reader, intent, &target, &machines, progress),
        stored,
        target,
        secrets,
        machines,
        group_members: Vec::new(),
        api: None,
        first_objects: Vec::new(),
    };
    if *intent == Intent::Infrastructure {
        return Ok(snapshot);
    }

    if has_groups {
        let groups = reader.groups(!is_survey_fresh).await?;
        let orphans = find_orphans(reader, intent, &groups, objects.as_ref()).await;
        let rules = MemberRules::new(desired, intent, &snapshot.target, progress, objects.is_some(), orphans);
        snapshot.group_members = rules.classify(&groups, objects.as_ref().unwrap_or(&NodeObjects::new()));
        let joined: Vec<_> = snapshot.group_members.iter().filter_map(joined_member).collect();
        snapshot.nodes.extend(joined);
    }
    inspect_nodes(reader, desired, intent, &mut snapshot).await?;

    if !snapshot.stored.initialized {
        if progress.is_empty() && intent.applies_spec() {
            snapshot.first_objects = reader.first_objects(&snapshot.target).await?;
        }
        return Ok(snapshot);
    }
    if !needs_nodes_first {
        // An API server without etcd does not respond, and waiting for its timeout would take seconds.
        let has_etcd = |node: &&NodeSnapshot| node.facts().is_some_and(|facts| facts.etcd_ready);
        let serving: Vec<_> = snapshot.control_plane().filter(has_etcd).map(|node| &node.record).collect();
        objects = reader.list_nodes(&serving).await.map(by_name);
    }
    if let Some(nodes) = objects {
        snapshot.api = Some(observe_api(reader, desired, &snapshot, nodes).await);
    }
    Ok(snapshot)
}

fn by_name(nodes: Vec<Node>) -> NodeObjects {
    nodes.into_iter().map(|object| (node::name(&object).to_owned(), object)).collect()
}

fn is_running(name: &str, machines: &Machines) -> bool {
    !machines.survey.absent.contains(name) && !machines.survey.unreachable.contains_key(name)
}

/// The recorded nodes, none of them inspected yet.
fn single_nodes(
    reader: &impl Reader,
    intent: &Intent,
    target: &ClusterRecord,
    machines: &Machines,
    progress: &RunProgress,
) -> Vec<NodeSnapshot> {
    let positions: BTreeMap<_, _> =
        machines.survey.node_endpoints.iter().map(|place| place.node.name.as_str()).zip(0..).collect();
    let snapshot = |record: &NodeRecord| {
        let name = record.name();
        let awaits_wipe = intent.replaces(name) && !progress.has_wiped(name);
        let action = if !positions.contains_key(name) {
            NodeAction::Remove
        } else if record.stage == NodeStage::Removing || awaits_wipe {
            NodeAction::Rebuild
        } else {
            NodeAction::Keep
        };
        let machine = match machines.survey.unreachable.get(name) {
            Some(cause) => MachineState::Unreachable(cause.clone()),
            None => MachineState::Absent,
        };
        NodeSnapshot {
            record: record.clone(),
            action,
            machine,
            is_in_group: false,
            provider_id: reader.provider_id(name),
        }
    };
    let mut nodes: Vec<_> = target.nodes.iter().map(snapshot).collect();
    nodes.sort_by_cached_key(|node| positions.get(node.name()).copied().unwrap_or(usize::MAX));
    nodes
}

fn joined_member(member: &GroupMember) -> Option<NodeSnapshot> {
    let action = if member.action == MemberAction::Keep { NodeAction::Keep } else { NodeAction::Terminate };
    Some(NodeSnapshot {
        record: member.record.clone()?,
        action,
        machine: MachineState::Absent,
        is_in_group: true,
        provider_id: Some(member.instance.provider_id.clone()),
    })
}

async fn find_orphans(
    reader: &impl Reader,
    intent: &Intent,
    groups: &ScalingGroups,
    objects: Option<&NodeObjects>,
) -> Orphans {
    let Some(objects) = objects else { return Orphans::new() };
    if !intent.applies_spec() {
        return Orphans::new();
    }
    let without_node = groups.members.iter().filter(|member| !objects.contains_key(&member.place.node.name));
    let replies = stream::iter(without_node)
        .map(|member| async move { reader.is_orphan(member).await.then(|| member.place.node.name.clone()) })
        .buffer_unordered(CONCURRENT_INSPECTIONS);
    let orphans = replies.collect::<Vec<_>>().await.into_iter().flatten();
    orphans.chain(planner::stalled_members(objects, reader.now())).collect()
}

async fn inspect_nodes(
    reader: &mut impl Reader,
    desired: &Desired,
    intent: &Intent,
    snapshot: &mut Snapshot,
) -> Result<()> {
    let Snapshot { stored, target, machines, nodes, .. } = snapshot;
    let known: BTreeSet<_> = stored.nodes.iter().map(NodeRecord::name).collect();
    let is_inspectable =
        |node: &NodeSnapshot| node.is_in_group || known.contains(node.name()) && is_running(node.name(), machines);
    if !nodes.iter().any(is_inspectable) {
        return Ok(());
    }
    reader.prepare(&nodes.iter().map(|node| &node.record).collect::<Vec<_>>()).await?;

    let reader = &*reader;
    let target = &*target;
    let inspect = async |node: &mut NodeSnapshot| {
        let inspected = async {
            let mut inspection = reader.inspect(&node.record, target, phases_for(node, desired)).await?;
            if *intent == Intent::Recover && inspection.facts.has_etcd_data {
                inspection.etcd_log = reader.read_etcd_log(&node.record).await?;
            }
            anyhow::Ok(inspection)
        };
        node.machine = match inspected.await {
            Ok(inspection) => MachineState::Inspected(Box::new(inspection)),
            Err(error) => MachineState::InspectionFailed(format!("{error:#}")),
        };
    };
    let inspectable = nodes.iter_mut().filter(|node| is_inspectable(node));
    stream::iter(inspectable).for_each_concurrent(CONCURRENT_INSPECTIONS, inspect).await;
    Ok(())
}

/// A node that is about to be removed is compared only in the phases that it needs until then.
fn phases_for(node: &NodeSnapshot, desired: &Desired) -> PhaseSelection {
    match node.action {
        NodeAction::Keep => desired.phases,
        NodeAction::Rebuild | NodeAction::Remove => desired.phases.with_trait(PhaseTrait::FollowsMembership),
        NodeAction::Terminate => desired.phases.with_trait(PhaseTrait::KeepsOutdatedNodeWorking),
    }
}

async fn observe_api(reader: &impl Reader, desired: &Desired, snapshot: &Snapshot, nodes: NodeObjects) -> ApiSnapshot {
    let webhooks = async {
        if UpgradeState::of(desired, &snapshot.target) == UpgradeState::Starting {
            reader.check_webhooks().await
        } else {
            Ok(())
        }
    };
    let volumes =
        async { if snapshot.machines.kind.is_cloud() { Ok(Vec::new()) } else { reader.list_volumes().await } };
    let deprecated = deprecated_requests(reader, desired, snapshot);
    let (objects, webhooks, volumes, deprecated_requests) =
        futures::join!(reader.diff_objects(snapshot), webhooks, volumes, deprecated);
    ApiSnapshot {
        nodes,
        volumes: volumes.inspect_err(|error| tracing::info!("{error:#}")).ok(),
        objects: objects.map_err(|error| format!("{error:#}")),
        webhook_failure: webhooks.err().map(|error| format!("{error:#}")),
        deprecated_requests,
    }
}

/// Each API server knows only the requests that it has answered itself, so all of them are asked.
async fn deprecated_requests(reader: &impl Reader, desired: &Desired, snapshot: &Snapshot) -> DeprecatedApiRequests {
    if desired.spec.kubernetes.version.minor <= snapshot.target.spec.kubernetes.version.minor {
        return DeprecatedApiRequests::new();
    }
    let ask = async |node: &NodeSnapshot| {
        let reply = reader.requested_deprecated_apis(&node.record).await;
        (node.name().to_owned(), reply.map_err(|error| format!("{error:#}")))
    };
    let serving = snapshot.control_plane().filter(|node| node.facts().is_some_and(|facts| facts.etcd_ready));
    futures::future::join_all(serving.map(ask)).await.into_iter().collect()
}
