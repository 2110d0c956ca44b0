//! Installs the node's binaries. Each is a link into the store, so that a new version is switched in atomically.

use std::path::Path;

use anyhow::{Context, Result};
use keelyard_engine::Action;
use keelyard_model::node_files::paths;

use super::run::PhaseRun;
use crate::machine::files::PUBLIC;
use crate::machine::selinux;

const CNI_PLUGINS: [&str; 4] = ["bridge", "host-local", "portmap", "loopback"];
const KUBECTL: &str = "/usr/local/bin/kubectl";

pub fn binaries(run: &mut PhaseRun) -> Result<()> {
    exclude_from_relabelling(run)?;
    link(run, "keelyard-node")?;
    link(run, "ctr")?;
    let kubectl = link(run, "kubectl")?;
    let is_writable = rustix::fs::access("/usr/local/bin", rustix::fs::Access::WRITE_OK).is_ok();
    if is_writable && !Path::new(KUBECTL).exists() {
        run.disk.link(KUBECTL, &kubectl)?;
    }
    // CNI plugins are copied, because other networks' installers overwrite them. A pre-existing plugin is kept.
    for plugin in CNI_PLUGINS {
        let path = format!("{}/{plugin}", paths::CNI_BIN);
        if !Path::new(&path).exists() {
            let stored = stored(run, plugin)?;
            run.disk.copy(&stored, &path)?;
            run.record_change(Some(Action::Create), "program", plugin, Vec::new());
        }
    }
    Ok(())
}

/// The SELinux policy does not know the binaries' labels, so a relabel would remove them and no service would start.
fn exclude_from_relabelling(run: &mut PhaseRun) -> Result<()> {
    if !selinux::is_enforcing() {
        return Ok(());
    }
    let exclusions = run.disk.text(selinux::RELABEL_EXCLUSIONS)?.unwrap_or_default();
    match selinux::excluding(&exclusions, paths::INSTALL) {
        Some(text) => run.put_with_diff(selinux::RELABEL_EXCLUSIONS, &text, PUBLIC),
        None => Ok(()),
    }
}

fn stored(run: &mut PhaseRun, binary: &str) -> Result<String> {
    let setup = run.setup;
    let sha256 = setup.binaries.get(binary).with_context(|| format!("the bundle has no {binary}"))?;
    run.blob(sha256)
}

/// Links a binary from the store into keelyard's `bin` directory, and returns the link's path.
pub fn link(run: &mut PhaseRun, binary: &str) -> Result<String> {
    let path = format!("{}/{binary}", paths::BIN);
    let target = stored(run, binary)?;
    let mut action = run.disk.link(&path, &target)?;
    let unlabelled = selinux::unlabelled(binary, &path, &target);
    if let Some(permit) = run.permit() {
        unlabelled.iter().try_for_each(|(path, label)| selinux::label(permit, path, label))?;
    }
    if action.is_none() && !unlabelled.is_empty() {
        action = Some(Action::Update);
    }
    run.record_change(action, "program", binary, Vec::new());
    Ok(path)
}
