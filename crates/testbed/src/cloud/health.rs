//! The load balancers' health checks. They run in the router, and pass the targets' rules like any other traffic.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use reqwest::Client;
use tokio::net::TcpSocket;

use super::shared::{Shared, lock};
use super::{Balancer, View};

const PATIENCE: Duration = Duration::from_secs(2);
/// A healthy target is checked in one round of so many, and is out when it fails then and in the next round too.
const ROUNDS: u32 = 4;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Probe {
    from: Ipv4Addr,
    to: SocketAddrV4,
    page: Option<(String, String)>,
}

impl Probe {
    pub fn of(balancer: &Balancer, target: &SocketAddrV4) -> Self {
        let to = SocketAddrV4::new(*target.ip(), balancer.check.port.unwrap_or(target.port()));
        Self { from: balancer.own_address, to, page: balancer.check.page.clone() }
    }

    fn all(view: &View) -> BTreeSet<Self> {
        view.balancers.iter().flat_map(|one| one.targets.iter().map(|target| Self::of(one, target))).collect()
    }

    async fn passes(&self, client: &Client) -> Result<bool> {
        let Some((scheme, path)) = &self.page else {
            let socket = TcpSocket::new_v4()?;
            socket.bind((self.from, 0).into())?;
            return Ok(tokio::time::timeout(PATIENCE, socket.connect(self.to.into())).await?.is_ok());
        };
        Ok(client.get(format!("{scheme}://{}{path}", self.to)).send().await?.status() == 200)
    }
}

pub async fn run(shared: Arc<Shared>) -> Result<()> {
    let (mut clients, mut doubted) = (BTreeMap::new(), BTreeSet::new());
    for round in 0.. {
        let (probes, mut healthy) = (Probe::all(&shared.view()), lock(&shared.healthy).clone());
        healthy.retain(|probe| probes.contains(probe));
        let is_due = |probe: &&Probe| round % ROUNDS == 0 || !healthy.contains(*probe) || doubted.contains(*probe);
        let due: Vec<_> = probes.iter().filter(is_due).collect();
        for probe in &due {
            if let std::collections::btree_map::Entry::Vacant(entry) = clients.entry(probe.from) {
                // As on a cloud, a check trusts any certificate.
                let builder = Client::builder().no_proxy().danger_accept_invalid_certs(true).timeout(PATIENCE);
                entry.insert(builder.local_address(IpAddr::from(probe.from)).build()?);
            }
        }
        let results = join_all(due.iter().map(|probe| probe.passes(&clients[&probe.from]))).await;
        for (probe, result) in due.into_iter().zip(results) {
            if result.unwrap_or(false) {
                doubted.remove(probe);
                healthy.insert(probe.clone());
            } else if !doubted.insert(probe.clone()) {
                healthy.remove(probe);
            }
        }
        *lock(&shared.healthy) = healthy;
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}
