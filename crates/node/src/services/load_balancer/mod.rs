//! The agent's part that serves Services of type LoadBalancer.
//!
//! It gives each Service an address, and draws that address's traffic to one node by answering ARP. kube-proxy does the
//! rest. No interface gets the address, so nothing else on the node can be reached at it.

mod allocation;
mod allocator;
mod candidates;
mod objects;
mod table;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use keelyard_kube::{Api, ListScope, Watch};
use keelyard_model::ports;
use keelyard_spec::AddressRange;
use tokio::sync::watch;
use tokio::time::sleep;

use self::allocator::AllocatorInput;
use self::candidates::Objects;
use self::objects::{EndpointSlice, Node, SERVICE_NAME_LABEL, Service, load_balancers};
pub use self::table::ServiceTable;
use super::agent::{AgentPart, ErrorLog, WatchErrors};
use super::failover::{Candidacy, LEADERSHIP, Speaker};
use super::metrics;

const RETRY_DELAY: Duration = Duration::from_millis(200);

pub struct LoadBalancer {
    node_name: String,
    ranges: Vec<AddressRange>,
    /// Where to keep a [`ServiceTable`].
    table: Option<PathBuf>,
    held: AtomicU64,
    pending: AtomicU64,
}

/// This node's address and candidacy, once they are known.
type CandidacySender = watch::Sender<Option<(Ipv4Addr, Candidacy)>>;

#[async_trait(?Send)]
impl AgentPart for LoadBalancer {
    async fn run(&self, api: &Api) -> Result<()> {
        let latest_candidacy = CandidacySender::default();
        let input = watch::Sender::<AllocatorInput>::default();
        // The election waits for neither of the others, so addresses move while the API is down.
        tokio::select! {
            failed = self.watch_objects(api, &latest_candidacy, &input) => failed,
            never = self.run_election(&latest_candidacy, &input) => match never {},
            never = allocator::run(api, &self.ranges, input.subscribe()) => match never {},
        }
    }

    fn metrics(&self) -> String {
        let help = "Addresses that this node answers ARP for.";
        let held = metrics::single("keelyard_load_balancer_held_addresses", "gauge", help, &self.held);
        let help = "Services of type LoadBalancer that have no address.";
        held + &metrics::single("keelyard_load_balancer_pending_services", "gauge", help, &self.pending)
    }
}

impl LoadBalancer {
    pub fn new(node_name: String, ranges: Vec<AddressRange>, table: Option<PathBuf>) -> Self {
        Self { node_name, ranges, table, held: AtomicU64::default(), pending: AtomicU64::default() }
    }

    async fn watch_objects(
        &self,
        api: &Api,
        latest_candidacy: &CandidacySender,
        input: &watch::Sender<AllocatorInput>,
    ) -> Result<()> {
        let mut services = api.watch_typed::<Service>(&load_balancers());
        let mut nodes = api.watch_typed::<Node>(&ListScope::all());
        let mut slices = Slices::default();
        let mut service_errors = WatchErrors::default();
        let mut node_errors = WatchErrors::default();
        let mut slice_errors = WatchErrors::default();
        let mut table_errors = ErrorLog::default();
        let mut objects = Objects::default();
        loop {
            tokio::select! {
                listed = services.next() => {
                    let Some(listed) = service_errors.check(listed)? else { continue };
                    objects.services = listed.to_vec();
                    input.send_modify(|input| input.services = listed.to_vec());
                    table_errors.record(self.publish(listed).await);
                }
                listed = nodes.next() => {
                    let Some(listed) = node_errors.check(listed)? else { continue };
                    objects.nodes = listed.to_vec();
                }
                listed = slices.next() => {
                    let Some(listed) = slice_errors.check(listed)? else { continue };
                    objects.slices = listed.to_vec();
                }
            }
            slices.narrow_to(api, objects.local_services());
            latest_candidacy.send_replace(objects.candidacy(&self.node_name, &self.ranges));
        }
    }

    async fn publish(&self, services: &[Service]) -> Result<()> {
        let pending = services.iter().filter(|service| service.is_ours && service.address.is_none());
        self.pending.store(pending.count() as u64, Ordering::Relaxed);
        match &self.table {
            Some(path) => ServiceTable::of(services).write(path.clone()).await,
            None => Ok(()),
        }
    }

    async fn run_election(
        &self,
        latest_candidacy: &CandidacySender,
        input: &watch::Sender<AllocatorInput>,
    ) -> Infallible {
        let report = |held: usize, is_leader: bool| {
            self.held.store(held as u64, Ordering::Relaxed);
            input.send_if_modified(|input| std::mem::replace(&mut input.is_leader, is_leader) != is_leader);
        };
        let latest = || latest_candidacy.borrow().clone();
        let mut changes = latest_candidacy.subscribe();
        let mut errors = ErrorLog::default();
        loop {
            // A port that is taken is retried, since the agent's other parts must go on.
            if let Some((own, _)) = latest()
                && let Some(mut speaker) = errors.record(Speaker::open(own, ports::LOAD_BALANCER_HEARTBEATS.port))
            {
                while let Some((_, candidacy)) = latest().filter(|(address, _)| *address == own) {
                    speaker.step(&candidacy);
                    report(speaker.held().len(), speaker.holds(LEADERSHIP));
                    if candidacy.ranks.is_empty() {
                        // No Service needs an address, so there is nothing to do until that changes.
                        let _ = changes.changed().await;
                    } else {
                        speaker.pause_answering_arp().await;
                    }
                }
                report(0, false);
            }
            sleep(RETRY_DELAY).await;
        }
    }
}

/// Watches the EndpointSlices of some Services. A cluster's other endpoints cost the agent nothing.
#[derive(Default)]
struct Slices {
    names: BTreeSet<String>,
    watch: Option<Watch<EndpointSlice>>,
}

impl Slices {
    fn narrow_to(&mut self, api: &Api, names: BTreeSet<String>) {
        if names != self.names {
            let list = Vec::from_iter(names.iter().map(String::as_str)).join(",");
            let scope = ListScope::all().labels(&format!("{SERVICE_NAME_LABEL} in ({list})"));
            self.watch = (!names.is_empty()).then(|| api.watch_typed(&scope));
            self.names = names;
        }
    }

    async fn next(&mut self) -> Result<&[EndpointSlice]> {
        match &mut self.watch {
            Some(watch) => watch.next().await,
            None => std::future::pending().await,
        }
    }
}
