//! Removes the blobs and images that the node no longer needs.

use anyhow::Result;
use keelyard_model::node_files::paths;

use super::run::PhaseRun;
use super::{containerd, join_service, service_roll};
use crate::machine::files::{link_target, list_directory};
use crate::machine::health::SystemService;

pub fn remove_unused(run: &mut PhaseRun) -> Result<()> {
    let mut linked: Vec<_> = list_directory(paths::BIN).into_iter().filter_map(link_target).collect();
    for service in SystemService::ALL {
        // An interrupted roll may still roll back to these binaries.
        linked.extend(service_roll::undo_log(service)?.link_targets());
    }
    let offered = join_service::offered_blobs(run);
    let wanted = run.setup.binaries.values().chain(run.setup.archives()).chain(&offered);
    let wanted: Vec<_> = wanted.map(|blob| paths::stored(blob)).collect();
    for blob in list_directory(paths::STORE) {
        let blob = blob.to_string_lossy().into_owned();
        // Uploaded blobs are not part of the cluster's settings, so a plan does not show their removal.
        if !linked.contains(&blob) && !wanted.contains(&blob) {
            run.disk.remove_unjournaled(blob)?;
        }
    }
    containerd::remove_former_images(run)
}
