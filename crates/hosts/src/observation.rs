//! The result of observing one host.

use keelyard_spec::DesiredNode;

use crate::facts::HostFacts;

/// A host that the spec lists, or that state records and the spec no longer lists.
pub struct HostObservation {
    pub node: DesiredNode,
    /// The SSH route to the host, as messages show it.
    pub route: String,
    /// The host's facts, or the reason why they could not be gathered.
    pub facts: Result<HostFacts, String>,
}
