//! Network probes that run on a node or in a pod.

mod dns;
mod echo;
mod transfer;

pub use dns::dns;
pub use echo::{Listening, Until, listen};
pub use keelyard_protocol::probe::{Outcome, Port, Probed, Protocol, Target, connect};
pub use transfer::{transfer, write_and_read_back};
