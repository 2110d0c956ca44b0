//! Tests the provider against a fake OpenStack. It covers what the real services in `crates/keelyard/tests/openstack`
//! lack, such as Cinder, Designate and OVN, and what they cannot be made to do on demand.
#![allow(clippy::unwrap_used)]

mod client;
mod cloud;
mod cluster;
mod credentials;
mod load_balancers;
mod networks;
mod plans;
mod volumes;
