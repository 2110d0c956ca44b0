//! The tests that each need a local cluster of their own: crashes, phases, the firewall, add-ons and rehearsals.
#![allow(clippy::unwrap_used)]

mod addons;
mod charts;
mod crashes;
mod dev_loop;
mod etcd;
mod firewall;
#[path = "../harness/mod.rs"]
mod harness;
mod monitoring;
mod nodes;
mod orphans;
mod phases;
mod registries;
mod rehearsal;
mod rolls;
mod secrets;
mod settings;
mod shop;
mod terminal;
mod unattended;
mod verify;
