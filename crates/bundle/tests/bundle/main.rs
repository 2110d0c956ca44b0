//! The cache as its callers use it. The tests that are not ignored talk only to servers of their own on loopback.
#![allow(clippy::unwrap_used)]

mod air_gap;
mod downloads;
mod mirror;
mod node_image;
mod packages;
mod real_registry;
mod server;
mod support;
mod upstream;
