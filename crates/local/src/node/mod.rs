//! One node: its disk, the container that runs on it, and the way in.

pub mod container;
pub mod disk;
pub mod machine;
mod oci;
pub mod supervisor;
mod systemd;
