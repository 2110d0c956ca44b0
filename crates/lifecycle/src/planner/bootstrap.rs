//! Bootstraps a cluster that has never had an API.
//! Nothing runs yet that could be disrupted, so everything starts at once.

use anyhow::Result;
use keelyard_engine::{Action, Change};
use keelyard_protocol::{Phase, PhaseLayer, PhaseTrait};
use keelyard_spec::{Cni, ProviderKind};

use super::context::{PlanContext, names, owned_names};
use super::schedule::Schedule;
use super::{control_plane, kubelets, ready};
use crate::plan::{Checkpoint, PlanOutcome, Sequence, StepBatch};
use crate::snapshot::{MachineKind, NodeAction, NodeSnapshot};
use crate::step::{ConfigureMode, RecordChange, Step, WaitCondition};

pub fn create(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    let first = cx.first_control_plane()?;
    let restarts_etcd = must_restart_etcd(cx, first);
    if restarts_etcd {
        set_etcd_data_aside(cx, schedule);
    }
    for node in cx.nodes_with_action(NodeAction::Remove) {
        let node = node.name().to_owned();
        schedule.list([Change::new(Action::Delete, "Node", &node)]);
        schedule.run([Step::Wipe { node: node.clone() }, Step::Save(RecordChange::RemoveNode { node })]);
    }
    schedule.list(cx.active.iter().map(|node| Change::new(Action::Create, "Node", node.name())));
    schedule.list_of_addons(&cx.snapshot.first_objects);

    // Other nodes are etcd members already if an earlier run failed after they had joined.
    let is_member = |node: &NodeSnapshot| node.name() == first.name() || !restarts_etcd && cx.is_etcd_voter(node);
    let has_data = !restarts_etcd && has_data_on_disk(first);
    let bootstraps_etcd = if has_data { None } else { Some(first) };
    let shares_defaults = bootstraps_etcd.is_some() && has_common_defaults(cx);
    set_up_nodes(cx, schedule, &is_member, bootstraps_etcd, shares_defaults);
    if !cx.desired.phases.covers_trait(PhaseTrait::NeededForApi) {
        schedule.set_outcome(PlanOutcome::NotReady(
            "The phases that were left out leave the cluster without an API.".to_owned(),
        ));
        return Ok(());
    }

    let nodes = owned_names(cx.active.iter().copied());
    let creates_first_pods = can_create_first_pods(cx);
    let mut objects =
        vec![WaitCondition::Api.awaited(), Step::Save(RecordChange::Initialized { node: first.name().to_owned() })];
    if creates_first_pods {
        // kubelet creates its mirror pods once it has a Node, and they need their PriorityClass.
        objects.push(Step::PrepareFirstPods { nodes: nodes.clone() });
    }
    // A DaemonSet that is created before the Nodes would count as rolled out on none.
    objects.extend([Step::SyncNodeObjects { nodes: nodes.clone() }, Step::ApplyAddons]);
    if creates_first_pods {
        objects.push(Step::CreateFirstPods { nodes, dns_on: nodes_for_dns(cx) });
    }
    let set_up = cx.active.iter().copied().filter(|node| !node.is_control_plane() || is_member(node));
    objects.extend(kubelets::mark_as_joined(cx, set_up));
    let mut sequences =
        vec![Sequence::of(objects), Sequence::of([WaitCondition::Api.awaited(), Step::ApplySystemObjects])];
    // A node can report why its control plane does not start, long before the wait for the API would time out.
    let members = cx.active_control_plane().filter(|node| is_member(node));
    sequences.extend(members.map(|node| Sequence::of(control_plane::await_ready(cx, node))));
    let joining: Vec<_> = cx.active_control_plane().filter(|node| !is_member(node)).collect();
    sequences.push(Sequence::of(control_plane::join(cx, schedule, &joining, first, restarts_etcd)));
    schedule.push(StepBatch { title: Some("waiting for the control plane".to_owned()), sequences, fails_fast: true });
    // Members of scaling groups may have joined with the settings of an earlier attempt, and only the API knows them.
    let has_earlier_attempt = first.facts().map_or(!cx.snapshot.stored.nodes.is_empty(), |facts| facts.has_kubelet);
    if has_earlier_attempt && cx.snapshot.machines.kind == MachineKind::CloudWithGroups {
        schedule.observe(Checkpoint::ApiAvailable);
        schedule.run([Step::ReplaceLateMembers]);
    }
    ready::finish_run(cx, schedule)?;
    if shares_defaults && schedule.ends_ready() {
        schedule.run([Step::CacheDefaultObjects]);
    }
    Ok(())
}

/// Whether this is a local cluster whose default objects depend on nothing but its version. Feature gates change the
/// default roles, and flags can change which controllers run and how objects are stored.
fn has_common_defaults(cx: &PlanContext) -> bool {
    let kubernetes = &cx.spec().kubernetes;
    let flags = &kubernetes.extra_args;
    cx.spec().provider.kind() == ProviderKind::Local
        && cx.desired.phases.covers_trait(PhaseTrait::NeededForApi)
        && kubernetes.feature_gates.is_empty()
        && [&flags.api_server, &flags.controller_manager, &flags.etcd].iter().all(|flags| flags.0.is_empty())
}

/// Only a local cluster starts quickly enough for three seconds to matter. Its first pods must also do without the
/// `kubernetes` Service, which does not exist yet, and CoreDNS can do that only if there is one API server.
fn can_create_first_pods(cx: &PlanContext) -> bool {
    let spec = cx.spec();
    spec.provider.kind() == ProviderKind::Local
        && cx.active_control_plane().count() == 1
        && spec.network.cni == Cni::Builtin
        && cx.desired.lets_pods_run()
        && cx.desired.phases.covers(&[Phase::Addons])
}

/// The first pods bypass the scheduler, so CoreDNS gets only nodes without taints of the user's. Workers come first.
fn nodes_for_dns(cx: &PlanContext) -> Vec<String> {
    let spec = cx.spec();
    if !spec.network.dns.is_builtin() {
        return Vec::new();
    }
    let has_no_taints = |node: &&NodeSnapshot| {
        let pool = spec.pools.iter().find(|pool| pool.name == node.record.place.node.pool);
        pool.is_some_and(|pool| pool.taints.is_empty())
    };
    let mut nodes: Vec<_> = cx.active.iter().copied().filter(has_no_taints).collect();
    nodes.sort_by_key(|node| node.is_control_plane());
    owned_names(nodes)
}

fn has_data_on_disk(node: &NodeSnapshot) -> bool {
    node.facts().is_some_and(|facts| facts.has_etcd_data)
}

/// An earlier attempt may have left an etcd that cannot reach a quorum with the present nodes. It holds nothing yet.
fn must_restart_etcd(cx: &PlanContext, first: &NodeSnapshot) -> bool {
    let loses_a_member = cx.nodes_with_action(NodeAction::Remove).any(NodeSnapshot::is_control_plane);
    let others_have_data = cx.active_control_plane().any(|node| node.name() != first.name() && has_data_on_disk(node));
    let first_has_quorum = first.facts().and_then(|facts| facts.etcd.as_ref()).is_some_and(|etcd| etcd.has_quorum);
    loses_a_member || others_have_data && !first_has_quorum
}

/// The first node comes first, so that a run that is interrupted here still finds that etcd must be restarted.
fn set_etcd_data_aside(cx: &PlanContext, schedule: &mut Schedule) {
    let holders = cx.active_control_plane().filter(|node| has_data_on_disk(node));
    schedule.run(holders.map(|node| Step::SetEtcdDataAside { node: node.name().to_owned() }));
}

fn set_up_nodes(
    cx: &PlanContext,
    schedule: &mut Schedule,
    is_member: &impl Fn(&NodeSnapshot) -> bool,
    bootstraps_etcd_on: Option<&NodeSnapshot>,
    prefills_etcd: bool,
) {
    let everything = cx.desired.phases.with_trait(PhaseTrait::RunsOnNode).without(&[Phase::Tidy]);
    let without_static_pods = everything.minus(cx.layers(&[PhaseLayer::StaticPods]));
    let mut early = Vec::new();
    let mut late = Vec::new();
    for node in &cx.active {
        let phases = if is_member(node) { everything } else { without_static_pods };
        let is_first = bootstraps_etcd_on.is_some_and(|first| first.name() == node.name());
        let mode = if is_first { ConfigureMode::Bootstrap } else { ConfigureMode::Start };
        let sequence = Sequence::of([schedule.configure(node, phases, mode)]);
        // Container nodes share their CPUs, and everything waits for the first API server, so the others start later.
        if !is_member(node) && node.facts().is_some_and(|facts| facts.conditions.in_container) {
            late.push(sequence);
        } else {
            early.push(sequence);
        }
    }
    schedule.in_parallel(Some(format!("setting up {}", names(cx.active.iter().copied()))), early);
    if prefills_etcd && let Some(first) = bootstraps_etcd_on {
        late.push(Sequence::of([Step::PrefillEtcd { node: first.name().to_owned() }]));
    }
    schedule.in_parallel(None, late);
}
