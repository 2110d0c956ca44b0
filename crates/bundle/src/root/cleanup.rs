//! Turns a fresh Debian installation into a root that many containers can share.

use std::path::Path;

use anyhow::Result;
use fs_err::os::unix::fs::symlink;

use crate::store::{remove_if_present, remove_prefixed};

/// Units that would reach outside the container, or that only waste boot time.
const MASKED: &[&str] = &[
    "console-getty.service",
    "dev-hugepages.mount",
    "getty-static.service",
    "getty@.service",
    "kmod-static-nodes.service",
    "ldconfig.service",
    "modprobe@.service",
    "proc-sys-fs-binfmt_misc.automount",
    "proc-sys-fs-binfmt_misc.mount",
    "sys-fs-fuse-connections.mount",
    "sys-kernel-config.mount",
    "sys-kernel-debug.mount",
    "sys-kernel-tracing.mount",
    "systemd-binfmt.service",
    "systemd-firstboot.service",
    "systemd-hibernate-clear.service",
    "systemd-journal-catalog-update.service",
    "systemd-modules-load.service",
    "systemd-pstore.service",
    "systemd-random-seed.service",
    "systemd-sysctl.service",
    "systemd-sysusers.service",
    "systemd-tmpfiles-clean.timer",
];

const REMOVED: &[&str] = &[
    // The build's own settings.
    "etc/apt/apt.conf.d/99mmdebstrap",
    "etc/dpkg/dpkg.cfg.d/99mmdebstrap",
    // What the packages enabled: containerd, etcd, sshd and the timers.
    "etc/systemd/system/getty.target.wants",
    "etc/systemd/system/multi-user.target.wants",
    "etc/systemd/system/sysinit.target.wants",
    "etc/systemd/system/timers.target.wants",
    "etc/systemd/system/etcd2.service",
    "etc/systemd/system/sshd.service",
    // This directory would look like the leftover of a previous cluster.
    "var/lib/etcd",
    "var/lib/dbus/machine-id",
];

const HOSTS: &str = "127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n";

pub fn apply(root: &Path, own_mirror: bool) -> Result<()> {
    for path in REMOVED {
        remove_if_present(&root.join(path))?;
    }
    remove_prefixed(&root.join("etc/ssh"), "ssh_host_")?;
    // The runtime mounts its own /dev.
    remove_prefixed(&root.join("dev"), "")?;
    // An empty machine-id, unlike a missing one, is no "first boot", which would enable every unit.
    let mut files = vec![("etc/machine-id", ""), ("etc/resolv.conf", ""), ("etc/hostname", "")];
    if own_mirror {
        files.push(("etc/apt/sources.list", ""));
    }
    files.push(("etc/hosts", HOSTS));
    for (path, text) in files {
        let path = root.join(path);
        remove_if_present(&path)?;
        fs_err::write(&path, text)?;
        fs_err::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
    }
    for unit in MASKED {
        symlink("/dev/null", root.join("etc/systemd/system").join(unit))?;
    }
    Ok(())
}
