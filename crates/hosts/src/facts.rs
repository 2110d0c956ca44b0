//! Gathers the facts about a host with one SSH command, and parses them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use keelyard_model::node_files::paths;
use keelyard_model::ports;
use keelyard_provider::{Machine, Piggyback};
use keelyard_spec::{DesiredNode, Ipv4Net, Protocol, Role, Version};
use keelyard_ssh::{SshServerEndpoint, SshSession};

use crate::host_firewall::{FirewallKind, HostFirewall};

const TIMEOUT: Duration = Duration::from_secs(60);
/// A piggybacked command is killed after this time, so that a slow one is not mistaken for a hanging host.
const PIGGYBACK_TIMEOUT: Duration = Duration::from_secs(30);

/// The MiB that a new worker and a new control-plane node need in each directory.
pub const REQUIRED_SPACE: [(&str, u64, u64); 5] = [
    (paths::INSTALL, 768, 1024),
    ("/var/lib/containerd", 1024, 2048),
    (paths::KUBELET_DATA, 128, 128),
    (paths::ETCD_DATA, 0, 512),
    (paths::KUBERNETES, 1, 1),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostFacts {
    pub arrival: SshServerEndpoint,
    pub forbids_forwarding: bool,
    /// How many seconds the host's clock is ahead of this machine's, at the least. It is negative if the clock is
    /// behind.
    pub clock_ahead: i64,
    pub kernel: String,
    pub kernel_release: String,
    pub architecture: String,
    pub os: String,
    /// The distributions that the OS derives from (`ID_LIKE`), the closest first.
    pub os_like: Vec<String>,
    pub machine_id: String,
    /// The id of the cluster that has claimed the host.
    pub owner: Option<String>,
    /// The node that the host was claimed as.
    pub name: Option<String>,
    /// Whether a phase has changed the host.
    pub is_set_up: bool,
    pub has_systemd: bool,
    pub in_container: bool,
    pub memory_mib: u64,
    pub swap: Vec<String>,
    /// The devices and files that `/etc/fstab` turns into swap at boot.
    pub swap_in_fstab: Vec<String>,
    /// The other units that turn swap on at boot, such as zram's.
    pub swap_units: Vec<String>,
    /// The modules that a node may need and that are neither built into the kernel nor installed.
    pub missing_modules: BTreeSet<String>,
    /// The services that reboot the host after an update, whatever the other nodes do.
    pub rebooted_by: Vec<String>,
    /// ufw or firewalld, if one is active.
    pub host_firewall: Option<HostFirewall>,
    /// Whether keelyard's own firewall is installed.
    pub has_keelyard_firewall: bool,
    /// The version of the host's pre-existing containerd. keelyard's does not count.
    pub containerd: Option<Version>,
    pub cgroups: BTreeSet<String>,
    pub tools: BTreeSet<String>,
    /// The host's global IPv4 addresses, each with its interface.
    pub addresses: Vec<(Ipv4Addr, String)>,
    /// The same addresses, each with the length of its prefix.
    pub networks: Vec<Ipv4Net>,
    pub default_link: Option<String>,
    pub gateway: Option<Ipv4Addr>,
    pub listeners: Vec<ListeningSocket>,
    pub runtimes: BTreeSet<String>,
    /// Whether the host's `criSocket` is there.
    pub has_cri_socket: bool,
    /// The file system of each directory in [`REQUIRED_SPACE`].
    pub disks: BTreeMap<String, DiskSpace>,
    /// Files and directories that show that the host is or was a Kubernetes node.
    pub cluster_leftovers: Vec<String>,
    pub cni_configs: Vec<String>,
    /// The output of the piggybacked command, if it ran and succeeded.
    pub piggyback_output: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ListeningSocket {
    pub protocol: Protocol,
    /// `None` for every address.
    pub address: Option<IpAddr>,
    pub port: u16,
    pub process: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DiskSpace {
    pub device: u64,
    pub free_mib: u64,
}

/// Runs one command on the host, which also looks for the kernel modules in `modules`. `piggyback` runs in the same
/// command if the host is this node of `cluster`.
///
/// The caller adds the host's name to the error.
pub async fn gather(
    session: &SshSession,
    node: &DesiredNode,
    cluster: &str,
    modules: &[&str],
    piggyback: Option<&Piggyback>,
) -> Result<HostFacts> {
    let arrival = session.connect().await?;
    let socket = node.host.as_ref().and_then(|host| host.cri_socket.as_deref()).unwrap_or_default();
    let directories = REQUIRED_SPACE.map(|(directory, ..)| directory).join(" ");
    let modules = modules.join(" ");
    let seconds = PIGGYBACK_TIMEOUT.as_secs().to_string();
    let mut args = vec!["sh", "-c", include_str!("scripts/facts.sh"), "sh", paths::OWNER];
    args.extend([socket.trim_start_matches("unix://"), &directories, &modules, paths::FIREWALL, cluster, &node.name]);
    let mut input: &[u8] = &[];
    let mut timeout = TIMEOUT;
    if let Some(piggyback) = piggyback {
        args.extend(["timeout", &seconds]);
        args.extend(piggyback.args.iter().map(String::as_str));
        input = &piggyback.input;
        timeout += PIGGYBACK_TIMEOUT;
    }
    let read_facts = async {
        let before = now();
        let output = session.run(&args, input).await?;
        HostFacts::parse(&String::from_utf8_lossy(&output), before, now())
    };
    let forwarding =
        async { Ok(node.role == Role::ControlPlane && session.forbids_forwarding(ports::API_PROXY.port).await?) };
    let (facts, forbids_forwarding) = tokio::time::timeout(timeout, async { tokio::try_join!(read_facts, forwarding) })
        .await
        .context("it accepts the login, but commands hang; check its load and its mounts")??;
    Ok(HostFacts { arrival, forbids_forwarding, ..facts })
}

fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs() as i64)
}

impl HostFacts {
    /// The script ran between the times `before` and `after`.
    fn parse(text: &str, before: i64, after: i64) -> Result<Self> {
        let (text, rest) = text.split_once("\nend yes\n").context("its reply was cut short")?;
        let piggyback_output = rest.strip_suffix("command succeeded\n").map(str::to_owned);
        let mut facts = Self { piggyback_output, ..Self::default() };
        for (key, value) in text.lines().filter_map(|line| line.split_once(' ')) {
            let words: Vec<_> = value.split_whitespace().collect();
            let number = |text: &str| text.parse::<u64>().ok();
            match (key, words.as_slice()) {
                ("time", [time]) => {
                    let time: i64 = time.parse().context("cannot parse the output of its `date` command")?;
                    facts.clock_ahead = time.saturating_sub(time.min(after).max(before));
                }
                ("kernel", [kernel, release, .., architecture]) => {
                    facts.kernel = (*kernel).to_owned();
                    facts.kernel_release = (*release).to_owned();
                    facts.architecture = (*architecture).to_owned();
                }
                ("os", [name]) => facts.os = name.trim_matches(['"', '\'']).to_owned(),
                ("os-like", names) => {
                    facts.os_like = names.iter().map(|name| name.trim_matches(['"', '\'']).to_owned()).collect();
                }
                ("machine-id", [id]) => facts.machine_id = (*id).to_owned(),
                ("owner", _) => facts.owner = Some(value.trim().to_owned()),
                ("name", _) => facts.name = Some(value.trim().to_owned()),
                ("set-up", _) => facts.is_set_up = true,
                ("systemd", _) => facts.has_systemd = true,
                ("container", _) => facts.in_container = true,
                ("cri-socket", _) => facts.has_cri_socket = true,
                ("memory", [kib, ..]) => facts.memory_mib = number(kib).unwrap_or(0) / 1024,
                ("swap", [device, ..]) => facts.swap.push((*device).to_owned()),
                ("fstab", [device, _, "swap", rest @ ..]) => {
                    let is_manual = rest.first().is_some_and(|options| options.split(',').any(|one| one == "noauto"));
                    if !device.starts_with('#') && !is_manual {
                        facts.swap_in_fstab.push((*device).to_owned());
                    }
                }
                ("swap-unit", [unit]) => facts.swap_units.push((*unit).to_owned()),
                ("missing-module", [name]) => facts.missing_modules.extend([(*name).to_owned()]),
                ("reboots", [service]) => facts.rebooted_by.push((*service).to_owned()),
                ("own-firewall", _) => facts.has_keelyard_firewall = true,
                ("ufw", _) => facts.add_firewall_line(FirewallKind::Ufw, value),
                ("firewalld", _) => facts.add_firewall_line(FirewallKind::Firewalld, value),
                ("containerd", [_, _, version, ..]) => {
                    // Distributions add a suffix, as in 1.7.24~ds1.
                    let mut parts = version.trim_start_matches('v').split(|c: char| !c.is_ascii_digit() && c != '.');
                    facts.containerd = parts.next().and_then(|numbers| numbers.parse().ok());
                }
                ("cgroups", names) => facts.cgroups.extend(names.iter().map(|name| (*name).to_owned())),
                ("tool", [tool]) => facts.tools.extend([(*tool).to_owned()]),
                ("runtime", [socket]) => facts.runtimes.extend([(*socket).to_owned()]),
                ("trace", _) => facts.cluster_leftovers.push(value.to_owned()),
                ("pod-network", _) => facts.cni_configs.push(value.to_owned()),
                ("address", [_, link, "inet", address, ..]) => {
                    facts.networks.extend(address.parse::<Ipv4Net>().ok());
                    let address = address.split('/').next().and_then(|address| address.parse().ok());
                    facts.addresses.extend(address.map(|address| (address, (*link).to_owned())));
                }
                ("route", words) if facts.default_link.is_none() => {
                    facts.gateway =
                        words.windows(2).find(|pair| pair[0] == "via").and_then(|pair| pair[1].parse().ok());
                    facts.default_link = words.windows(2).find(|pair| pair[0] == "dev").map(|pair| pair[1].to_owned());
                }
                ("listener", _) => facts.listeners.extend(ListeningSocket::parse(value)),
                ("disk", [directory, device, blocks, block_size]) => {
                    if let [Some(device), Some(blocks), Some(size)] = [device, blocks, block_size].map(|n| number(n)) {
                        let free_mib = blocks.saturating_mul(size) >> 20;
                        facts.disks.insert((*directory).to_owned(), DiskSpace { device, free_mib });
                    }
                }
                _ => {}
            }
        }
        Ok(facts)
    }

    fn add_firewall_line(&mut self, kind: FirewallKind, line: &str) {
        let firewall = self.host_firewall.get_or_insert(HostFirewall { kind, listing: Vec::new() });
        firewall.listing.push(line.to_owned());
    }

    pub fn has_address(&self, address: Ipv4Addr) -> bool {
        self.addresses.iter().any(|(own, _)| *own == address)
    }
}

impl ListeningSocket {
    /// Reads a line of `ss -Hlntup`.
    fn parse(line: &str) -> Option<Self> {
        let mut columns = line.split_whitespace();
        let protocol = columns.next()?.parse().ok()?;
        let (address, port) = columns.nth(3)?.rsplit_once(':')?;
        let address = address.split('%').next()?.trim_matches(['[', ']']).parse::<IpAddr>().ok();
        Some(Self {
            protocol,
            address: address.map(|address| address.to_canonical()).filter(|address| !address.is_unspecified()),
            port: port.parse().ok()?,
            process: line.split('"').nth(1).map(str::to_owned),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_output_of_the_system_tools_is_parsed() {
        let text = "time 1090\nkernel Linux 6.8.0-45-generic aarch64\nos \"ubuntu\"\nmemory     4005888 kB\n\
                    swap /swap.img      file    2097148 0   -2\n\
                    address 2: ens3    inet 198.51.100.7/24 metric 100 brd 198.51.100.255 scope global ens3\\  valid_lft 8sec\n\
                    address 5: tun0    inet 172.16.0.6 peer 172.16.0.5/32 scope global tun0\n\
                    route default via 198.51.100.1 dev ens3 proto dhcp\nroute default dev tun0 metric 900\n\
                    listener udp UNCONN 0 0 127.0.0.53%lo:53 0.0.0.0:* users:((\"systemd-resolve\",pid=5,fd=14))\n\
                    listener udp UNCONN 0 0 0.0.0.0:8472 0.0.0.0:*\n\
                    listener tcp LISTEN 0 4096 [::ffff:127.0.0.1]:2379 *:* users:((\"my etcd\",pid=9,fd=3))\n\
                    listener tcp LISTEN 0 4096 *:22 *:* users:((\"sshd\",pid=7,fd=3),(\"systemd\",pid=1,fd=9))\n\
                    disk /var/lib/etcd 2049 512 4096\nend yes\n";
        let facts = HostFacts::parse(text, 1000, 1002).unwrap();
        assert_eq!((facts.clock_ahead, facts.os.as_str(), facts.architecture.as_str()), (88, "ubuntu", "aarch64"));
        assert_eq!((facts.memory_mib, facts.swap.as_slice()), (3912, &["/swap.img".to_owned()][..]));
        assert!(facts.has_address([198, 51, 100, 7].into()) && facts.has_address([172, 16, 0, 6].into()));
        assert_eq!(facts.default_link.as_deref(), Some("ens3"));
        assert_eq!(facts.disks["/var/lib/etcd"], DiskSpace { device: 2049, free_mib: 2 });
        let listeners: Vec<_> = facts.listeners.iter().map(|l| (l.address, l.port, l.process.as_deref())).collect();
        let expected = [
            (Some([127, 0, 0, 53].into()), 53, Some("systemd-resolve")),
            (None, 8472, None),
            (Some([127, 0, 0, 1].into()), 2379, Some("my etcd")),
            (None, 22, Some("sshd")),
        ];
        assert_eq!(listeners, expected);
    }

    #[test]
    fn only_swap_that_a_boot_turns_on_is_read_from_fstab() {
        let text = "fstab /swap.img\tnone\tswap\tsw\t0\t0\nfstab #/old none swap sw 0 0\nfstab # /older none swap sw\n\
                    fstab # the swap was here\nfstab /dev/sdb none swap sw,noauto 0 0\nfstab UUID=1 swap swap\n\
                    fstab /dev/sdc /swap ext4 defaults 0 0\nend yes\n";
        assert_eq!(HostFacts::parse(text, 0, 0).unwrap().swap_in_fstab, ["/swap.img", "UUID=1"]);
    }

    #[test]
    fn the_containerd_version_of_each_distribution_is_parsed() {
        for (line, expected) in [
            ("containerd github.com/containerd/containerd 1.7.24~ds1 1.7.24~ds1-6", Version::new(1, 7, 24)),
            ("containerd github.com/containerd/containerd/v2 v2.3.4 0123abc", Version::new(2, 3, 4)),
            ("containerd containerd.io 1.6.33 0123abc", Version::new(1, 6, 33)),
        ] {
            let facts = HostFacts::parse(&format!("containerd {line}\nend yes\n"), 0, 0).unwrap();
            assert_eq!(facts.containerd, Some(expected));
        }
    }

    #[test]
    fn piggyback_output_is_kept_apart_from_the_facts_and_only_on_success() {
        let facts = HostFacts::parse("os debian\nend yes\nos other\ncommand succeeded\n", 0, 0).unwrap();
        assert_eq!((facts.os.as_str(), facts.piggyback_output.as_deref()), ("debian", Some("os other\n")));
        assert_eq!(HostFacts::parse("os debian\nend yes\nhalf an ans", 0, 0).unwrap().piggyback_output, None);
    }

    #[test]
    fn a_slow_reply_is_not_clock_skew_and_a_truncated_reply_is_an_error() {
        assert_eq!(HostFacts::parse("time 1030\nend yes\n", 1000, 1050).unwrap().clock_ahead, 0);
        assert_eq!(HostFacts::parse("time 900\nend yes\n", 1000, 1050).unwrap().clock_ahead, -100);
        assert!(HostFacts::parse("time 1030\n", 1000, 1050).is_err());
    }
}
