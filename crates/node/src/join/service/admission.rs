//! Authenticates a join request, registers the worker's Node and issues its certificates.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use keelyard_kube::{Api, ApiClientConfig};
use keelyard_pki::{CertificateProfile, SigningRequest};
use keelyard_protocol::identity::{self, NodeIdentity};
use keelyard_protocol::renewal;
use keelyard_spec::Certificates;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::JoinService;
use super::record::{self, JoinRecord, RangeRules};
use crate::join::proof::{ScalingGroup, VerifiedInstance};
use crate::join::{JoinClaim, JoinError, JoinOffer, JoinRequest, JoinResponse, PoolOffer, require, sha256};

/// How far a claim's timestamp may differ from this machine's clock.
const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_mins(5);
/// The time to verify an instance's identity, including the wait for a free slot.
const VERIFY_TIMEOUT: Duration = Duration::from_secs(30);
const REGISTER_TIMEOUT: Duration = Duration::from_secs(45);

impl JoinService {
    pub(super) async fn admit(
        &self,
        JoinRequest { claim, proof }: &JoinRequest,
        offer: &JoinOffer,
        pool: &str,
        pool_offer: &PoolOffer,
    ) -> Result<JoinResponse, JoinError> {
        let now = Timestamp::now();
        require!(
            now.duration_since(claim.made_at).abs() <= CLOCK_TOLERANCE,
            "the request was made at {}, and now it is {now}: it is stale, or a clock is wrong",
            claim.made_at
        );
        let read = |pem| SigningRequest::from_pem(pem).map_err(|error| JoinError::Denied(error.to_string()));
        let client = read(&claim.client_request)?;
        let serving = read(&claim.serving_request)?;

        let cluster_id = &self.config.cluster_id;
        let verified = timeout(VERIFY_TIMEOUT, async {
            let _slot = self.verification_slots.acquire().await?;
            let group =
                ScalingGroup { cluster_id, pool, name: &pool_offer.group, extra_names: &pool_offer.extra_groups };
            self.proof.verify(proof, &claim.binding(cluster_id, pool), group).await
        });
        let instance = verified.await.context("the cloud has not confirmed the proof in time")??;
        let VerifiedInstance { name, address, .. } = &instance;
        for requested in [&client.common_name, &serving.common_name] {
            require!(
                *requested == identity::user(name),
                "{name} requested a certificate for another node, {requested:?}"
            );
        }

        let keys = sha256(&[client.public_key(), serving.public_key()].concat());
        let join_record = JoinRecord::new(&instance.id, keys, claim.made_at);
        let api = self.api(offer)?;
        let node = node_object(&instance, claim, pool_offer);
        let rules = RangeRules {
            reserved: &offer.reserved_ranges,
            large: pool_offer.large_ranges,
            has_two_allocators: offer.pools.values().any(|pool| pool.large_ranges.is_some()),
        };
        let registered = timeout(REGISTER_TIMEOUT, record::register(&api, node, &join_record, rules));
        let pod_range = registered.await.with_context(|| format!("cannot register {name} in time"))??;

        let identity = NodeIdentity { name, address: *address };
        let certificates: Option<Certificates> = serde_json::from_value(pool_offer.setup["certificates"].clone())?;
        let Certificates { auto_renew, lifetime } = certificates.unwrap_or_default();
        let issue = |request, profile: CertificateProfile| offer.signer.issue_for(request, &profile, now);
        let grant = JoinResponse {
            client_certificate: issue(&client, identity.client_profile().with_lifetime(lifetime.duration()))?,
            serving_certificate: issue(&serving, identity.serving_profile().with_lifetime(lifetime.duration()))?,
            renewal_certificate: auto_renew.then(|| issue(&client, renewal::profile(identity))).transpose()?,
            name: name.clone(),
            address: *address,
            provider_id: instance.provider_id.clone(),
            pod_range,
            signer: offer.signer.cert.clone(),
            cluster_name: offer.cluster_name.clone(),
            trust: offer.trust.clone(),
            chain: offer.chain.clone(),
            binary_digest: pool_offer.node_binary.clone(),
            setup: pool_offer.setup.clone(),
        };
        eprintln!("admitted {name} at {address} to the pool {pool}, with the pod range {pod_range}");
        Ok(grant)
    }

    /// Connects as `system:masters`. A narrower role would protect nothing from a process that holds the CA's key, and
    /// could be missing when it is needed.
    fn api(&self, offer: &JoinOffer) -> Result<Api> {
        let profile = CertificateProfile::client("keelyard:join-service", &["system:masters"]);
        let profile = CertificateProfile { lifetime: SignedDuration::from_mins(10), ..profile };
        let pair = offer.signer.issue(&profile, Timestamp::now())?;
        let api = Api::new(ApiClientConfig {
            server: &self.config.api_server,
            ca_pem: &offer.trust,
            cert_pem: &pair.cert,
            key_pem: &pair.key,
            tls_server_name: Some("kubernetes"),
        });
        Ok(api?.with_retry_timeout(Duration::from_secs(10)))
    }
}

fn node_object(instance: &VerifiedInstance, claim: &JoinClaim, pool_offer: &PoolOffer) -> Value {
    let identity = NodeIdentity { name: &instance.name, address: instance.address };
    let mut node = identity.bare_node(pool_offer.arch, claim.cpus, claim.memory_bytes);
    for part in ["labels", "annotations"] {
        for (key, value) in pool_offer.labels_and_taints["metadata"][part].as_object().into_iter().flatten() {
            node["metadata"][part][key] = value.clone();
        }
    }
    node["spec"] =
        json!({"providerID": instance.provider_id, "taints": pool_offer.labels_and_taints["spec"]["taints"]});
    node
}
