//! The CAs and the service-account key of a kubeadm cluster.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use keelyard_model::node_files::paths::{self, pki};
use keelyard_pki::{Authority, Certificate, CertificateProfile, ServiceAccountKey};

use super::require_no_problems;
use crate::adopt::host::InspectedHost;
use crate::keys::{CaSet, Keys};

/// Reads the keys from the hosts. `fresh` supplies those that kubeadm has no counterpart of.
pub fn read(hosts: &[InspectedHost], fresh: Keys, now: Timestamp) -> Result<Keys> {
    let cluster = authority(hosts, "ca", now);
    let etcd = authority(hosts, "etcd/ca", now);
    let front_proxy = authority(hosts, "front-proxy-ca", now);
    let service_account = service_account(hosts);
    let errors =
        [cluster.as_ref().err(), etcd.as_ref().err(), front_proxy.as_ref().err(), service_account.as_ref().err()];
    let mut problems: Vec<_> = errors.into_iter().flatten().map(|error| format!("{error:#}")).collect();
    if let Ok(authority) = &cluster {
        problems.extend(workers_of_other_clusters(hosts, authority));
    }
    require_no_problems(&problems)?;
    Ok(Keys {
        cluster: CaSet::of(cluster?),
        etcd: CaSet::of(etcd?),
        front_proxy: CaSet::of(front_proxy?),
        service_account: service_account?,
        ..fresh
    })
}

/// The text that the file has on every control-plane node that has it.
fn shared_file<'a>(hosts: &'a [InspectedHost], path: &str) -> Result<Option<&'a str>> {
    let control_plane = hosts.iter().filter(|host| host.is_control_plane());
    let mut copies = control_plane.filter_map(|host| Some((host.name(), host.text(path)?)));
    let Some((first, text)) = copies.next() else { return Ok(None) };
    for (other, copy) in copies {
        ensure!(
            copy.split_whitespace().eq(text.split_whitespace()),
            "{path} differs between {first} and {other}; list the nodes of one cluster only, and finish any rotation"
        );
    }
    Ok(Some(text))
}

fn authority(hosts: &[InspectedHost], stem: &str, now: Timestamp) -> Result<Authority> {
    let cert_path = pki(&format!("{stem}.crt"));
    let key_path = pki(&format!("{stem}.key"));
    let cert = shared_file(hosts, &cert_path)?.with_context(|| format!("no control-plane node has {cert_path}"))?;
    let key = shared_file(hosts, &key_path)?.with_context(|| {
        format!("no control-plane node has {key_path}, and keelyard cannot work with an external CA; put the key there")
    })?;
    let count = Certificate::bundle_from_pem(cert).with_context(|| cert_path.clone())?.len();
    ensure!(count == 1, "{cert_path} holds {count} certificates, and keelyard would keep one; remove the others first");
    let authority = Authority::from_pem(cert, key).with_context(|| key_path.clone())?;

    // Issue a test certificate, so that an unusual key or subject fails now and not halfway through a roll.
    let sample =
        authority.issue(&CertificateProfile::client("keelyard", &[]), now).with_context(|| cert_path.clone())?;
    let is_accepted = Certificate::from_pem(&sample.cert)?.signed_by(&authority.certificate()?);
    ensure!(is_accepted, "keelyard cannot issue certificates under the subject of {cert_path}");
    Ok(authority)
}

fn service_account(hosts: &[InspectedHost]) -> Result<ServiceAccountKey> {
    let read = |file: &str| {
        let path = pki(file);
        let text = shared_file(hosts, &path)?.with_context(|| format!("no control-plane node has {path}"))?;
        anyhow::Ok(text.to_owned())
    };
    Ok(ServiceAccountKey { key: read("sa.key")?, public: read("sa.pub")? })
}

fn workers_of_other_clusters(hosts: &[InspectedHost], authority: &Authority) -> Vec<String> {
    let trusts_it = |host: &&InspectedHost| {
        let trusted = Certificate::bundle_from_pem(host.text(paths::CA).unwrap_or_default()).unwrap_or_default();
        trusted.iter().any(|certificate| certificate.to_pem() == authority.cert)
    };
    let problem =
        |host: &InspectedHost| format!("{}: its {} is another cluster's; leave the host out", host.name(), paths::CA);
    hosts.iter().filter(|host| !trusts_it(host)).map(problem).collect()
}
