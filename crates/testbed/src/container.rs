//! What runc is told about a host.

use std::path::Path;

use serde_json::{Value, json};

/// All but those that change the real machine: modules, the clock, raw devices and resource limits.
const CAPABILITIES: &str = "AUDIT_CONTROL AUDIT_READ AUDIT_WRITE BPF CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID \
    IPC_LOCK IPC_OWNER KILL LEASE LINUX_IMMUTABLE MKNOD NET_ADMIN NET_BIND_SERVICE NET_BROADCAST NET_RAW PERFMON \
    SETFCAP SETGID SETPCAP SETUID SYSLOG SYS_ADMIN SYS_BOOT SYS_CHROOT SYS_NICE SYS_PTRACE SYS_TTY_CONFIG";

/// These are on the real disk, since an overlay cannot be made on another.
pub const VOLUMES: [&str; 2] = ["containerd", "kubelet"];

/// `id` names the container's network namespace and cgroup.
pub fn config(id: &str, hostname: &str, folder: &Path) -> Value {
    let capabilities: Vec<_> = CAPABILITIES.split_whitespace().map(|name| format!("CAP_{name}")).collect();
    let mount = |to: &str, kind: &str, options: &str| json!({"destination": to, "type": kind, "source": kind, "options": Vec::from_iter(options.split(','))});
    let mut mounts = vec![
        mount("/proc", "proc", "nosuid,nodev,noexec"),
        mount("/dev", "tmpfs", "nosuid,mode=755"),
        mount("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
        mount("/dev/shm", "tmpfs", "nosuid,nodev,mode=1777"),
        mount("/dev/mqueue", "mqueue", "nosuid,nodev,noexec"),
        mount("/sys", "sysfs", "nosuid,nodev,noexec,ro"),
        mount("/sys/fs/cgroup", "cgroup", "nosuid,nodev,noexec,rw"),
        mount("/run", "tmpfs", "nosuid,nodev,mode=755"),
        mount("/tmp", "tmpfs", "nosuid,nodev,mode=1777"),
    ];
    mounts.extend(VOLUMES.map(|name| {
        json!({"destination": format!("/var/lib/{name}"), "type": "bind", "source": folder.join(name), "options": ["rbind"]})
    }));
    let mut namespaces = Vec::from(["pid", "ipc", "uts", "mount", "cgroup"].map(|kind| json!({"type": kind})));
    namespaces.push(json!({"type": "network", "path": format!("/run/netns/{id}")}));
    json!({
        "ociVersion": "1.0.2",
        "hostname": hostname,
        "root": {"path": folder.join("root")},
        "mounts": mounts,
        "process": {
            "args": ["/sbin/init"],
            "cwd": "/",
            "env": ["container=oci", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"],
            "user": {"uid": 0, "gid": 0},
            "capabilities": {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
        },
        "linux": {
            "namespaces": namespaces,
            "cgroupsPath": id,
            "readonlyPaths": ["/proc/sys/fs", "/proc/sys/kernel", "/proc/sys/vm", "/proc/sysrq-trigger"],
            "resources": {"devices": [{"allow": true, "access": "rwm"}]},
            // kubelet insists on the kernel's log, and gets a null device.
            "devices": [{"path": "/dev/kmsg", "type": "c", "major": 1, "minor": 3}],
        },
    })
}
