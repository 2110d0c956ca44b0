//! The cluster's HTTP proxy, as the environment variables that programs read.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use keelyard_spec::{Kubernetes, ProviderSpec, ProxyLogins, Spec};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const METADATA_ADDRESS: &str = "169.254.169.254";
const GCE_METADATA_NAME: &str = "metadata.google.internal";

const PRIVATE_RANGES: [Ipv4Net; 4] = [
    Ipv4Net::new_assert(Ipv4Addr::new(10, 0, 0, 0), 8),
    Ipv4Net::new_assert(Ipv4Addr::new(100, 64, 0, 0), 10),
    Ipv4Net::new_assert(Ipv4Addr::new(172, 16, 0, 0), 12),
    Ipv4Net::new_assert(Ipv4Addr::new(192, 168, 0, 0), 16),
];

/// The proxy's environment variables. This type has no `Debug`, since its URLs may hold a password.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProxyEnvironment {
    http: Option<String>,
    https: Option<String>,
    no_proxy: Vec<String>,
}

impl ProxyEnvironment {
    /// The spec's proxy without a login. The cluster's own names and ranges are reached directly.
    pub fn of(spec: &Spec) -> Option<Self> {
        let proxy = spec.kubernetes.proxy.as_ref()?;
        let network = &spec.network;
        let names = ["localhost", "127.0.0.1", ".svc", &format!(".{}", spec.kubernetes.cluster_domain)];
        let environment = Self { http: proxy.http.clone(), https: proxy.https.clone(), no_proxy: Vec::new() };
        let environment = environment
            .except(&proxy.no_proxy)
            .except(names)
            .except([network.pod_cidr, network.service_cidr])
            .except(network.node_cidr)
            .except(spec.api_vip());
        Some(match &spec.provider {
            ProviderSpec::Gce(gce) => environment.except([gce.metadata_address]).except([GCE_METADATA_NAME]),
            ProviderSpec::Local(_) | ProviderSpec::Hosts(_) => environment,
            _ => environment.except([METADATA_ADDRESS]),
        })
    }

    /// Adds destinations that are reached directly.
    pub fn except(mut self, destinations: impl IntoIterator<Item = impl ToString>) -> Self {
        for destination in destinations.into_iter().map(|destination| destination.to_string()) {
            if !self.no_proxy.contains(&destination) {
                self.no_proxy.push(destination);
            }
        }
        self
    }

    /// Each login must be percent-encoded.
    pub fn with_logins(mut self, logins: &ProxyLogins) -> Self {
        for (url, login) in [(&mut self.http, &logins.http), (&mut self.https, &logins.https)] {
            if let (Some(url), Some(login)) = (url, login) {
                *url = url.replacen("://", &format!("://{login}@"), 1);
            }
        }
        self
    }

    /// The environment for the API server, which must reach every node directly.
    ///
    /// A login would show in its mirror pod, so it gets a proxy with a login only if it must reach an OIDC issuer.
    pub fn for_api_server(self, kubernetes: &Kubernetes, nodes: impl Iterator<Item = Ipv4Addr>) -> Option<Self> {
        let has_login = [&self.http, &self.https].into_iter().flatten().any(|url| url.contains('@'));
        let flags = &kubernetes.extra_args.api_server;
        let has_issuer_flag = ["oidc-issuer-url", "authentication-config"].iter().any(|flag| flags.contains_key(*flag));
        if has_login && kubernetes.oidc.is_none() && !has_issuer_flag {
            return None;
        }
        let ranges: BTreeSet<Ipv4Net> = nodes.map(surrounding_range).collect();
        Some(self.except(ranges))
    }

    /// Each variable in upper and in lower case, since programs disagree about which they read.
    pub fn variables(&self) -> Vec<(String, String)> {
        let no_proxy = Some(self.no_proxy.join(","));
        let mut variables = Vec::new();
        for (name, value) in [("HTTP_PROXY", &self.http), ("HTTPS_PROXY", &self.https), ("NO_PROXY", &no_proxy)] {
            if let Some(value) = value {
                variables.push((name.to_owned(), value.clone()));
                variables.push((name.to_ascii_lowercase(), value.clone()));
            }
        }
        variables
    }

    /// The variables as lines of `NAME=value`. No value has a character that systemd or a shell would interpret.
    pub fn to_lines(&self) -> String {
        self.variables().iter().map(|(name, value)| format!("{name}={value}\n")).collect()
    }

    /// The variables as items of a container's `env`.
    pub fn to_container_env(&self) -> Vec<Value> {
        self.variables().into_iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
    }
}

/// A range is used because a list of single addresses would restart every API server whenever a node is added.
fn surrounding_range(address: Ipv4Addr) -> Ipv4Net {
    let private = PRIVATE_RANGES.into_iter().find(|range| range.contains(&address));
    private.unwrap_or(Ipv4Net::new_assert(address, 24).trunc())
}
