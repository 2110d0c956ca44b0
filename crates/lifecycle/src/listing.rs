//! Lists the clusters in state, and the local clusters that no state records.

use anyhow::Result;
use jiff::Timestamp;
use keelyard_engine::{Action, Change, DamagedDocument, LockHolder};
use keelyard_spec::{Location, ProviderKind, Version};
use serde::Serialize;

use crate::local::LocalCluster;
use crate::record::ClusterRecord;
use crate::{CommandContext, PlanSummary, load, refuse};

/// One line of [`list`].
#[derive(Clone, Debug, Serialize)]
pub struct ClusterSummary {
    pub name: String,
    pub provider: ProviderKind,
    pub version: Version,
    pub nodes: usize,
    pub created: Timestamp,
    #[serde(skip)]
    id: String,
}

#[derive(Clone, Debug, Default)]
pub struct ClusterListing {
    pub clusters: Vec<ClusterSummary>,
    /// An error message for each cluster that is left out because its record is damaged.
    pub damaged: Vec<String>,
}

impl ClusterListing {
    fn with_id(&self, id: &str) -> Option<&ClusterSummary> {
        self.clusters.iter().find(|cluster| cluster.id == id)
    }
}

/// A local cluster for which no state was found.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OrphanedCluster {
    pub name: String,
    pub id: String,
    pub running: bool,
    /// The location of its state at the last `apply`. If that is unknown, another state may still record the cluster.
    pub last_state: Option<Location>,
}

/// Lists the clusters in a state store, sorted by name, without contacting any of them.
pub async fn list(location: &Location) -> Result<ClusterListing> {
    let store = load::store(location)?;
    let mut listing = ClusterListing::default();
    for name in store.list().await? {
        match store.cluster(&name)?.read().await {
            Ok(Some(ClusterRecord { id, spec, nodes, created, .. })) => {
                let provider = spec.provider.kind();
                let version = spec.kubernetes.version;
                listing.clusters.push(ClusterSummary { name, provider, version, nodes: nodes.len(), created, id });
            }
            Ok(None) => {}
            Err(error) if error.is::<DamagedDocument>() => {
                listing.damaged.push(format!("cluster {name} is not listed: {error:#}"))
            }
            Err(error) => return Err(error),
        }
    }
    Ok(listing)
}

/// The local clusters that neither the state at `location` records, nor the one that they were last applied from.
///
/// It reads no other bucket, and leaves out a cluster whose own state it cannot read.
pub async fn orphans(location: &Location) -> Result<Vec<OrphanedCluster>> {
    let mut orphans = Vec::new();
    for cluster in LocalCluster::all()? {
        let may_be_recorded_elsewhere = match &cluster.state {
            None => false,
            Some(own) if own == location => false,
            Some(own @ Location::Directory(_)) => !is_absent(&cluster, own).await,
            Some(Location::S3 { .. } | Location::Gs { .. }) => true,
        };
        if !may_be_recorded_elsewhere && is_absent(&cluster, location).await {
            let running = cluster.is_running();
            orphans.push(OrphanedCluster { name: cluster.name, id: cluster.id, running, last_state: cluster.state });
        }
    }
    Ok(orphans)
}

/// Whether this state certainly has no usable record of the cluster.
async fn is_absent(cluster: &LocalCluster, location: &Location) -> bool {
    let Ok(state) = load::state(location, &cluster.name, None) else { return false };
    match state.read::<ClusterRecord>().await {
        Ok(record) => record.is_none_or(|record| record.id != cluster.id),
        Err(error) => error.is::<DamagedDocument>(),
    }
}

/// Removes the local cluster with this id, except its backups. Returns its name, or `None` if there is no such cluster.
///
/// It refuses a cluster that some state still records, since `delete` by name also honours its lock and its
/// `deletionProtection`, and removes its keys.
pub async fn delete_orphan(tools: &CommandContext, location: &Location, id: &str) -> Result<Option<String>> {
    let found = match LocalCluster::with_id(id) {
        Ok(found) => found,
        Err(error) => refuse!("{error:#}; `keelyard list` shows the ids of clusters that have lost their state"),
    };
    if let Some(ClusterSummary { name, .. }) = list(location).await?.with_id(id) {
        refuse!("{id} is cluster {name}, which {location} still records; run `keelyard delete --name {name}`");
    }
    let Some(cluster) = found else { return Ok(None) };
    let name = cluster.name.clone();
    match &cluster.state {
        Some(own) if own == location => {}
        Some(own) => match list(own).await {
            Ok(listing) if listing.with_id(id).is_some() => refuse!(
                "{id} is cluster {name}, which {own} still records; set KEELYARD_STATE to that, and run \
                 `keelyard delete --name {name}`"
            ),
            Ok(_) => {}
            Err(error) => tools.warn(format!("{name} may still be recorded in {own}: {error:#}")),
        },
        None => tools.warn(format!("{name} does not say where its state was, so another state may still record it")),
    }
    cluster.require_root()?;
    if tools.observer.is_interactive() {
        let changes =
            cluster.nodes().into_iter().map(|node| Change::new(Action::Delete, "node", node).into()).collect();
        let plan = PlanSummary { changes, ..PlanSummary::default() };
        tools.observer.confirm(&format!("Delete {name} ({id}), with all its data?"), &plan)?;
    }
    tools.step(format!("deleting {name}"));
    cluster.destroy().await?;
    Ok(Some(name))
}

/// Breaks the lock of a holder that is dead or on another machine, and returns that holder.
pub async fn unlock(location: &Location, name: &str) -> Result<Option<LockHolder>> {
    load::state(location, name, None)?.unlock().await
}
