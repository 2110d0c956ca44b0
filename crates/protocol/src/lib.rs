//! What keelyard and `keelyard-node` share: the phases, the requests with their replies, and the format of backups.
//!
//! Start at [`request`], which lists everything that keelyard can ask of a node. The main request is [`Converge`],
//! which sends a node its [`Setup`] and a [`Selection`] of [`Phase`]s to run.

pub mod backup;
pub mod checksum;
mod converge;
pub mod etcd;
pub mod files;
pub mod identity;
pub mod image_archive;
pub mod join;
mod phase;
mod pool;
pub mod probe;
pub mod renewal;
mod report;
pub mod request;
mod selection;
mod size;

pub use converge::{
    Backups, CONTAINERD_SOCKET, Credential, Facts, Form, Join, Leaf, Mode, Outcome, Registry, RuntimeChoice, Setup,
    VolumeDirectory,
};
pub use phase::{Layer, Phase, Trait, UnknownPhase, Visibility};
pub use pool::{PoolFile, PoolSettings};
pub use report::{Expiry, Report};
pub use request::{Call, Converge};
pub use selection::Selection;
pub use size::Size;
