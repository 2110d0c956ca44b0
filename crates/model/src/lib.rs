//! The component catalog, and all that is derived from it: the host-port ledger, flows, firewalls and manifests.
//!
//! Nothing here reads a clock, a disk or the network. Start at [`Blueprint::new`], which checks a spec and derives the
//! rest from the components that [`catalog`] declares. [`Blueprint::addons`] renders the manifests, [`firewall`] the
//! nftables rules, and [`node_files`] the static pods and systemd units.

mod addon;
mod addon_flows;
pub mod audit_policy;
mod blueprint;
pub mod catalog;
mod checks;
pub mod cloud;
mod cluster_facts;
mod default_class;
mod explain;
pub mod firewall;
pub mod flags;
mod flow;
mod flows;
mod ledger;
mod listener;
pub mod load_balancer;
pub mod manifest;
pub mod node_files;
mod object;
mod object_checks;
mod object_findings;
mod object_index;
mod pod_ranges;
mod pools;
mod port_claim;
pub mod ports;
mod proxy;
mod reach;
pub mod schema;
pub mod served_apis;
pub mod storage;
mod twin;
pub mod user_data;
mod workload;

pub use addon::{ConfigCheck, ReleaseFile, RenderedAddon, upgrade_key};
pub use blueprint::{Blueprint, BlueprintOptions, UserObjects};
pub use cloud::explain::CredentialRow;
pub use cluster_facts::{ClusterFacts, ClusterNode, UnmanagedNode};
pub use default_class::ClassKind;
pub use explain::{FirewallRow, PortRow};
pub use flow::{Flow, FlowSource, NodeScope};
pub use listener::{Bind, Listener, ListenerClient};
pub use object::{
    GENERATED_ANNOTATION, IGNORE_WARNINGS_ANNOTATION, Object, Origin, SECRET_FIELDS_ANNOTATION, SECRET_PLACEHOLDER,
};
pub use pod_ranges::{PodRangeAllocator, SearchFrom};
pub use pools::{CONTROL_PLANE_LABEL, POOL_LABEL, PoolPlan};
pub use port_claim::PortClaim;
pub use proxy::ProxyEnvironment;
pub use reach::{InvalidQuery, Reachability, parse_port};
pub use twin::{Twin, twin};
