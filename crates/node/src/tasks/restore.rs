//! Replaces etcd's data with a snapshot, or makes a surviving member a cluster of its own.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use keelyard_engine::write_atomically;
use keelyard_model::node_files::{ControlPlaneComponent, NodeSettings, etcd_restore, paths, units};
use keelyard_poll::Poller;
use keelyard_protocol::files::unless_missing;
use keelyard_spec::release::{BUSYBOX_IMAGE, TOOLBOX_IMAGE};
use keelyard_spec::yaml;

use crate::machine::files::{SECRET, has_etcd_data};
use crate::machine::gate::Permit;
use crate::machine::{command, pods, runtime, systemd, wait};
use crate::services::etcd::Wal;

pub async fn stop_control_plane(permit: Permit) -> Result<()> {
    let had_pods = ControlPlaneComponent::ALL.iter().any(|component| Path::new(&component.manifest_path()).exists());
    for component in ControlPlaneComponent::ALL {
        unless_missing(fs_err::remove_file(component.manifest_path()))?;
    }
    for component in ControlPlaneComponent::ALL {
        pods::await_stopped(component).await?;
    }
    // kubelet is restarted so that it forgets the mirror pods. Otherwise it would keep trying to delete them, for ten
    // seconds each, between any two of its other tasks.
    if had_pods {
        systemd::control(permit, "try-restart", units::KUBELET)?;
    }
    Ok(())
}

/// Moves etcd's data aside, and keeps it in case the wrong backup is restored.
pub async fn set_data_aside(permit: Permit) -> Result<()> {
    stop_control_plane(permit).await?;
    let member = format!("{}/member", paths::ETCD_DATA);
    if has_etcd_data() {
        fs_err::rename(&member, format!("{member}-before-restore-{}", Timestamp::now().as_second()))?;
    }
    unless_missing(fs_err::remove_dir_all(member))?;
    Ok(())
}

/// kubelet runs etcd's own tool from etcd's own image, so this works with any runtime.
pub async fn from_snapshot(permit: Permit, node: &NodeSettings) -> Result<()> {
    let data = format!("{}/data", paths::RESTORE);
    let done = format!("{}/done", paths::RESTORE);
    let manifest = format!("{}/etcd-restore.yaml", paths::MANIFESTS);
    unless_missing(fs_err::remove_dir_all(&data))?;
    unless_missing(fs_err::remove_file(&done))?;
    // Only containerd has imported the bundle's images. Another runtime pulls them, and no registry has the toolbox.
    let toolbox = if runtime::node_containerd()?.is_some() { TOOLBOX_IMAGE } else { BUSYBOX_IMAGE };
    let pod = etcd_restore(node, Timestamp::now().as_millisecond(), toolbox);
    write_atomically(&manifest, yaml::to_string(&pod)?, SECRET)?;
    let mut poller = Poller::every(Duration::from_millis(100)).with_timeout(Duration::from_secs(600));
    let finished = async {
        while !Path::new(&done).exists() && !poller.has_timed_out() {
            poller.wait().await;
        }
        Ok(())
    };
    let waited = wait::during("etcd has not restored the snapshot", finished).await;
    fs_err::remove_file(manifest)?;
    waited?;
    ensure!(Path::new(&done).exists(), "etcd could not restore the snapshot\n{}", pods::failure_log("etcd-restore"));

    // etcd's directory may be a disk of its own, and must never hold half a member.
    let arriving = format!("{}/member-arriving", paths::ETCD_DATA);
    fs_err::create_dir_all(paths::ETCD_DATA)?;
    unless_missing(fs_err::remove_dir_all(&arriving))?;
    command::run(permit, "mv", &[&format!("{data}/member"), &arriving])?;
    fs_err::rename(arriving, format!("{}/member", paths::ETCD_DATA))?;
    Ok(fs_err::remove_dir_all(paths::RESTORE)?)
}

pub fn read_log() -> Result<Option<Wal>> {
    Wal::read(&Path::new(paths::ETCD_DATA).join("member/wal")).context("cannot read etcd's log")
}

/// Makes this node's member the only one. etcd applies that, with the rest of its log, when it next starts.
pub async fn force_new_cluster(permit: Permit, name: &str) -> Result<()> {
    stop_control_plane(permit).await?;
    let failed = || format!("cannot recover etcd from the member {name}");
    let log = read_log()?.context("it has no data").with_context(failed)?;
    let Some(new_cluster) = log.plan_new_cluster().with_context(failed)? else { return Ok(()) };
    copy_data(permit).context("cannot keep a copy of etcd's data")?;
    log.append(new_cluster).with_context(failed)
}

/// Copies etcd's data. The copy gets its final name only once it is complete.
fn copy_data(permit: Permit) -> Result<()> {
    let member = format!("{}/member", paths::ETCD_DATA);
    let unfinished = format!("{member}-copying");
    unless_missing(fs_err::remove_dir_all(&unfinished))?;
    if let Err(error) = command::run(permit, "cp", &["-a", &member, &unfinished]) {
        // The likely cause is a full disk, on which etcd could not start again.
        unless_missing(fs_err::remove_dir_all(&unfinished))?;
        return Err(error);
    }
    rustix::fs::syncfs(fs_err::File::open(&unfinished)?)?;
    Ok(fs_err::rename(unfinished, format!("{member}-before-recover-{}", Timestamp::now().as_second()))?)
}
