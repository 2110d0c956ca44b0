//! Lets a machine that keelyard does not manage join with stock `kubeadm join`.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use keelyard_kube::{Kind, ListScope};
use keelyard_protocol::Phase;
use serde::Serialize;
use serde_json::{Value, json};

use crate::credentials::BOOTSTRAPPERS;
use crate::{Cluster, refuse};

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinToken {
    /// The API's `host:port`.
    pub endpoint: String,
    pub token: String,
    /// The hash of the CA's public key, as `sha256:…`.
    pub ca_cert_hash: String,
    pub expires: Timestamp,
}

impl JoinToken {
    pub fn command(&self) -> String {
        let Self { endpoint, token, ca_cert_hash, .. } = self;
        format!("kubeadm join {endpoint} --token {token} --discovery-token-ca-cert-hash {ca_cert_hash}")
    }
}

impl Cluster {
    /// Creates a bootstrap token that is valid for `ttl`, and returns once `kubeadm join` can use it.
    pub async fn token(mut self, ttl: Duration) -> Result<JoinToken> {
        let Some(expires) = SignedDuration::try_from(ttl).ok().and_then(|ttl| Timestamp::now().checked_add(ttl).ok())
        else {
            refuse!("the token's lifetime is too long");
        };
        let expires = Timestamp::from_second(expires.as_second())?;
        if self.provider.infrastructure().is_some() {
            refuse!("on a cloud, the firewall and the cloud's controller know only the pools' machines; add a pool");
        }
        let keys = self.keys().await?;
        let api = self.connect(&keys).await?;
        if !self.record.allows_unmanaged_nodes {
            self.allow_unmanaged_nodes().await?;
        }
        if self.spec().firewall.enabled && !self.spec().firewall.allow_all_in_cluster_traffic {
            self.tools
                .warn("run `keelyard apply` after the join: until then the firewall shuts out the new node's pods");
        }

        let token = keelyard_pki::random::bootstrap_token()?;
        let (id, secret) = token.split_once('.').context("a token has two parts")?;
        api.create(&json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": "bootstrap.kubernetes.io/token",
            "metadata": {"name": format!("bootstrap-token-{id}"), "namespace": "kube-system"},
            "stringData": {
                "token-id": id,
                "token-secret": secret,
                "expiration": expires,
                "usage-bootstrap-authentication": "true",
                "usage-bootstrap-signing": "true",
                "auth-extra-groups": BOOTSTRAPPERS,
            },
        }))
        .await?;
        let scope = ListScope::namespace("kube-public").named("cluster-info");
        let key = format!("jws-kubeconfig-{id}");
        let is_signed = |found: &[Value]| match found.first() {
            Some(info) if info["data"][&key].is_string() => Ok(()),
            Some(_) => Err("the controller-manager has not signed it".to_owned()),
            None => Err(format!("there is none; run the phase {}", Phase::BootstrapToken)),
        };
        api.wait_for(&Kind::CONFIG_MAP, &scope, Duration::from_secs(60), "the token in cluster-info", is_signed)
            .await?;
        let ca_cert_hash = keys.cluster.signer.certificate()?.public_key_hash();
        Ok(JoinToken { endpoint: self.endpoint(&keys).await?, token: token.clone(), ca_cert_hash, expires })
    }
}
