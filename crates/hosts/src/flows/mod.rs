//! Checks that the cluster's flows pass between its hosts, and suggests the ufw or firewalld commands that allow them.

mod commands;
mod connections;
mod peer;
mod probe;
mod report;
#[cfg(test)]
mod tests;

pub use self::connections::to_probe;
pub use self::peer::Peer;
pub use self::probe::probe_all;
pub use self::report::report;
