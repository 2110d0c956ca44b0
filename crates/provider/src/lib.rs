//! The interface between `lifecycle` and the providers: a cluster's machines, and one way to upload files and run
//! commands on them.
//!
//! Start reading at `provider.rs`. `machine.rs` covers a single machine, and `infrastructure.rs` what only clouds have.

mod infrastructure;
mod machine;
mod power;
mod provider;
mod survey;

pub use infrastructure::{Groups, Infrastructure, Member};
pub use machine::{Exited, Forward, Machine, run_command};
pub use power::Power;
pub use provider::{Cluster, Contents, Provider};
pub use survey::{Piggyback, Place, Survey, is_placeholder};
