//! Observes the node before any phase changes it.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use keelyard_model::node_files::{ControlPlaneComponent, paths, units};
use keelyard_protocol::{ConvergeMode, NodeFacts, NodeSetup};
use keelyard_spec::{Role, Version};

use super::static_pods::image_of;
use crate::machine::files::{has_etcd_data, link_target, parse_yaml};
use crate::machine::health::{self, HealthCheck, SystemService};
use crate::machine::{boot, kernel, pods, resolver, systemd};
use crate::services::{etcd_members, storage};

/// A kubelet in a crash loop may answer for a moment after each start.
const RECENT_CRASH: Duration = Duration::from_secs(3);

pub async fn gather(setup: &NodeSetup, mode: ConvergeMode) -> Result<NodeFacts> {
    let mut facts = NodeFacts {
        conditions: kernel::conditions()?,
        no_resolver: !resolver::find().has_server,
        cpus: std::thread::available_parallelism()?.get(),
        memory_bytes: kernel::memory_bytes(),
        boot_id: boot::id()?,
        has_kubelet: Path::new(paths::KUBELET_CONFIG).exists(),
        has_wanted_kubelet: has_wanted_kubelet(setup),
        has_etcd_data: has_etcd_data(),
        api_server_version: api_server_version(),
        ..NodeFacts::default()
    };
    if mode == ConvergeMode::Inspect {
        facts.kubelet_healthy = facts.has_kubelet && is_kubelet_healthy().await;
        facts.agent_is_unready = health::agent_is_unready().await;
        facts.volume_directories = storage::list_directories(Path::new(paths::VOLUMES))?;
        if setup.node.role == Role::ControlPlane {
            inspect_control_plane(&mut facts).await;
        }
    }
    Ok(facts)
}

pub async fn is_kubelet_healthy() -> bool {
    let answers = HealthCheck::of(SystemService::Kubelet).run().await.is_ok();
    answers && !systemd::has_crashed_within(units::KUBELET, RECENT_CRASH)
}

async fn inspect_control_plane(facts: &mut NodeFacts) {
    let (checks, health) =
        tokio::join!(futures::future::join_all(ControlPlaneComponent::ALL.map(pods::check)), etcd_members::health());
    facts.etcd = health.ok();
    facts.control_plane_ready = checks.iter().all(Result::is_ok);
    let passes_probe = ControlPlaneComponent::ALL
        .iter()
        .zip(&checks)
        .any(|(component, check)| *component == ControlPlaneComponent::Etcd && check.is_ok());
    // A member whose certificates have expired still reports that it is ready, but rejects every client.
    facts.etcd_ready = passes_probe && (facts.control_plane_ready || facts.etcd.is_some());
}

fn has_wanted_kubelet(setup: &NodeSetup) -> bool {
    let installed = link_target(format!("{}/kubelet", paths::BIN));
    setup.binaries.get("kubelet").is_some_and(|sha256| installed == Some(paths::stored(sha256)))
}

fn api_server_version() -> Option<Version> {
    let manifest = std::fs::read_to_string(ControlPlaneComponent::ApiServer.manifest_path()).ok()?;
    version_of(image_of(&parse_yaml(&manifest)?))
}

fn version_of(image: &str) -> Option<Version> {
    let without_digest = image.split('@').next()?;
    let (_, version) = without_digest.rsplit_once(":v")?;
    version.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_read_from_either_sources_image() {
        let version = Some("1.34.3".parse().unwrap());
        assert_eq!(version_of("localhost/keelyard/kube-apiserver:v1.34.3"), version);
        assert_eq!(version_of("example.org:5000/kube-apiserver:v1.34.3@sha256:00"), version);
        assert_eq!(version_of("kube-apiserver:latest"), None);
    }
}
