//! Detects the kernel's features, and applies the settings that kubelet needs.

use std::path::Path;

use anyhow::{Context, Result};
use keelyard_model::node_files::{MachineTraits, units};
use keelyard_spec::KUBELET_SYSCTLS;
use rustix::mount::{MountPropagationFlags, mount_bind, mount_change};

use super::disk::Disk;
use super::gate::{Gate, Permit};
use super::journal::Journal;
use super::{command, inotify, sysctl, systemd};

const CAP_SYS_RESOURCE: u32 = 24;

/// The settings of [`allow_forwarding`], for `sysctl.d`. The dash ignores a setting whose module is not loaded yet.
pub const FORWARDING_SYSCTLS: &str =
    "# Written by keelyard.\nnet.ipv4.ip_forward = 1\n-net.bridge.bridge-nf-call-iptables = 1\n";

pub fn conditions() -> Result<MachineTraits> {
    let init_environment = std::fs::read("/proc/1/environ").unwrap_or_default();
    let has_container_variable =
        init_environment.split(|byte| *byte == 0).any(|entry| entry.starts_with(b"container="));
    let marker_files = ["/run/systemd/container", "/.dockerenv", "/run/.containerenv"];
    let in_container = has_container_variable || marker_files.iter().any(|file| Path::new(file).exists());
    let status = fs_err::read_to_string("/proc/1/status")?;
    let capabilities =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapBnd:")?.trim(), 16).ok());
    let controllers = std::fs::read_to_string("/sys/fs/cgroup/cgroup.controllers").ok();
    let has_hugetlb = match &controllers {
        Some(controllers) => controllers.contains("hugetlb"),
        None => Path::new("/sys/fs/cgroup/hugetlb").exists(),
    };
    let kubelet_unit = std::fs::read_to_string(systemd::unit_path(units::KUBELET)).unwrap_or_default();
    Ok(MachineTraits {
        has_gc_percent: units::sets_gc_percent(&kubelet_unit),
        in_container,
        cgroup_v1: controllers.is_none(),
        lacks_sys_resource: capabilities.is_some_and(|set| set & (1 << CAP_SYS_RESOURCE) == 0),
        lacks_hugetlb: !has_hugetlb,
    })
}

pub fn memory_bytes() -> u64 {
    let machine = rustix::system::sysinfo();
    machine.totalram * u64::from(machine.mem_unit)
}

/// Runs before each start of kubelet, since none of this outlasts a reboot.
pub fn prepare_kubelet() -> Result<()> {
    let mut disk = Disk::open(Gate::Open)?;
    let permit = Permit::for_task();
    if conditions()?.in_container {
        mount_change("/", MountPropagationFlags::SHARED | MountPropagationFlags::REC).context("cannot share mounts")?;
        KUBELET_SYSCTLS.iter().try_for_each(|(name, value)| fake_sysctl(name, value))?;
    } else {
        KUBELET_SYSCTLS.iter().try_for_each(|(name, value)| sysctl::set_journaled(&mut disk.journal, name, value))?;
        for limit in inotify::too_low(&disk)? {
            limit.raise(permit, &mut disk.journal)?;
        }
    }
    allow_forwarding(permit, &mut disk.journal)?;
    super::pool_record::reapply_sysctls(permit, &disk)
}

pub fn allow_forwarding(permit: Permit, journal: &mut Journal) -> Result<()> {
    if !conditions()?.in_container {
        // The error is ignored, because the modules may be built in. One that is really missing fails when it is used.
        let _ = command::run(permit, "modprobe", &["-a", "overlay", "br_netfilter"]);
    }
    sysctl::set_journaled(journal, "net/ipv4/ip_forward", "1")?;
    sysctl::set_journaled(journal, "net/bridge/bridge-nf-call-iptables", "1")
}

/// The directory of the files that are bind-mounted over sysctls in a container.
pub const FAKE_SYSCTLS: &str = "/run/keelyard-sysctl";

/// Bind-mounts a file over a sysctl, so that kubelet reads the value that it wants and the host's value is unchanged.
fn fake_sysctl(name: &str, value: &str) -> Result<()> {
    let real = format!("/proc/sys/{name}");
    if std::fs::read_to_string(&real).is_ok_and(|current| current.trim() != value) {
        let file = format!("{FAKE_SYSCTLS}/{}", name.replace('/', "."));
        fs_err::create_dir_all(FAKE_SYSCTLS)?;
        fs_err::write(&file, format!("{value}\n"))?;
        mount_bind(&file, &real).with_context(|| format!("cannot bind-mount a file over {real}"))?;
    }
    Ok(())
}
