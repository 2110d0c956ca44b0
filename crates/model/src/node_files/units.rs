//! The systemd units that keelyard puts on a node.

use std::time::Duration;

use ipnet::Ipv4Net;

use super::credential_provider::CloudRegistry;
use super::{MachineTraits, NodeSettings, paths};
use crate::catalog::AgentService;

pub const KUBELET: &str = "kubelet.service";
pub const CONTAINERD: &str = "containerd.service";
pub const AGENT: &str = "keelyard-agent.service";
pub const API_PROXY: &str = "keelyard-api-proxy.service";
pub const API_VIP: &str = "keelyard-api-vip.service";
pub const FIREWALL: &str = "keelyard-firewall.service";
pub const NETFILTER: &str = "keelyard-netfilter.service";
/// The distribution's own unit, which flushes every table when it starts, reloads or stops.
pub const NFTABLES: &str = "nftables.service";
pub const BACKUP: &str = "keelyard-backup.service";
pub const MAINTENANCE: &str = "keelyard-maintenance.service";
pub const JOIN_SERVICE: &str = "keelyard-join-service.service";

const SEARCH_PATH: &str = "/opt/keelyard/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const ALWAYS: &str = "Restart=always\nRestartSec=1";

pub fn kubelet(node: &NodeSettings, conditions: &MachineTraits) -> String {
    let mut flags = vec![
        format!("--config={}", paths::KUBELET_CONFIG),
        format!("--config-dir={}", paths::KUBELET_DROP_INS),
        format!("--kubeconfig={}", paths::KUBELET_KUBECONFIG),
        format!("--hostname-override={}", node.name),
        format!("--node-ip={}", node.address),
    ];
    if node.cloud.is_some() {
        flags.push("--cloud-provider=external".to_owned());
    }
    if CloudRegistry::of_node(node).is_some() {
        flags.push(format!("--image-credential-provider-config={}", paths::CREDENTIAL_PROVIDER_CONFIG));
        flags.push(format!("--image-credential-provider-bin-dir={}", paths::BIN));
    }
    flags.extend(node.kubernetes.extra_args.kubelet.to_args());
    let flags: Vec<_> = flags.iter().map(|flag| quoted(flag)).collect();
    // kubelet loads the metadata redirect first, so that no pod starts without it, not even after a reboot.
    let conceal = match super::metadata::of(node) {
        Some(_) => format!("ExecStartPre=nft -f {}\n", paths::METADATA_REDIRECT),
        None => String::new(),
    };
    let service = format!(
        "{}EnvironmentFile=-/etc/default/kubelet\n\
         {conceal}ExecStartPre={} prepare-kubelet\n\
         ExecStart={}/kubelet {} $KUBELET_EXTRA_ARGS\n{ALWAYS}",
        go_settings(conditions),
        paths::NODE_BINARY,
        paths::BIN,
        flags.join(" "),
    );
    unit(
        "Kubernetes node agent",
        &format!(
            "After=network-online.target {CONTAINERD} crio.service {API_PROXY} {FIREWALL}\nWants=network-online.target"
        ),
        &service,
    )
}

pub fn containerd(conditions: &MachineTraits) -> String {
    let privileged = if conditions.lacks_sys_resource { "" } else { "\nOOMScoreAdjust=-999\nLimitNOFILE=1048576" };
    let service = format!(
        "Type=notify\n{}Environment=PATH={SEARCH_PATH}\nExecStart={}/containerd\n\
         Delegate=yes\nKillMode=process\nTasksMax=infinity\n{ALWAYS}{privileged}",
        go_settings(conditions),
        paths::BIN
    );
    unit("containerd container runtime", "After=network.target", &service)
}

pub fn api_proxy() -> String {
    let service = format!(
        "ExecStart={} api-proxy --config {}\nNoNewPrivileges=yes\nCapabilityBoundingSet=\n{ALWAYS}",
        paths::NODE_BINARY,
        paths::API_PROXY_CONFIG
    );
    unit("The way from this node to the Kubernetes API servers", "After=network.target", &service)
}

pub fn api_vip() -> String {
    let service = format!(
        "ExecStart={} api-vip --config {}\nNoNewPrivileges=yes\n\
         CapabilityBoundingSet=CAP_NET_ADMIN CAP_NET_RAW\n{ALWAYS}",
        paths::NODE_BINARY,
        paths::API_VIP_CONFIG
    );
    unit("The address that the control-plane nodes share", &format!("After=network.target {FIREWALL}"), &service)
}

pub fn firewall() -> String {
    let service = format!("Type=oneshot\nRemainAfterExit=yes\nExecStart=nft -f {}", paths::FIREWALL);
    unit("The cluster's firewall", &format!("After={NFTABLES}"), &service)
}

/// A drop-in for [`NFTABLES`] that loads the script in `file` again after each flush, before `systemctl` returns.
///
/// `PartOf=` would not do: it passes on neither a first start nor the flush at a stop.
pub fn nftables_drop_in(file: &str) -> String {
    let commands = ["ExecStartPost", "ExecReload", "ExecStopPost"].map(|when| format!("{when}=-nft -f {file}\n"));
    format!("# Written by keelyard.\n[Service]\n{}", commands.concat())
}

pub fn netfilter(pod_cidr: Ipv4Net) -> String {
    let service = format!("ExecStart={} netfilter --pod-cidr {pod_cidr}\n{ALWAYS}", paths::NODE_BINARY);
    let order = format!("After=network.target\nBefore={KUBELET}");
    unit("Keeps the host's firewall from cutting off pods and Services", &order, &service)
}

/// With `netfilter_for`, the pods' range, the service also does the work of [`NETFILTER`].
pub fn agent(service: &AgentService, netfilter_for: Option<Ipv4Net>) -> String {
    let mut args = service.args.clone();
    args.extend(netfilter_for.map(|pod_cidr| format!("--netfilter={pod_cidr}")));
    let args: Vec<_> = args.iter().map(|argument| quoted(argument)).collect();
    let service = format!("ExecStart={} {}\n{ALWAYS}", paths::NODE_BINARY, args.join(" "));
    // At boot, kubelet's unit blocks the pods' traffic. The agent must come afterwards to unblock it.
    unit("keelyard's node agent", &format!("After=network.target {API_PROXY} {KUBELET}"), &service)
}

pub fn backup(every: Duration) -> String {
    let service = format!(
        "ExecStart={} backup-schedule --config {} --every-seconds {}\nNice=10\n{ALWAYS}",
        paths::NODE_BINARY,
        paths::BACKUP_CONFIG,
        every.as_secs()
    );
    unit("Scheduled backups of the cluster", "After=network.target remote-fs.target", &service)
}

pub fn maintenance() -> String {
    let service =
        format!("ExecStart={} maintenance --config {}\n{ALWAYS}", paths::NODE_BINARY, paths::MAINTENANCE_CONFIG);
    unit("Renewal of this node's certificates, and defragmentation of etcd", "After=network.target", &service)
}

pub fn join_service() -> String {
    let service = format!(
        "ExecStart={} join-service --config {}\nNoNewPrivileges=yes\nCapabilityBoundingSet=\n{ALWAYS}",
        paths::NODE_BINARY,
        paths::JOIN_CONFIG
    );
    unit("Lets workers of the cluster's scaling groups join", "After=network.target", &service)
}

/// Whether keelyard has written this unit file.
pub fn is_written_by_keelyard(text: &str) -> bool {
    text.starts_with("# Written by keelyard.")
}

/// Whether this unit file sets `GOGC`.
pub fn sets_gc_percent(text: &str) -> bool {
    is_written_by_keelyard(text) && text.lines().any(|line| line.starts_with("Environment=GOGC="))
}

fn go_settings(conditions: &MachineTraits) -> String {
    conditions.gc_percent().map(|percent| format!("Environment=GOGC={percent}\n")).unwrap_or_default()
}

fn unit(description: &str, order: &str, service: &str) -> String {
    format!(
        "# Written by keelyard. Put your own changes in a drop-in: systemctl edit.\n\
         [Unit]\nDescription={description}\nStartLimitIntervalSec=0\n{order}\n\n\
         [Service]\n{service}\n\n[Install]\nWantedBy=multi-user.target\n"
    )
}

/// Quotes one argument of a command line, so that systemd neither expands nor splits it.
fn quoted(argument: &str) -> String {
    let mut text = String::from('"');
    for character in argument.chars() {
        match character {
            '"' | '\\' => text.extend(['\\', character]),
            '$' | '%' => text.extend([character, character]),
            _ if character.is_ascii_control() => text.push_str(&format!("\\x{:02x}", u32::from(character))),
            _ => text.push(character),
        }
    }
    text + "\""
}
