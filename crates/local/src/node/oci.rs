//! Builds the OCI runtime configuration of a node, without I/O.

use std::path::Path;

use keelyard_spec::{LocalMount, Role};
use serde_json::{Value, json};

use super::disk;
use super::settings::NodeSettings;
use crate::host::tool::ROOT_PATH;
use crate::layout::NodeLayout;
use crate::network::namespace;

/// The Linux capabilities, in the order of their bits.
const CAPABILITIES: &str = "CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP \
    LINUX_IMMUTABLE NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO \
    SYS_CHROOT SYS_PTRACE SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG MKNOD LEASE \
    AUDIT_WRITE AUDIT_CONTROL SETFCAP MAC_OVERRIDE MAC_ADMIN SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF \
    CHECKPOINT_RESTORE";
/// These capabilities act on the whole machine, and no node needs them.
const DROPPED_CAPABILITIES: [&str; 3] = ["SYS_MODULE", "SYS_RAWIO", "SYS_TIME"];
/// These kernel settings are not namespaced, so a node must not change them.
const READ_ONLY_PATHS: [&str; 9] = [
    "/proc/sys/abi",
    "/proc/sys/debug",
    "/proc/sys/dev",
    "/proc/sys/fs",
    "/proc/sys/kernel",
    "/proc/sys/vm",
    "/proc/bus",
    "/proc/irq",
    "/proc/sysrq-trigger",
];

/// The control plane gets eight times a worker's CPU shares. All nodes wait for the control plane, and twenty busy
/// workers would starve it.
const CONTROL_PLANE_CPU_SHARES: u32 = 8 * 1024;

/// `own_capabilities` is our bounding set, beyond which we can grant nothing.
/// `backups` is the directory of this machine that holds the cluster's backups.
pub fn config(node: &NodeLayout, settings: &NodeSettings, own_capabilities: u64, backups: &Path) -> Value {
    let names = CAPABILITIES.split(' ').enumerate();
    let granted = names.filter(|(bit, name)| own_capabilities >> bit & 1 == 1 && !DROPPED_CAPABILITIES.contains(name));
    let capabilities: Vec<_> = granted.map(|(_, name)| format!("CAP_{name}")).collect();

    let virtual_fs = |to: &str, kind: &str, options: &str| {
        let options = Vec::from_iter(options.split(','));
        json!({"destination": to, "type": kind, "source": kind, "options": options})
    };
    let bind = |from: &Path, to: &Path| {
        let from = from.to_string_lossy();
        let to = to.to_string_lossy();
        json!({"destination": to, "type": "bind", "source": from, "options": ["bind"]})
    };
    let mut mounts = vec![
        virtual_fs("/proc", "proc", "nosuid,noexec,nodev"),
        virtual_fs("/dev", "tmpfs", "nosuid,mode=755,size=65536k"),
        virtual_fs("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
        virtual_fs("/dev/shm", "tmpfs", "nosuid,nodev,mode=1777"),
        virtual_fs("/dev/mqueue", "mqueue", "nosuid,noexec,nodev"),
        virtual_fs("/sys", "sysfs", "nosuid,noexec,nodev,ro"),
        virtual_fs("/sys/fs/cgroup", "cgroup", "nosuid,noexec,nodev,rw"),
        virtual_fs("/run", "tmpfs", "nosuid,nodev,mode=755"),
        virtual_fs("/run/lock", "tmpfs", "nosuid,nodev,noexec,mode=1777"),
        virtual_fs("/tmp", "tmpfs", "nosuid,nodev,mode=1777"),
        bind(&disk::resolv_conf(node), Path::new("/etc/resolv.conf")),
    ];
    mounts.extend(disk::BIND_MOUNTS.map(|(directory, to)| bind(&node.disk.join(directory), Path::new(to))));
    if let Some(mount_point) = &settings.backups {
        mounts.push(bind(backups, mount_point));
    }
    mounts.extend(settings.mounts.iter().map(shared_dir_mount));

    let mut namespaces = Vec::from(["pid", "ipc", "uts", "mount", "cgroup"].map(|kind| json!({"type": kind})));
    namespaces.push(json!({"type": "network", "path": namespace::path(&node.namespace).to_string_lossy()}));
    let mut resources = json!({"devices": [{"allow": true, "access": "rwm"}]});
    if settings.role == Role::ControlPlane {
        resources["cpu"] = json!({"shares": CONTROL_PLANE_CPU_SHARES});
    }
    json!({
        "ociVersion": "1.0.2",
        "hostname": node.name,
        "root": {"path": node.disk.join("root").to_string_lossy()},
        "process": {
            "user": {"uid": 0, "gid": 0, "umask": 0o022},
            "args": ["/sbin/init", "--unit=multi-user.target"],
            "env": ["container=keelyard", format!("PATH={ROOT_PATH}")],
            "cwd": "/",
            "capabilities": {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
        },
        "mounts": mounts,
        "linux": {
            "namespaces": namespaces,
            "cgroupsPath": format!("/{}", node.cgroup),
            "readonlyPaths": READ_ONLY_PATHS,
            "resources": resources,
            // /dev/kmsg is a null device: kubelet must be able to open it, but the kernel log belongs to this machine.
            "devices": [{"path": "/dev/kmsg", "type": "c", "major": 1, "minor": 3}],
        },
    })
}

/// The bind is not recursive, since `ro` would not hold for the mounts below it.
fn shared_dir_mount(mount: &LocalMount) -> Value {
    let options = ["bind", "private", if mount.read_only { "ro" } else { "rw" }];
    let from = mount.from.to_string_lossy();
    let to = mount.path.to_string_lossy();
    json!({"destination": to, "type": "bind", "source": from, "options": options})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_gets_our_capabilities_except_those_that_affect_the_host() {
        let node = crate::testing::layout(Path::new("/data")).node("control-1").unwrap();
        let settings = NodeSettings { role: Role::Worker, mtu: 1500, backups: None, mounts: Vec::new(), uplink: false };
        let granted = |own| {
            config(&node, &settings, own, Path::new("/backups"))["process"]["capabilities"]["bounding"]
                .as_array()
                .unwrap()
                .clone()
        };
        assert_eq!(granted(u64::MAX).len(), 38);
        assert_eq!(
            granted(1 << 16 | 1 << 21 | 1 << 24 | 1 << 25 | 1 << 39),
            ["CAP_SYS_ADMIN", "CAP_SYS_RESOURCE", "CAP_BPF"]
        );
    }
}
