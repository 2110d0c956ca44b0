//! What add-ons need from outside the spec's directory. The caller downloads it, so that reading needs no network.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use keelyard_spec::RemoteSource;

use super::secret_values::MissingSecrets;

/// Where one add-on's downloads are on this machine.
pub type Downloads = BTreeMap<RemoteSource, PathBuf>;

pub struct SourceInputs {
    /// For each add-on's name, a file for each of its [`remotes`](fn@super::remotes).
    pub downloads: BTreeMap<String, Downloads>,
    /// The add-ons to leave out, since the caller has reported why it could not get what they need.
    pub unavailable: BTreeSet<String>,
    pub helm: PathBuf,
    pub kustomize: Kustomize,
    pub missing_secrets: MissingSecrets,
}

pub enum Kustomize {
    Standalone(PathBuf),
    InKubectl(PathBuf),
}

/// The default has no downloads, and uses the binaries on `PATH`.
impl Default for SourceInputs {
    fn default() -> Self {
        Self {
            downloads: BTreeMap::new(),
            unavailable: BTreeSet::new(),
            helm: "helm".into(),
            kustomize: Kustomize::InKubectl("kubectl".into()),
            missing_secrets: MissingSecrets::Refuse,
        }
    }
}
