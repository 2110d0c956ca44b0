//! The code that runs on a node, as the `keelyard-node` binary.
//!
//! keelyard sends a node one request at a time, and [`tasks`] dispatches it. Start reading at [`phases::converge`],
//! which brings the node to its desired state. [`services`] holds the long-running processes, such as the API proxy and
//! the node agent. [`join`] lets a scaling group's workers join by themselves. `machine` wraps the host's files,
//! systemd, kernel and container runtime.

mod cloud;
pub mod join;
mod machine;
pub mod phases;
pub mod services;
pub mod tasks;

pub use machine::kernel::prepare_kubelet;
