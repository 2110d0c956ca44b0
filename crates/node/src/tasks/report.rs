//! Collects a node's status and diagnostics. None of it is secret.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use keelyard_model::node_files::{ControlPlaneComponent, paths, units};
use keelyard_model::user_data::JOIN_UNIT;
use keelyard_protocol::NodeReport;

use crate::machine::{command, health, pods, systemd};
use crate::services::{backup, certificate_expiry, etcd_members, maintenance};

pub async fn report() -> Result<NodeReport> {
    Ok(NodeReport {
        certificates: certificate_expiry::list(),
        backups: backup::NodeBackupStatus::read(Path::new(paths::BACKUP_STATUS))?,
        renewal_failure: maintenance::renewal_failure(),
        agent_is_unready: health::agent_is_unready().await,
    })
}

/// Collects logs and state. It includes no configuration file, because those may hold keys.
pub async fn diagnose() -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    let own = [units::API_PROXY, units::API_VIP, units::FIREWALL, units::BACKUP, units::JOIN_SERVICE, JOIN_UNIT];
    let others = [units::KUBELET, units::CONTAINERD, units::AGENT, units::MAINTENANCE, units::NETFILTER];
    for unit in others.into_iter().chain(own) {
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
    for (name, binary, arguments) in commands {
        files.insert(format!("{name}.txt"), command::output_or_error(binary, arguments));
    }
    if Path::new(paths::ETCD_PKI).exists() {
        let mut health = String::new();
        for component in ControlPlaneComponent::ALL {
            let status = match pods::check(component).await {
                Ok(()) => "ready".to_owned(),
                Err(error) => format!("{error:#}"),
            };
            health += &format!("{}: {status}\n", component.name());
        }
        let membership = match etcd_members::list().await {
            Ok(list) => format!("{list:#?}"),
            Err(error) => format!("{error:#}"),
        };
        files.insert("control-plane.txt".into(), health + &membership);
    }
    files
}
