//! The part of the agent that keeps the network in step with the Node objects.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use ipnet::Ipv4Net;
use keelyard_kube::{Api, Kind, ListScope};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::netlink::Netlink;
use super::nodes::ClusterNodes;
use super::options::PodNetworkOptions;
use super::settings::Peer;
use super::setup::converge;
use super::{cni, policy, tunnel};
use crate::services::agent::{AgentPart, ErrorLog, WatchErrors};

const RETRY_DELAY: Duration = Duration::from_secs(1);
/// How long a peer that was prepared on the host has for its Node to appear.
const REGISTRATION_GRACE: Duration = Duration::from_secs(300);

#[async_trait(?Send)]
impl AgentPart for PodNetworkOptions {
    async fn run(&self, api: &Api) -> Result<()> {
        run_agent(api, self).await
    }

    fn metrics(&self) -> String {
        self.counts.page()
    }

    fn reports_readiness(&self) -> bool {
        true
    }
}

/// Maintains the network. It returns only after a failure at startup, or if the API keeps rejecting its credentials.
pub async fn run_agent(api: &Api, options: &PodNetworkOptions) -> Result<()> {
    for plugin in cni::install_plugins(&options.plugins, &options.root)? {
        eprintln!("installed the plugin {plugin}");
    }
    let (publish_nodes, nodes) = watch::channel(None);
    let (report_policies, policies_are_ready) = watch::channel(!options.policies);
    let routes = watch_nodes(api, options, publish_nodes, policies_are_ready);
    if !options.policies {
        policy::remove().await?;
        return routes.await;
    }
    policy::deny_all_if_unused(options.network.pod_cidr).await?;
    tokio::try_join!(routes, policy::run(api, options, nodes, report_policies)).map(drop)
}

async fn watch_nodes(
    api: &Api,
    options: &PodNetworkOptions,
    publish_nodes: watch::Sender<Option<ClusterNodes>>,
    policies_are_ready: watch::Receiver<bool>,
) -> Result<()> {
    let mut agent = Agent {
        options,
        policies_are_ready,
        netlink: Netlink::open()?,
        started: Instant::now(),
        seen: BTreeSet::new(),
        readiness: JoinSet::new(),
    };
    let mut node_watch = api.watch(&Kind::NODE, &ListScope::all());
    let mut nodes = None;
    let mut due = Instant::now();
    let mut watch_errors = WatchErrors::default();
    let mut converge_errors = ErrorLog::default();
    loop {
        tokio::select! {
            listed = node_watch.next() => {
                let Some(listed) = watch_errors.check(listed)? else { continue };
                let latest = ClusterNodes::of(listed, &options.node_name, &options.network);
                if nodes.as_ref() == Some(&latest) {
                    continue;
                }
                for name in &latest.ignored {
                    eprintln!("ignoring the node {name}: its podCIDR is not within {}", options.network.pod_cidr);
                }
                nodes = Some(latest);
                publish_nodes.send_replace(nodes.clone());
            }
            Ok(()) = agent.policies_are_ready.changed() => {}
            () = sleep_until(due), if nodes.is_some() => {}
        }
        if let Some(nodes) = &nodes {
            let succeeded = converge_errors.record(agent.converge(nodes).await).is_some();
            options.counts.peers.store(nodes.others.len() as u64, Ordering::Relaxed);
            if succeeded {
                due = Instant::now() + options.repair_interval;
            } else {
                options.counts.failures.fetch_add(1, Ordering::Relaxed);
                due = Instant::now() + RETRY_DELAY;
            }
        }
    }
}

struct Agent<'a> {
    options: &'a PodNetworkOptions,
    policies_are_ready: watch::Receiver<bool>,
    netlink: Netlink,
    started: Instant,
    /// Every range that a Node has had since the start.
    seen: BTreeSet<Ipv4Net>,
    readiness: JoinSet<()>,
}

impl Agent<'_> {
    async fn converge(&mut self, nodes: &ClusterNodes) -> Result<()> {
        let PodNetworkOptions { node_name, network, root, ready_at, .. } = self.options;
        self.seen.extend(nodes.others.keys());
        let pod_cidr = nodes.own_range.with_context(|| format!("waiting for the node {node_name} to get a podCIDR"))?;
        let address = match nodes.own_address {
            None => tunnel::local_address(&self.netlink).await?,
            reported => reported,
        };
        let address = address.with_context(|| format!("waiting for the node {node_name} to get an InternalIP"))?;
        let may_yet_register = |range| !self.seen.contains(&range) && self.started.elapsed() < REGISTRATION_GRACE;
        let spare = |range| {
            range != pod_cidr
                && network.can_assign(range)
                && (nodes.others.contains_key(&range) || may_yet_register(range))
        };
        let own = Peer { address, pod_cidr };
        let changes = converge(&self.netlink, own, &nodes.peers(), spare, network, root).await?;
        for change in changes {
            eprintln!("{change}");
        }
        if self.readiness.is_empty() && *self.policies_are_ready.borrow() {
            let listener = TcpListener::bind(ready_at).await.with_context(|| format!("cannot listen on {ready_at}"))?;
            self.readiness.spawn(async move { while listener.accept().await.is_ok() {} });
        }
        Ok(())
    }
}
