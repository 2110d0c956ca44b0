//! A cluster that exists, as it was last applied.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use keelyard_bundle::Cache;
use keelyard_engine::{ClusterState, StateLock};
use keelyard_pki::Kubeconfig;
use keelyard_provider::{Infrastructure, Machine, MachineProvider, ScalingGroupMember};
use keelyard_spec::{Location, Spec};
use tokio::process::Command;

use crate::access::{self, ApiConnection, KubeconfigUser};
use crate::keys::Keys;
use crate::record::{ClusterRecord, NodeRecord, NodeStage};
use crate::remote::RemoteNode;
use crate::{CommandContext, artifacts, load, providers, refuse};

pub struct Cluster {
    pub(crate) tools: CommandContext,
    pub(crate) state: ClusterState,
    pub(crate) record: ClusterRecord,
    pub(crate) provider: Box<dyn MachineProvider>,
    /// The members of its scaling groups. Only the API knows their pod ranges.
    pub(crate) members: Vec<NodeRecord>,
}

impl Cluster {
    /// Reads state and, on a cloud, lists the machines without connecting to them.
    /// Refuses a cluster that does not exist.
    pub async fn open(tools: &CommandContext, location: &Location, name: &str) -> Result<Self> {
        let state = load::state(location, name, tools.passphrase.clone())?;
        let record = load::record_of(&state, location).await?;
        Self::of(tools, state, record).await
    }

    pub(crate) async fn of(tools: &CommandContext, state: ClusterState, record: ClusterRecord) -> Result<Self> {
        let provider = providers::pick(&tools.cache, &state, record.latest_spec(), &record, None)?;
        let mut members = Vec::new();
        if let Some(cloud) = provider.infrastructure() {
            cloud.observe_machines().await?;
            let node = |member: ScalingGroupMember| NodeRecord {
                place: member.place,
                pod_range: Ipv4Net::default(),
                stage: NodeStage::Joined,
            };
            members = cloud.groups().members.into_iter().map(node).collect();
        }
        Ok(Self { tools: tools.clone(), state, record, provider, members })
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &NodeRecord> {
        self.record.nodes.iter().chain(&self.members)
    }

    /// Finds a node by its name in Kubernetes or, on a cloud, by an alias such as `control-1`.
    pub(crate) fn named(&self, given: &str) -> Result<&NodeRecord> {
        let alias = self.provider.infrastructure().and_then(|cloud| cloud.resolve_node_name(given));
        let Some(node) = self.nodes().find(|node| node.name() == alias.as_deref().unwrap_or(given)) else {
            let names: Vec<_> = self.nodes().map(NodeRecord::name).collect();
            refuse!("cluster {} has no node `{given}`; it has {}", self.spec().name, names.join(", "));
        };
        Ok(node)
    }

    pub async fn exists(location: &Location, name: &str) -> Result<bool> {
        Ok(load::state(location, name, None)?.read::<ClusterRecord>().await?.is_some())
    }

    pub fn spec(&self) -> &Spec {
        &self.record.spec
    }

    /// The cloud's scaling groups and volumes, or `None` for other providers.
    /// The caller must hold the lock to change them.
    pub fn infrastructure(&self) -> Option<&dyn Infrastructure> {
        self.provider.infrastructure()
    }

    /// Issues a kubeconfig for the teammate or, without one, an administrator's that is valid for a year.
    /// Its entries are named after the cluster, so that it can be merged into another kubeconfig.
    pub async fn kubeconfig(&self, teammate: Option<&KubeconfigUser>) -> Result<Kubeconfig> {
        if let Some(KubeconfigUser { user, groups, .. }) = teammate {
            if let Some(reserved) = groups.iter().chain([user]).find(|name| name.starts_with("system:")) {
                refuse!(
                    "`{reserved}` is reserved by Kubernetes, and its permissions cannot be revoked; choose another"
                );
            }
            if user.trim().is_empty() {
                refuse!("the user's name is empty");
            }
        }
        let keys = self.keys().await?;
        let endpoint = match self.spec().api_dns() {
            Some(dns) => access::with_port(&dns.name),
            None => self.endpoint(&keys).await?,
        };
        access::kubeconfig(&self.spec().name, &endpoint, &keys, teammate)
    }

    /// The API's DNS name and the host that it must resolve to, if the user manages that DNS record.
    pub fn unmanaged_dns_record(&self) -> Option<(&str, String)> {
        let dns = self.spec().api_dns().filter(|dns| dns.zone.is_none())?;
        let host = self.provider.api_endpoint(&self.record.control_plane().next()?.place)?;
        Some((dns.name.as_str(), host))
    }

    /// The endpoint at which users reach the API: the first control-plane node that is ready, or else the first one.
    pub(crate) async fn endpoint(&self, keys: &Keys) -> Result<String> {
        let all: Vec<_> = self.record.control_plane().collect();
        let mut chosen = *all.first().context("the cluster has no control-plane node")?;
        if all.len() > 1 && self.provider.infrastructure().is_none() {
            for node in &all {
                if ApiConnection::to_own_api_server(&*self.machine(node)?, keys).await.is_ok() {
                    chosen = node;
                    break;
                }
            }
        }
        Ok(access::endpoint(&*self.provider, &chosen.place))
    }

    /// Builds a command that runs these arguments on a node. Its streams and its exit code are passed through.
    pub async fn exec(&self, node: &str, args: &[&str], terminal: bool) -> Result<Command> {
        let machine = self.machine(self.named(node)?)?;
        // Check the connection first, so that an unreachable node is not mistaken for a command that failed.
        machine.run(&["true"], &[]).await?;
        Ok(machine.command(args, terminal))
    }

    /// Takes the lock, and then reads the record again.
    pub(crate) async fn lock(&mut self, command: &str) -> Result<StateLock> {
        let lock = self.state.lock(command).await?;
        self.reread().await?;
        Ok(lock)
    }

    pub(crate) async fn reread(&mut self) -> Result<()> {
        let record = load::record_of(&self.state, &self.record.spec.state).await?;
        if record != self.record {
            *self = Self::of(&self.tools, self.state.clone(), record).await?;
        }
        Ok(())
    }

    pub(crate) async fn keys(&self) -> Result<Keys> {
        let name = &self.spec().name;
        let missing = || {
            if self.record.initialized {
                Keys::why_missing(name)
            } else {
                format!("{name} has no keys yet; `keelyard apply` finishes it")
            }
        };
        self.state.read().await?.with_context(missing)
    }

    pub(crate) fn machine(&self, node: &NodeRecord) -> Result<Arc<dyn Machine>> {
        self.provider.machine(&node.place)
    }

    /// Returns each node with its client. The clients need no bundle, so they work on a machine with an empty cache.
    pub(crate) fn remotes(&self) -> Result<Vec<(&NodeRecord, RemoteNode)>> {
        let architectures: BTreeSet<_> = self.nodes().map(|node| node.place.node.arch).collect();
        let mut binaries = BTreeMap::new();
        for arch in architectures {
            binaries.insert(arch, Cache::external_blob(&artifacts::node_binary(&self.tools, arch)?)?);
        }
        let remote = |node| {
            Ok((node, RemoteNode { machine: self.machine(node)?, binary: binaries[&node.place.node.arch].clone() }))
        };
        self.nodes().map(remote).collect()
    }

    pub(crate) async fn connect(&self, keys: &Keys) -> Result<ApiConnection> {
        let machines: Result<Vec<_>> = self.record.control_plane().map(|node| self.machine(node)).collect();
        if self.record.adopting {
            return ApiConnection::to_any_directly(machines?, keys).await;
        }
        ApiConnection::to_any(machines?, keys).await
    }
}
