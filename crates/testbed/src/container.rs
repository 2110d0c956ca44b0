//! A system container under runc: its disk, and how to run commands and write files in it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use serde_json::{Value, json};

use crate::shell::output;
use crate::slot::Slot;

/// All capabilities except those that affect the real machine: modules, the clock, raw devices and resource limits.
const CAPABILITIES: &str = "AUDIT_CONTROL AUDIT_READ AUDIT_WRITE BPF CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID \
    IPC_LOCK IPC_OWNER KILL LEASE LINUX_IMMUTABLE MKNOD NET_ADMIN NET_BIND_SERVICE NET_BROADCAST NET_RAW PERFMON \
    SETFCAP SETGID SETPCAP SETUID SYSLOG SYS_ADMIN SYS_BOOT SYS_CHROOT SYS_NICE SYS_PTRACE SYS_TTY_CONFIG";

/// These directories of /var/lib are on the real disk, since an overlay cannot be mounted on another overlay.
const VOLUMES: [&str; 2] = ["containerd", "kubelet"];

#[derive(Clone)]
pub struct Container {
    /// The container's id, which also names its network namespace and its cgroup.
    pub(crate) id: String,
    pub(crate) directory: PathBuf,
    runc_state: PathBuf,
}

impl Container {
    pub(crate) fn new(slot: &Slot, number: usize) -> Self {
        let id = format!("{}-{number}", slot.name());
        let directory = slot.directory.join("hosts").join(number.to_string());
        Self { id, directory, runc_state: slot.directory.join("runc") }
    }

    /// The name of the cgroup that holds all its processes.
    pub fn cgroup(&self) -> &str {
        &self.id
    }

    /// Runs a shell script as root, without SSH, and returns its output. It stops at the first command that fails.
    pub fn run(&self, script: &str) -> Result<String> {
        output(self.command(&["sh", "-ec", script]).stdin(Stdio::null()))
    }

    /// A command that runs `args` as root, without SSH. It is killed when the container is powered off.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut runc = self.runc();
        runc.args(["exec", &self.id]).args(args);
        runc
    }

    /// Where this machine sees a file of the root file system, even while the container is off.
    pub fn path(&self, inside: &str) -> PathBuf {
        self.directory.join("root").join(inside.trim_start_matches('/'))
    }

    /// Writes a file, and creates its parent directories.
    pub fn write(&self, inside: &str, content: &(impl AsRef<[u8]> + ?Sized)) -> Result<()> {
        Ok(fs_err::write(self.create_parent(inside)?, content)?)
    }

    /// Copies a file with its mode, and creates its parent directories.
    pub fn copy(&self, from: &Path, inside: &str) -> Result<()> {
        Ok(fs_err::copy(from, self.create_parent(inside)?).map(drop)?)
    }

    /// Creates a fresh overlay disk over these layers, of which the first is on top.
    pub(crate) fn create_disk(&self, layers: &[&Path]) -> Result<()> {
        for part in ["upper", "work", "root"].into_iter().chain(VOLUMES) {
            fs_err::create_dir_all(self.directory.join(part))?;
        }
        let escaped =
            |layer: &&Path| layer.to_string_lossy().replace('\\', "\\\\").replace(',', "\\,").replace(':', "\\:");
        let lower = Vec::from_iter(layers.iter().map(escaped)).join(":");
        let root = self.path("");
        let options = format!("lowerdir={lower},upperdir={0}/upper,workdir={0}/work", self.directory.display());
        mount("overlay", &root, "overlay", MountFlags::empty(), std::ffi::CString::new(options)?.as_c_str())
            .with_context(|| format!("cannot mount an overlay at {}", root.display()))?;
        self.write("/etc/machine-id", &fs_err::read_to_string("/proc/sys/kernel/random/uuid")?.replace('-', ""))
    }

    pub(crate) fn remove_disk(&self) -> Result<()> {
        if self.directory.exists() {
            unmount(self.path(""), UnmountFlags::DETACH)?;
            fs_err::remove_dir_all(&self.directory)?;
        }
        Ok(())
    }

    /// Starts systemd in the container's network namespace, which must exist.
    pub(crate) fn start(&self, hostname: &str) -> Result<()> {
        let directory = &self.directory;
        let console_file = directory.join("console");
        fs_err::write(directory.join("config.json"), config(&self.id, hostname, directory).to_string())?;
        let console = fs_err::File::create(&console_file)?.into_parts().0;
        let mut runc = self.runc();
        runc.args(["run", "--detach", "--bundle"]).arg(directory).arg(&self.id);
        let status = runc.stdin(Stdio::null()).stdout(console.try_clone()?).stderr(console).status();
        let booted = status.context("cannot run runc; install it")?.success();
        ensure!(booted, "{hostname} does not boot: {}", fs_err::read_to_string(console_file)?);
        Ok(())
    }

    /// Returns once systemd has started all that it starts at boot.
    pub fn await_boot(&self) -> Result<()> {
        let script = "until [ -S /run/systemd/private ]; do sleep 0.02; done
            until systemctl is-system-running --wait | grep -qE 'running|degraded'; do sleep 0.02; done";
        output(self.command(&["timeout", "180", "sh", "-c", script]).stdin(Stdio::null())).map(drop)
    }

    pub(crate) fn kill(&self) -> Result<()> {
        output(self.runc().args(["delete", "--force", &self.id])).map(drop)
    }

    fn create_parent(&self, inside: &str) -> Result<PathBuf> {
        let path = self.path(inside);
        fs_err::create_dir_all(path.parent().context("the path names no file")?)?;
        Ok(path)
    }

    fn runc(&self) -> Command {
        let mut runc = Command::new("runc");
        runc.arg("--root").arg(&self.runc_state);
        runc
    }
}

fn config(id: &str, hostname: &str, directory: &Path) -> Value {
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
        json!({"destination": format!("/var/lib/{name}"), "type": "bind", "source": directory.join(name), "options": ["rbind"]})
    }));
    let mut namespaces = Vec::from(["pid", "ipc", "uts", "mount", "cgroup"].map(|kind| json!({"type": kind})));
    namespaces.push(json!({"type": "network", "path": format!("/run/netns/{id}")}));
    json!({
        "ociVersion": "1.0.2",
        "hostname": hostname,
        "root": {"path": directory.join("root")},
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
            // kubelet requires /dev/kmsg, so it gets a null device.
            "devices": [{"path": "/dev/kmsg", "type": "c", "major": 1, "minor": 3}],
        },
    })
}
