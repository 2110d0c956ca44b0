//! The settings for logging in to one host.

use std::fmt;
use std::path::PathBuf;

use keelyard_spec::{Host, HostsProvider};

/// A host's settings, merged with the provider's. A setting that is `None` is left to the user's SSH config.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SshRoute {
    pub address: String,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub key_file: Option<PathBuf>,
    pub jump: Option<String>,
    pub known_hosts_file: Option<PathBuf>,
    pub ssh_config: Option<PathBuf>,
}

impl SshRoute {
    pub fn new(provider: &HostsProvider, host: &Host) -> Self {
        Self {
            address: host.address.clone(),
            user: host.user.clone().or_else(|| provider.user.clone()),
            port: host.port.or(provider.port),
            key_file: host.key_file.clone().or_else(|| provider.key_file.clone()),
            jump: host.jump.clone().or_else(|| provider.jump.clone()),
            known_hosts_file: provider.known_hosts_file.clone(),
            ssh_config: provider.ssh_config.clone(),
        }
    }
}

impl fmt::Display for SshRoute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(user) = &self.user {
            write!(f, "{user}@")?;
        }
        f.write_str(&self.address)?;
        if let Some(port) = self.port {
            write!(f, " port {port}")?;
        }
        if let Some(jump) = &self.jump {
            write!(f, " through {jump}")?;
        }
        Ok(())
    }
}
