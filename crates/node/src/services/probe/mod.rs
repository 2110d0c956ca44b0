//! Network probes that run on a node or in a pod.

mod dns;
mod echo;
mod transfer;

pub use dns::dns;
pub use echo::{EchoListeners, StopCondition, listen};
pub use keelyard_protocol::probe::{ProbeOutcome, ProbePort, ProbeProtocol, ProbeResult, ProbeTarget, connect};
pub use transfer::{transfer, write_and_read_back};
