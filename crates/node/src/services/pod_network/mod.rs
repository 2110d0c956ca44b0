//! The `builtin` pod network: a bridge on each node, and VXLAN between nodes.
//!
//! Everything about a peer follows from its pod range and its address, so no Node is ever written.

mod agent;
mod boot;
mod cni;
pub(crate) mod netlink;
mod nodes;
mod options;
pub mod policy;
mod rules;
mod settings;
mod setup;
mod tunnel;

pub use self::agent::run_agent;
pub(crate) use self::boot::set_up_node;
pub use self::boot::{BootConfig, restore_after_boot};
pub use self::options::PodNetworkOptions;
pub(crate) use self::settings::enable_sysctl;
pub use self::settings::{DEVICE, Peer, PodNetworkConfig};
pub use self::setup::{prepare, remove};
