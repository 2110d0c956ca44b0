//! The checks that decide whether one host can be a node.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use keelyard_model::Bind;
use keelyard_model::node_files::paths;
use keelyard_spec::{Arch, Cni, Os, Protocol, Role};

use super::candidate::{Candidate, HostFindings};
use super::modules;
use crate::facts::{ListeningSocket, REQUIRED_SPACE};

const CGROUP_CONTROLLERS: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];
/// Certificates are backdated by five minutes, and the clocks of two hosts may be off in opposite directions.
const MAX_CLOCK_SKEW_SECONDS: u64 = 120;
const WARN_CLOCK_SKEW_SECONDS: u64 = 5;
const CONTROL_PLANE_MIB: u64 = 1700;
/// What kube-proxy needs for nftables.
const MIN_KERNEL: (u32, u32) = (5, 13);

impl Candidate<'_> {
    /// Runs the checks that apply to a node at any time.
    pub fn check(&self, findings: &mut HostFindings) {
        self.system(findings);
        self.tools(findings);
        self.swap(findings);
        self.clock(findings);
        self.space(findings);
        self.kernel_modules(findings);
        self.containerd_version(findings);
        self.automatic_reboots(findings);
        self.public_address(findings);
        if self.facts.forbids_forwarding {
            findings.problems.push(
                "its sshd forbids TCP forwarding, by which keelyard reaches the API; \
                 set `AllowTcpForwarding local` there, and take `restrict` or `no-port-forwarding` off the key"
                    .into(),
            );
        }
    }

    /// Runs the checks that apply only until keelyard has set the host up.
    pub fn check_before_setup(&self, findings: &mut HostFindings) {
        self.previous_cluster(findings);
        self.ports(findings);
        self.runtime(findings);
    }

    fn system(&self, findings: &mut HostFindings) {
        let Self { facts, node, .. } = self;
        if facts.kernel != "Linux" {
            findings.problems.push(format!("it runs {}; a node needs Linux", facts.kernel));
            return;
        }
        let mut numbers = facts.kernel_release.split(|c: char| !c.is_ascii_digit()).map(str::parse::<u32>);
        if let (Some(Ok(major)), Some(Ok(minor))) = (numbers.next(), numbers.next())
            && (major, minor) < MIN_KERNEL
        {
            let (major, minor) = MIN_KERNEL;
            findings.problems.push(format!("its kernel is {}; install {major}.{minor} or later", facts.kernel_release));
        }
        if !facts.has_systemd {
            findings.problems.push("systemd is not running; a node needs it as its init system".into());
        }
        match facts.architecture.parse::<Arch>() {
            Ok(arch) if arch == node.arch => {}
            Ok(arch) => findings.problems.push(format!(
                "it is {arch}, but pool `{}` is {}; list it in a pool with `arch: {arch}`",
                node.pool, node.arch
            )),
            Err(_) => {
                findings.problems.push(format!("its processor is {}; a node needs amd64 or arm64", facts.architecture))
            }
        }
        if facts.os.parse::<Os>().is_err() && facts.os != "fedora" {
            findings.warnings.push(format!("keelyard does not know its system, `{}`; it may still work", facts.os));
        }
        for name in CGROUP_CONTROLLERS.into_iter().filter(|name| !facts.cgroups.contains(*name)) {
            findings
                .problems
                .push(format!("the cgroup controller `{name}` is missing; turn it on in the kernel's command line"));
        }
        if node.role == Role::ControlPlane && facts.memory_mib < CONTROL_PLANE_MIB {
            let memory = facts.memory_mib;
            findings
                .warnings
                .push(format!("it has {memory} MiB of memory; give the control plane {CONTROL_PLANE_MIB}"));
        }
    }

    fn tools(&self, findings: &mut HostFindings) {
        let spec = self.blueprint.spec();
        let tools = [
            ("ip", "iproute2", true),
            ("ss", "iproute2", true),
            ("mount", "mount", true),
            ("nft", "nftables", spec.firewall.enabled || spec.network.cni == Cni::Builtin),
            ("iptables", "iptables", spec.network.cni != Cni::None),
        ];
        for (tool, package, is_needed) in tools {
            if is_needed && !self.facts.tools.contains(tool) {
                findings.problems.push(format!("`{tool}` is missing; install the package {package}"));
            }
        }
    }

    fn swap(&self, findings: &mut HostFindings) {
        let facts = self.facts;
        let spec = self.blueprint.spec();
        let flags = spec.kubernetes.extra_args.kubelet.to_args();
        let pool_setting = spec.pool(&self.node.pool).and_then(|pool| pool.kubelet.get("failSwapOn")?.as_bool());
        let is_allowed = pool_setting == Some(false) || flags.iter().any(|flag| flag == "--fail-swap-on=false");
        // A container sees the outer machine's swap.
        if is_allowed || facts.in_container {
            return;
        }
        let mut steps = Vec::new();
        if !facts.swap_in_fstab.is_empty() {
            steps.push(format!("take {} out of /etc/fstab", facts.swap_in_fstab.join(", ")));
        }
        if !facts.swap_units.is_empty() {
            // A unit's name may hold backslashes.
            steps.push(format!("run `systemctl mask '{}'`", facts.swap_units.join("' '")));
        }
        let alternative = "or set `fail-swap-on: false` in kubernetes.extraArgs.kubelet";
        if !facts.swap.is_empty() {
            steps.insert(0, "run `swapoff -a`".to_owned());
            let devices = facts.swap.join(", ");
            let steps = steps.join(" and ");
            findings.problems.push(format!("swap is on ({devices}), and kubelet refuses that; {steps}, {alternative}"));
        } else if !steps.is_empty() {
            let steps = steps.join(" and ");
            findings.warnings.push(format!(
                "swap comes back at the next boot, and kubelet will then refuse to start; {steps}, {alternative}"
            ));
        }
    }

    fn kernel_modules(&self, findings: &mut HostFindings) {
        let spec = self.blueprint.spec();
        let packages = spec.pool(&self.node.pool).map(|pool| pool.packages.as_slice()).unwrap_or_default();
        modules::check(self.facts, spec.network.cni, packages, findings);
    }

    fn automatic_reboots(&self, findings: &mut HostFindings) {
        for service in &self.facts.rebooted_by {
            let fix = match service.as_str() {
                "unattended-upgrades" => "set `Unattended-Upgrade::Automatic-Reboot` to false".to_owned(),
                unit => format!("run `systemctl mask --now {unit}`"),
            };
            findings.warnings.push(format!(
                "{service} reboots it after an update, without a drain and whatever the other nodes do; {fix}, \
                 and use `keelyard reboot`"
            ));
        }
    }

    fn public_address(&self, findings: &mut HostFindings) {
        if self.blueprint.spec().firewall.enabled || self.facts.host_firewall.is_some() {
            return;
        }
        // kubelet, the API server and the tunnel listen on every address of the host.
        if let Some((address, _)) = self.facts.addresses.iter().find(|(address, _)| is_public(*address)) {
            findings.warnings.push(format!(
                "it has the public address {address} and the firewall is off, so the cluster's ports may be open to \
                 the internet; set `firewall.enabled: true`, unless your network filters them"
            ));
        }
    }

    fn clock(&self, findings: &mut HostFindings) {
        let seconds = self.facts.clock_ahead.unsigned_abs();
        let direction = if self.facts.clock_ahead > 0 { "ahead of" } else { "behind" };
        let text = format!("its clock is {seconds} seconds {direction} this machine's; synchronise both");
        if seconds > MAX_CLOCK_SKEW_SECONDS {
            findings.problems.push(text);
        } else if seconds > WARN_CLOCK_SKEW_SECONDS {
            findings.warnings.push(text);
        }
    }

    fn space(&self, findings: &mut HostFindings) {
        let mut by_device = BTreeMap::<u64, (u64, u64, Vec<&str>)>::new();
        for (directory, worker, control_plane) in REQUIRED_SPACE {
            let needed = if self.node.role == Role::ControlPlane { control_plane } else { worker };
            if needed > 0
                && let Some(disk) = self.facts.disks.get(directory)
            {
                let (_, sum, directories) = by_device.entry(disk.device).or_insert((disk.free_mib, 0, Vec::new()));
                *sum += needed;
                directories.push(directory);
            }
        }
        for (free, needed, directories) in by_device.into_values().filter(|(free, needed, _)| free < needed) {
            findings.problems.push(format!(
                "its disk is too full: {free} MiB are free for {}, and a node needs {needed}; free some space",
                directories.join(", ")
            ));
        }
    }

    fn previous_cluster(&self, findings: &mut HostFindings) {
        let mut cluster_leftovers: Vec<_> = self.facts.cluster_leftovers.iter().map(String::as_str).collect();
        if self.facts.is_set_up {
            cluster_leftovers.push(paths::NODE_STATE);
        }
        if !cluster_leftovers.is_empty() {
            findings.problems.push(format!(
                "it has the remains of another cluster ({}); remove that with the tool that created it, \
                 such as `kubeadm reset`, and then whatever is left of these",
                cluster_leftovers.join(", ")
            ));
        }
        // The runtime uses the first CNI configuration by name. Those of podman and nerdctl sort after any cluster's.
        let cni = self.blueprint.spec().network.cni;
        let is_harmless = |file: &str| [cni.as_str(), "podman", "nerdctl"].iter().any(|name| file.contains(name));
        for file in self.facts.cni_configs.iter().filter(|file| cni != Cni::None && !is_harmless(file)) {
            findings.problems.push(format!("it has another pod network's settings in {file}; remove that file"));
        }
    }

    fn ports(&self, findings: &mut HostFindings) {
        let pool = self.blueprint.pools().iter().position(|pool| pool.name == self.node.pool);
        let claims =
            self.blueprint.claims().iter().filter(|claim| pool.is_some_and(|pool| claim.pools.contains(&pool)));
        let mut reported = BTreeSet::new();
        for claim in claims.filter(|claim| claim.owner != "sshd") {
            let bind = match (claim.bind, self.address) {
                (Bind::NodeAddress, Some(address)) => Bind::Address(address.into()),
                (bind, _) => bind,
            };
            let conflicts = |listener: &&ListeningSocket| {
                listener.protocol == claim.protocol
                    && claim.ports.contains(listener.port)
                    && bind.overlaps(listener.address.map_or(Bind::Any, Bind::Address))
            };
            for ListeningSocket { protocol, port, process, .. } in self.facts.listeners.iter().filter(conflicts) {
                if !reported.insert((protocol, port)) {
                    continue;
                }
                let in_use =
                    format!("port {port}/{protocol} is in use by {}", process.as_deref().unwrap_or("the kernel"));
                if claim.ports != self.blueprint.node_ports() {
                    findings
                        .problems
                        .push(format!("{in_use}, and {} needs it; stop or move what listens there", claim.owner));
                } else if *protocol == Protocol::Tcp {
                    findings.warnings.push(format!("{in_use}; a Service with that NodePort would take its traffic"));
                }
            }
        }
    }
}

/// Whether the internet routes to the address. The reserved ranges are carrier-grade NAT, benchmarking and class E.
fn is_public(address: Ipv4Addr) -> bool {
    let is_reserved = matches!(address.octets(), [100, 64..=127, ..] | [198, 18..=19, ..] | [240..=255, ..]);
    let is_local = address.is_private() || address.is_loopback() || address.is_link_local();
    !is_reserved && !is_local && !address.is_documentation()
}
