//! Queries and controls systemd units, and reads their logs.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use keelyard_poll::Poller;

use super::command;
use super::gate::Permit;

pub const UNITS: &str = "/etc/systemd/system";
/// systemd's own default.
const START_TIMEOUT: Duration = Duration::from_secs(90);

pub fn unit_path(unit: &str) -> String {
    format!("{UNITS}/{unit}")
}

/// The drop-in that gives a unit the cluster's HTTP proxy.
pub fn proxy_drop_in(unit: &str) -> String {
    format!("{UNITS}/{unit}.d/keelyard-proxy.conf")
}

pub fn enabling_link(unit: &str) -> String {
    format!("{UNITS}/multi-user.target.wants/{unit}")
}

/// Returns the path of the unit's file, wherever a package or the administrator has installed it.
pub fn installed(unit: &str) -> Option<String> {
    [UNITS, "/run/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"]
        .iter()
        .map(|directory| format!("{directory}/{unit}"))
        .find(|path| Path::new(path).is_file())
}

/// The paths of the unit's drop-ins that systemd has loaded, in the order in which they apply.
pub fn drop_ins(unit: &str) -> Vec<String> {
    let properties = properties(unit, "DropInPaths");
    property(&properties, "DropInPaths").unwrap_or_default().split_whitespace().map(str::to_owned).collect()
}

pub fn is_active(unit: &str) -> bool {
    command::query("systemctl", &["is-active", "--quiet", unit]).is_ok()
}

pub fn reload(permit: Permit) -> Result<()> {
    command::run(permit, "systemctl", &["daemon-reload"]).map(drop)
}

/// `verb` is one of systemctl's, such as `start`.
pub fn control(permit: Permit, verb: &str, unit: &str) -> Result<()> {
    match command::run(permit, "systemctl", &[verb, unit]) {
        Ok(_) => Ok(()),
        Err(error) => Err(anyhow!("{error:#}\n{}", log(unit, 12))),
    }
}

/// Starts or restarts the unit as its file now describes it.
pub fn launch(permit: Permit, verb: &str, unit: &str) -> Result<()> {
    if needs_reload(unit, &unit_path(unit)) {
        reload(permit)?;
    }
    control(permit, verb, unit)
}

/// Reloads systemd for a drop-in of `unit` that was just written, unless systemd has already loaded it.
pub fn load_drop_in(permit: Permit, unit: &str, path: &str) -> Result<()> {
    let state = properties(unit, "LoadState,DropInPaths,NeedDaemonReload");
    let is_read = state.contains(path) && property(&state, "NeedDaemonReload") == Some("no");
    let is_masked = property(&state, "LoadState") == Some("masked");
    if is_read || is_masked { Ok(()) } else { reload(permit) }
}

pub fn log_since(unit: &str, since: Timestamp) -> String {
    let since = format!("--since=@{}.{:06}", since.as_second(), since.subsec_microsecond());
    command::output_or_error("journalctl", &["--no-pager", "--quiet", "--output=cat", "--unit", unit, &since])
}

pub fn log(unit: &str, lines: usize) -> String {
    command::output_or_error(
        "journalctl",
        &["--no-pager", "--output=cat", "--unit", unit, "--lines", &lines.to_string()],
    )
}

/// When the unit's current run began, if it runs.
pub fn started_at(unit: &str) -> Option<SystemTime> {
    // systemd recreates this link for each invocation, which saves a call to systemctl.
    std::fs::symlink_metadata(format!("/run/systemd/units/invocation:{unit}")).ok()?.modified().ok()
}

pub struct UnitState {
    /// How often systemd has restarted it since it was last started on request.
    pub restarts: u32,
    /// Whether it has exited with an error, and systemd has given up on it.
    pub has_failed: bool,
}

pub fn state(unit: &str) -> UnitState {
    let properties = properties(unit, "NRestarts,SubState,Job");

    let has_failed = property(&properties, "SubState") == Some("failed");
    UnitState {
        restarts: property(&properties, "NRestarts").and_then(|count| count.parse().ok()).unwrap_or_default(),
        has_failed: has_failed && !has_job(&properties),
    }
}

/// Whether the unit's current run is younger than `period`, and follows an exit.
pub fn has_crashed_within(unit: &str, period: Duration) -> bool {
    let age = started_at(unit).and_then(|start| start.elapsed().ok());
    age.is_some_and(|age| age < period) && state(unit).restarts > 0
}

/// Whether the unit runs, or systemd is about to start it, as during boot.
pub fn is_wanted_running(unit: &str) -> bool {
    if started_at(unit).is_some() {
        return true;
    }
    let state = properties(unit, "ActiveState,Job");
    property(&state, "ActiveState") == Some("active") || has_job(&state)
}

/// Waits until systemd has carried out a start that it has queued. It starts nothing itself.
pub fn await_start(unit: &str) {
    let mut poller =
        Poller::exponential(Duration::from_millis(20), 2.0, Duration::from_millis(250)).with_timeout(START_TIMEOUT);
    while is_starting(&properties(unit, "Job,NRestarts")) && !poller.has_timed_out() {
        poller.wait_blocking();
    }
}

/// A unit that keeps exiting has a job again and again, so only a first start counts.
fn is_starting(properties: &str) -> bool {
    let has_exited = property(properties, "NRestarts").is_some_and(|count| count != "0");
    has_job(properties) && !has_exited
}

fn has_job(properties: &str) -> bool {
    property(properties, "Job").is_some_and(|job| !job.is_empty())
}

fn property<'a>(properties: &'a str, name: &str) -> Option<&'a str> {
    properties.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
}

/// Whether systemd remembers another version of the unit than the one at `path`.
fn needs_reload(unit: &str, path: &str) -> bool {
    let state = properties(unit, "NeedDaemonReload,FragmentPath,DropInPaths");
    let from_elsewhere =
        Path::new(path).exists() && !state.lines().any(|line| line.strip_prefix("FragmentPath=") == Some(path));
    // systemd may overlook a drop-in whose directory is new.
    let drop_in = proxy_drop_in(unit);
    let misses_drop_in = Path::new(&drop_in).exists() != state.contains(&drop_in);
    from_elsewhere || misses_drop_in || state.contains("NeedDaemonReload=yes")
}

fn properties(unit: &str, names: &str) -> String {
    command::query("systemctl", &["show", "--property", names, unit]).unwrap_or_default()
}
