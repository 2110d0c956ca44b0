//! Lists what an add-on needs to download.

use std::collections::BTreeSet;

use keelyard_spec::{Addon, AddonLocation, RemoteSource};

use super::{dependencies, kustomize};

/// What an add-on downloads: its own chart or manifest, the dependencies that its chart's directory lacks, or the files
/// that its kustomization names by URL. Errors in those directories are left for [`super::read`] to report.
pub fn remotes(addon: &Addon) -> BTreeSet<RemoteSource> {
    match (&addon.manifest, &addon.kustomize, &addon.helm) {
        (Some(AddonLocation::Remote(url)), ..) => [RemoteSource::File { url: url.clone() }].into(),
        (None, Some(directory), _) if directory.is_absolute() => kustomize::remotes(directory),
        (None, None, Some(helm)) => match &helm.chart {
            AddonLocation::Path(directory) if directory.is_dir() => dependencies::remotes(directory),
            _ => helm.remote().into_iter().collect(),
        },
        _ => BTreeSet::new(),
    }
}
