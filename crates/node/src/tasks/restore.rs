//! Puts a snapshot in place of etcd's data.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use keelyard_engine::write_atomically;
use keelyard_model::node_files::{Component, NodeSettings, etcd_restore, paths, units};
use keelyard_spec::yaml;

use crate::machine::disk::{SECRET, unless_missing};
use crate::machine::{command, pods, systemd};
use crate::phases::has_etcd_data;

/// Keeps what was there, in case the wrong backup was restored.
pub async fn set_data_aside() -> Result<()> {
    let had_pods = Component::ALL.iter().any(|component| Path::new(&component.manifest_path()).exists());
    for component in Component::ALL {
        unless_missing(fs_err::remove_file(component.manifest_path()))?;
    }
    for component in Component::ALL {
        pods::await_stopped(component).await?;
    }
    // Or it would try to delete their mirror pods, for ten seconds each, between any two things that it does.
    if had_pods {
        systemd::control("try-restart", units::KUBELET)?;
    }
    let member = format!("{}/member", paths::ETCD_DATA);
    if has_etcd_data() {
        fs_err::rename(&member, format!("{member}-before-restore-{}", Timestamp::now().as_second()))?;
    }
    unless_missing(fs_err::remove_dir_all(member))?;
    Ok(())
}

/// kubelet runs etcd's own tool from etcd's own image, so this works with any runtime.
pub async fn from_snapshot(node: &NodeSettings) -> Result<()> {
    let (data, done) = (format!("{}/data", paths::RESTORE), format!("{}/done", paths::RESTORE));
    let manifest = format!("{}/etcd-restore.yaml", paths::MANIFESTS);
    unless_missing(fs_err::remove_dir_all(&data))?;
    unless_missing(fs_err::remove_file(&done))?;
    write_atomically(&manifest, yaml::to_string(&etcd_restore(node, Timestamp::now().as_millisecond()))?, SECRET)?;
    let deadline = Instant::now() + Duration::from_secs(600);
    while !Path::new(&done).exists() && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    fs_err::remove_file(manifest)?;
    ensure!(Path::new(&done).exists(), "etcd could not restore the snapshot\n{}", pods::last_words("etcd-restore"));

    // etcd's folder may be a disk of its own, and must never hold half a member.
    let arriving = format!("{}/member-arriving", paths::ETCD_DATA);
    fs_err::create_dir_all(paths::ETCD_DATA)?;
    unless_missing(fs_err::remove_dir_all(&arriving))?;
    command::run("mv", &[&format!("{data}/member"), &arriving])?;
    fs_err::rename(arriving, format!("{}/member", paths::ETCD_DATA))?;
    Ok(fs_err::remove_dir_all(paths::RESTORE)?)
}
