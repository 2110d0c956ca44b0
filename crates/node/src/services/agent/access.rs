//! How the agent reaches the API: with a pod's token, or with kubelet's certificate when it is a service.

use std::time::Duration;

use anyhow::Result;
use keelyard_kube::{Api, ClientCredentials};
use keelyard_model::node_files::paths;
use keelyard_pki::KeyPair;
use keelyard_poll::Poller;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::errors::ErrorLog;

pub enum ApiAccess {
    /// `proxy` is the node's API proxy, as `host:port`. Where nothing listens there, the `kubernetes` Service is used.
    Pod { proxy: Option<String> },
    /// Kubelet's certificate may impersonate `user`, the agent's ServiceAccount.
    Service { proxy: String, user: String },
}

impl ApiAccess {
    pub(super) async fn connect(&self) -> Result<Api> {
        match self {
            Self::Pod { proxy } => in_cluster(proxy.as_deref()).await,
            Self::Service { proxy, user } => {
                let api = Api::impersonating(proxy, user, kubelets_credentials)?;
                await_access(&api).await;
                Ok(api)
            }
        }
    }
}

async fn in_cluster(proxy: Option<&str>) -> Result<Api> {
    if let Some(proxy) = proxy
        && !matches!(timeout(Duration::from_secs(1), TcpStream::connect(proxy)).await, Ok(Ok(_)))
    {
        eprintln!("nothing listens on {proxy}: using the kubernetes Service");
        return Api::in_cluster(None);
    }
    Api::in_cluster(proxy)
}

fn kubelets_credentials() -> Result<ClientCredentials> {
    let pair = KeyPair::from_combined(&fs_err::read_to_string(paths::KUBELET_CLIENT)?)?;
    Ok(ClientCredentials { ca_pem: fs_err::read_to_string(paths::CA)?, cert_pem: pair.cert, key_pem: pair.key })
}

/// On a new cluster, the service starts before the certificates, the API server and its role binding exist. One request
/// waits for them here, so that the agent's watches do not all retry meanwhile.
async fn await_access(api: &Api) {
    let api = api.with_retry_timeout(Duration::ZERO);
    let mut poller = Poller::proportional(30, Duration::from_millis(100), Duration::from_secs(1));
    let mut errors = ErrorLog::default();
    while errors.record(api.get_raw("/version").await).is_none() {
        poller.wait().await;
    }
    eprintln!("connected to the API");
}
