//! Where packages are fetched from, as the environment sets it.

use std::env;
use std::path::PathBuf;

/// Where source `packages` and the node root come from. `None` leaves the choice to the client's default.
/// It has no `Debug`, since a URL may hold a password.
#[derive(Clone, Default)]
pub struct SourceSettings {
    /// The URL of a copy of the conda-forge channel.
    pub conda_channel: Option<String>,
    /// The URL of a Debian mirror.
    pub debian_mirror: Option<String>,
    /// The keys that the Debian archive is signed with.
    pub debian_keyring: Option<PathBuf>,
}

impl SourceSettings {
    /// Reads `KEELYARD_CONDA_CHANNEL`, `KEELYARD_DEBIAN_MIRROR` and `KEELYARD_DEBIAN_KEYRING`.
    pub fn from_env() -> Self {
        let text = |name| env::var(name).ok().filter(|value| !value.is_empty());
        Self {
            conda_channel: text("KEELYARD_CONDA_CHANNEL"),
            debian_mirror: text("KEELYARD_DEBIAN_MIRROR"),
            debian_keyring: path_from_env("KEELYARD_DEBIAN_KEYRING"),
        }
    }
}

pub fn path_from_env(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
