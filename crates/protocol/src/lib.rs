//! What keelyard and `keelyard-node` share: the phases, the requests with their replies, and the format of backups.
//!
//! Start at [`request`], which lists everything that keelyard can ask of a node. The main request is [`Converge`],
//! which sends a node its [`NodeSetup`] and a [`PhaseSelection`] of [`Phase`]s to run.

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
    BackupSetup, CONTAINERD_SOCKET, ConvergeMode, ConvergeReply, Credential, CredentialForm, JoinServiceSetup,
    LeafCertificate, NodeFacts, NodeSetup, RegistrySetup, RuntimeChoice, VolumeDirectory,
};
pub use phase::{Phase, PhaseLayer, PhaseTrait, UnknownPhase, Visibility};
pub use pool::{PoolFile, PoolSettings};
pub use report::{CertificateExpiry, NodeReport};
pub use request::{Converge, NodeRequest};
pub use selection::PhaseSelection;
pub use size::Size;
