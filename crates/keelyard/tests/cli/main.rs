//! The two binaries as their users see them: exit code, standard output and standard error. No root, no network.
#![allow(clippy::unwrap_used)]

mod command_line;
mod credential_provider;
mod dev_loop;
mod environments;
mod explain;
mod flags;
mod google_login;
mod log;
mod manual;
mod node;
mod refusals;
mod render;
mod sandbox;
mod secrets;
mod snapshots;
mod sources;
mod specs;
mod suggestions;
mod user_data;
mod without_clouds;
