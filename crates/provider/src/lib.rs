//! The interface between `lifecycle` and the providers: a cluster's machines, and one way to upload files and run
//! commands on them.
//!
//! Start reading at `provider.rs`. `machine.rs` covers a single machine, and `infrastructure.rs` what only clouds have.

mod infrastructure;
mod machine;
mod power;
mod provider;
mod survey;

pub use infrastructure::{Infrastructure, ScalingGroupMember, ScalingGroups};
pub use machine::{CommandFailed, Machine, PortForward, run_command};
pub use power::PowerControl;
pub use provider::{MachineProvider, NodePreload, ProviderConfig};
pub use survey::{NodeEndpoint, Piggyback, Survey, is_placeholder};
