//! Runs commands, uploads files and forwards ports on a host, through the system's `ssh`.
//!
//! Start reading at `session.rs`, where [`SshSession`] implements [`Machine`](keelyard_provider::Machine). All of a
//! session's commands share one control master (`master.rs`).

mod command_line;
mod config;
mod diagnosis;
mod master;
mod route;
mod session;
mod temp_directory;

pub use master::SshServerEndpoint;
pub use route::SshRoute;
pub use session::SshSession;
pub use temp_directory::new_temp_path;
