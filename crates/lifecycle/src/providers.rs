//! The one place that picks a provider.
#![cfg_attr(
    not(all(feature = "aws", feature = "gce", feature = "openstack", target_os = "linux")),
    allow(unused, reason = "the arms of the providers that are left out would use it")
)]
#![allow(unreachable_patterns, reason = "the last arm of a match is for the providers that a build leaves out")]

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
#[cfg(feature = "aws")]
use keelyard_aws::Aws;
use keelyard_bundle::Cache;
use keelyard_cloud::{Cloud, CloudDriver, DesiredCloudState, OperatorPolicy, TerraformExport};
use keelyard_engine::ClusterState;
#[cfg(feature = "gce")]
use keelyard_gce::Gce;
use keelyard_hosts::Hosts;
#[cfg(target_os = "linux")]
use keelyard_local::Local;
#[cfg(feature = "openstack")]
use keelyard_openstack::Openstack;
use keelyard_protocol::RuntimeChoice;
use keelyard_provider::{Machine, MachineProvider, NodeEndpoint, NodePreload, ProviderConfig};
use keelyard_spec::{DesiredNode, ProviderKind, Role, Spec};

use crate::compiled_in::missing_provider;
use crate::record::ClusterRecord;
use crate::{CommandContext, local};

/// Returns the spec's provider. A cloud can be surveyed only if it is given its `desired_state`.
pub fn pick(
    cache: &Cache,
    state: &ClusterState,
    spec: &Spec,
    record: &ClusterRecord,
    desired_state: Option<DesiredCloudState>,
) -> Result<Box<dyn MachineProvider>> {
    let cluster = cluster(spec, record);
    Ok(match spec.provider.kind() {
        #[cfg(target_os = "linux")]
        ProviderKind::Local => Box::new(Local::new(cluster, cache.clone())?),
        ProviderKind::Hosts => {
            Box::new(Hosts::new(cluster)?.with_addon_flows(&record.addon_flows).adopting(record.adopting))
        }
        #[cfg(feature = "aws")]
        ProviderKind::Aws => Box::new(CloudDriver::<Aws>::new(cluster, state.clone(), desired_state)?),
        #[cfg(feature = "gce")]
        ProviderKind::Gce => Box::new(CloudDriver::<Gce>::new(cluster, state.clone(), desired_state)?),
        #[cfg(feature = "openstack")]
        ProviderKind::Openstack => Box::new(CloudDriver::<Openstack>::new(cluster, state.clone(), desired_state)?),
        other => return Err(missing_provider(other)),
    })
}

pub fn exporter(
    state: &ClusterState,
    spec: &Spec,
    record: &ClusterRecord,
    desired_state: DesiredCloudState,
) -> Result<Box<dyn TerraformExport>> {
    let cluster = cluster(spec, record);
    let state = state.clone();
    let desired_state = Some(desired_state);
    Ok(match spec.provider.kind() {
        #[cfg(feature = "aws")]
        ProviderKind::Aws => Box::new(CloudDriver::<Aws>::new(cluster, state, desired_state)?),
        #[cfg(feature = "gce")]
        ProviderKind::Gce => Box::new(CloudDriver::<Gce>::new(cluster, state, desired_state)?),
        #[cfg(feature = "openstack")]
        ProviderKind::Openstack => Box::new(CloudDriver::<Openstack>::new(cluster, state, desired_state)?),
        other @ (ProviderKind::Local | ProviderKind::Hosts) => anyhow::bail!("{other} is not a cloud provider"),
        other => return Err(missing_provider(other)),
    })
}

/// Returns what `explain permissions` prints, without calling the cloud.
pub fn operator_policy(spec: &Spec) -> Result<OperatorPolicy> {
    match spec.provider.kind() {
        #[cfg(feature = "aws")]
        ProviderKind::Aws => Aws::operator_policy(spec),
        #[cfg(feature = "gce")]
        ProviderKind::Gce => Gce::operator_policy(spec),
        #[cfg(feature = "openstack")]
        ProviderKind::Openstack => Openstack::operator_policy(spec),
        other @ (ProviderKind::Local | ProviderKind::Hosts) => {
            anyhow::bail!("the provider {other} calls no cloud, so it needs no cloud permissions")
        }
        other => Err(missing_provider(other)),
    }
}

fn cluster(spec: &Spec, record: &ClusterRecord) -> ProviderConfig {
    let known = record.nodes.iter().map(|node| node.place.clone()).collect();
    ProviderConfig { id: record.id.clone(), spec: spec.clone(), known_nodes: known }
}

/// Whether the nodes boot from the bundle's own root.
pub fn needs_node_root(spec: &Spec) -> bool {
    spec.provider.kind() == ProviderKind::Local
}

/// Warms the provider's caches, so that the first cluster starts as quickly as later ones.
pub async fn prepare(tools: &CommandContext, spec: &Spec, contents: &[NodePreload]) -> Result<()> {
    if needs_node_root(spec) { local::prepare(&tools.cache, contents, tools.progress()).await } else { Ok(()) }
}

/// Only a pre-existing host may have a container runtime of its own.
pub fn runtime(node: &DesiredNode) -> RuntimeChoice {
    match &node.host {
        None => RuntimeChoice::Bundled,
        Some(host) => host.cri_socket.clone().map_or(RuntimeChoice::Detect, RuntimeChoice::Socket),
    }
}

/// Whether the provider creates anything before the nodes are configured.
pub fn has_infrastructure(spec: &Spec) -> bool {
    spec.provider.kind() != ProviderKind::Hosts
}

/// The directory of this machine that a local cluster's nodes write their backups to. A cluster of which no spec is
/// known may have been a local one.
pub fn backups_on_this_machine(spec: Option<&Spec>, name: &str, id: Option<&str>) -> Result<Option<PathBuf>> {
    let may_be_local = spec.is_none_or(|spec| spec.provider.kind() == ProviderKind::Local);
    let may_be_local = may_be_local && cfg!(target_os = "linux");
    may_be_local.then(|| local::backups_dir(name, id)).transpose()
}

/// The control-plane hosts that a spec names, which can be reached without state. Other providers have none.
pub fn control_plane_hosts(spec: &Spec) -> Result<Vec<Arc<dyn Machine>>> {
    if has_infrastructure(spec) {
        return Ok(Vec::new());
    }
    // Connecting to a host needs neither the cluster's id nor the node's address.
    let hosts = Hosts::new(ProviderConfig { id: String::new(), spec: spec.clone(), known_nodes: Vec::new() })?;
    let control_plane = spec.nodes().into_iter().filter(|node| node.role == Role::ControlPlane);
    let places = control_plane.map(|node| NodeEndpoint { node, address: Ipv4Addr::UNSPECIFIED, ssh_ports: Vec::new() });
    places.map(|place| hosts.machine(&place)).collect()
}
