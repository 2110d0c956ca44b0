//! Handles a pre-existing `containerd.service` that reads its config from an unusual path, as Flatcar's does.
//!
//! That file may be read-only. So keelyard writes an edited copy to the usual path, and points the unit there.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use keelyard_model::node_files::units;

use super::run::PhaseRun;
use crate::machine::files::PUBLIC;
use crate::machine::systemd;

pub const CONFIG: &str = "/etc/containerd/config.toml";
/// Drop-ins apply in the order of their names, and this one must come after the host's `override.conf`.
pub const DROP_IN: &str = "/etc/systemd/system/containerd.service.d/zz-keelyard-config.conf";

#[derive(Debug, PartialEq)]
pub struct OtherConfig {
    /// The file that the host's unit names.
    pub path: String,
    /// The host's `ExecStart`, with [`CONFIG`] in that file's place.
    command: String,
}

/// Returns `None` if the unit at `unit_path`, with the host's drop-ins, reads [`CONFIG`].
pub fn other_config(unit_path: &str) -> Result<Option<OtherConfig>> {
    let mut text = std::fs::read_to_string(unit_path).with_context(|| format!("cannot read {unit_path}"))?;
    // keelyard's own drop-in is skipped, because it hides the original command.
    for path in systemd::drop_ins(units::CONTAINERD).iter().filter(|path| *path != DROP_IN) {
        text += "\n";
        text += &std::fs::read_to_string(path).unwrap_or_default();
    }
    find_in(&text, |path| std::fs::read_to_string(path).ok())
}

/// Makes the unit read [`CONFIG`] from its next start on.
pub fn redirect(run: &mut PhaseRun, other: &OtherConfig) -> Result<()> {
    run.put_with_diff(DROP_IN, &format!("[Service]\nExecStart=\nExecStart={}\n", other.command), PUBLIC)?;
    // Not every version of systemd notices a new directory of drop-ins by itself.
    if let Some(permit) = run.permit()
        && !systemd::drop_ins(units::CONTAINERD).iter().any(|path| path == DROP_IN)
    {
        systemd::reload(permit)?;
    }
    Ok(())
}

/// `unit` is the unit's text, followed by its drop-ins.
fn find_in(unit: &str, read: impl Fn(&str) -> Option<String>) -> Result<Option<OtherConfig>> {
    let lines: Vec<_> = unit.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';'])).collect();
    let unit = lines.join("\n").replace("\\\n", " ");
    let Some(command) = values_of(&unit, "ExecStart").pop() else { return Ok(None) };

    // As in systemd, a file's variables win over the unit's.
    let mut assignments: Vec<String> = Vec::new();
    for line in values_of(&unit, "Environment") {
        assignments.extend(line.split_whitespace().map(str::to_owned));
    }
    for path in values_of(&unit, "EnvironmentFile") {
        assignments.extend(read(path.trim_start_matches('-')).unwrap_or_default().lines().map(str::to_owned));
    }
    let variables: BTreeMap<_, _> = assignments.iter().filter_map(|line| unquoted(line).split_once('=')).collect();

    let mut args: Vec<_> = command.split_whitespace().map(str::to_owned).collect();
    let is_flag = |word: &str| ["--config", "-config", "-c"].contains(&word.split('=').next().unwrap_or_default());
    let Some(flag) = args.iter().rposition(|word| is_flag(unquoted(word))) else { return Ok(None) };
    let value = match args[flag].split_once('=') {
        Some((_, value)) => value.to_owned(),
        None if flag + 1 < args.len() => args.remove(flag + 1),
        None => return Ok(None),
    };
    args[flag] = format!("--config {CONFIG}");

    let value = unquoted(&value);
    let path = match value.strip_prefix('$') {
        Some(name) => variables.get(name.trim_matches(['{', '}'])).map(|path| unquoted(path)).with_context(|| {
            format!("containerd.service reads its config from {value}, which is not set; give `--config` a path there")
        })?,
        None => value,
    };
    Ok((path != CONFIG).then(|| OtherConfig { path: path.to_owned(), command: args.join(" ") }))
}

/// Returns the effective values of a key. As in systemd, an empty value resets those before it.
fn values_of<'a>(unit: &'a str, key: &str) -> Vec<&'a str> {
    let mut values = Vec::new();
    for (_, value) in unit.lines().filter_map(|line| line.split_once('=')).filter(|(name, _)| name.trim() == key) {
        match value.trim() {
            "" => values.clear(),
            value => values.push(value),
        }
    }
    values
}

fn unquoted(word: &str) -> &str {
    word.trim().trim_matches(['"', '\''])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(unit: &str) -> Option<(String, String)> {
        let read = |path: &str| (path == "/etc/default/containerd").then(|| "# mine\nFILE=\"/from/file\"\n".to_owned());
        find_in(unit, read).unwrap().map(|other| (other.path, other.command))
    }

    #[test]
    fn a_unit_that_reads_the_usual_file_is_left_alone() {
        assert_eq!(found("[Service]\nExecStartPre=-/sbin/modprobe -c overlay\nExecStart=/usr/bin/containerd\n"), None);
        assert_eq!(found("ExecStart=/usr/bin/containerd --config /etc/containerd/config.toml"), None);
        assert_eq!(found("ExecStart=/bin/containerd -c /a\nExecStart=\nExecStart=/bin/containerd\n"), None);
        assert_eq!(found("#ExecStart=/bin/containerd -c /a\n"), None);
    }

    #[test]
    fn the_file_is_found_however_the_unit_names_it_and_the_other_flags_stay() {
        let command = "/bin/containerd --config /etc/containerd/config.toml -l debug";
        for (unit, path) in [
            ("ExecStart=/bin/containerd --config=/a -l debug", "/a"),
            ("ExecStart = /bin/containerd \\\n  -c \"/a\" \\\n# why\n  -l debug\r\n", "/a"),
            ("Environment=A=1 FILE=/a\nExecStart=/bin/containerd --config ${FILE} -l debug", "/a"),
            ("Environment=FILE=/a\nExecStart=/bin/containerd -c $FILE -l debug\nEnvironment=\"FILE=/b\"", "/b"),
            (
                "EnvironmentFile=-/etc/default/containerd\nEnvironment=FILE=/a\n\
                 ExecStart=/bin/containerd -c ${FILE} -l debug",
                "/from/file",
            ),
        ] {
            assert_eq!(found(unit), Some((path.to_owned(), command.to_owned())), "{unit}");
        }
    }

    #[test]
    fn a_variable_that_is_not_set_is_named() {
        let error = find_in("ExecStart=/bin/containerd --config ${FILE}", |_| None).unwrap_err();
        assert!(error.to_string().contains("${FILE}, which is not set"));
    }
}
