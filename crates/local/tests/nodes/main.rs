//! Real nodes, without Kubernetes. These tests share the user's cache and data folder, so only the first run downloads.
#![allow(clippy::unwrap_used)]

mod killed;
mod life;
mod power;
mod support;
mod uplink;
