//! A cluster's network. It is routed in a namespace of its own, so the machine's firewall stays as it is.

pub mod addresses;
pub mod namespace;
pub mod ports;
pub mod ranges;
pub mod switch;
pub mod uplink;
