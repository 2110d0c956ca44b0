//! Updates containerd or kubelet. In a roll, a service that does not become healthy is rolled back to its previous
//! files.

use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use keelyard_model::node_files::paths;
use keelyard_protocol::ConvergeMode;

use super::run::PhaseRun;
use super::unit;
use crate::machine::health::SystemService;
use crate::machine::runtime::{CONTAINERD_SOCKET, Containerd};
use crate::machine::undo::UndoLog;
use crate::machine::{error_line, systemd, wait};

/// kubelet answers before it has started its container manager, which may still refuse the settings.
const KUBELET_STABLE_FOR: Duration = Duration::from_secs(3);

/// Writes a service's files. It returns the paths, besides the unit's, whose change needs a restart.
type WriteFiles = fn(&mut PhaseRun) -> Result<Vec<String>>;

pub fn undo_log(service: SystemService) -> Result<UndoLog> {
    UndoLog::open(format!("{}/undo-{}.json", paths::NODE_STATE, service.name()))
}

pub async fn converge(run: &mut PhaseRun<'_>, service: SystemService, write_files: WriteFiles) -> Result<()> {
    let log = undo_log(service)?;
    // After an interrupted roll, nothing tells which files the running program has read.
    let was_interrupted = !log.is_empty();
    let ConvergeMode::Roll { timeout } = run.mode else {
        let inputs = write_files(run)?;
        unit::start_if_needed(run, service.unit(), &inputs, was_interrupted)?;
        return run.disk.close_undo_log(log);
    };

    // A service that has never run has no previous files to roll back to.
    if unit::was_ever_started(run, service.unit())? || super::takeover::is_adopted(run) {
        run.disk.undo_log = Some(log);
    }
    let written = write_files(run);
    run.disk.undo_log = None;
    let log = undo_log(service)?;
    let inputs = match written {
        Ok(inputs) => inputs,
        Err(error) if was_interrupted => return Err(error),
        Err(error) => {
            run.disk.roll_back(&log)?;
            run.disk.close_undo_log(log)?;
            return Err(error);
        }
    };

    match start_and_await(run, service, &inputs, was_interrupted, timeout).await {
        Ok(()) => {}
        Err(error) if log.is_empty() => return Err(error),
        Err(error) => {
            run.disk.roll_back(&log)?;
            let name = service.name();
            let result = match start_and_await(run, service, &inputs, true, timeout).await {
                Ok(()) => format!("{name} was rolled back to its previous settings, and is healthy."),
                Err(second) => format!("{name} was rolled back to its previous settings, but {second:#}"),
            };
            run.outcome.rolled_back = Some(format!("{error:#}\n{result}"));
        }
    }
    run.disk.close_undo_log(log)
}

async fn start_and_await(
    run: &mut PhaseRun<'_>,
    service: SystemService,
    inputs: &[String],
    must_restart: bool,
    within: Duration,
) -> Result<()> {
    let began = Timestamp::now();
    let fatal_line = || error_line::fatal(&systemd::log_since(service.unit(), began));
    let was_started = match unit::start_if_needed(run, service.unit(), inputs, must_restart) {
        Ok(was_started) => was_started,
        Err(error) => match fatal_line() {
            Some(line) => bail!("{} cannot start: {line}", service.name()),
            None => return Err(error),
        },
    };
    let stable_for = match service {
        SystemService::Kubelet if was_started => KUBELET_STABLE_FOR,
        // systemd has waited until containerd said that it is ready.
        SystemService::Kubelet | SystemService::Containerd => Duration::ZERO,
    };
    wait::until_healthy(service, within, stable_for).await?;

    let is_new_runtime = service == SystemService::Containerd && was_started;
    if is_new_runtime && Containerd::at(CONTAINERD_SOCKET).is_some_and(|containerd| containerd.has_failed_cri()) {
        let line = fatal_line().unwrap_or_else(|| systemd::log(service.unit(), 12));
        bail!("containerd runs without its CRI plugin: {line}");
    }
    Ok(())
}
