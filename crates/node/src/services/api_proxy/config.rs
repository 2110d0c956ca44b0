//! The proxy's configuration file.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use keelyard_protocol::files::parse_versioned;
use serde::{Deserialize, Serialize};

/// The newest format of [`Config`].
pub const CONFIG_VERSION: u32 = 1;

/// The proxy's configuration, stored as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Config {
    pub version: u32,
    /// The PEM certificates that verify the API servers. The file may appear late, and may change.
    pub ca_file: PathBuf,
    pub listeners: Vec<Listener>,
}

/// One address to listen on, with its backends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Listener {
    pub address: SocketAddr,
    pub backends: Vec<SocketAddr>,
    /// The backend that gets every new connection while it is ready. It need not be repeated in `backends`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preferred: Option<SocketAddr>,
}

impl Listener {
    pub(super) fn all_backends(&self) -> BTreeSet<SocketAddr> {
        self.backends.iter().copied().chain(self.preferred).collect()
    }
}

impl Config {
    /// A configuration in the newest format.
    pub fn new(ca_file: impl Into<PathBuf>, listeners: Vec<Listener>) -> Self {
        Self { version: CONFIG_VERSION, ca_file: ca_file.into(), listeners }
    }

    /// Reads and validates a configuration file.
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&fs_err::read(path)?).with_context(|| format!("cannot use {}", path.display()))
    }

    fn parse(json: &[u8]) -> Result<Self> {
        let config: Self = parse_versioned(json, CONFIG_VERSION)?;
        let mut addresses = BTreeSet::new();
        for listener in &config.listeners {
            let address = listener.address;
            let backends = listener.all_backends();
            ensure!(addresses.insert(address), "the listener {address} appears twice: remove one");
            ensure!(!backends.is_empty(), "the listener {address} has no backend: name an API server");
            if let Some(own) = config.listeners.iter().find(|other| backends.contains(&other.address)) {
                anyhow::bail!("the backend {} is the proxy itself: name an API server", own.address);
            }
        }
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_files_are_refused_with_the_cause() {
        let with = |listeners: &str| format!(r#"{{"version": 1, "caFile": "ca.crt", "listeners": [{listeners}]}}"#);
        let good = r#"{"address": "127.0.0.1:1", "backends": ["127.0.0.1:2"]}"#;
        assert!(Config::parse(with(good).as_bytes()).is_ok());
        for (json, cause) in [
            (r#"{"version": 2, "routes": 7}"#.to_owned(), "newer keelyard"),
            ("{\n\"version\": ".to_owned(), "line 2"),
            (with(&format!("{good}, {good}")), "appears twice"),
            (with(r#"{"address": "127.0.0.1:1", "backends": []}"#), "no backend"),
            (with(r#"{"address": "127.0.0.1:1", "backends": ["127.0.0.1:1"]}"#), "the proxy itself"),
        ] {
            let error = Config::parse(json.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
