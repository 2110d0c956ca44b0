//! One entry of the host-port ledger.

use std::sync::Arc;

use keelyard_spec::{PortRange, Protocol};

use crate::Bind;

/// Ports that one owner takes on some nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortClaim {
    pub owner: String,
    pub purpose: String,
    pub protocol: Protocol,
    pub ports: PortRange,
    pub bind: Bind,
    /// The pools that those nodes are in, as positions in [`Blueprint::pools`].
    pub pools: Arc<[usize]>,
}
