//! The HTTP proxy for the nodes' outbound connections.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpProxySpec {
    /// The proxy's URL for `http://` requests. A `user:password@` in the URL is stored as a secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<String>,
    /// The proxy's URL for `https://` requests, such as image pulls. It usually starts with `http://` too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub https: Option<String>,
    /// Host names, domains, addresses and ranges to reach without the proxy. keelyard adds the cluster's own.
    #[serde(default)]
    pub no_proxy: Vec<String>,
    /// A local file with one line `user:password`, which keeps the proxy's credentials out of the spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials_file: Option<PathBuf>,
    /// Clouds only. Whether a machine also needs the proxy during its first boot, which puts the proxy's address in its
    /// user data. Default: `true` for a cluster that is created with a proxy, otherwise the last applied value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at_first_boot: Option<bool>,
    /// The logins that were removed from the two URLs. Only a spec that was read from a file has them.
    #[serde(skip)]
    pub logins: ProxyLogins,
}

/// The proxy's logins, each as `user:password` in URL encoding.
///
/// They are not part of the spec that is stored, shown or compared.
#[derive(Clone, Default)]
pub struct ProxyLogins {
    pub http: Option<String>,
    pub https: Option<String>,
}

impl PartialEq for ProxyLogins {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for ProxyLogins {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ProxyLogins")
    }
}
