//! A local cluster as the engine sees it: a switch, an uplink and nodes.

use std::net::Ipv4Addr;

use anyhow::Result;
use keelyard_engine::{Action, Effect, Key, Observed, Resource};
use keelyard_spec::{LocalPort, Location, Provider, Role, Spec};
use serde::Serialize;

use crate::layout::Layout;
use crate::network::switch::{self, Switch};
use crate::network::{ports, ranges, uplink};
use crate::node::container::{self, Settings};
use crate::node::disk;

pub const SWITCH: &str = "switch";
pub const UPLINK: &str = "uplink";
pub const PORTS: &str = "ports";
pub const NODE: &str = "machine";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Running,
    Stopped,
    /// It runs, but has lost its link to the switch.
    Unplugged,
    /// Its disk was never finished.
    HalfMade,
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Piece {
    Switch {
        #[serde(skip)]
        cluster: String,
        state: State,
        #[serde(flatten)]
        settings: Option<Switch>,
    },
    Uplink {
        #[serde(skip)]
        cluster: String,
        state: State,
    },
    Ports {
        #[serde(skip)]
        cluster: String,
        state: State,
        ports: Vec<LocalPort>,
    },
    Node {
        #[serde(skip)]
        cluster: String,
        #[serde(skip)]
        name: String,
        state: State,
        address: Option<Ipv4Addr>,
        #[serde(flatten)]
        settings: Option<Settings>,
    },
}

impl Piece {
    pub fn state(&self) -> State {
        let (Self::Switch { state, .. }
        | Self::Uplink { state, .. }
        | Self::Ports { state, .. }
        | Self::Node { state, .. }) = self;
        *state
    }
}

impl Resource for Piece {
    fn key(&self) -> Key {
        match self {
            Self::Switch { cluster, .. } => Key::new(SWITCH, cluster),
            Self::Uplink { cluster, .. } => Key::new(UPLINK, cluster),
            Self::Ports { cluster, .. } => Key::new(PORTS, cluster),
            Self::Node { name, .. } => Key::new(NODE, name),
        }
    }

    fn depends_on(&self) -> Vec<Key> {
        match self {
            Self::Switch { .. } | Self::Ports { .. } => Vec::new(),
            Self::Uplink { cluster, .. } | Self::Node { cluster, .. } => vec![Key::new(SWITCH, cluster)],
        }
    }

    /// Nothing is ever replaced, so no change costs a node its disk.
    fn on_change(&self, _: &str) -> Effect {
        Effect::Update
    }

    fn on_replaced(&self, _: &Key) -> Effect {
        Effect::Nothing
    }

    fn disturbs(&self, action: Action) -> Vec<String> {
        match self {
            Self::Node { name, .. } if action != Action::Create => vec![name.clone()],
            _ => Vec::new(),
        }
    }
}

/// What exists, with each piece as its own outputs.
pub type Seen = Vec<Observed<Piece>>;

pub fn find<'a>(seen: &'a Seen, kind: &str, name: &str) -> Option<&'a Piece> {
    seen.iter().find(|item| item.key.kind == kind && item.key.name == name).map(|item| &item.outputs)
}

/// Runs no program, so it takes about a millisecond.
pub fn observe(layout: &Layout) -> Result<Seen> {
    let cluster = || layout.name.clone();
    let state = |works| if works { State::Running } else { State::Stopped };
    let switch = switch::observe(layout)?;
    let mut pieces = Vec::new();
    if ranges::claimed(layout)?.is_some() {
        let settings = switch.working.clone();
        pieces.push(Piece::Switch { cluster: cluster(), state: state(settings.is_some()), settings });
    }
    if let Some(works) = uplink::observe(layout, &switch)? {
        pieces.push(Piece::Uplink { cluster: cluster(), state: state(works) });
    }
    if let Some(forwarder) = ports::observe(layout) {
        pieces.push(Piece::Ports { cluster: cluster(), state: state(forwarder.is_running()), ports: forwarder.ports });
    }
    for node in layout.nodes() {
        let (address, boot) = (disk::address(&node)?, container::running(&node));
        let state = match address {
            None => State::HalfMade,
            Some(address) if boot.is_some() && !switch.has_node(address) => State::Unplugged,
            Some(_) => state(boot.is_some()),
        };
        let settings = boot.map(|boot| boot.settings);
        pieces.push(Piece::Node { cluster: cluster(), name: node.name, state, address, settings });
    }
    let observed = |piece: Piece| Ok(Observed::of(&piece, Some(layout.id.clone()), piece.clone())?);
    pieces.into_iter().map(observed).collect()
}

/// The switch, the uplink if the spec has one, and these nodes.
pub fn desired<'a>(
    spec: &Spec,
    range: ipnet::Ipv4Net,
    places: impl IntoIterator<Item = &'a keelyard_provider::Place>,
) -> Vec<Piece> {
    let local = if let Provider::Local(local) = &spec.provider { local.clone() } else { Default::default() };
    let (cluster, state, mtu, uplink) = (|| spec.name.clone(), State::Running, local.mtu, local.uplink);
    let mut pieces = vec![Piece::Switch { cluster: cluster(), state, settings: Some(Switch { range, mtu }) }];
    pieces.extend(uplink.then(|| Piece::Uplink { cluster: cluster(), state }));
    if !local.ports.is_empty() {
        pieces.push(Piece::Ports { cluster: cluster(), state, ports: local.ports.clone() });
    }
    // Their order makes no difference, so a new one must restart no node.
    let mut mounts = spec.mounts().to_vec();
    mounts.sort_by(|one, other| one.path.cmp(&other.path));
    pieces.extend(places.into_iter().map(|place| {
        let backups = match &spec.backups.to {
            Location::Folder(folder) if place.node.role == Role::ControlPlane => Some(folder.clone()),
            _ => None,
        };
        let (name, role) = (place.node.name.clone(), place.node.role);
        let settings = Some(Settings { role, mtu, backups, mounts: mounts.clone(), uplink });
        Piece::Node { cluster: cluster(), name, state, address: Some(place.address), settings }
    }));
    pieces
}
