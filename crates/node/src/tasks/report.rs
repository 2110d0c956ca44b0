//! Collects a node's status and diagnostics. None of it is secret.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use keelyard_model::node_files::{Component, paths, units};
use keelyard_model::user_data::JOIN_UNIT;
use keelyard_pki::{Certificate, Kubeconfig};
use keelyard_protocol::{Expiry, Report};

use super::members;
use crate::machine::disk::entries;
use crate::machine::gate::Permit;
use crate::machine::{command, pods, systemd};
use crate::services::{backup, maintenance, metrics};

pub fn report() -> Result<Report> {
    Ok(Report {
        certificates: certificates(),
        backups: backup::Status::read(Path::new(paths::BACKUP_STATUS))?,
        renewal_failure: maintenance::renewal_failure(),
    })
}

/// Writes the certificates' expiry dates where node-exporter reads them.
pub fn publish_certificates(_: Permit) {
    metrics::publish_certificates(Path::new(paths::METRICS), &certificates());
}

fn certificates() -> Vec<Expiry> {
    let folders = [paths::PKI, paths::ETCD_PKI, paths::KUBERNETES].into_iter().flat_map(entries);
    let files = folders.chain([paths::KUBELET_CERT.into(), paths::KUBELET_CLIENT.into(), paths::RENEWAL_CERT.into()]);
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
        Some(Expiry { name, expires: certificate.not_after, near_its_end: certificate.near_its_end(Timestamp::now()) })
    };
    files.filter_map(expiry).collect()
}

/// Collects logs and state. It includes no configuration file, because those may hold keys.
pub async fn diagnose() -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    let own = [units::API_PROXY, units::API_VIP, units::FIREWALL, units::BACKUP, units::JOIN_SERVICE, JOIN_UNIT];
    for unit in [units::KUBELET, units::CONTAINERD, units::MAINTENANCE, units::NETFILTER].into_iter().chain(own) {
        files.insert(format!("units/{unit}.log"), systemd::log(unit, 2000));
    }
    for log in pods::logs_of("") {
        let name = log.strip_prefix("/var/log").unwrap_or(&log).to_string_lossy().into_owned();
        files.insert(name, pods::tail(&log, 1000));
    }
    let commands: [(&str, &str, &[&str]); 7] = [
        ("kernel", "uname", &["-a"]),
        ("disks", "df", &["-h"]),
        ("memory", "cat", &["/proc/meminfo"]),
        ("addresses", "ip", &["address"]),
        ("routes", "ip", &["route"]),
        ("nftables", "nft", &["list", "ruleset"]),
        ("failed-units", "systemctl", &["--failed", "--no-pager"]),
    ];
    for (name, program, arguments) in commands {
        files.insert(format!("{name}.txt"), command::transcript(program, arguments));
    }
    if Path::new(paths::ETCD_PKI).exists() {
        let mut health = String::new();
        for component in Component::ALL {
            let status = match pods::check(component).await {
                Ok(()) => "ready".to_owned(),
                Err(error) => format!("{error:#}"),
            };
            health += &format!("{}: {status}\n", component.name());
        }
        let membership = match members::list().await {
            Ok(list) => format!("{list:#?}"),
            Err(error) => format!("{error:#}"),
        };
        files.insert("control-plane.txt".into(), health + &membership);
    }
    files
}
