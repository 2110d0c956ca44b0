//! Writes addresses into Services, and Events about those that get none. Only the leading agent does so.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use keelyard_kube::{Api, StatusError};
use keelyard_spec::AddressRange;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::allocation::{AddressPool, AllocationAction, decide};
use super::objects::{Service, load_balancers};
use crate::services::agent::ErrorLog;
use crate::services::failover::Links;

const RETRY_DELAY: Duration = Duration::from_secs(1);
/// This pause limits the rate of writes if another controller keeps undoing them.
const PAUSE: Duration = Duration::from_millis(100);
/// The API server deletes an Event after an hour, so one that still applies is created again.
const REMINDER_INTERVAL: Duration = Duration::from_secs(300);

pub async fn run(api: &Api, ranges: &[AddressRange], mut input: watch::Receiver<AllocatorInput>) -> Infallible {
    let mut allocator = Allocator { api, ranges, warned: BTreeSet::new() };
    let mut errors = ErrorLog::default();
    let mut reminded_at = Instant::now();
    loop {
        if reminded_at.elapsed() >= REMINDER_INTERVAL {
            allocator.warned.clear();
            reminded_at = Instant::now();
        }
        let AllocatorInput { services, is_leader } = input.borrow_and_update().clone();
        if is_leader && errors.record(allocator.reconcile(&services).await).is_none() {
            sleep(RETRY_DELAY).await;
            continue;
        }
        sleep(PAUSE).await;
        let _ = timeout(REMINDER_INTERVAL, input.changed()).await;
    }
}

struct Allocator<'a> {
    api: &'a Api,
    ranges: &'a [AddressRange],
    /// The names of the Events that were created recently.
    warned: BTreeSet<String>,
}

impl Allocator<'_> {
    async fn reconcile(&mut self, watched: &[Service]) -> Result<()> {
        let pool = AddressPool { ranges: self.ranges, reserved: Links::read()?.reserved().collect() };
        if self.pending(watched, &pool).is_empty() {
            return Ok(());
        }
        // The watch may not show the last writes yet, and an address must not be given out twice.
        let services = self.api.list_typed(&load_balancers()).await?;
        let mut outcome = Ok(());
        for (service, action) in self.pending(&services, &pool) {
            let done = match &action {
                AllocationAction::SetAddress(address) => self.set_address(service, *address).await,
                AllocationAction::Warn { reason, message } => {
                    self.warn(service, event_name(service, &action), reason, message).await
                }
            };
            // One Service that cannot be written must not hold up the others.
            outcome = outcome.and(done);
        }
        outcome
    }

    fn pending<'s>(&self, services: &'s [Service], pool: &AddressPool) -> Vec<(&'s Service, AllocationAction)> {
        let mut actions = decide(services, pool);
        actions.retain(|(service, action)| !self.warned.contains(&event_name(service, action)));
        actions
    }

    async fn set_address(&self, service: &Service, address: Option<Ipv4Addr>) -> Result<()> {
        let metadata = json!({"namespace": service.namespace, "name": service.name});
        let object = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata});
        let patch = json!({
            "metadata": {"resourceVersion": service.resource_version},
            "status": {"loadBalancer": {"ingress": address.map(|address| json!([{"ip": address}]))}},
        });
        self.api.merge_patch_subresource(&object, "status", &patch).await?;
        match address {
            Some(address) => eprintln!("assigned {address} to the Service {}", service.full_name()),
            None => eprintln!("removed the address of the Service {}", service.full_name()),
        }
        Ok(())
    }

    async fn warn(&mut self, service: &Service, name: String, reason: &str, message: &str) -> Result<()> {
        let now = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"namespace": service.namespace, "name": name},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": "Service",
                "namespace": service.namespace,
                "name": service.name,
                "uid": service.uid,
            },
            "type": "Warning",
            "reason": reason,
            "message": message,
            "source": {"component": "keelyard-load-balancer"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        if let Err(error) = self.api.create(&event).await
            && StatusError::of(&error).is_none_or(|refusal| refusal.reason != "AlreadyExists")
        {
            return Err(error);
        }
        self.warned.insert(name);
        Ok(())
    }
}

/// The name is the same on every node, so that a new leader repeats no Event.
fn event_name(service: &Service, action: &AllocationAction) -> String {
    let mut hasher = DefaultHasher::new();
    (&service.uid, action).hash(&mut hasher);
    format!("{}.{:016x}", service.name, hasher.finish())
}

/// The state that the allocator acts on.
#[derive(Clone, Default)]
pub struct AllocatorInput {
    pub services: Vec<Service>,
    pub is_leader: bool,
}
