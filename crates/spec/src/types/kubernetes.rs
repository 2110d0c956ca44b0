//! The `kubernetes` section.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Audit, BundleSource, Flags, HttpProxySpec, Version};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Kubernetes {
    /// The Kubernetes version, such as `1.34.3`. A minor version such as `1.34` selects the newest patch that keelyard
    /// knows when the cluster first reaches that minor. Default: the newest known version for a new cluster, otherwise
    /// the version that it runs.
    pub version: Version,
    /// Where binaries and images come from: `upstream` for the official releases, or `packages` for conda-forge and
    /// Debian packages. Default: `packages` for a `local` cluster on amd64, otherwise `upstream`.
    pub source: BundleSource,
    /// Mirrors to download from, with `source: upstream`.
    pub mirrors: Mirrors,
    /// Whether the API aggregation layer is enabled. metrics-server needs it. Default: `true`.
    pub aggregation: bool,
    /// Additional DNS names and IP addresses for the API server's certificate.
    #[serde(rename = "apiSANs")]
    pub api_sans: Vec<String>,
    /// The DNS domain of Services and pods. It cannot change after the cluster is created. Default: `cluster.local`.
    #[serde(default = "Kubernetes::default_domain", skip_serializing_if = "Kubernetes::is_default_domain")]
    pub cluster_domain: String,
    /// Feature gates for the control plane, the kubelets and kube-proxy. Each is a name with `true` or `false`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub feature_gates: BTreeMap<String, bool>,
    /// Additional flags for each component. Each is a name with one value, or with a list of values to repeat the flag.
    pub extra_args: ExtraArgs,
    /// Whether a list flag in `extraArgs`, such as `enable-admission-plugins`, adds to keelyard's own list. With
    /// `false`, it replaces that list. Default: the last applied value if the cluster already has such a flag,
    /// otherwise `true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merge_list_flags: Option<bool>,
    /// Files to copy to the control-plane nodes and mount in the control plane's pods.
    pub extra_files: Vec<ExtraFile>,
    /// Audit logging: `true` to use keelyard's audit policy, or the path of your own policy file. Default: `false`.
    pub audit: Audit,
    /// Whether Secrets are encrypted at rest in etcd. An [adopted](adopt.md#encryption-at-rest) cluster keeps the
    /// encryption configuration that it has. Default: `true` for a new cluster, otherwise the last applied value.
    #[serde(default = "Kubernetes::encrypts_by_default", skip_serializing_if = "Kubernetes::is_default_encryption")]
    pub encrypt_secrets: bool,
    /// Lets users sign in through an OpenID Connect provider.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oidc: Option<Oidc>,
    /// Mirrors, CAs and credentials for image pulls. The key is a registry's host (`docker.io`,
    /// `registry.example.com:5000`), or `*` for every registry that has no entry of its own.
    pub registries: BTreeMap<String, Registry>,
    /// The HTTP proxy that the nodes use for outbound connections. See [pools.md](pools.md#an-http-proxy).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy: Option<HttpProxySpec>,
    /// Whether to apply the CIS benchmark settings that [security.md](security.md#the-cis-benchmark) lists. Changing it
    /// restarts the control plane and every kubelet. Default: `true` for a new cluster, otherwise the last applied
    /// value.
    #[serde(default)]
    pub hardening: bool,
    /// Whether nodes reserve memory and CPU for the system, and the control plane's pods have memory requests. Changing
    /// it restarts the control plane and every kubelet. Default: `true` for a new cluster, otherwise the last applied
    /// value.
    #[serde(default)]
    pub reserve_resources: bool,
    /// How many seconds an API server keeps serving after it is told to stop, so that load balancers can take it out
    /// first. Changing it restarts the API servers. Default: `20` for a new cluster on AWS or GCE with several
    /// control-plane nodes, `2` for any other new cluster, otherwise the last applied value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_shutdown_seconds: Option<u32>,
}

/// The key in [`Kubernetes::registries`] for every registry that has no entry of its own.
pub const ANY_REGISTRY: &str = "*";

impl Kubernetes {
    const DEFAULT_DOMAIN: &str = "cluster.local";

    pub(crate) fn default_domain() -> String {
        Self::DEFAULT_DOMAIN.to_owned()
    }

    fn is_default_domain(domain: &str) -> bool {
        domain == Self::DEFAULT_DOMAIN
    }

    /// The full DNS name of the `kubernetes` Service.
    pub fn api_service_name(&self) -> String {
        format!("kubernetes.default.svc.{}", self.cluster_domain)
    }

    /// The issuer of service-account tokens in a cluster without IRSA, and the API's audience in every cluster.
    pub fn default_issuer(&self) -> String {
        format!("https://{}", self.api_service_name())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mirrors {
    /// The URL of a server that mirrors the release files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<String>,
    /// A registry that mirrors the images, as `host[:port][/path]` or as a URL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub images: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExtraArgs {
    /// Flags of kube-apiserver.
    pub api_server: Flags,
    /// Flags of kube-controller-manager.
    pub controller_manager: Flags,
    /// Flags of kube-scheduler.
    pub scheduler: Flags,
    /// Flags of every kubelet.
    pub kubelet: Flags,
    /// Flags of etcd.
    pub etcd: Flags,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExtraFile {
    /// The absolute path of the file on the nodes and in the pods.
    pub path: PathBuf,
    /// The file to copy, on the machine where keelyard runs.
    pub from: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Oidc {
    /// The issuer's `https://` URL.
    pub issuer: String,
    /// The client ID that tokens must be issued for.
    pub client_id: String,
    /// The claim that holds the user's name. Default: `sub`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username_claim: Option<String>,
    /// The claim that holds the user's groups.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups_claim: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Registry {
    /// The URL of a mirror to pull from instead of the registry. The scheme defaults to `https://`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirror: Option<String>,
    /// A local PEM file with the CA certificate to trust.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<PathBuf>,
    /// A local file with the credentials: one line `user:password`, or the `config.json` that `docker login` writes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials_file: Option<PathBuf>,
}
