//! The part of the agent that keeps the network in step with the Node objects.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use ipnet::Ipv4Net;
use keelyard_kube::{Api, Kind, Scope};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::members::Members;
use super::netlink::Netlink;
use super::options::Options;
use super::settings::Peer;
use super::setup::converge;
use super::{cni, policy, tunnel};
use crate::services::agent::{ErrorLog, Part, WatchErrors};

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// How long a peer that was prepared on the host has for its Node to appear.
const TIME_TO_REGISTER: Duration = Duration::from_secs(300);

#[async_trait(?Send)]
impl Part for Options {
    async fn run(&self, api: &Api) -> Result<()> {
        follow(api, self).await
    }

    fn metrics(&self) -> String {
        self.counts.page()
    }

    fn reports_readiness(&self) -> bool {
        true
    }
}

/// Maintains the network. It returns only after a failure at startup, or if the API keeps rejecting its token.
pub async fn follow(api: &Api, options: &Options) -> Result<()> {
    for plugin in cni::install_plugins(&options.plugins, &options.root)? {
        eprintln!("installed the plugin {plugin}");
    }
    let (publish_members, members) = watch::channel(None);
    let (report_policies, policies_are_ready) = watch::channel(!options.policies);
    let routes = follow_nodes(api, options, publish_members, policies_are_ready);
    if !options.policies {
        policy::remove().await?;
        return routes.await;
    }
    policy::close_if_unused(options.network.pod_cidr).await?;
    tokio::try_join!(routes, policy::follow(api, options, members, report_policies)).map(drop)
}

async fn follow_nodes(
    api: &Api,
    options: &Options,
    publish_members: watch::Sender<Option<Members>>,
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
    let mut nodes = api.watch(&Kind::NODE, &Scope::all());
    let mut members = None;
    let mut due = Instant::now();
    let mut watch_errors = WatchErrors::default();
    let mut converge_errors = ErrorLog::default();
    loop {
        tokio::select! {
            listed = nodes.next() => {
                let Some(listed) = watch_errors.check(listed)? else { continue };
                let latest = Members::of(listed, &options.node_name, &options.network);
                if members.as_ref() == Some(&latest) {
                    continue;
                }
                for name in &latest.ignored {
                    eprintln!("ignoring the node {name}: its podCIDR is not within {}", options.network.pod_cidr);
                }
                members = Some(latest);
                publish_members.send_replace(members.clone());
            }
            Ok(()) = agent.policies_are_ready.changed() => {}
            () = sleep_until(due), if members.is_some() => {}
        }
        if let Some(members) = &members {
            let succeeded = converge_errors.note(agent.converge(members).await).is_some();
            options.counts.peers.store(members.others.len() as u64, Ordering::Relaxed);
            if succeeded {
                due = Instant::now() + options.repair_every;
            } else {
                options.counts.failures.fetch_add(1, Ordering::Relaxed);
                due = Instant::now() + RETRY_AFTER;
            }
        }
    }
}

struct Agent<'a> {
    options: &'a Options,
    policies_are_ready: watch::Receiver<bool>,
    netlink: Netlink,
    started: Instant,
    /// Every range that a Node has had since the start.
    seen: BTreeSet<Ipv4Net>,
    readiness: JoinSet<()>,
}

impl Agent<'_> {
    async fn converge(&mut self, members: &Members) -> Result<()> {
        let Options { node_name, network, root, ready_at, .. } = self.options;
        self.seen.extend(members.others.keys());
        let pod_cidr =
            members.own_range.with_context(|| format!("waiting for the node {node_name} to get a podCIDR"))?;
        let address = match members.own_address {
            None => tunnel::local_address(&self.netlink).await?,
            reported => reported,
        };
        let address = address.with_context(|| format!("waiting for the node {node_name} to get an InternalIP"))?;
        let may_yet_register = |range| !self.seen.contains(&range) && self.started.elapsed() < TIME_TO_REGISTER;
        let spare = |range| {
            range != pod_cidr
                && network.can_assign(range)
                && (members.others.contains_key(&range) || may_yet_register(range))
        };
        let own = Peer { address, pod_cidr };
        let changes = converge(&self.netlink, own, &members.peers(), spare, network, root).await?;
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
