//! The resolved spec, with every default filled in. Start reading at `spec.rs`.
//!
//! The doc comments of the fields become the JSON Schema's descriptions and `docs/spec.md`, so they are written for
//! users.

mod addon;
mod adopted;
mod backups;
mod cilium;
mod cloud_identity;
mod firewall;
mod ignored_warning;
mod keywords;
mod kubernetes;
mod load_balancer;
mod maintenance;
mod monitoring;
mod network;
mod pool;
mod pool_settings;
mod program;
mod provider;
mod proxy;
mod rollout;
mod spec;
mod storage;
mod values;

pub use addon::*;
pub use backups::*;
pub use cloud_identity::*;
pub use firewall::*;
pub use ignored_warning::*;
pub use keywords::*;
pub use kubernetes::*;
pub use load_balancer::*;
pub use maintenance::*;
pub use monitoring::*;
pub use network::*;
pub use pool::*;
pub use pool_settings::*;
pub use program::*;
pub use provider::*;
pub use proxy::*;
pub use rollout::*;
pub use spec::*;
pub use storage::*;
pub use values::*;
