//! The load balancers' health checks. They run in the router, and pass the targets' rules like any other traffic.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use reqwest::Client;
use tokio::net::TcpSocket;

use super::shared::Shared;
use super::view::HealthProbe;
use crate::mutex::lock;

const TIMEOUT: Duration = Duration::from_secs(2);
/// A healthy target is checked once in this many rounds. It becomes unhealthy after failing two rounds in a row.
const ROUNDS: u32 = 4;

async fn passes(probe: &HealthProbe, client: &Client) -> Result<bool> {
    let Some((scheme, path)) = &probe.page else {
        let socket = TcpSocket::new_v4()?;
        socket.bind((probe.from, 0).into())?;
        return Ok(tokio::time::timeout(TIMEOUT, socket.connect(probe.to.into())).await?.is_ok());
    };
    Ok(client.get(format!("{scheme}://{}{path}", probe.to)).send().await?.status() == 200)
}

pub async fn run(shared: Arc<Shared>) -> Result<()> {
    let mut clients = BTreeMap::new();
    let mut failed_once = BTreeSet::new();
    for round in 0.. {
        let probes = HealthProbe::all(&shared.view());
        let mut healthy = lock(&shared.healthy).clone();
        healthy.retain(|probe| probes.contains(probe));
        let is_due =
            |probe: &&HealthProbe| round % ROUNDS == 0 || !healthy.contains(*probe) || failed_once.contains(*probe);
        let due: Vec<_> = probes.iter().filter(is_due).collect();
        for probe in &due {
            if let std::collections::btree_map::Entry::Vacant(entry) = clients.entry(probe.from) {
                // As on a cloud, a check trusts any certificate.
                let builder = Client::builder().no_proxy().danger_accept_invalid_certs(true).timeout(TIMEOUT);
                entry.insert(builder.local_address(IpAddr::from(probe.from)).build()?);
            }
        }
        let results = join_all(due.iter().map(|probe| passes(probe, &clients[&probe.from]))).await;
        for (probe, result) in due.into_iter().zip(results) {
            if result.unwrap_or(false) {
                failed_once.remove(probe);
                healthy.insert(probe.clone());
            } else if !failed_once.insert(probe.clone()) {
                healthy.remove(probe);
            }
        }
        *lock(&shared.healthy) = healthy;
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}
