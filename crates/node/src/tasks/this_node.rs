//! The type on which each file of this module implements its requests.

/// The handler of all requests. Those that change the node take the node lock, so that only one runs at a time.
pub struct ThisNode;
