use std::path::Path;

use anyhow::{Result, anyhow};

use super::command;

pub const UNITS: &str = "/etc/systemd/system";

pub fn unit_path(unit: &str) -> String {
    format!("{UNITS}/{unit}")
}

pub fn enabling_link(unit: &str) -> String {
    format!("{UNITS}/multi-user.target.wants/{unit}")
}

/// Where the machine's own packages or its owner have put this unit.
pub fn installed(unit: &str) -> Option<String> {
    [UNITS, "/run/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"]
        .iter()
        .map(|folder| format!("{folder}/{unit}"))
        .find(|path| Path::new(path).is_file())
}

pub fn is_active(unit: &str) -> bool {
    command::run("systemctl", &["is-active", "--quiet", unit]).is_ok()
}

pub fn reload() -> Result<()> {
    command::run("systemctl", &["daemon-reload"]).map(drop)
}

/// `verb` is one of systemctl's, such as `start`.
pub fn control(verb: &str, unit: &str) -> Result<()> {
    match command::run("systemctl", &[verb, unit]) {
        Ok(_) => Ok(()),
        Err(error) => Err(anyhow!("{error:#}\n{}", log(unit, 12))),
    }
}

pub fn log(unit: &str, lines: usize) -> String {
    command::transcript("journalctl", &["--no-pager", "--output=cat", "--unit", unit, "--lines", &lines.to_string()])
}

/// Whether the unit runs, or systemd is about to start it, as during boot.
pub fn is_wanted_running(unit: &str) -> bool {
    // systemd keeps this link for each running unit, which saves asking it.
    if Path::new(&format!("/run/systemd/units/invocation:{unit}")).is_symlink() {
        return true;
    }
    let state = properties(unit, "ActiveState,Job");
    state
        .lines()
        .any(|line| line == "ActiveState=active" || line.strip_prefix("Job=").is_some_and(|job| !job.is_empty()))
}

/// Whether systemd remembers another version of the unit than the one at `path`.
pub fn needs_reload(unit: &str, path: &str) -> bool {
    let state = properties(unit, "NeedDaemonReload,FragmentPath");
    let from_elsewhere =
        Path::new(path).exists() && !state.lines().any(|line| line.strip_prefix("FragmentPath=") == Some(path));
    from_elsewhere || state.contains("NeedDaemonReload=yes")
}

fn properties(unit: &str, names: &str) -> String {
    command::run("systemctl", &["show", "--property", names, unit]).unwrap_or_default()
}
