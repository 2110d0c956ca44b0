//! Renews the certificates of a control-plane node, with the CAs that it holds.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use keelyard_model::node_files::paths::{self, pki};
use keelyard_pki::{Authority, Certificate, RenewalUrgency};

use super::certificate_files::{CertificateFile, InstalledCertificate};
use super::config::Config;
use super::job::JobOutcome;
use super::state::RenewalState;
use super::{coordination, restart};
use crate::machine::disk::Disk;
use crate::machine::gate::{Gate, Permit};
use crate::services::api_proxy::Readiness;
use crate::services::certificate_expiry;

pub const CLUSTER_CA: &str = "ca";

/// Each CA under `/etc/kubernetes/pki`, with the certificates that it signs.
fn files_by_ca() -> [(&'static str, Vec<CertificateFile>); 3] {
    let pair = |stem: &str| CertificateFile::Pair(pki(stem));
    let kubeconfig = |user: &str| CertificateFile::Kubeconfig(paths::kubeconfig(user));
    let mut of_cluster = vec![CertificateFile::kubelet_serving(), CertificateFile::KubeletClient];
    of_cluster.extend(["apiserver", "apiserver-kubelet-client", "controller-manager", "scheduler"].map(pair));
    of_cluster.extend(["admin", "super-admin", "controller-manager", "scheduler"].map(kubeconfig));
    let of_etcd = ["etcd/server", "etcd/peer", "etcd/healthcheck-client", "apiserver-etcd-client"].map(pair);
    [(CLUSTER_CA, of_cluster), ("etcd/ca", of_etcd.into()), ("front-proxy-ca", vec![pair("front-proxy-client")])]
}

pub fn read_authority(stem: &str) -> Result<Authority> {
    let read = |ending: &str| fs_err::read_to_string(pki(&format!("{stem}.{ending}")));
    Authority::from_pem(&read("crt")?, &read("key")?).with_context(|| format!("cannot use {}.crt", pki(stem)))
}

/// The certificates that one CA has signed.
struct CaCertificates {
    authority: Authority,
    ca: Certificate,
    certificates: Vec<(CertificateFile, InstalledCertificate)>,
}

fn read_certificates_by_ca() -> Result<Vec<CaCertificates>> {
    let mut cas = Vec::new();
    for (stem, files) in files_by_ca() {
        let certificates: Vec<_> =
            files.into_iter().filter_map(|file| file.read().map(|installed| (file, installed))).collect();
        if !certificates.is_empty() {
            let authority = read_authority(stem)?;
            cas.push(CaCertificates { ca: authority.certificate()?, authority, certificates });
        }
    }
    Ok(cas)
}

fn most_urgent(cas: &[CaCertificates], lifetime: Duration) -> RenewalUrgency {
    let now = Timestamp::now();
    let mut urgency = RenewalUrgency::NotDue;
    for group in cas {
        for (_, installed) in &group.certificates {
            urgency = urgency.max(installed.urgency(lifetime, &group.ca, now));
        }
    }
    urgency
}

/// Renews all certificates as soon as one is due, so that each component restarts only once.
pub async fn renew(config: &Config, lifetime: Duration) -> Result<JobOutcome> {
    restart::restore_missing_manifest()?;
    let mut urgency = most_urgent(&read_certificates_by_ca()?, lifetime);
    if RenewalState::read().has_restarts() {
        // The components still use the old certificates, whose age is not recorded.
        urgency = urgency.max(RenewalUrgency::Overdue);
    }
    if urgency == RenewalUrgency::NotDue {
        return Ok(JobOutcome::NothingDue);
    }
    let work = async |permit| {
        // keelyard may have renewed them while this service waited for the lock.
        let cas = read_certificates_by_ca()?;
        if most_urgent(&cas, lifetime) != RenewalUrgency::NotDue {
            eprintln!("renewing this node's certificates");
            replace_all(permit, &cas, lifetime)?;
        }
        restart::perform_pending(permit, config).await?;
        Ok(JobOutcome::Done("renewed this node's certificates".to_owned()))
    };
    coordination::run_exclusively(&config.node, urgency, require_every_api_server, work).await
}

/// A renewal that has broken another node's API server stops here, before it breaks this one.
async fn require_every_api_server() -> Result<()> {
    for address in coordination::api_servers()? {
        let ready = Readiness::default().check(address, paths::CA.as_ref()).await;
        ready.with_context(|| format!("the API server at {address} is not ready"))?;
    }
    Ok(())
}

fn replace_all(permit: Permit, cas: &[CaCertificates], lifetime: Duration) -> Result<()> {
    let now = Timestamp::now();
    let mut renewed = Vec::new();
    for CaCertificates { authority, ca, certificates } in cas {
        ensure!(now >= ca.not_before, "this machine's clock shows a time before the CA was created; correct the clock");
        for (file, installed) in certificates {
            renewed.push((file, authority.issue(&installed.certificate.profile().with_lifetime(lifetime), now)?));
        }
    }
    RenewalState::update(|state| {
        state.must_restart_static_pods = true;
        state.must_restart_kubelet = true;
    })?;
    let mut disk = Disk::open(Gate::Open)?;
    for (file, pair) in renewed {
        file.replace(&mut disk, pair)?;
    }
    certificate_expiry::publish(permit);
    Ok(())
}
