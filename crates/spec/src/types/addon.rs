//! Add-ons, and where their objects come from.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{IgnoredWarning, Monitoring};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Addon {
    /// The name of a built-in add-on. With `manifest`, `kustomize` or `helm`, any name that you choose.
    pub name: String,
    /// A file of Kubernetes objects, a directory of such files, or the URL of one file.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub manifest: Option<AddonLocation>,
    /// A directory with a `kustomization.yaml`. Use it instead of `manifest`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kustomize: Option<PathBuf>,
    /// A Helm chart. Use it instead of `manifest`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub helm: Option<Helm>,
    /// The namespace for objects that do not set one. It is created if it is missing. Default: `default`, or a chart's
    /// `helm.namespace`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The names of other add-ons that must finish rolling out before this one is applied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<String>,
    /// The credentials for the server that has the chart or manifest: a file with one line `user:password`, or the
    /// `config.json` that `docker login` writes. Default: the credentials that Helm and Docker have saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials_file: Option<PathBuf>,
    /// The digests that the add-on's downloads must match. keelyard fills these in from `keelyard.lock`, and a pin that
    /// you write here takes precedence.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pins: Vec<Pin>,
    /// Whether the add-on's pods call the cloud's API. Default: `true` if it has `cloudPermissions`.
    pub needs_cloud_credentials: bool,
    /// The cloud permissions that the add-on's pods get, on all resources: IAM actions on AWS (`route53:List*`), or IAM
    /// permissions on GCE.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cloud_permissions: Vec<String>,
    /// The warnings about the add-on's objects that `check` should suppress. A warning's name alone suppresses it for
    /// every object.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignore_warnings: Vec<IgnoredWarning>,
    /// The options of the built-in add-on `monitoring`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub options: Option<Monitoring>,
}

impl Addon {
    /// Whether the add-on is one of keelyard's own, chosen by name alone.
    pub fn is_builtin(&self) -> bool {
        self.manifest.is_none() && self.kustomize.is_none() && self.helm.is_none()
    }

    /// The namespace for the add-on's objects that do not set one.
    pub fn target_namespace(&self) -> Option<&str> {
        self.helm.as_ref().map(|helm| helm.namespace.as_str()).or(self.namespace.as_deref())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Helm {
    /// The chart: a local directory or archive, its name in `repository`, an `oci://` address, or the URL of an
    /// archive.
    #[schemars(with = "String")]
    pub chart: AddonLocation,
    /// The URL of the chart repository, or the `oci://` address under which a registry stores the chart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    /// The version of a chart in a repository or registry: `1.2.0`, or a range such as `^1.2` or `>=1.2 <2`. Default:
    /// the newest release at the time that the chart is first pinned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Whether to connect to an OCI registry without TLS. A registry on a loopback address does not need this. Default:
    /// `false`.
    #[serde(rename = "plainHTTP", default, skip_serializing_if = "std::ops::Not::not")]
    pub plain_http: bool,
    /// The Helm release's namespace. Default: the add-on's `namespace`, or else the add-on's name.
    pub namespace: String,
    /// Helm values files. A later file overrides an earlier one, and `values` overrides them all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values_files: Vec<PathBuf>,
    /// The chart's values, as in a Helm values file. To keep a secret out of the spec, write `{fromEnv: NAME}` or
    /// `{fromFile: PATH}` in its place.
    pub values: serde_json::Map<String, serde_json::Value>,
}

impl Helm {
    /// Where the chart is downloaded from, unless it is on this machine.
    pub fn remote(&self) -> Option<RemoteSource> {
        let AddonLocation::Remote(chart) = &self.chart else { return None };
        let version = self.version.as_deref();
        Some(match &self.repository {
            Some(repository) => RemoteSource::in_repository(repository, chart, version),
            None if chart.starts_with(OCI_SCHEME) => {
                RemoteSource::Oci { address: chart.clone(), version: version.unwrap_or(ANY_VERSION).to_owned() }
            }
            None => RemoteSource::File { url: chart.clone() },
        })
    }
}

pub const OCI_SCHEME: &str = "oci://";
const ANY_VERSION: &str = "*";

/// Where a manifest or a chart is. It is stored as text, in which only a path starts with `/`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum AddonLocation {
    /// An absolute path on this machine. An empty one is the placeholder for a value that the reader has refused.
    Path(PathBuf),
    /// A URL, or a chart's name in its repository.
    Remote(String),
}

impl Default for AddonLocation {
    fn default() -> Self {
        Self::Path(PathBuf::new())
    }
}

impl From<String> for AddonLocation {
    fn from(text: String) -> Self {
        if text.is_empty() || text.starts_with('/') { Self::Path(text.into()) } else { Self::Remote(text) }
    }
}

impl From<AddonLocation> for String {
    fn from(locator: AddonLocation) -> Self {
        match locator {
            AddonLocation::Path(path) => path.to_string_lossy().into_owned(),
            AddonLocation::Remote(text) => text,
        }
    }
}

/// One file that an add-on downloads. A `version` is exact or a range.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RemoteSource {
    /// A manifest or a chart's archive.
    File { url: String },
    /// A chart that a repository's `index.yaml` lists.
    Chart { repository: String, name: String, version: String },
    /// A chart in a registry, at `oci://HOST/PATH`.
    Oci { address: String, version: String },
}

impl RemoteSource {
    /// As in Helm, `repository` may also be the `oci://` address under which a registry stores the chart.
    pub fn in_repository(repository: &str, name: &str, version: Option<&str>) -> Self {
        let repository = repository.trim_end_matches('/');
        let version = version.unwrap_or(ANY_VERSION).to_owned();
        if repository.starts_with(OCI_SCHEME) {
            Self::Oci { address: format!("{repository}/{name}"), version }
        } else {
            Self::Chart { repository: repository.to_owned(), name: name.to_owned(), version }
        }
    }

    /// The address without the version.
    pub fn source(&self) -> String {
        match self {
            Self::File { url } => url.clone(),
            Self::Chart { repository, name, .. } => format!("{repository}/{name}"),
            Self::Oci { address, .. } => address.clone(),
        }
    }

    pub fn requested_version(&self) -> Option<&str> {
        match self {
            Self::File { .. } => None,
            Self::Chart { version, .. } | Self::Oci { version, .. } => Some(version),
        }
    }
}

impl fmt::Display for RemoteSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(without_query(&self.source()))?;
        match self.requested_version() {
            None | Some(ANY_VERSION) => Ok(()),
            Some(version) => write!(f, " {version}"),
        }
    }
}

/// A URL as messages show it. Its query may hold a token.
pub fn without_query(url: &str) -> &str {
    url.split_once('?').map_or(url, |(rest, _)| rest)
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Pin {
    /// What is pinned: the URL of a file, or a chart's repository and name joined by `/`.
    pub source: String,
    /// The version or version range that the spec asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requested: Option<String>,
    /// The chart version that the request resolved to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The digest of the manifest or of the chart's archive, as `sha256:` and 64 hexadecimal digits.
    pub digest: String,
}

impl Pin {
    /// Whether the pin matches this request: it was created for the same range, or it has exactly the requested
    /// version.
    pub fn matches(&self, remote: &RemoteSource) -> bool {
        let requested = remote.requested_version();
        let has_version = requested.is_some() && self.version.as_deref() == requested;
        self.source == remote.source() && (self.requested.as_deref() == requested || has_version)
    }

    /// Whether `text` is `sha256:` and 64 lower-case hex digits.
    pub fn is_digest(text: &str) -> bool {
        let is_hex = |digits: &str| digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        text.strip_prefix("sha256:").is_some_and(|digits| digits.len() == 64 && is_hex(digits))
    }
}
