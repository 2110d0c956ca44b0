//! What add-ons need from outside the spec's folder. The caller downloads it, so that reading needs no network.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use keelyard_spec::{Addon, Locator, Remote};

use super::{MissingSecrets, dependencies, kustomize};

/// Where one add-on's downloads are on this machine.
pub type Downloads = BTreeMap<Remote, PathBuf>;

pub struct Inputs {
    /// By the add-on's name, a file for each of its [`remotes`].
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

/// No downloads, and the programs on `PATH`.
impl Default for Inputs {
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

/// What an add-on downloads: its own chart or manifest, the dependencies that its chart's folder lacks, or the files
/// that its kustomization names by URL. Faults in those folders are left for [`super::read`] to report.
pub fn remotes(addon: &Addon) -> BTreeSet<Remote> {
    match (&addon.manifest, &addon.kustomize, &addon.helm) {
        (Some(Locator::Remote(url)), ..) => [Remote::File { url: url.clone() }].into(),
        (None, Some(folder), _) if folder.is_absolute() => kustomize::remotes(folder),
        (None, None, Some(helm)) => match &helm.chart {
            Locator::Path(folder) if folder.is_dir() => dependencies::remotes(folder),
            _ => helm.remote().into_iter().collect(),
        },
        _ => BTreeSet::new(),
    }
}
