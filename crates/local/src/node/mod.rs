//! One node: its disk, the container that runs on it, and access to that container.

pub mod container;
pub mod disk;
pub mod machine;
mod oci;
pub mod settings;
pub mod supervisor;
mod systemd;
