//! `list`, and the local clusters that have lost their state.

use anyhow::Result;
use keelyard_lifecycle::{ClusterListing, ClusterSummary, OrphanedCluster};
use keelyard_spec::Location;

use crate::arguments::{CommonOptions, OutputOptions};
use crate::environment::confirming_tools;
use crate::exit::refusal;
use crate::target::{Target, default_state};
use crate::terminal::{self, Table, format_time};

/// The state to list. Unlike other commands, these ignore ./cluster.yaml, so they do the same in every directory.
async fn state(common: &CommonOptions) -> Result<Location> {
    if common.files.is_empty() { default_state() } else { Ok(Target::resolve(common).await?.identity()?.state) }
}

pub async fn list(output: OutputOptions, common: &CommonOptions) -> Result<()> {
    let state = state(common).await?;
    let ClusterListing { clusters, damaged } = keelyard_lifecycle::list(&state).await?;
    let orphans = keelyard_lifecycle::orphans(&state).await?;
    damaged.iter().for_each(terminal::warning);
    if output.is_json() {
        // Orphans stay out of the JSON: scripts pass each entry's name to other commands, which cannot open an orphan.
        orphans.iter().map(describe).for_each(terminal::warning);
        return terminal::print_json(&clusters);
    }
    let mut parts = Vec::new();
    if !clusters.is_empty() {
        parts.push(table_of_clusters(clusters));
    } else if damaged.is_empty() {
        terminal::eprint_line(format_args!("There are no clusters in {state}."));
    }
    if !orphans.is_empty() {
        parts.push(table_of_orphans(orphans));
    }
    if parts.is_empty() {
        return Ok(());
    }
    terminal::print_line(parts.join("\n\n"))
}

pub async fn list_orphans(output: OutputOptions, common: &CommonOptions) -> Result<()> {
    let orphans = keelyard_lifecycle::orphans(&state(common).await?).await?;
    if output.is_json() {
        return terminal::print_json(&orphans);
    }
    if orphans.is_empty() {
        terminal::eprint_line("No local cluster has lost its state.");
        return Ok(());
    }
    terminal::print_line(table_of_orphans(orphans))
}

pub async fn delete_by_id(id: &str, common: &CommonOptions) -> Result<()> {
    if common.name.is_some() {
        return Err(refusal("`delete` was given both --id and --name; give one"));
    }
    let state = state(common).await?;
    match keelyard_lifecycle::delete_orphan(&confirming_tools(common, "delete")?, &state, id).await? {
        Some(name) => terminal::print_line(format_args!("Cluster {name} is deleted.")),
        // A missing cluster is no error, since an earlier `delete` may have been killed just before it exited.
        None => {
            terminal::print_line(format_args!("There is no local cluster with the id {id}, so nothing was deleted."))
        }
    }
}

/// Warns about the orphans with this name, which `delete` leaves running.
pub async fn warn_of_orphans_named(name: &str, state: &Location) -> Result<()> {
    let orphans = keelyard_lifecycle::orphans(state).await?;
    orphans.iter().filter(|orphan| orphan.name == name).map(describe).for_each(terminal::warning);
    Ok(())
}

fn table_of_clusters(clusters: Vec<ClusterSummary>) -> String {
    let rows = clusters.into_iter().map(|cluster| {
        [
            cluster.name,
            cluster.provider.to_string(),
            cluster.version.to_string(),
            cluster.nodes.to_string(),
            format_time(cluster.created),
        ]
    });
    Table::new(["name", "provider", "version", "nodes", "created"], rows).to_string()
}

fn table_of_orphans(orphans: Vec<OrphanedCluster>) -> String {
    let rows = orphans.into_iter().map(|OrphanedCluster { name, id, running, last_state }| {
        let running = if running { "yes" } else { "no" };
        let last_state =
            last_state.map_or("unknown; it may be fine in another state".to_owned(), |state| state.to_string());
        [name, id, running.to_owned(), last_state]
    });
    let table = Table::new(["name", "id", "running", "its state was in"], rows);
    format!("Local clusters without state, which `keelyard delete --id ID` removes:\n{table}")
}

fn describe(OrphanedCluster { name, id, running, last_state }: &OrphanedCluster) -> String {
    let condition = if *running { "is still running" } else { "is still on this machine" };
    let state = match last_state {
        Some(state) => format!("{state} no longer records it"),
        None => "this state does not record it".to_owned(),
    };
    format!(
        "a local cluster named {name} {condition}, but {state}; unless its state is elsewhere, \
         `keelyard delete --id {id}` removes it"
    )
}
