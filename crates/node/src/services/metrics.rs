//! A node's Prometheus metrics: text files for node-exporter, and the agent's `/metrics` page.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use jiff::Timestamp;
use keelyard_protocol::CertificateExpiry;
use keelyard_protocol::files::write_if_changed;

fn family(name: &str, kind: &str, help: &str, samples: impl IntoIterator<Item = (String, i64)>) -> String {
    let lines = samples.into_iter().map(|(labels, value)| format!("{name}{labels} {value}\n"));
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{}", String::from_iter(lines))
}

/// A failure is only logged, so that it does not fail the operation that the metric describes.
fn publish(directory: &Path, file: &str, text: &str) {
    if let Err(error) = write_if_changed(&directory.join(file), text.as_bytes(), 0o644) {
        eprintln!("{error:#}");
    }
}

pub fn publish_backup(directory: &Path, created: Timestamp) {
    let name = "keelyard_backup_last_success_timestamp_seconds";
    let help = "When this node last stored a backup.";
    publish(directory, "backup.prom", &family(name, "gauge", help, [(String::new(), created.as_second())]));
}

pub fn publish_certificates(directory: &Path, all: &[CertificateExpiry]) {
    // kubelet renews its client certificate by itself, after this file is written.
    let issued = all.iter().filter(|expiry| !expiry.name.starts_with("kubelet-client"));
    let samples = issued
        .map(|expiry| (format!("{{certificate={}}}", serde_json::json!(expiry.name)), expiry.expires.as_second()));
    let name = "keelyard_certificate_expiry_timestamp_seconds";
    let help = "When a certificate on this node ends.";
    publish(directory, "certificates.prom", &family(name, "gauge", help, samples));
}

#[derive(Debug, Default)]
pub struct NetworkCounts {
    pub peers: AtomicU64,
    pub failures: AtomicU64,
}

impl NetworkCounts {
    pub fn page(&self) -> String {
        let peers = single("keelyard_network_peers", "gauge", "Nodes that this one has routes to.", &self.peers);
        let help = "Failed attempts to set the routes or the rules of network policies.";
        peers + &single("keelyard_network_failures_total", "counter", help, &self.failures)
    }
}

/// Renders a metric that has no labels.
pub fn single(name: &str, kind: &str, help: &str, value: &AtomicU64) -> String {
    family(name, kind, help, [(String::new(), value.load(Ordering::Relaxed).cast_signed())])
}

pub async fn serve(address: SocketAddr, page: impl Fn() -> String + Clone + Send + Sync + 'static) -> Result<()> {
    let listener =
        tokio::net::TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let page = move || std::future::ready(([("content-type", "text/plain; version=0.0.4")], page()));
    Ok(axum::serve(listener, axum::Router::new().route("/metrics", axum::routing::get(page))).await?)
}
