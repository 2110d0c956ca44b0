//! The machine that this process runs on: its files, kernel, systemd units and container runtime.

pub mod boot;
pub mod command;
pub mod containers;
pub mod crash_loop;
pub mod disk;
pub mod error_line;
pub mod files;
pub mod gate;
pub mod health;
pub mod inotify;
pub mod journal;
pub mod kernel;
pub mod kubeadm;
pub mod modules;
pub mod network;
pub mod node_lock;
pub mod packages;
pub mod pods;
pub mod pool_record;
pub mod resolver;
pub mod runtime;
pub mod selinux;
pub mod sysctl;
pub mod systemd;
pub mod undo;
pub mod wait;
pub mod wait_reason;

pub use command::is_installed;

use aws_lc_rs::digest::{Context, SHA256};

/// A short digest of several byte strings.
pub fn fingerprint<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut digest = Context::new(&SHA256);
    for part in parts {
        digest.update(&part.as_ref().len().to_le_bytes());
        digest.update(part.as_ref());
    }
    hex::encode(&digest.finish().as_ref()[..12])
}
