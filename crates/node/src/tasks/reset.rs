//! Takes the node out of service, and leaves the machine as keelyard found it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use keelyard_model::node_files::{paths, units};
use keelyard_protocol::files::unless_missing;
use rustix::mount::{UnmountFlags, unmount};

use super::reset_network;
use crate::machine::disk::Disk;
use crate::machine::files::list_directory;
use crate::machine::gate::{Gate, Permit};
use crate::machine::journal::{Journal, JournalEntry};
use crate::machine::kernel::FAKE_SYSCTLS;
use crate::machine::runtime::{self, CONTAINERD_SOCKET, Containerd, recorded_cri_socket};
use crate::machine::{command, kubeadm, node_lock, pool_record, systemd, wait_reason};

/// keelyard's units, in the order in which they are stopped.
const UNITS_TO_STOP: [&str; 9] = [
    units::AGENT,
    units::MAINTENANCE,
    units::API_VIP,
    units::KUBELET,
    units::BACKUP,
    units::JOIN_SERVICE,
    units::API_PROXY,
    units::FIREWALL,
    units::NETFILTER,
];

/// The directories that Kubernetes fills. Preflight has checked that no other cluster used them.
const KUBERNETES_DATA: [&str; 5] =
    [paths::KUBELET_DATA, paths::ETCD_DATA, "/var/log/pods", "/var/log/containers", paths::AUDIT_LOGS];

/// Resets the node. If `cluster` is given, a machine that belongs to another cluster is refused.
pub async fn reset(cluster: Option<&str>) -> Result<()> {
    let owner = unless_missing(fs_err::read_to_string(paths::OWNER))?;
    if let Some(cluster) = cluster
        && let Some(owner) = owner
    {
        ensure!(owner.trim() == cluster, "this machine belongs to another cluster, whose id is {}", owner.trim());
    }
    let _lock = node_lock::acquire_by_force()?;
    let permit = Permit::for_task();
    let disk = Disk::open(Gate::Open)?;
    let socket = recorded_cri_socket(&disk)?.unwrap_or_else(|| CONTAINERD_SOCKET.to_owned());
    let journal = disk.journal;
    let is_ours =
        |unit: &str| journal.has_entry(systemd::unit_path(unit)) && Path::new(&systemd::unit_path(unit)).exists();
    let ran_kubelet = journal.has_entry(systemd::unit_path(units::KUBELET)) && !is_still_kubeadms(&journal)?;
    let was_taken_over = ran_kubelet && kubeadm::is_adopted(&journal);

    for unit in UNITS_TO_STOP {
        let belongs_to_kubeadm = unit == units::KUBELET && !ran_kubelet;
        if is_ours(unit) && !belongs_to_kubeadm {
            systemd::control(permit, "stop", unit)?;
        }
    }
    if ran_kubelet {
        remove_pods(permit, &socket)?;
    }
    if let Some(containerd) = Containerd::at(&socket)
        && runtime::is_listening(&socket)
        && Path::new(paths::BIN).exists()
    {
        let imported = containerd.images(&[&format!("labels.\"{}\"", Containerd::ORIGIN)])?;
        containerd.remove_images(permit, &imported, &[])?;
    }
    if is_ours(units::CONTAINERD) {
        systemd::control(permit, "stop", units::CONTAINERD)?;
    }
    reset_network::remove(permit, &journal, ran_kubelet).await?;

    if ran_kubelet {
        for directory in KUBERNETES_DATA {
            empty(directory)?;
        }
    }
    for directory in ["/var/lib/cni", "/var/lib/containerd", "/run/containerd", "/opt/containerd"] {
        if journal.owns_content_of(directory) {
            empty(directory)?;
        }
    }
    if ran_kubelet {
        empty(paths::VOLUMES)?;
        // The directory stays if the user has mounted a disk there.
        let _ = std::fs::remove_dir(paths::VOLUMES);
    }
    for file in list_directory(FAKE_SYSCTLS) {
        let setting = file.file_name().unwrap_or_default().to_string_lossy().replace('.', "/");
        let _ = unmount(format!("/proc/sys/{setting}"), UnmountFlags::DETACH);
    }
    let mut disk = Disk::open(Gate::Open)?;
    pool_record::undo(permit, &mut disk)?;
    let journal = disk.journal;
    // The link to this binary goes last, so that an interrupted reset can be run again.
    let is_of_adopted_cluster = |path: &Path| was_taken_over && kubeadm::is_cluster_file(path);
    let is_left_alone = |path: &Path| reset_network::must_stay(path) || is_of_adopted_cluster(path);
    journal.undo_files(permit, |path| !path.starts_with(paths::INSTALL) && !is_left_alone(path))?;
    if was_taken_over {
        kubeadm::remove_cluster_files(permit)?;
    }
    systemd::reload(permit)?;
    for entry in journal.entries() {
        if let JournalEntry::PreExistingUnit { unit, active } = entry {
            let verb = if *active { "restart" } else { "stop" };
            systemd::control(permit, verb, unit)?;
        }
    }
    for directory in [FAKE_SYSCTLS, wait_reason::DIRECTORY, paths::NODE_STATE, paths::INSTALL] {
        unless_missing(fs_err::remove_dir_all(directory))?;
    }
    Ok(fs_err::remove_file(node_lock::FILE)?)
}

/// A takeover that failed has put kubeadm's files back, and the node's pods and data must then stay.
fn is_still_kubeadms(journal: &Journal) -> Result<bool> {
    let unit = unless_missing(fs_err::read_to_string(systemd::unit_path(units::KUBELET)))?;
    let has_our_unit = unit.is_some_and(|text| units::is_written_by_keelyard(&text));
    // An interrupted reset has removed kubelet's configuration before the unit, and must still finish.
    Ok(kubeadm::is_adopted(journal) && !has_our_unit && Path::new(paths::KUBELET_CONFIG).exists())
}

fn remove_pods(permit: Permit, socket: &str) -> Result<()> {
    let Some(containerd) = Containerd::at(socket) else {
        return command::run(permit, "crictl", &["--runtime-endpoint", socket, "rmp", "--all", "--force"]).map(drop);
    };
    if !runtime::is_listening(socket) {
        systemd::control(permit, "start", units::CONTAINERD)?;
    }
    let containers = containerd.ctr(permit, &["containers", "list", "--quiet"])?;
    std::thread::scope(|scope| {
        for id in containers.lines() {
            // A container that has exited has no task, and containerd may remove the task of a killed one first.
            scope.spawn(|| containerd.ctr(permit, &["tasks", "delete", "--force", id]).ok());
        }
    });
    containers.lines().try_for_each(|id| containerd.ctr(permit, &["containers", "delete", id]).map(drop))?;
    unmount_below("/run/containerd/io.containerd.grpc.v1.cri")?;
    for namespace in
        list_directory("/run/netns").into_iter().filter(|path| path.to_string_lossy().starts_with("/run/netns/cni-"))
    {
        let _ = unmount(&namespace, UnmountFlags::DETACH);
        fs_err::remove_file(namespace)?;
    }
    // Only the kubelet that ran creates these cgroups, and they are empty now.
    for hierarchy in list_directory("/sys/fs/cgroup").into_iter().chain(["/sys/fs/cgroup".into()]) {
        remove_cgroup(&hierarchy.join("kubepods"));
    }
    let _ = command::run(permit, "systemctl", &["stop", "kubepods.slice"]);
    Ok(())
}

fn remove_cgroup(cgroup: &Path) {
    list_directory(cgroup).iter().filter(|inner| inner.is_dir()).for_each(|inner| remove_cgroup(inner));
    let _ = std::fs::remove_dir(cgroup);
}

/// Volumes are unmounted first, or emptying the directory would delete what is on them.
fn empty(directory: &str) -> Result<()> {
    let Some(directory) = unless_missing(fs_err::canonicalize(directory))? else { return Ok(()) };
    unmount_below(&directory.to_string_lossy())?;
    for entry in list_directory(directory).into_iter().filter(|entry| !entry.ends_with("lost+found")) {
        if entry.is_dir() && !entry.is_symlink() {
            fs_err::remove_dir_all(entry)?;
        } else {
            fs_err::remove_file(entry)?;
        }
    }
    Ok(())
}

fn unmount_below(directory: &str) -> Result<()> {
    let below = format!("{directory}/");
    let find = || -> Result<Option<String>> {
        let table = fs_err::read_to_string("/proc/self/mounts")?;
        let mut points = table.lines().rev().filter_map(|line| Some(line.split(' ').nth(1)?.replace("\\040", " ")));
        Ok(points.find(|point| point.starts_with(&below)))
    };
    while let Some(point) = find()? {
        unmount(&point, UnmountFlags::DETACH).with_context(|| format!("cannot unmount {point}"))?;
    }
    Ok(())
}
