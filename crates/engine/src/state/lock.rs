//! The lock that lets one command at a time change a cluster.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub user: String,
    pub host: String,
    pub pid: u32,
    pub command: String,
    pub since: Timestamp,
}

impl Holder {
    pub(super) fn this_process(command: &str) -> Self {
        let named = |variable| std::env::var(variable).ok().filter(|name| !name.is_empty());
        let user = ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(named);
        Self {
            user: user.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw())),
            host: this_host(),
            pid: std::process::id(),
            command: command.into(),
            since: Timestamp::now(),
        }
    }

    pub fn is_on_this_machine(&self) -> bool {
        self.host == this_host()
    }
}

fn this_host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { user, host, pid, command, since } = self;
        write!(f, "{user} on {host} (`{command}`, pid {pid}, since {since:.0})")
    }
}

/// Another command holds the lock. Find it with `error.downcast_ref::<Locked>()`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Locked {
    pub cluster: String,
    pub holder: Holder,
}

impl fmt::Display for Locked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cluster, holder } = self;
        write!(f, "cluster {cluster} is locked by {holder}; ")?;
        match holder.is_on_this_machine() {
            true => write!(f, "it is still running, so wait for it or stop it"),
            false => write!(f, "wait for it or, if it is dead, run `keelyard unlock --name {cluster}`"),
        }
    }
}

impl std::error::Error for Locked {}

/// Held until it is dropped.
#[must_use = "the lock is released when this is dropped"]
pub struct Lock {
    pub(super) _release_on_drop: Box<dyn Send + Sync>,
}

impl fmt::Debug for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Lock")
    }
}
