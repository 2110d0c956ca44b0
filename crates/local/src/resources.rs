//! A local cluster as the engine sees it: a switch, an uplink and nodes.

use std::net::Ipv4Addr;

use anyhow::Result;
use keelyard_engine::{Action, ChangeEffect, ObservedResource, Resource, ResourceKey};
use keelyard_spec::{LocalPort, Location, ProviderSpec, Role, Spec};
use serde::Serialize;

use crate::layout::Layout;
use crate::network::switch::{self, Switch};
use crate::network::{ports, ranges, uplink};
use crate::node::settings::NodeSettings;
use crate::node::{container, disk};

pub const SWITCH: &str = "switch";
pub const UPLINK: &str = "uplink";
pub const PORTS: &str = "ports";
pub const NODE: &str = "machine";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ResourceState {
    Running,
    Stopped,
    /// The node runs, but has lost its link to the switch.
    #[serde(rename = "unplugged")]
    Disconnected,
    /// The node's disk was never finished.
    #[serde(rename = "half-made")]
    Incomplete,
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum LocalResource {
    Switch {
        #[serde(skip)]
        cluster: String,
        state: ResourceState,
        #[serde(flatten)]
        settings: Option<Switch>,
    },
    Uplink {
        #[serde(skip)]
        cluster: String,
        state: ResourceState,
    },
    Ports {
        #[serde(skip)]
        cluster: String,
        state: ResourceState,
        ports: Vec<LocalPort>,
    },
    Node {
        #[serde(skip)]
        cluster: String,
        #[serde(skip)]
        name: String,
        state: ResourceState,
        address: Option<Ipv4Addr>,
        #[serde(flatten)]
        settings: Option<NodeSettings>,
    },
}

impl LocalResource {
    pub fn state(&self) -> ResourceState {
        let (Self::Switch { state, .. }
        | Self::Uplink { state, .. }
        | Self::Ports { state, .. }
        | Self::Node { state, .. }) = self;
        *state
    }
}

impl Resource for LocalResource {
    fn key(&self) -> ResourceKey {
        match self {
            Self::Switch { cluster, .. } => ResourceKey::new(SWITCH, cluster),
            Self::Uplink { cluster, .. } => ResourceKey::new(UPLINK, cluster),
            Self::Ports { cluster, .. } => ResourceKey::new(PORTS, cluster),
            Self::Node { name, .. } => ResourceKey::new(NODE, name),
        }
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        match self {
            Self::Switch { .. } | Self::Ports { .. } => Vec::new(),
            Self::Uplink { cluster, .. } | Self::Node { cluster, .. } => vec![ResourceKey::new(SWITCH, cluster)],
        }
    }

    /// Nothing is ever replaced, so no change costs a node its disk.
    fn on_change(&self, _: &str) -> ChangeEffect {
        ChangeEffect::Update
    }

    fn on_replaced(&self, _: &ResourceKey) -> ChangeEffect {
        ChangeEffect::Nothing
    }

    fn disrupted_nodes(&self, action: Action) -> Vec<String> {
        match self {
            Self::Node { name, .. } if action != Action::Create => vec![name.clone()],
            _ => Vec::new(),
        }
    }
}

/// The resources that exist. Each resource also serves as its own outputs.
pub type ObservedResources = Vec<ObservedResource<LocalResource>>;

pub fn find<'a>(observed: &'a ObservedResources, kind: &str, name: &str) -> Option<&'a LocalResource> {
    observed.iter().find(|item| item.key.kind == kind && item.key.name == name).map(|item| &item.outputs)
}

/// Reads what exists. It starts no process, so it takes about a millisecond.
pub fn observe(layout: &Layout) -> Result<ObservedResources> {
    let cluster = || layout.name.clone();
    let state = |works| if works { ResourceState::Running } else { ResourceState::Stopped };
    let switch = switch::observe(layout)?;
    let mut all = Vec::new();
    if ranges::claimed(layout)?.is_some() {
        let settings = switch.working.clone();
        all.push(LocalResource::Switch { cluster: cluster(), state: state(settings.is_some()), settings });
    }
    if let Some(works) = uplink::observe(layout, &switch)? {
        all.push(LocalResource::Uplink { cluster: cluster(), state: state(works) });
    }
    if let Some(forwarder) = ports::observe(layout) {
        all.push(LocalResource::Ports {
            cluster: cluster(),
            state: state(forwarder.is_running()),
            ports: forwarder.ports,
        });
    }
    for node in layout.nodes() {
        let address = disk::address(&node)?;
        let boot = container::running(&node);
        let state = match address {
            None => ResourceState::Incomplete,
            Some(address) if boot.is_some() && !switch.has_node(address) => ResourceState::Disconnected,
            Some(_) => state(boot.is_some()),
        };
        let settings = boot.map(|boot| boot.settings);
        all.push(LocalResource::Node { cluster: cluster(), name: node.name, state, address, settings });
    }
    let to_observed = |resource: LocalResource| {
        Ok(ObservedResource::from_resource(&resource, Some(layout.id.clone()), resource.clone())?)
    };
    all.into_iter().map(to_observed).collect()
}

/// The switch, the uplink if the spec has one, and these nodes.
pub fn desired<'a>(
    spec: &Spec,
    range: ipnet::Ipv4Net,
    places: impl IntoIterator<Item = &'a keelyard_provider::NodeEndpoint>,
) -> Vec<LocalResource> {
    let local = if let ProviderSpec::Local(local) = &spec.provider { local.clone() } else { Default::default() };
    let cluster = || spec.name.clone();
    let state = ResourceState::Running;
    let mtu = local.mtu;
    let uplink = local.uplink;
    let mut all = vec![LocalResource::Switch { cluster: cluster(), state, settings: Some(Switch { range, mtu }) }];
    if uplink {
        all.push(LocalResource::Uplink { cluster: cluster(), state });
    }
    if !local.ports.is_empty() {
        all.push(LocalResource::Ports { cluster: cluster(), state, ports: local.ports.clone() });
    }
    // Sort the mounts, so that reordering them in the spec restarts no node.
    let mut mounts = spec.mounts().to_vec();
    mounts.sort_by(|one, other| one.path.cmp(&other.path));
    all.extend(places.into_iter().map(|place| {
        let backups = match &spec.backups.to {
            Location::Directory(directory) if place.node.role == Role::ControlPlane => Some(directory.clone()),
            _ => None,
        };
        let name = place.node.name.clone();
        let role = place.node.role;
        let settings = Some(NodeSettings { role, mtu, backups, mounts: mounts.clone(), uplink });
        LocalResource::Node { cluster: cluster(), name, state, address: Some(place.address), settings }
    }));
    all
}
