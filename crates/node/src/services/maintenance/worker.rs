//! Renews a worker's certificates, by asking the control plane to sign them.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use keelyard_kube::object::{condition, name, text};
use keelyard_kube::{Api, Kind, ListScope};
use keelyard_model::node_files::paths;
use keelyard_pki::{Certificate, KeyPair, RenewalUrgency, SigningRequest};
use keelyard_protocol::{identity, renewal};
use serde_json::{Value, json};

use super::certificate_files::CertificateFile;
use super::config::Config;
use super::job::{JobOutcome, connect};
use super::restart;
use super::signer::{CLIENT_AUTH, SERVER_AUTH};
use super::state::RenewalState;
use crate::machine::disk::Disk;
use crate::machine::gate::{Gate, Permit};
use crate::machine::node_lock;
use crate::services::certificate_expiry;

/// After this long, the worker sends a new request.
const SIGNING_TIMEOUT: Duration = Duration::from_hours(1);
/// The control plane may be booting too.
const API_RETRIES_FOR: Duration = Duration::from_mins(5);

pub async fn renew(config: &Config, lifetime: Duration) -> Result<JobOutcome> {
    let permit = Permit::for_task();
    if RenewalState::read().has_restarts() {
        let _lock = node_lock::acquire()?;
        restart::perform_pending(permit, config).await?;
    }
    let files = [CertificateFile::kubelet_serving(), CertificateFile::KubeletClient];
    let mut urgency = RenewalUrgency::NotDue;
    for installed in files.iter().filter_map(CertificateFile::read) {
        let ca = Certificate::from_pem(&fs_err::read_to_string(paths::CA)?)?;
        urgency = urgency.max(installed.urgency(lifetime, &ca, Timestamp::now()));
    }
    if urgency == RenewalUrgency::NotDue {
        return Ok(JobOutcome::NothingDue);
    }

    let is_urgent = urgency > RenewalUrgency::Due;
    let pairs = match obtain(&config.node, is_urgent, SIGNING_TIMEOUT.min(lifetime / 4)).await {
        Ok(pairs) => pairs,
        // The control plane serves one worker at a time, so a long wait is not a failure yet.
        Err(error) if !is_urgent => return Ok(JobOutcome::Postponed(format!("{error:#}"))),
        Err(error) => return Err(error),
    };
    let _lock = node_lock::acquire()?;
    // keelyard may have rotated the CAs during the wait.
    let trusted = Certificate::bundle_from_pem(&fs_err::read_to_string(paths::CA)?)?;
    for pair in &pairs {
        require_usable(pair, &trusted, lifetime, Timestamp::now())?;
    }
    RenewalState::update(|state| state.must_restart_kubelet = true)?;
    let mut disk = Disk::open(Gate::Open)?;
    for (file, pair) in files.iter().zip(pairs) {
        file.replace(&mut disk, pair)?;
    }
    certificate_expiry::publish(permit);
    restart::perform_pending(permit, config).await?;
    Ok(JobOutcome::Done("renewed this node's certificates".to_owned()))
}

/// Returns kubelet's serving certificate, and then its client certificate.
async fn obtain(node: &str, is_urgent: bool, timeout: Duration) -> Result<[KeyPair; 2]> {
    let own = KeyPair {
        cert: fs_err::read_to_string(paths::RENEWAL_CERT)?,
        key: fs_err::read_to_string(paths::RENEWAL_KEY)?,
    };
    let api = connect(&own)?.with_retry_timeout(API_RETRIES_FOR.min(timeout));
    let request = |usage| request_certificate(&api, node, usage, is_urgent, timeout);
    Ok(tokio::try_join!(request(SERVER_AUTH), request(CLIENT_AUTH))?.into())
}

async fn request_certificate(
    api: &Api,
    node: &str,
    usage: &str,
    is_urgent: bool,
    timeout: Duration,
) -> Result<KeyPair> {
    let key = SigningRequest::generate_key()?;
    let request = json!({
        "apiVersion": "certificates.k8s.io/v1",
        "kind": "CertificateSigningRequest",
        "metadata": {
            "generateName": "keelyard-renewal-",
            "annotations": {(renewal::URGENT_ANNOTATION): is_urgent.to_string()},
        },
        "spec": {
            "signerName": renewal::SIGNER_NAME,
            "usages": ["digital signature", usage],
            "request": BASE64_STANDARD.encode(SigningRequest::create_pem(&key, &identity::user(node))?),
        },
    });
    let scope = ListScope::all().named(name(&api.create(&request).await?));
    let what = "the control plane to sign a certificate";
    let signed = api.wait_for(&Kind::CERTIFICATE_SIGNING_REQUEST, &scope, timeout, what, |requests| {
        requests.first().and_then(signing_result).ok_or_else(|| "the request is pending".to_owned())
    });
    Ok(KeyPair { cert: signed.await??, key })
}

/// Returns the certificate or the reason for a denial, or `None` while the request is pending.
fn signing_result(request: &Value) -> Option<Result<String>> {
    if let Some(denial) = condition(request, "Denied") {
        return Some(Err(anyhow!("the control plane denied the request: {}", text(&denial["message"]))));
    }
    let decoded = BASE64_STANDARD.decode(request["status"]["certificate"].as_str()?).ok();
    Some(decoded.and_then(|bytes| String::from_utf8(bytes).ok()).context("the certificate cannot be read"))
}

/// Rejects an unusable certificate. One that is due as soon as it arrives would restart kubelet at every check.
fn require_usable(pair: &KeyPair, trusted: &[Certificate], lifetime: Duration, now: Timestamp) -> Result<()> {
    let certificate = Certificate::from_pem(&pair.cert)?;
    let ca = trusted.iter().find(|ca| certificate.signed_by(ca));
    let ca = ca.context("the new certificate is from a CA that this node does not trust")?;
    ensure!(certificate.matches_key(&pair.key), "the new certificate is for another key");
    ensure!(
        certificate.renewal_urgency(lifetime, ca, now) == RenewalUrgency::NotDue,
        "the new certificate does not fit this machine's clock; set it to the control plane's time"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use keelyard_pki::{Authority, CertificateProfile};

    use super::*;

    #[test]
    fn a_certificate_of_another_ca_or_for_another_clock_is_not_installed() {
        let now = Timestamp::now();
        let lifetime = Duration::from_hours(24);
        let [own, other] = ["own", "other"].map(|name| Authority::generate(name, now).unwrap());
        let pair = own.issue(&CertificateProfile::client("a", &[]).with_lifetime(lifetime), now).unwrap();
        let is_usable = |ca: &Authority, hours| {
            let clock = now + SignedDuration::from_hours(hours);
            require_usable(&pair, &[ca.certificate().unwrap()], lifetime, clock).is_ok()
        };
        assert!(is_usable(&own, 0));
        assert!(!is_usable(&other, 0) && !is_usable(&own, -1) && !is_usable(&own, 13));
    }
}
