//! Connections to the Kubernetes API for keelyard, and kubeconfigs for users.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::FutureExt;
use jiff::SignedDuration;
use keelyard_kube::{Api, ApiClientConfig};
use keelyard_model::ports;
use keelyard_pki::{CertificateProfile, Kubeconfig};
use keelyard_provider::{Machine, MachineProvider, NodeEndpoint, PortForward};

use crate::credentials::{CLUSTER_ADMINS, SYSTEM_MASTERS};
use crate::keys::Keys;

/// An API client that connects through a port forward to a node. The API therefore needs no open port, and a connection
/// through the node's API proxy survives the loss of any one API server.
pub struct ApiConnection {
    api: Api,
    _forward: PortForward,
}

impl Deref for ApiConnection {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl ApiConnection {
    /// Connects through the node's API proxy. The API need not be up yet.
    pub async fn open(machine: &dyn Machine, keys: &Keys) -> Result<Self> {
        Self::through(machine, ports::API_PROXY.port, keys).await
    }

    /// Connects to the node's own API server, which accepts keelyard's requests some time before it reports ready.
    pub async fn direct(machine: &dyn Machine, keys: &Keys) -> Result<Self> {
        Self::through(machine, ports::API_SERVER.port, keys).await
    }

    /// Connects to the node's own API server, and fails unless that server is ready.
    pub async fn to_own_api_server(machine: &dyn Machine, keys: &Keys) -> Result<Self> {
        Self::if_ready(machine, ports::API_PROXY_OWN.port, keys, Duration::from_secs(3)).await
    }

    async fn if_ready(machine: &dyn Machine, port: u16, keys: &Keys, timeout: Duration) -> Result<Self> {
        let connection = Self::through(machine, port, keys).await?;
        let reply =
            tokio::time::timeout(timeout, connection.with_retry_timeout(Duration::ZERO).get_raw("/readyz")).await;
        reply.unwrap_or_else(|_| Err(anyhow!("no API server is ready")))?;
        Ok(connection)
    }

    async fn through(machine: &dyn Machine, port: u16, keys: &Keys) -> Result<Self> {
        let forward = machine.forward(port).await?;
        // The certificate is in `system:masters` because it must work before any RBAC exists.
        // It is never stored, and is valid only for as long as the longest roll may take.
        let profile = CertificateProfile {
            lifetime: SignedDuration::from_hours(72),
            ..CertificateProfile::client("keelyard", &[SYSTEM_MASTERS])
        };
        let client = keys.cluster.issue(&profile)?;
        let api = Api::new(ApiClientConfig {
            server: &format!("https://{}", forward.address),
            ca_pem: &keys.cluster.bundle(),
            cert_pem: &client.cert,
            key_pem: &client.key,
            tls_server_name: Some("kubernetes"),
        })?;
        Ok(Self { api, _forward: forward })
    }

    /// Connects through the first of these machines that leads to a ready API server.
    pub async fn to_any(machines: impl IntoIterator<Item = Arc<dyn Machine>>, keys: &Keys) -> Result<Self> {
        Self::to_first_ready(machines, ports::API_PROXY.port, keys).await
    }

    /// Like [`Self::to_any`], for an adopted cluster whose nodes may have no proxy yet.
    pub async fn to_any_directly(machines: impl IntoIterator<Item = Arc<dyn Machine>>, keys: &Keys) -> Result<Self> {
        Self::to_first_ready(machines, ports::API_SERVER.port, keys).await
    }

    async fn to_first_ready(
        machines: impl IntoIterator<Item = Arc<dyn Machine>>,
        port: u16,
        keys: &Keys,
    ) -> Result<Self> {
        let attempt =
            async |machine: Arc<dyn Machine>| Self::if_ready(&*machine, port, keys, Duration::from_secs(10)).await;
        let attempts: Vec<_> = machines.into_iter().map(|machine| attempt(machine).boxed_local()).collect();
        anyhow::ensure!(!attempts.is_empty(), "no control-plane node is running");
        Ok(futures::future::select_ok(attempts).await.context("the Kubernetes API does not answer")?.0)
    }
}

/// A user whose kubeconfig has only the permissions that RBAC grants to this name and these groups.
#[derive(Clone, Debug)]
pub struct KubeconfigUser {
    pub user: String,
    pub groups: Vec<String>,
    pub ttl: Duration,
}

/// The `host:port` at which users reach this node's API server.
pub fn endpoint(provider: &dyn MachineProvider, place: &NodeEndpoint) -> String {
    with_port(&provider.api_endpoint(place).unwrap_or_else(|| place.address.to_string()))
}

/// Adds the API's port to a host that has none.
pub fn with_port(host: &str) -> String {
    if host.contains(':') { host.to_owned() } else { format!("{host}:{}", ports::API_SERVER.port) }
}

/// The names that this node's API server needs in its certificate for users to reach it.
pub fn api_names(provider: &dyn MachineProvider, place: &NodeEndpoint) -> Vec<String> {
    let endpoint = endpoint(provider, place);
    let host = endpoint.rsplit_once(':').map_or(endpoint.as_str(), |(host, _)| host);
    [vec![host.to_owned()], provider.extra_api_names(place)].concat()
}

/// Issues a kubeconfig for the teammate or, without one, for an administrator.
pub fn kubeconfig(cluster: &str, endpoint: &str, keys: &Keys, teammate: Option<&KubeconfigUser>) -> Result<Kubeconfig> {
    let profile = match teammate {
        None => CertificateProfile::client("kubernetes-admin", &[CLUSTER_ADMINS]),
        Some(KubeconfigUser { user, groups, ttl }) => CertificateProfile {
            organizations: groups.clone(),
            lifetime: (*ttl).try_into()?,
            ..CertificateProfile::client(user, &[])
        },
    };
    let entry = format!("{}@{cluster}", teammate.map_or("admin", |teammate| &teammate.user));
    let server = format!("https://{endpoint}");
    let client = keys.cluster.issue(&profile)?;
    let file = Kubeconfig::embedded(cluster, &server, &keys.cluster.bundle(), &entry, client);
    Ok(Kubeconfig { context: entry, ..file })
}
