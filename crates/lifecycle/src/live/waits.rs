//! The steps that wait. Each shows what it is waiting for, and reports that when it times out.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures::{StreamExt, TryStreamExt, stream};
use keelyard_addons::AddonManager;
use keelyard_kube::{Api, ListScope, Node, node};
use keelyard_protocol::request::{AwaitAgent, AwaitControlPlane, AwaitKubelet};
use keelyard_provider::ScalingGroups;

use super::nodes::{call_as, with_logs};
use super::{StepContext, addons, dns, eviction, probes, reboot, restart, terminated_members};
use crate::observe::CONCURRENT_INSPECTIONS;
use crate::planner::{MemberRules, check_pool_complete};
use crate::record::NodeRecord;
use crate::snapshot::{GroupMember, MemberAction};
use crate::step::{Availability, Timeout, WaitCondition};

/// This is long enough for a kubelet to start and report, or to be seen in a crash loop.
pub(super) const SHORT_TIMEOUT: Duration = Duration::from_secs(45);
const MAX_NODES_NAMED: usize = 5;
/// The polling intervals of a check that lists objects of several kinds.
const LISTING_INTERVALS: std::ops::Range<Duration> = Duration::from_millis(250)..Duration::from_secs(2);

pub(super) async fn until(
    cx: StepContext<'_>,
    label: String,
    condition: &WaitCondition,
    length: Timeout,
) -> Result<()> {
    let timeout = match length {
        Timeout::Full => cx.tools().timeout,
        Timeout::Short => cx.tools().timeout.min(SHORT_TIMEOUT),
    };
    match condition {
        WaitCondition::Api => cx.live.round.api_is_up.get_or_try_init(|| api(cx, label, timeout)).await.map(drop),
        WaitCondition::ControlPlane { node } => {
            call_as(cx, label, &cx.remote(node)?, AwaitControlPlane { timeout }).await
        }
        WaitCondition::Kubelet { node } => call_as(cx, label, &cx.remote(node)?, AwaitKubelet { timeout }).await,
        WaitCondition::Node { node, must_be_ready, must_be_current } => {
            match kubelet(cx, label, node, *must_be_ready, *must_be_current, timeout).await {
                Ok(()) => Ok(()),
                Err(error) => Err(with_logs(error, &cx.remote(node)?).await),
            }
        }
        WaitCondition::NodesRegistered { nodes } => {
            let unreported = |object: &Node| {
                node::kubelet_version(object).is_none().then(|| "kubelet has not reported yet".to_owned())
            };
            all_nodes(cx, label, nodes, unreported).await
        }
        WaitCondition::NodesReady { nodes } => all_nodes(cx, label, nodes, node::not_ready_reason).await,
        WaitCondition::Available(availability) => enough_nodes(cx, label, availability, timeout).await,
        WaitCondition::VolumesDetached { node } => eviction::await_detach(cx, label, node, timeout).await,
        WaitCondition::Deregistered { node } => eviction::await_deregistration(cx, label, node).await,
        WaitCondition::DaemonPods { node } => reboot::await_daemon_pods(cx, label, node, timeout).await,
        WaitCondition::Pools { pools, ignoring, detached } => {
            complete_pools(cx, label, pools, ignoring, detached.as_deref()).await
        }
        WaitCondition::Addons => {
            let addons = addons::of_round(cx).await?;
            let is_enabled = cx.live.operation.blueprint.spec().network.load_balancer.enabled;
            let manager = |api| AddonManager::new(api).with_load_balancers(is_enabled);
            let wait = async |api: Api| {
                super::kubeadm_proxy::await_rollout(&api, cx.live.desired, timeout).await?;
                manager(api).wait(addons, timeout).await
            };
            cx.with_api(label, wait).await
        }
        WaitCondition::InstalledAddons => {
            let api = cx.api().await?;
            cx.poll_every(label, timeout, LISTING_INTERVALS, async || restart::require_installed_addons(&api).await)
                .await
        }
        WaitCondition::CurrentStatuses { nodes, since } => {
            let api = cx.api().await?;
            let check = async || restart::require_current_statuses(&api, nodes, *since).await;
            cx.poll_every(label, timeout, LISTING_INTERVALS, check).await
        }
        WaitCondition::Agent { node } => call_as(cx, label, &cx.remote(node)?, AwaitAgent { timeout }).await,
        WaitCondition::Dns { node } => dns::await_on_node(cx, &cx.node(node)?.record).await,
        WaitCondition::DnsOnNewMembers => dns_on_new_members(cx).await,
    }
}

async fn api(cx: StepContext<'_>, label: String, timeout: Duration) -> Result<()> {
    // A new API server can store objects once it has created its own namespaces.
    let path = if cx.snapshot.stored.initialized { "/readyz" } else { "/api/v1/namespaces/kube-system" };
    let api = cx.api().await?.with_retry_timeout(Duration::ZERO);
    // The node's own error about a control plane that does not start is more useful, so its wait must time out first.
    let timeout = timeout + Duration::from_secs(10);
    let intervals = Duration::from_millis(25)..Duration::from_millis(500);
    let answered = cx.poll_every(label, timeout, intervals, async || api.get_raw(path).await).await;
    answered.map(drop).map_err(|error| error.context("the Kubernetes API does not answer"))
}

/// A Node's status may still come from the previous kubelet.
/// A response through the API server comes from the current one, and shows that each accepts the other's certificates.
async fn kubelet(
    cx: StepContext<'_>,
    label: String,
    name: &str,
    must_be_ready: bool,
    must_be_current: bool,
    timeout: Duration,
) -> Result<()> {
    let without_retries = cx.api().await?.with_retry_timeout(Duration::ZERO);
    let path = format!("/api/v1/nodes/{name}/proxy/healthz");
    let answered = cx.poll(label.clone(), timeout, async || without_retries.get_raw(&path).await).await;
    answered.map_err(|error| error.context(format!("kubelet on {name} does not answer after {timeout:.0?}")))?;

    let version = cx.live.desired.spec.kubernetes.version.to_string();
    let check = |found: &[Node]| match found.first() {
        Some(object) if must_be_current && node::kubelet_version(object) != Some(&version) => {
            Err("it reports another version".to_owned())
        }
        Some(object) if must_be_ready => node::not_ready_reason(object).map_or(Ok(()), Err),
        _ => Ok(()),
    };
    let wait = async |api: Api| {
        api.wait_for_typed(&ListScope::all().named(name), timeout, &format!("node {name}"), check).await?;
        probes::await_fresh_statuses(&api, name, timeout).await;
        Ok(())
    };
    cx.with_api(label, wait).await
}

/// Waits until `problem`, which says what one Node still lacks, returns `None` for all these nodes.
async fn all_nodes(
    cx: StepContext<'_>,
    label: String,
    names: &[String],
    problem: impl Fn(&Node) -> Option<String>,
) -> Result<()> {
    let members: BTreeSet<_> = cx.snapshot.group_members.iter().map(GroupMember::name).collect();
    let mut first_failing = None;
    let check = |objects: &[Node]| {
        let problem_of = |name: &String| match objects.binary_search_by(|object| node::name(object).cmp(name)) {
            Ok(position) => problem(&objects[position]),
            // The member has been terminated since the snapshot. The wait for the pools covers its replacement.
            Err(_) if members.contains(name.as_str()) => None,
            Err(_) => Some("it is not registered".to_owned()),
        };
        let failing: Vec<_> =
            names.iter().filter_map(|name| Some((name, problem_of(name)?))).take(MAX_NODES_NAMED).collect();
        first_failing = failing.first().map(|(name, _)| *name);
        let reasons: Vec<_> = failing.iter().map(|(name, why)| format!("{name}: {why}")).collect();
        if reasons.is_empty() { Ok(()) } else { Err(reasons.join("; ")) }
    };
    let wait = async |api: Api| api.wait_for_typed(&ListScope::all(), cx.tools().timeout, "the nodes", check).await;
    match (cx.with_api(label, wait).await, first_failing) {
        (Err(error), Some(name)) => Err(with_logs(error, &cx.remote(name)?).await),
        (result, _) => result,
    }
}

async fn enough_nodes(
    cx: StepContext<'_>,
    label: String,
    availability: &Availability,
    timeout: Duration,
) -> Result<()> {
    let check = |objects: &[Node]| {
        availability.check(cx.snapshot, |name| {
            let position = objects.binary_search_by(|object| node::name(object).cmp(name)).ok()?;
            Some(node::is_ready(&objects[position]))
        })
    };
    cx.with_api(label, async |api| api.wait_for_typed(&ListScope::all(), timeout, "the nodes", check).await).await
}

async fn dns_on_new_members(cx: StepContext<'_>) -> Result<()> {
    let known: BTreeSet<_> = cx.snapshot.nodes.iter().map(|node| node.name()).collect();
    let (_, members) = group_members(cx).await?;
    let new = members.iter().filter(|member| member.action == MemberAction::Keep && !known.contains(member.name()));
    let check = async |node: &NodeRecord| match dns::await_on_node(cx, node).await {
        Err(error) if !terminated_members::is_terminated(cx, node.name()).await => Err(error),
        _ => Ok(()),
    };
    let checks = stream::iter(new.filter_map(|member| member.record.as_ref())).map(&check);
    checks.buffer_unordered(CONCURRENT_INSPECTIONS).try_collect().await
}

async fn group_members(cx: StepContext<'_>) -> Result<(ScalingGroups, Vec<GroupMember>)> {
    // The Nodes are listed first, so that each Node's machine is in the cloud's listing unless it has been terminated.
    let objects: Vec<Node> = cx.api().await?.list_typed(&ListScope::all()).await?;
    let groups = cx.cloud()?.refresh_groups().await?;
    let objects = objects.into_iter().map(|object| (node::name(&object).to_owned(), object)).collect();
    let members = MemberRules::of_spec(cx.live.desired).classify(&groups, &objects);
    Ok((groups, members))
}

async fn complete_pools(
    cx: StepContext<'_>,
    label: String,
    pools: &[String],
    ignoring: &[String],
    detached: Option<&str>,
) -> Result<()> {
    let ignoring: BTreeSet<_> = ignoring.iter().map(String::as_str).collect();
    let mut straggler = None;
    let check = async || {
        let (groups, members) = group_members(cx).await?;
        if let Some(member) =
            members.iter().find(|member| Some(member.name()) == detached && !member.instance.is_detached)
        {
            bail!("its group still counts {}", member.name());
        }
        let is_late = |member: &&GroupMember| {
            member.action == MemberAction::Keep && !member.is_ready && !ignoring.contains(member.name())
        };
        straggler = members.iter().find(is_late).map(|member| member.instance.place.clone());
        let whole =
            pools.iter().try_for_each(|pool| check_pool_complete(cx.live.desired, &groups, &members, pool, &ignoring));
        whole.map_err(|why| anyhow!(why))
    };
    // A machine must be created, boot and then join, so it gets twice the timeout.
    // A cloud cannot be watched, so it is polled.
    let timeout = cx.tools().timeout * 2;
    let Err(error) = cx.poll_every(label, timeout, Duration::from_secs(1)..Duration::from_secs(5), check).await else {
        return Ok(());
    };
    let Some(place) = straggler else { bail!("after {timeout:.0?}, {error:#}") };
    let journal = ["journalctl", "--no-pager", "--output=cat", "--lines=15", "--unit=keelyard-join", "--unit=kubelet"];
    let logs = match cx.live.provider()?.machine(&place)?.run(&journal, &[]).await {
        Ok(lines) => format!("On {}:\n{}", place.node.name, String::from_utf8_lossy(&lines).trim_end()),
        Err(unreachable) => format!("{unreachable:#}"),
    };
    bail!("after {timeout:.0?}, {error:#}\n{logs}")
}
