//! Registers a worker's Node, whose annotation records which instance joined under that name.
//!
//! Every write is conditional, so the join services of all control-plane nodes reach the same decision.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use ipnet::Ipv4Net;
use jiff::Timestamp;
use keelyard_kube::object::{name, text};
use keelyard_kube::{Api, Kind, ListScope, StatusError};
use keelyard_model::{PodRangeAllocator, SearchFrom};
use keelyard_protocol::files::parse_versioned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::join::{JoinError, LargeRanges, require};

const ANNOTATION: &str = "keelyard.io/join";
const VERSION: u32 = 1;
const POD_RANGE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CONFLICTS: usize = 10;

/// Without this lock, workers that join through this service at the same moment would all get the same range.
static ALLOCATION_LOCK: Mutex<()> = Mutex::const_new(());

/// How a worker gets its pod range.
#[derive(Clone, Copy)]
pub struct RangeRules<'a> {
    /// The pod ranges of the nodes that keelyard registers itself.
    pub reserved: &'a [Ipv4Net],
    /// If this is `None`, the controller-manager allocates the range.
    pub large: Option<LargeRanges>,
    /// Whether join services pick ranges for any pool, so that two Nodes may come to overlap.
    pub has_two_allocators: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinRecord {
    version: u32,
    /// The cloud's ID of the instance.
    machine: String,
    /// A digest of the worker's public keys.
    keys: String,
    /// The time of the worker's latest claim. It is in milliseconds, which is the precision that a proof binds.
    made_at: i64,
}

impl JoinRecord {
    pub fn new(machine: &str, keys: String, made_at: Timestamp) -> Self {
        Self { version: VERSION, machine: machine.to_owned(), keys, made_at: made_at.as_millisecond() }
    }
}

/// Creates the Node, unless this instance has done so before, and returns its pod range.
pub async fn register(
    api: &Api,
    mut node: Value,
    record: &JoinRecord,
    rules: RangeRules<'_>,
) -> Result<Ipv4Net, JoinError> {
    node["metadata"]["annotations"][ANNOTATION] = json!(record).to_string().into();
    let name = name(&node);
    let scope = ListScope::all().named(name);
    let awaited = format!("the controller-manager to give {name} a pod range");
    loop {
        match rules.large {
            Some(large) => claim_with_range(api, node.clone(), record, large, rules.reserved).await?,
            None => claim(api, &node, record).await?,
        }
        let has_range = |nodes: &[Value]| {
            let live = nodes.first().ok_or("the Node is gone")?;
            let range = text(&live["spec"]["podCIDR"]).parse::<Ipv4Net>();
            Ok((range.map_err(|_| "it has none; is network.podCIDR used up?")?, live.clone()))
        };
        let (range, live) = api.wait_for(&Kind::NODE, &scope, POD_RANGE_TIMEOUT, &awaited, has_range).await?;
        // If two Nodes get overlapping ranges, at least the later one sees the other here.
        let others = if rules.has_two_allocators { ranges_of_others(api, name).await? } else { Vec::new() };
        let overlaps = |taken: &Ipv4Net| taken.contains(&range) || range.contains(taken);
        if !rules.reserved.iter().chain(&others).any(overlaps) {
            return Ok(range);
        }
        // A Node's range is immutable. The controller-manager allocates in sequence, so a new Node gets another range.
        api.delete_if_same_uid(&live).await?;
    }
}

async fn claim_with_range(
    api: &Api,
    mut node: Value,
    record: &JoinRecord,
    LargeRanges { pod_cidr, prefix_length }: LargeRanges,
    reserved: &[Ipv4Net],
) -> Result<(), JoinError> {
    let _guard = ALLOCATION_LOCK.lock().await;
    let in_use = ranges_of_others(api, name(&node)).await?.into_iter().chain(reserved.iter().copied());
    // The search starts in the middle, because the controller-manager allocates from the start and keelyard from the
    // end.
    let range = PodRangeAllocator::new(pod_cidr, SearchFrom::Middle, in_use).allocate(prefix_length);
    let range = range.with_context(|| format!("network.podCIDR {pod_cidr} has no /{prefix_length} left"))?;
    node["spec"]["podCIDR"] = json!(range);
    node["spec"]["podCIDRs"] = json!([range]);
    claim(api, &node, record).await
}

async fn ranges_of_others(api: &Api, own_name: &str) -> Result<Vec<Ipv4Net>> {
    let nodes = api.list(&Kind::NODE, &ListScope::all()).await?;
    let others = nodes.iter().filter(|node| name(node) != own_name);
    Ok(others.filter_map(|node| text(&node["spec"]["podCIDR"]).parse().ok()).collect())
}

async fn claim(api: &Api, node: &Value, record: &JoinRecord) -> Result<(), JoinError> {
    let name = name(node);
    for _ in 0..MAX_CONFLICTS {
        let written = match api.get(&Kind::NODE, "", name).await? {
            None => api.create(node).await,
            Some(live) => {
                let recorded = text(&live["metadata"]["annotations"][ANNOTATION]);
                require!(!recorded.is_empty(), "the name {name} belongs to a node that did not join this way");
                let recorded: JoinRecord = parse_versioned(recorded.as_bytes(), VERSION)?;
                // The cloud has just confirmed which instance has this name, so the Node belongs to one that is gone.
                if recorded.machine != record.machine {
                    api.delete_if_same_uid(&live).await?;
                    continue;
                }
                require!(recorded.keys == record.keys, "{name} has joined already, with other keys");
                require!(recorded.made_at < record.made_at, "this request from {name} is a replay");
                let metadata = json!({
                    "resourceVersion": live["metadata"]["resourceVersion"],
                    "annotations": {ANNOTATION: node["metadata"]["annotations"][ANNOTATION]},
                });
                api.merge_patch(&Kind::NODE, "", name, &json!({"metadata": metadata})).await
            }
        };
        match written {
            Err(error) if StatusError::of(&error).is_some_and(|refusal| refusal.code == 409) => {}
            written => return Ok(written.map(drop)?),
        }
    }
    Err(anyhow!("the Node {name} keeps changing, or a finalizer blocks the deletion of an old Node of that name")
        .into())
}
