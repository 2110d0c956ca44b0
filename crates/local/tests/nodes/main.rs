//! Real nodes, without Kubernetes. These tests share the user's cache and data directory, so only the first run
//! downloads.
#![allow(clippy::unwrap_used)]

mod killed;
mod lifecycle;
mod power;
mod support;
mod uplink;
