//! The agent on each node, which keeps the network in step with the Node objects.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ipnet::Ipv4Net;
use keelyard_kube::{Api, Kind, Refusal, Scope};
use keelyard_model::ports;
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::members::Members;
use super::netlink::Netlink;
use super::{Network, Peer, cni, converge, tunnel};

use crate::services::metrics::{self, NetworkCounts};

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// How long a peer that was prepared on the host has for its Node to appear.
const TIME_TO_REGISTER: Duration = Duration::from_secs(300);
/// An API server that has just started may refuse a good token for a moment.
const UNAUTHORIZED_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Options {
    pub node_name: String,
    pub network: Network,
    /// The node's API proxy, as `host:port`. Where nothing listens there, the `kubernetes` Service is used.
    pub api: Option<String>,
    /// Where the host's `etc/cni/net.d` and `opt/cni/bin` are mounted.
    pub root: PathBuf,
    /// The plugins to copy to a host that lacks them.
    pub plugins: PathBuf,
    /// Takes connections once the routes are set.
    pub ready_at: SocketAddr,
    pub repair_every: Duration,
    pub counts: Arc<NetworkCounts>,
}

impl Options {
    /// With the paths of the DaemonSet's pod.
    pub fn new(node_name: String, network: Network, api: Option<String>) -> Self {
        Self {
            node_name,
            network,
            api,
            root: "/host".into(),
            plugins: "/opt/cni/bin".into(),
            ready_at: (Ipv4Addr::LOCALHOST, ports::BUILTIN_READY.port).into(),
            repair_every: Duration::from_secs(30),
            counts: Arc::default(),
        }
    }
}

/// Runs the agent in its pod until SIGTERM. The network stays as it is, so a restart disturbs no traffic.
pub async fn run(options: Options, metrics_at: Option<SocketAddr>) -> Result<()> {
    if let Some(address) = metrics_at {
        // The network matters more than its metrics.
        let served = metrics::serve(address, options.counts.clone());
        tokio::spawn(async { served.await.map_err(|error| eprintln!("{error:#}")) });
    }
    // The first process of a container is not ended by a signal that it does not handle.
    let mut terminated = signal(SignalKind::terminate())?;
    let mut server = options.api.as_deref();
    if let Some(proxy) = server
        && !matches!(timeout(Duration::from_secs(1), TcpStream::connect(proxy)).await, Ok(Ok(_)))
    {
        eprintln!("nothing listens on {proxy}: using the kubernetes Service");
        server = None;
    }
    let api = Api::in_pod(server)?;
    tokio::select! {
        failed = follow(&api, &options) => failed,
        _ = terminated.recv() => Ok(()),
    }
}

/// The agent itself, for any client. Only a failure at the start ends it, or an API that keeps refusing its token.
pub async fn follow(api: &Api, options: &Options) -> Result<()> {
    for plugin in cni::install_plugins(&options.plugins, &options.root)? {
        eprintln!("installed the plugin {plugin}");
    }
    let mut agent = Agent {
        options,
        netlink: Netlink::open()?,
        started: Instant::now(),
        seen: BTreeSet::new(),
        readiness: JoinSet::new(),
    };
    let mut nodes = api.watch(&Kind::NODE, &Scope::all());
    let (mut members, mut due) = (None, Instant::now());
    let (mut watching, mut converging) = (Complaints::default(), Complaints::default());
    let mut unauthorized = Unauthorized::default();
    loop {
        tokio::select! {
            listed = nodes.next() => {
                ensure!(
                    !unauthorized.persists(listed.as_ref().err(), Instant::now()),
                    "the API server has refused this pod's token for {UNAUTHORIZED_LIMIT:?}; exiting to be restarted"
                );
                let latest = watching.note(listed).map(|nodes| Members::of(nodes, &options.node_name, &options.network));
                if latest.is_none() || latest == members {
                    continue;
                }
                for name in latest.iter().flat_map(|latest| &latest.ignored) {
                    eprintln!("ignoring the node {name}: its podCIDR is no part of {}", options.network.pod_cidr);
                }
                members = latest;
            }
            () = sleep_until(due), if members.is_some() => {}
        }
        if let Some(members) = &members {
            let succeeded = converging.note(agent.converge(members).await).is_some();
            options.counts.peers.store(members.others.len() as u64, Ordering::Relaxed);
            options.counts.failures.fetch_add(u64::from(!succeeded), Ordering::Relaxed);
            due = Instant::now() + if succeeded { options.repair_every } else { RETRY_AFTER };
        }
    }
}

struct Agent<'a> {
    options: &'a Options,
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
        for change in
            converge(&self.netlink, Peer { address, pod_cidr }, &members.peers(), spare, network, root).await?
        {
            eprintln!("{change}");
        }
        if self.readiness.is_empty() {
            let listener = TcpListener::bind(ready_at).await.with_context(|| format!("cannot listen on {ready_at}"))?;
            self.readiness.spawn(async move { while listener.accept().await.is_ok() {} });
        }
        Ok(())
    }
}

/// Since when every answer of the API has been 401.
#[derive(Default)]
struct Unauthorized(Option<Instant>);

impl Unauthorized {
    /// Takes the latest request's error, if it had one.
    fn persists(&mut self, error: Option<&anyhow::Error>, now: Instant) -> bool {
        let is_refused = error.and_then(Refusal::of).is_some_and(|refusal| refusal.code == 401);
        if !is_refused {
            self.0 = None;
            return false;
        }
        let since = *self.0.get_or_insert(now);
        now - since >= UNAUTHORIZED_LIMIT
    }
}

/// Logs an error once, not at every retry.
#[derive(Default)]
struct Complaints(Option<String>);

impl Complaints {
    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        let latest = result.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(words) = latest.as_ref().filter(|_| latest != self.0) {
            eprintln!("{words}");
        }
        self.0 = latest;
        result.ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the agent exits after these answers, which are 20 seconds apart.
    fn exits_after(codes: &[u16]) -> bool {
        let mut unauthorized = Unauthorized::default();
        let mut now = Instant::now();
        codes.iter().any(|&code| {
            now += Duration::from_secs(20);
            let refusal = Refusal { code, reason: String::new(), message: String::new(), causes: Vec::new() };
            let error = anyhow::Error::new(refusal).context("cannot watch nodes");
            unauthorized.persists((code != 200).then_some(&error), now)
        })
    }

    #[test]
    fn only_an_unbroken_run_of_401_ends_the_agent() {
        assert!(exits_after(&[200, 401, 401, 401]));
        assert!(!exits_after(&[401, 401, 200, 401, 401]));
        assert!(!exits_after(&[401, 503, 503, 503, 401]));
    }
}
