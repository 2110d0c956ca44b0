//! Keeps a systemd service running with its current settings.

use anyhow::Result;
use keelyard_engine::Action;
use keelyard_model::node_files::paths;

use super::run::PhaseRun;
use crate::machine::files::{PUBLIC, link_target};
use crate::machine::systemd;

/// Returns the file with the fingerprint that the service was last started with. If a run is killed between writing a
/// file and restarting the service, the next run sees the difference and restarts it.
fn fingerprint_path(unit: &str) -> String {
    format!("{}/started/{unit}", paths::NODE_STATE)
}

/// Writes the unit, and enables it.
pub fn install(run: &mut PhaseRun, unit: &str, text: &str) -> Result<()> {
    let path = systemd::unit_path(unit);
    run.put_with_diff(&path, text, PUBLIC)?;
    enable(run, unit, &path)
}

pub fn enable(run: &mut PhaseRun, unit: &str, path: &str) -> Result<()> {
    let link = systemd::enabling_link(unit);
    if link_target(&link).is_none() {
        let action = run.disk.link(&link, path)?;
        run.record_change(action, "file", &link, Vec::new());
    }
    Ok(())
}

pub fn was_ever_started(run: &PhaseRun, unit: &str) -> Result<bool> {
    Ok(run.disk.read(fingerprint_path(unit))?.is_some())
}

/// Starts the service if it is not running, and restarts it if its unit or one of `inputs` has changed.
pub fn keep_running(run: &mut PhaseRun, unit: &str, inputs: &[&str]) -> Result<()> {
    start_if_needed(run, unit, inputs, false).map(drop)
}

/// Like [`keep_running`], and returns whether the service needed a start.
pub fn start_if_needed(run: &mut PhaseRun, unit: &str, inputs: &[impl AsRef<str>], must_restart: bool) -> Result<bool> {
    let unit_path = systemd::unit_path(unit);
    let mut files = vec![unit_path.as_str()];
    files.extend(inputs.iter().map(AsRef::as_ref));
    let wanted = run.disk.fingerprint(&files)?;
    let started_with = run.disk.text(fingerprint_path(unit))?;
    let is_current = !must_restart && started_with.as_deref() == Some(&wanted);
    if is_current && systemd::is_wanted_running(unit) {
        return Ok(false);
    }
    // On an adopted node, a service may run that keelyard has never started.
    let has_run = started_with.is_some() || (super::takeover::is_adopted(run) && systemd::is_wanted_running(unit));
    let action = if has_run && !is_current { Action::Update } else { Action::Create };
    run.record_start(action, "service", unit, Vec::new());
    if let Some(permit) = run.permit() {
        systemd::launch(permit, if is_current { "start" } else { "restart" }, unit)?;
    }
    run.disk.put(fingerprint_path(unit), wanted, PUBLIC)?;
    Ok(true)
}

pub fn remove(run: &mut PhaseRun, unit: &str) -> Result<()> {
    let path = systemd::unit_path(unit);
    if run.disk.read(&path)?.is_some() {
        if let Some(permit) = run.permit() {
            systemd::control(permit, "stop", unit)?;
        }
        run.disk.remove(systemd::enabling_link(unit))?;
        run.disk.remove(fingerprint_path(unit))?;
        run.remove(&path)?;
    }
    Ok(())
}
