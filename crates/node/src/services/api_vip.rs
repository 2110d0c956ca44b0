//! Keeps `apiVIP` on one control-plane node whose API server is ready. Readiness is all that it asks of the API.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use keelyard_model::ports;
use keelyard_protocol::files::parse_versioned;
use rtnetlink::packet_route::address::{AddressAttribute, CacheInfo};
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::sleep;

use super::agent::ErrorLog;
use super::api_proxy::Readiness;
use super::failover::{Candidacy, Speaker, rank};
use super::pod_network::netlink::Netlink;

pub const CONFIG_VERSION: u32 = 1;

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// Moving the address cuts every client's connection, which one failed check is not worth.
const FAILURE_GRACE: Duration = Duration::from_millis(1400);
/// The kernel drops the address unless it is renewed in this time, so a process that hangs or dies leaves none behind.
const LIFETIME_SECONDS: u32 = 3;
const RENEWAL_INTERVAL: Duration = Duration::from_millis(500);

/// The service's configuration, stored as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    pub version: u32,
    pub address: Ipv4Addr,
    /// This node's API server.
    pub api_server: SocketAddr,
    pub ca_file: PathBuf,
    /// This node's address.
    pub own: Ipv4Addr,
    /// The address of every control-plane node.
    pub members: BTreeSet<Ipv4Addr>,
}

impl Config {
    fn read(path: &Path) -> Result<Self> {
        parse_versioned(&fs_err::read(path)?, CONFIG_VERSION).with_context(|| format!("cannot use {}", path.display()))
    }

    fn candidacy(&self, health: ApiServerHealth) -> Candidacy {
        let mut ranks = BTreeMap::new();
        if health != ApiServerHealth::NeverReady {
            ranks.insert(self.address, rank(self.address, self.own, self.members.iter().copied()));
        }
        Candidacy {
            peers: self.members.iter().copied().filter(|member| *member != self.own).collect(),
            is_degraded: health != ApiServerHealth::Ready,
            ranks,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ApiServerHealth {
    /// The node claims nothing. It may still be joining, and then the holder does not know of it yet.
    NeverReady,
    Ready,
    /// The node keeps the address while no other server is ready, so that clients get errors and not timeouts.
    NotReady,
}

/// Runs until SIGTERM, and then hands the address over. It follows changes to the file.
pub async fn run(config_file: &Path) -> Result<()> {
    let mut terminated = signal(SignalKind::terminate())?;
    serve(config_file, async { terminated.recv().await.unwrap_or_default() }).await
}

/// Like [`run`], until `stop` completes.
pub async fn serve(config_file: &Path, stop: impl Future<Output = ()>) -> Result<()> {
    let config = Config::read(config_file)?;
    let mut speaker = Speaker::open(config.own, ports::API_VIP_HEARTBEATS.port)?;
    let mut assignment = Assignment { netlink: Netlink::open()?, current: None };
    // A previous run may have been killed while it held the address.
    assignment.remove(config.address).await?;

    let latest = watch::Sender::new((config, ApiServerHealth::NeverReady));
    tokio::select! {
        never = keep_checking(config_file, &latest) => match never {},
        never = keep_electing(&mut speaker, &mut assignment, &latest) => match never {},
        () = stop => {}
    }
    let withdrawn = latest.borrow().0.candidacy(ApiServerHealth::NeverReady);
    speaker.step(&withdrawn);
    assignment.set(None).await
}

async fn keep_checking(config_file: &Path, latest: &watch::Sender<(Config, ApiServerHealth)>) -> Infallible {
    let mut readiness = Readiness::default();
    let mut file_errors = ErrorLog::default();
    let mut check_errors = ErrorLog::default();
    let mut ready_at = None;
    loop {
        let previous = latest.borrow().0.clone();
        let config = file_errors.record(Config::read(config_file)).unwrap_or(previous);
        let checked = readiness.check(config.api_server, &config.ca_file).await;
        if check_errors.record(checked.context("this node's API server is not ready")).is_some() {
            ready_at = Some(Instant::now());
        }
        let health = match ready_at {
            None => ApiServerHealth::NeverReady,
            Some(ready_at) if ready_at.elapsed() < FAILURE_GRACE => ApiServerHealth::Ready,
            Some(_) => ApiServerHealth::NotReady,
        };
        latest.send_replace((config, health));
        sleep(CHECK_INTERVAL).await;
    }
}

async fn keep_electing(
    speaker: &mut Speaker,
    assignment: &mut Assignment,
    latest: &watch::Sender<(Config, ApiServerHealth)>,
) -> Infallible {
    let mut errors = ErrorLog::default();
    loop {
        let (config, health) = latest.borrow().clone();
        speaker.step(&config.candidacy(health));
        let wanted = match speaker.interface_of(config.address) {
            Some(interface) if speaker.holds(config.address) => Some((config.address, interface)),
            _ => None,
        };
        errors.record(assignment.set(wanted).await);
        speaker.pause().await;
    }
}

/// The address on one of this node's interfaces.
struct Assignment {
    netlink: Netlink,
    /// The address and its interface, and when it was last renewed.
    current: Option<((Ipv4Addr, u32), Instant)>,
}

impl Assignment {
    async fn set(&mut self, wanted: Option<(Ipv4Addr, u32)>) -> Result<()> {
        if let Some((current, renewed_at)) = self.current {
            if Some(current) != wanted {
                self.current = None;
                self.remove(current.0).await?;
            } else if renewed_at.elapsed() < RENEWAL_INTERVAL {
                return Ok(());
            }
        }
        let Some((address, interface)) = wanted else { return Ok(()) };
        self.current = Some(((address, interface), Instant::now()));
        let mut lifetimes = CacheInfo::default();
        lifetimes.ifa_valid = LIFETIME_SECONDS;
        lifetimes.ifa_preferred = LIFETIME_SECONDS;
        let mut request = self.netlink.handle.address().add(interface, address.into(), 32).replace();
        request.message_mut().attributes.push(AddressAttribute::CacheInfo(lifetimes));
        request.execute().await.with_context(|| format!("cannot add the address {address}"))
    }

    async fn remove(&self, address: Ipv4Addr) -> Result<()> {
        for assigned in self.netlink.addresses().await? {
            if assigned.address == address && assigned.message.header.prefix_len == 32 {
                let removed = self.netlink.handle.address().del(assigned.message).execute().await;
                removed.with_context(|| format!("cannot remove the address {address}"))?;
            }
        }
        Ok(())
    }
}
