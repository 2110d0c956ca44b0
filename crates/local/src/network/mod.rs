//! A cluster's network. It is routed in a namespace of its own, so the machine's settings and firewall stay as they are.

pub mod addresses;
pub mod namespace;
pub mod ranges;
pub mod switch;
pub mod uplink;
