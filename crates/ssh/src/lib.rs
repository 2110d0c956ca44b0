//! Runs commands, uploads files and forwards ports on a host, through the system's `ssh`.
//!
//! Start reading at `session.rs`, where [`Session`] implements [`Machine`](keelyard_provider::Machine). All of a
//! session's commands share one control master (`master.rs`).

mod command_line;
mod config;
mod diagnosis;
mod master;
mod route;
mod session;
mod temp_directory;

pub use master::Arrival;
pub use route::Route;
pub use session::Session;
pub use temp_directory::new_path as scratch_path;
