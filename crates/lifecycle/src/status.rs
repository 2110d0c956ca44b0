//! `status` and `certs`. A node or an API that cannot be reached causes a warning, and not an error.

mod etcd;

use std::time::Duration;

use anyhow::Result;
use futures::future::OptionFuture;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use keelyard_addons::AddonManager;
use keelyard_kube::{Kind, ListScope, Node, node};
use keelyard_pki::Certificate;
use keelyard_protocol::{NodeReport, request};
use keelyard_spec::{Cni, Role};
use serde::Serialize;

pub use self::etcd::{EtcdMemberStatus, EtcdStatus};
use crate::keys::{BackupKey, Keys};
use crate::planner::is_managed;
use crate::record::{ClusterRecord, NodeRecord, NodeStage};
use crate::remote::RemoteNode;
use crate::{Cluster, all_or_errors};

/// The limit exists because each query takes a local process, and on most providers a connection too.
const CONCURRENT_QUERIES: usize = 32;
/// The start of the advice for a stopped node, here and in the local provider's errors.
const APPLY_STARTS: &str = "`keelyard apply` starts";

#[derive(Clone, Debug, Serialize)]
pub struct ClusterStatus {
    pub name: String,
    /// etcd accepts writes, every managed node is Ready with its agent and cluster DNS, and every add-on is rolled out.
    pub ready: bool,
    /// It is a local cluster, and none of its nodes runs.
    pub stopped: bool,
    pub nodes: Vec<NodeStatus>,
    pub addons: Vec<AddonStatus>,
    pub etcd: EtcdStatus,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct NodeStatus {
    pub name: String,
    /// Empty for a node that `kubeadm join` added.
    pub pool: String,
    pub role: Role,
    pub address: String,
    /// The kubelet's version, as in `1.34.3`. Empty if it is unknown.
    pub version: String,
    pub ready: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct AddonStatus {
    pub name: String,
    pub ready: bool,
    pub pending: Vec<String>,
}

impl From<keelyard_addons::AddonStatus> for AddonStatus {
    fn from(addon: keelyard_addons::AddonStatus) -> Self {
        let ready = addon.is_ready();
        let mut pending = addon.pending;
        pending.extend(addon.unfinished_hooks.map(|event| format!("its {event} hooks, which `keelyard apply` runs")));
        Self { name: addon.name, ready, pending }
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CertificateStatus {
    pub node: String,
    pub name: String,
    pub expires: Timestamp,
    /// `apply` renews such a certificate, unless it is a CA.
    pub expires_soon: bool,
    /// The same value as `expires_soon`. Scripts that were written against the first release read this key.
    pub near_its_end: bool,
}

#[derive(Default)]
struct ApiStatus {
    nodes: Vec<Node>,
    addons: Vec<keelyard_addons::AddonStatus>,
    policies: usize,
}

/// One node's replies.
struct NodeReplies {
    report: Result<NodeReport>,
    resolves: bool,
    /// `None` for a worker.
    etcd: Option<etcd::MemberReply>,
}

impl NodeReplies {
    fn agent_is_unready(&self) -> bool {
        self.report.as_ref().is_ok_and(|report| report.agent_is_unready)
    }
}

impl Cluster {
    pub async fn status(&self) -> Result<ClusterStatus> {
        if self.provider.infrastructure().is_some() && !self.record.initialized {
            return Ok(
                self.status_without_nodes("Kubernetes has not been set up on the machines; `keelyard apply` does that")
            );
        }
        if self.is_stopped() {
            return Ok(ClusterStatus {
                stopped: true,
                ..self.status_without_nodes("the cluster is stopped; `keelyard start` brings it back")
            });
        }
        let keys = self.keys().await?;
        let remotes = self.remotes()?;
        let network = &self.spec().network;
        let (api, mut replies) =
            tokio::join!(self.query_api(&keys), query_each(&remotes, |node, remote| self.query_node(node, remote)));
        let mut members = Vec::new();
        for ((node, _), reply) in remotes.iter().zip(&mut replies) {
            if let Some(member) = reply.etcd.take() {
                members.push((node.name(), member));
            }
        }
        let etcd = EtcdStatus::of(&members);

        let mut warnings = unfinished_work(&self.record, &keys);
        if self.record.initialized {
            warnings.extend(etcd::warnings(&members));
        }
        let is_up = api.is_ok();
        let api = api.unwrap_or_else(|error| {
            let failures = replies.iter().filter_map(|reply| reply.report.as_ref().err());
            warnings.push(api_warning(&error, failures, etcd::has_lost_quorum(&members)));
            ApiStatus::default()
        });

        let mut nodes = Vec::new();
        for ((node, _), reply) in remotes.iter().zip(&replies) {
            let object = api.nodes.iter().find(|object| node::name(object) == node.name());
            // Kubernetes takes most of a minute to notice a dead node.
            let ready = reply.report.is_ok() && object.is_some_and(node::is_ready);
            if let Err(error) = &reply.report {
                warnings.push(format!("{error:#}"));
            } else if reply.agent_is_unready() {
                let name = node.name();
                warnings.push(format!(
                    "the node agent on {name} is not ready; see `keelyard exec {name} -- journalctl -u keelyard-agent`"
                ));
            } else if ready && !reply.resolves {
                warnings.push(format!("cluster DNS does not answer on {}", node.name()));
            }
            nodes.push(NodeStatus {
                version: object.map(kubelet_version).unwrap_or_default(),
                ready,
                ..unknown_node_status(node)
            });
        }
        let groups = self.provider.infrastructure().map(|cloud| cloud.groups()).unwrap_or_default();
        for member in groups.members.iter().filter(|member| member.is_detached) {
            let name = &member.place.node.name;
            warnings.push(format!(
                "{name} has left its group, which has started a successor; `keelyard apply` drains and terminates it"
            ));
        }
        let count = |pool: &str| groups.members.iter().filter(|member| member.place.node.pool == pool).count();
        let short: Vec<_> = groups.sizes.iter().filter(|(pool, size)| count(pool) < **size as usize).collect();
        warnings.extend(short.iter().map(|(pool, size)| format!("pool {pool} has {} of {size} machines", count(pool))));
        let addons: Vec<_> = api.addons.into_iter().map(AddonStatus::from).collect();
        let ready = is_up
            && etcd.is_writable()
            && short.is_empty()
            && nodes.iter().all(|node| node.ready)
            && addons.iter().all(|addon| addon.ready)
            && replies.iter().all(|reply| reply.resolves && !reply.agent_is_unready());
        let is_foreign = |object: &&Node| !is_managed(object) && self.record.node(node::name(object)).is_none();
        nodes.extend(api.nodes.iter().filter(is_foreign).map(unmanaged_node_status));

        let answered: Vec<_> = remotes
            .iter()
            .zip(&replies)
            .filter_map(|((node, _), reply)| Some((*node, reply.report.as_ref().ok()?)))
            .collect();
        warnings.extend(expiry_warnings(&answered, &keys)?);
        warnings.extend(self.backup_warning(&answered));
        warnings.extend(self.backup_key_warning().await);
        warnings.extend(unenforced_policies(network, api.policies));
        Ok(ClusterStatus { name: self.spec().name.clone(), ready, stopped: false, nodes, addons, etcd, warnings })
    }

    async fn query_node(&self, node: &NodeRecord, remote: &RemoteNode) -> NodeReplies {
        let dns = request::AwaitDns::of(self.spec(), Duration::from_secs(5));
        let health = OptionFuture::from(node.is_control_plane().then(|| remote.call(request::ReadEtcdHealth)));
        let (report, resolved, health) = tokio::join!(remote.call(request::Report), remote.call(dns), health);
        let etcd = health.map(|health| match health {
            Ok(health) => etcd::MemberReply::Member(health),
            Err(_) if report.is_ok() => etcd::MemberReply::MemberDown,
            Err(_) => etcd::MemberReply::NodeDown,
        });
        // A user's own cluster DNS need not be reachable from the nodes themselves.
        let resolves = resolved.is_ok() || !self.spec().network.dns.is_builtin();
        NodeReplies { report, resolves, etcd }
    }

    async fn backup_key_warning(&self) -> Option<String> {
        let cause = match self.state.read::<BackupKey>().await {
            Ok(None) if self.record.initialized => "state has no key for backups".to_owned(),
            Ok(_) => return None,
            Err(error) => format!("{error:#}"),
        };
        Some(format!("{cause}; backups can be restored only with a saved copy of it, as `keelyard restore --key FILE`"))
    }

    /// The status of a cluster in which no node can be queried.
    fn status_without_nodes(&self, why: &str) -> ClusterStatus {
        ClusterStatus {
            name: self.spec().name.clone(),
            ready: false,
            stopped: false,
            nodes: self.nodes().map(unknown_node_status).collect(),
            addons: Vec::new(),
            etcd: EtcdStatus::default(),
            warnings: vec![why.to_owned()],
        }
    }

    /// Lists the certificates of every reachable node.
    pub async fn certificates(&self) -> Result<Vec<CertificateStatus>> {
        let list = async |node: &NodeRecord, remote: &RemoteNode| {
            let mut found = remote.call(request::Report).await?.certificates;
            found.sort_by(|one, other| one.name.cmp(&other.name));
            let row = |one: keelyard_protocol::CertificateExpiry| CertificateStatus {
                node: node.name().to_owned(),
                name: one.name,
                expires: one.expires,
                expires_soon: one.expires_soon,
                near_its_end: one.expires_soon,
            };
            Ok(found.into_iter().map(row).collect::<Vec<_>>())
        };
        let (replies, failures): (Vec<Result<_>>, Vec<_>) =
            query_each(&self.remotes()?, list).await.into_iter().partition(Result::is_ok);
        match all_or_errors(failures) {
            Err(error) if replies.is_empty() => return Err(error),
            Err(error) => self.tools.warn(format!("{error:#}")),
            Ok(_) => {}
        }
        Ok(replies.into_iter().flatten().flatten().collect())
    }

    async fn query_api(&self, keys: &Keys) -> Result<ApiStatus> {
        let api = self.connect(keys).await?;
        let all = ListScope::all();
        let manager = AddonManager::new(api.clone()).with_load_balancers(self.spec().network.load_balancer.enabled);
        let (nodes, addons, policies) =
            tokio::try_join!(api.list_typed(&all), manager.status(), api.list(&Kind::NETWORK_POLICY, &all))?;
        Ok(ApiStatus { nodes, addons, policies: policies.len() })
    }

    fn backup_warning(&self, reports: &[(&NodeRecord, &NodeReport)]) -> Option<String> {
        let every = self.spec().backups.every.interval()?;
        let statuses = || reports.iter().filter(|(node, _)| node.is_control_plane());
        let last = statuses().filter_map(|(_, report)| Some(report.backups.last_success.as_ref()?.created)).max();
        let since = last.unwrap_or(self.record.created);
        let failures =
            statuses().filter_map(|(node, report)| Some((node.name(), report.backups.last_failure.as_ref()?)));
        if let Some((node, failure)) =
            failures.filter(|(_, failure)| failure.at > since).max_by_key(|(_, failure)| failure.at)
        {
            return Some(format!("the last backup failed on {node}: {}", failure.error));
        }
        let is_overdue = Timestamp::now().duration_since(since).unsigned_abs() > every * 2 + Duration::from_secs(60);
        if !is_overdue || statuses().next().is_none() {
            return None;
        }
        Some(format!("there has been no backup since {}", since.strftime("%F %R UTC")))
    }
}

/// A warning for each command that was interrupted, with the command that finishes it.
fn unfinished_work(record: &ClusterRecord, keys: &Keys) -> Vec<String> {
    let has_unfinished_apply = record.attempted_spec.is_some() && record.upgrade.is_none() && !record.restoring;
    let all = [
        (record.restoring, "a restore was interrupted; run `keelyard restore` again"),
        (record.recovering, "a recovery was interrupted; run `keelyard recover` again"),
        (record.upgrade.is_some(), "an upgrade is not finished; `keelyard apply` resumes it"),
        (has_unfinished_apply, "the last `apply` did not finish; apply its spec again, or the former one"),
        (
            record.reboot.is_some(),
            "a reboot of nodes is not finished; run that command again, or cancel it with `keelyard apply`",
        ),
        (keys.rotation.is_some(), "a rotation of the CAs is not finished; `keelyard rotate ca` finishes it"),
    ];
    let mut warnings: Vec<_> =
        all.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned()).collect();
    for name in &record.pending_replacements {
        warnings.push(format!(
            "the replacement of {name} has not got past its drain; `keelyard replace {name}` tries again, and \
             `keelyard apply` cancels it"
        ));
    }
    for node in record.nodes.iter().filter(|node| node.stage == NodeStage::Removing) {
        warnings
            .push(format!("{} has been drained and is about to be wiped; `keelyard apply` finishes that", node.name()));
    }
    warnings
}

/// Queries the nodes concurrently, so that a slow one delays no other. Returns the replies in the order of the nodes.
async fn query_each<'a, F: Future>(
    remotes: &'a [(&NodeRecord, RemoteNode)],
    query: impl Fn(&'a NodeRecord, &'a RemoteNode) -> F,
) -> Vec<F::Output> {
    let numbered = remotes.iter().enumerate().map(|(index, (node, remote))| {
        let reply = query(node, remote);
        async move { (index, reply.await) }
    });
    let mut replies: Vec<_> = stream::iter(numbered).buffer_unordered(CONCURRENT_QUERIES).collect().await;
    replies.sort_by_key(|(index, _)| *index);
    replies.into_iter().map(|(_, reply)| reply).collect()
}

fn unenforced_policies(network: &keelyard_spec::Network, count: usize) -> Option<String> {
    let fix = match network.cni {
        Cni::Builtin if !network.enforces_policies() => "set `network.policies: true` to enforce them",
        Cni::Flannel => "builtin, cilium and calico do",
        _ => return None,
    };
    let cni = network.cni;
    (count > 0).then(|| format!("the {cni} pod network enforces no NetworkPolicy, and the cluster has {count}; {fix}"))
}

/// If another warning already gives the cause and the fix, this one repeats neither.
fn api_warning<'a>(
    error: &anyhow::Error,
    node_failures: impl IntoIterator<Item = &'a anyhow::Error>,
    has_lost_quorum: bool,
) -> String {
    let has_stopped_node = node_failures.into_iter().any(|failure| format!("{failure:#}").contains(APPLY_STARTS));
    if has_lost_quorum || has_stopped_node {
        error.to_string()
    } else {
        format!("{error:#}; {APPLY_STARTS} what is stopped")
    }
}

fn expiry_warnings(reports: &[(&NodeRecord, &NodeReport)], keys: &Keys) -> Result<Vec<String>> {
    let now = Timestamp::now();
    let mut warnings = Vec::new();
    let authority: Certificate = keys.cluster.signer.certificate()?;
    if authority.not_after.duration_since(now).as_hours() < 365 * 24 {
        warnings.push(format!(
            "the CAs expire on {}; `keelyard rotate ca` replaces them",
            authority.not_after.strftime("%F")
        ));
    }
    for (node, report) in reports {
        if let Some(failure) = &report.renewal_failure {
            warnings.push(format!("{} could not renew its certificates by itself: {failure}", node.name()));
        }
        if let Some(first) = report.certificates.iter().filter(|one| one.expires_soon).min_by_key(|one| one.expires) {
            let verb = if first.expires < now { "expired" } else { "expires" };
            let day = first.expires.strftime("%F");
            warnings.push(format!("{} on {} {verb} on {day}; `keelyard apply` renews it", first.name, node.name()));
        }
    }
    Ok(warnings)
}

fn kubelet_version(object: &Node) -> String {
    node::kubelet_version(object).unwrap_or_default().to_owned()
}

fn unknown_node_status(NodeRecord { place, .. }: &NodeRecord) -> NodeStatus {
    NodeStatus {
        name: place.node.name.clone(),
        pool: place.node.pool.clone(),
        role: place.node.role,
        address: place.address.to_string(),
        version: String::new(),
        ready: false,
    }
}

fn unmanaged_node_status(object: &Node) -> NodeStatus {
    NodeStatus {
        name: node::name(object).to_owned(),
        pool: String::new(),
        role: Role::Worker,
        address: node::internal_address(object).map(|address| address.to_string()).unwrap_or_default(),
        version: kubelet_version(object),
        ready: node::is_ready(object),
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn a_certificate_keeps_its_released_json_key_beside_the_documented_one() {
        let certificate = CertificateStatus {
            node: "control-1".to_owned(),
            name: "apiserver.crt".to_owned(),
            expires: Timestamp::UNIX_EPOCH,
            expires_soon: true,
            near_its_end: true,
        };
        let json = serde_json::to_value(certificate).unwrap();
        assert_eq!(json["expiresSoon"], true);
        assert_eq!(json["nearItsEnd"], true);
    }

    #[test]
    fn apply_is_advised_once_and_not_for_a_lost_quorum() {
        let stopped = || anyhow!("cannot reach control-1: the node is not running; `keelyard apply` starts it");
        let short = "the Kubernetes API does not answer";
        assert_eq!(api_warning(&stopped().context(short), [&stopped()], false), short);
        let refused = anyhow!("connection refused").context(short);
        assert_eq!(api_warning(&refused, [], true), short);
        assert!(api_warning(&refused, [], false).ends_with("refused; `keelyard apply` starts what is stopped"));
    }
}
