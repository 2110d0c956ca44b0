//! Approves and signs the workers' CertificateSigningRequests, on a control-plane node.
//!
//! Only the key and the usage are taken from a request. The name and the address are those of the authenticated sender.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use keelyard_kube::object::{condition, items, text};
use keelyard_kube::{Api, Kind, ListScope, StatusError};
use keelyard_pki::{Authority, CertificateProfile, SigningRequest};
use keelyard_protocol::renewal;
use serde_json::{Value, json};

use super::control_plane::{CLUSTER_CA, read_authority};
use super::coordination;
use super::job::{JobOutcome, connect};
use crate::services::etcd_members;

pub const CLIENT_AUTH: &str = "client auth";
pub const SERVER_AUTH: &str = "server auth";

pub async fn process_requests(lifetime: Duration) -> Result<JobOutcome> {
    let authority = read_authority(CLUSTER_CA)?;
    // A narrower role would protect nothing from a process that holds the CA's key.
    let own =
        CertificateProfile::client("keelyard:maintenance", &["system:masters"]).with_lifetime(Duration::from_hours(1));
    let api = connect(&authority.issue(&own, Timestamp::now())?)?.with_retry_timeout(Duration::ZERO);
    let scope = ListScope::all().field("spec.signerName", renewal::SIGNER_NAME);
    let mut pending = api.list(&Kind::CERTIFICATE_SIGNING_REQUEST, &scope).await?;
    pending.retain(is_pending);
    if pending.is_empty() {
        return Ok(JobOutcome::NothingDue);
    }

    let processes_queue = !coordination::is_paused() && leads_etcd().await;
    let mut lines = BTreeSet::new();
    for request in choose(&pending, processes_queue) {
        match process_request(&api, &authority, request, lifetime).await {
            Ok(line) => {
                lines.insert(line);
            }
            // Another control-plane node was faster.
            Err(error) if StatusError::has_code(&error, 409) => {}
            Err(error) => return Err(error),
        }
    }
    if lines.is_empty() {
        return Ok(JobOutcome::NothingDue);
    }
    Ok(JobOutcome::Done(Vec::from_iter(lines).join("\n")))
}

async fn leads_etcd() -> bool {
    let Ok(client) = etcd_members::client() else { return false };
    client.status(client.endpoint()).await.is_ok_and(|status| status.is_leader())
}

fn is_pending(request: &Value) -> bool {
    let is_refused = ["Denied", "Failed"].iter().any(|kind| condition(request, kind).is_some());
    !is_refused && request["status"]["certificate"].is_null()
}

fn sender(request: &Value) -> &str {
    text(&request["spec"]["username"])
}

/// The urgent requests and, if this node serves the queue, those of the worker that has waited longest.
///
/// A worker restarts its kubelet once it has its certificates, and the workers must not all do that at once.
fn choose(pending: &[Value], processes_queue: bool) -> Vec<&Value> {
    let oldest = pending.iter().min_by_key(|request| text(&request["metadata"]["creationTimestamp"]));
    let next_sender = if processes_queue { oldest.map(sender) } else { None };
    let is_urgent = |request: &Value| request["metadata"]["annotations"][renewal::URGENT_ANNOTATION] == "true";
    pending.iter().filter(|request| is_urgent(request) || Some(sender(request)) == next_sender).collect()
}

/// The subject and key that a valid request gets a certificate for.
struct ValidatedRequest<'a> {
    node: &'a str,
    address: Ipv4Addr,
    key: SigningRequest,
    profile: CertificateProfile,
}

/// Validates a request. The error is the reason for denying it.
fn validate_request(request: &Value) -> Result<ValidatedRequest<'_>, String> {
    let spec = &request["spec"];
    let groups: Vec<_> = items(&spec["groups"]).iter().map(text).collect();
    let worker =
        renewal::worker_of(sender(request), &groups).ok_or("it was not sent with a worker's renewal certificate")?;
    let asks_for = |usage: &str| items(&spec["usages"]).iter().any(|asked| asked == usage);
    let profile = match (asks_for(SERVER_AUTH), asks_for(CLIENT_AUTH)) {
        (true, false) => worker.serving_profile(),
        (false, true) => worker.client_profile(),
        _ => return Err(format!("it must ask for either `{SERVER_AUTH}` or `{CLIENT_AUTH}`")),
    };
    let pem = BASE64_STANDARD.decode(text(&spec["request"])).unwrap_or_default();
    let key = SigningRequest::from_pem(&String::from_utf8_lossy(&pem)).map_err(|error| error.to_string())?;
    Ok(ValidatedRequest { node: worker.name, address: worker.address, key, profile })
}

/// Signs or denies a request, and returns a line for the log.
async fn process_request(api: &Api, authority: &Authority, request: &Value, lifetime: Duration) -> Result<String> {
    let validated = match validate_request(request) {
        Ok(validated) => validated,
        Err(reason) => return deny(api, request, &reason).await,
    };
    // A machine that has left must get nothing for the one that has taken its name.
    let node: Option<keelyard_kube::Node> = api.get_typed("", validated.node).await?;
    if node.as_ref().and_then(keelyard_kube::node::internal_address) != Some(validated.address) {
        return deny(api, request, &format!("the cluster has no Node {} at {}", validated.node, validated.address))
            .await;
    }
    let certificate =
        authority.issue_for(&validated.key, &validated.profile.with_lifetime(lifetime), Timestamp::now())?;
    let approved = match condition(request, "Approved") {
        Some(_) => request.clone(),
        None => set_approval(api, request, "Approved", "it is for the sender's own Node").await?,
    };
    set_status(api, &approved, "status", json!({"certificate": BASE64_STANDARD.encode(certificate)})).await?;
    Ok(format!("signed for {}", validated.node))
}

async fn deny(api: &Api, request: &Value, reason: &str) -> Result<String> {
    // Somebody may have approved it by hand, and then it can only fail.
    if let Some(approval) = condition(request, "Approved") {
        set_status(api, request, "status", json!({"conditions": [approval, csr_condition("Failed", reason)]})).await?;
    } else {
        set_approval(api, request, "Denied", reason).await?;
    }
    Ok(format!("denied a request from {:?}: {reason}", sender(request)))
}

async fn set_approval(api: &Api, request: &Value, kind: &str, message: &str) -> Result<Value> {
    set_status(api, request, "approval", json!({"conditions": [csr_condition(kind, message)]})).await
}

fn csr_condition(kind: &str, message: &str) -> Value {
    json!({"type": kind, "status": "True", "reason": "KeelyardRenewal", "message": message})
}

/// Patches the request's status. It fails with code 409 if the request has changed since it was read.
async fn set_status(api: &Api, request: &Value, subresource: &str, status: Value) -> Result<Value> {
    let patch = json!({"metadata": {"resourceVersion": request["metadata"]["resourceVersion"]}, "status": status});
    api.merge_patch_subresource(request, subresource, &patch).await
}

#[cfg(test)]
mod tests {
    use keelyard_protocol::identity::NodeIdentity;

    use super::*;

    fn worker(name: &str) -> NodeIdentity<'_> {
        NodeIdentity { name, address: [192, 0, 2, 7].into() }
    }

    /// Returns a request whose subject names another node.
    fn request(from: &CertificateProfile, usages: &[&str]) -> Value {
        let pem = SigningRequest::create_pem(&SigningRequest::generate_key().unwrap(), "system:node:another").unwrap();
        let request = BASE64_STANDARD.encode(pem);
        json!({"spec": {"username": from.common_name, "groups": from.organizations, "usages": usages, "request": request}})
    }

    #[test]
    fn a_worker_gets_only_its_own_name_and_address_and_nobody_else_gets_anything() {
        let own = renewal::profile(worker("a"));
        let granted = |from: &CertificateProfile, usages: &[&str]| {
            validate_request(&request(from, usages)).ok().map(|validated| validated.profile)
        };
        assert_eq!(granted(&own, &[SERVER_AUTH]), Some(worker("a").serving_profile()));
        assert_eq!(granted(&own, &[CLIENT_AUTH]), Some(worker("a").client_profile()));
        assert_eq!(granted(&own, &[CLIENT_AUTH, SERVER_AUTH]), None);
        assert_eq!(granted(&worker("a").client_profile(), &[CLIENT_AUTH]), None);
        assert_eq!(granted(&CertificateProfile::client(own.common_name, &[renewal::GROUP]), &[CLIENT_AUTH]), None);
    }

    #[test]
    fn workers_are_served_one_at_a_time_unless_they_cannot_wait() {
        let pending = [("b", 2, false), ("a", 1, false), ("c", 3, true), ("a", 4, false)].map(|(user, day, is_urgent)| {
            let annotations = json!({(renewal::URGENT_ANNOTATION): is_urgent.to_string()});
            let created = format!("2026-01-0{day}T00:00:00Z");
            json!({"metadata": {"creationTimestamp": created, "annotations": annotations}, "spec": {"username": user}})
        });
        let served = |processes_queue| Vec::from_iter(choose(&pending, processes_queue).into_iter().map(sender));
        assert_eq!(served(true), ["a", "c", "a"]);
        assert_eq!(served(false), ["c"]);
    }
}
