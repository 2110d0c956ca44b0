//! How a cluster is. Whatever does not answer becomes a warning, not a failure.

use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use jiff::Timestamp;
use keelyard_addons::Manager;
use keelyard_kube::object::{holds, items, name, text};
use keelyard_kube::{Kind, Scope};
use keelyard_node::protocol::{Report, Request};
use keelyard_pki::Certificate;
use keelyard_spec::{Cni, Role};
use serde::Serialize;
use serde_json::Value;

use crate::converge::is_ours;
use crate::keys::Keys;
use crate::record::NodeRecord;
use crate::remote::Remote;
use crate::{Cluster, all_or_errors};

#[derive(Clone, Debug, Serialize)]
pub struct Status {
    pub name: String,
    /// Every node of keelyard's is Ready and has cluster DNS, and every add-on is rolled out.
    pub ready: bool,
    pub nodes: Vec<NodeStatus>,
    pub addons: Vec<AddonStatus>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct NodeStatus {
    pub name: String,
    /// Empty for a node that `kubeadm join` added.
    pub pool: String,
    pub role: Role,
    pub address: String,
    /// kubelet's, as in `1.34.3`. Empty if it is not known.
    pub version: String,
    pub ready: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct AddonStatus {
    pub name: String,
    pub ready: bool,
    pub pending: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CertificateStatus {
    pub node: String,
    pub name: String,
    pub expires: Timestamp,
    /// `apply` renews these, unless they are CAs.
    pub near_its_end: bool,
}

#[derive(Default)]
struct FromApi {
    nodes: Vec<Value>,
    addons: Vec<keelyard_addons::AddonStatus>,
    policies: usize,
}

impl Cluster {
    pub async fn status(&self) -> Result<Status> {
        if self.provider.infrastructure().is_some() && !self.record.founded {
            return Ok(self.never_set_up());
        }
        let (keys, remotes, network) = (self.keys().await?, self.remotes()?, &self.spec().network);
        let (server, expected) = (network.dns_address(), network.api_service_address());
        let dns = Request::AwaitDns { server, expected, within: Duration::from_secs(5) };
        let (api, reports, resolves) = tokio::join!(
            self.ask_api(&keys),
            join_all(remotes.iter().map(|(_, remote)| remote.call::<Report>(&Request::Report))),
            join_all(remotes.iter().map(|(_, remote)| remote.call::<()>(&dns))),
        );
        let mut warnings = self.unfinished_work(&keys);
        let is_up = api.is_ok();
        let api = api.unwrap_or_else(|error| {
            warnings.push(format!("{error:#}; `keelyard apply` starts what is stopped"));
            FromApi::default()
        });

        let mut nodes = Vec::new();
        for (((node, _), report), resolved) in remotes.iter().zip(&reports).zip(&resolves) {
            let object = api.nodes.iter().find(|object| name(object) == node.name());
            let name = node.name();
            // Kubernetes takes most of a minute to notice a dead node.
            let ready = report.is_ok() && object.is_some_and(|object| holds(object, "Ready"));
            match (report, resolved) {
                (Err(error), _) => warnings.push(format!("{error:#}")),
                (_, Err(_)) if ready => warnings.push(format!("cluster DNS does not answer on {name}")),
                _ => {}
            }
            nodes.push(NodeStatus { version: object.map(kubelet_version).unwrap_or_default(), ready, ..silent(node) });
        }
        let groups = self.provider.infrastructure().map(|cloud| cloud.groups()).unwrap_or_default();
        let count = |pool: &str| groups.members.iter().filter(|member| member.place.node.pool == pool).count();
        let short: Vec<_> = groups.sizes.iter().filter(|(pool, size)| count(pool) < **size as usize).collect();
        warnings.extend(short.iter().map(|(pool, size)| format!("pool {pool} has {} of {size} machines", count(pool))));
        let addons: Vec<_> = (api.addons.into_iter())
            .map(|addon| AddonStatus { ready: addon.is_ready(), name: addon.name, pending: addon.pending })
            .collect();
        let ready = is_up
            && short.is_empty()
            && nodes.iter().all(|node| node.ready)
            && addons.iter().all(|addon| addon.ready)
            && resolves.iter().all(Result::is_ok);
        nodes.extend(api.nodes.iter().filter(|object| !is_ours(object)).map(guest));

        let answered: Vec<_> = remotes
            .iter()
            .zip(&reports)
            .filter_map(|((node, _), report)| Some((*node, report.as_ref().ok()?)))
            .collect();
        warnings.extend(expiring(&answered, &keys)?);
        warnings.extend(self.backup_troubles(&answered));
        if api.policies > 0 && matches!(network.cni, Cni::Builtin | Cni::Flannel) {
            let (count, cni) = (api.policies, network.cni);
            warnings.push(format!(
                "the {cni} pod network enforces no NetworkPolicy, and the cluster has {count}; cilium and calico do"
            ));
        }
        Ok(Status { name: self.spec().name.clone(), ready, nodes, addons, warnings })
    }

    fn never_set_up(&self) -> Status {
        let warnings = vec!["Kubernetes has not been set up on the machines; `keelyard apply` does that".to_owned()];
        Status {
            name: self.spec().name.clone(),
            ready: false,
            nodes: self.nodes().map(silent).collect(),
            addons: Vec::new(),
            warnings,
        }
    }

    /// Every certificate on every node that answers.
    pub async fn certificates(&self) -> Result<Vec<CertificateStatus>> {
        let list = async |(node, remote): &(&NodeRecord, Remote)| {
            let mut found = remote.call::<Report>(&Request::Report).await?.certificates;
            found.sort_by(|one, other| one.name.cmp(&other.name));
            let row = |one: keelyard_node::protocol::Expiry| CertificateStatus {
                node: node.name().to_owned(),
                name: one.name,
                expires: one.expires,
                near_its_end: one.near_its_end,
            };
            Ok(found.into_iter().map(row).collect::<Vec<_>>())
        };
        let (answers, failures): (Vec<Result<_>>, Vec<_>) =
            join_all(self.remotes()?.iter().map(list)).await.into_iter().partition(Result::is_ok);
        match all_or_errors(failures) {
            Err(error) if answers.is_empty() => return Err(error),
            Err(error) => self.tools.warn(format!("{error:#}")),
            Ok(_) => {}
        }
        Ok(answers.into_iter().flatten().flatten().collect())
    }

    async fn ask_api(&self, keys: &Keys) -> Result<FromApi> {
        let (api, all) = (self.connect(keys).await?, Scope::all());
        let manager = Manager::new(api.clone());
        let (nodes, addons, policies) =
            tokio::try_join!(api.list(&Kind::NODE, &all), manager.status(), api.list(&Kind::NETWORK_POLICY, &all))?;
        Ok(FromApi { nodes, addons, policies: policies.len() })
    }

    fn unfinished_work(&self, keys: &Keys) -> Vec<String> {
        let record = &self.record;
        let all = [
            (record.restoring, "a restore was cut off; run `keelyard restore` again"),
            (record.upgrade.is_some(), "an upgrade is not finished; `keelyard apply` goes on with it"),
            (keys.rotation.is_some(), "a rotation of the CAs is not finished; `keelyard rotate ca` ends it"),
        ];
        all.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned()).collect()
    }

    fn backup_troubles(&self, reports: &[(&NodeRecord, &Report)]) -> Option<String> {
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
        (is_overdue && statuses().next().is_some())
            .then(|| format!("there has been no backup since {}", since.strftime("%F %R UTC")))
    }
}

fn expiring(reports: &[(&NodeRecord, &Report)], keys: &Keys) -> Result<Vec<String>> {
    let (now, mut warnings) = (Timestamp::now(), Vec::new());
    let authority: Certificate = keys.cluster.signer.certificate()?;
    if authority.not_after.duration_since(now).as_hours() < 365 * 24 {
        warnings.push(format!(
            "the CAs expire on {}; `keelyard rotate ca` replaces them",
            authority.not_after.strftime("%F")
        ));
    }
    for (node, report) in reports {
        if let Some(first) = report.certificates.iter().filter(|one| one.near_its_end).min_by_key(|one| one.expires) {
            let (verb, day) = (if first.expires < now { "expired" } else { "expires" }, first.expires.strftime("%F"));
            warnings.push(format!("{} on {} {verb} on {day}; `keelyard apply` renews it", first.name, node.name()));
        }
    }
    Ok(warnings)
}

pub(crate) fn kubelet_version(object: &Value) -> String {
    let reported = text(&object["status"]["nodeInfo"]["kubeletVersion"]).trim_start_matches('v');
    reported.split(['-', '+']).next().unwrap_or_default().to_owned()
}

fn silent(NodeRecord { place, .. }: &NodeRecord) -> NodeStatus {
    let (name, pool) = (place.node.name.clone(), place.node.pool.clone());
    NodeStatus {
        name,
        pool,
        role: place.node.role,
        address: place.address.to_string(),
        version: String::new(),
        ready: false,
    }
}

fn guest(object: &Value) -> NodeStatus {
    let internal = items(&object["status"]["addresses"]).iter().find(|one| one["type"] == "InternalIP");
    NodeStatus {
        name: name(object).to_owned(),
        pool: String::new(),
        role: Role::Worker,
        address: internal.map(|one| text(&one["address"]).to_owned()).unwrap_or_default(),
        version: kubelet_version(object),
        ready: holds(object, "Ready"),
    }
}
