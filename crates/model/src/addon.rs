//! The types that describe an add-on once it is ready to apply.

use serde_json::Value;

use crate::Object;

/// One add-on, ready to apply.
#[derive(Clone, Debug, PartialEq)]
pub struct RenderedAddon {
    pub name: String,
    /// Manifests from the add-on's upstream release, whose objects are applied before `objects`.
    pub release_files: &'static [ReleaseFile],
    pub objects: Vec<Object>,
    /// What the add-on's chart renders for an upgrade, if that differs from `objects`.
    pub upgrade_objects: Option<Vec<Object>>,
    /// The add-ons that must be rolled out before this one is applied.
    pub depends_on: Vec<String>,
    /// The namespace of objects that name none.
    pub namespace: String,
    /// Every image that the add-on is known to run, sorted.
    pub images: Vec<String>,
    /// Whether every bundle holds all of these images, so that the add-on runs with no registry.
    pub runs_from_bundle: bool,
    /// Whether this is a built-in add-on that calls a cloud's API, or that gives other pods credentials for it.
    pub calls_cloud: bool,
}

/// The objects with which an add-on's new configuration is validated in the cluster before it replaces the old one.
#[derive(Clone, Debug, PartialEq)]
pub struct ConfigCheck {
    /// The add-on's Secret.
    pub secret: Value,
    /// A copy of the Secret under another name.
    pub candidate_secret: Value,
    /// A pod that succeeds if the copy is valid, and logs the reason if it is not.
    pub pod: Value,
    /// The label selector of the pods that reload the Secret without a restart.
    pub reader_selector: String,
}

/// A manifest from a project's own repository on GitHub.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReleaseFile {
    /// The repository, as `owner/name`.
    pub repository: &'static str,
    pub tag: &'static str,
    pub path: &'static str,
    pub sha256: &'static str,
}

impl ReleaseFile {
    pub fn url(&self) -> String {
        format!("https://raw.githubusercontent.com/{}/{}/{}", self.repository, self.tag, self.path)
    }
}

/// The key in [`UserObjects`](crate::UserObjects) of what a chart renders for an upgrade. No add-on has such a name.
pub fn upgrade_key(addon: &str) -> String {
    format!("{addon} (upgrade)")
}

/// Where objects of a spec's add-on go when they name no namespace.
pub(crate) fn default_namespace(addon: &keelyard_spec::Addon) -> &str {
    addon.target_namespace().unwrap_or("default")
}
