//! Reads when this node's certificates expire, for `status` and for node-exporter.

use std::path::Path;

use jiff::Timestamp;
use keelyard_model::node_files::paths;
use keelyard_pki::{Certificate, Kubeconfig};
use keelyard_protocol::CertificateExpiry;

use super::metrics;
use crate::machine::files::list_directory;
use crate::machine::gate::Permit;

/// Writes the certificates' expiry dates where node-exporter reads them.
pub fn publish(_: Permit) {
    metrics::publish_certificates(Path::new(paths::METRICS), &list());
}

pub fn list() -> Vec<CertificateExpiry> {
    let directories = [paths::PKI, paths::ETCD_PKI, paths::KUBERNETES].into_iter().flat_map(list_directory);
    let files =
        directories.chain([paths::KUBELET_CERT.into(), paths::KUBELET_CLIENT.into(), paths::RENEWAL_CERT.into()]);
    let expiry = |file: std::path::PathBuf| {
        let text = std::fs::read_to_string(&file).ok()?;
        let pem = match file.extension()?.to_str()? {
            "crt" | "pem" => text,
            "conf" => Kubeconfig::parse(&text).ok()?.embedded_client()?.cert.clone(),
            _ => return None,
        };
        let certificate = Certificate::from_pem(&pem).ok()?;
        let short_path = match file.strip_prefix(paths::PKI) {
            Ok(relative) => relative,
            Err(_) => Path::new(file.file_name()?),
        };
        let name = short_path.to_string_lossy().into_owned();
        Some(CertificateExpiry {
            name,
            expires: certificate.not_after,
            expires_soon: certificate.expires_soon(Timestamp::now()),
        })
    };
    files.filter_map(expiry).collect()
}
