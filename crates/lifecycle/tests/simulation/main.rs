//! The real observer, planner and executor, on a cluster in memory.
//!
//! `sweeps` injects a fault into every step of every operation, `histories` injects faults at random, and `faults` has
//! individual scenarios. All of them check `invariants` after each step. A test that fails prints the history that led
//! there.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod backend;
mod batches;
mod clouds;
mod faults;
mod histories;
mod invariants;
mod operator;
mod power;
mod reboots;
mod shape;
mod sweeps;
mod trace;
mod volumes;
mod world;
