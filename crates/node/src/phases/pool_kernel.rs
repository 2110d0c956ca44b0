//! Applies the pool's `kernelModules` and `sysctls`. Each takes effect at once, and a file makes it outlast a reboot.
//!
//! A node that is a container shares its kernel. It loads no module, and sets only the sysctls of its own namespace.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use keelyard_engine::{Action, FieldChange};
use keelyard_model::node_files::paths;
use keelyard_spec::{KUBELET_SYSCTLS, NETWORK_SYSCTLS, is_namespaced_sysctl, sysctl_path};
use serde_json::Value;

use super::host_settings;
use super::run::{PhaseRun, changed_lines};
use crate::machine::files::PUBLIC;
use crate::machine::gate::Permit;
use crate::machine::journal::JournalEntry;
use crate::machine::pool_record::{PoolRecord, SysctlRecord};
use crate::machine::{modules, sysctl};

const HEADER: &str = "# Written by keelyard, from the settings of this node's pool.\n";
const SKIPPED: &str = "# Left out, since this node is a container:";

pub fn load_modules(run: &mut PhaseRun) -> Result<()> {
    let wanted = &run.setup.pool.kernel_modules;
    let in_container = run.outcome.facts.conditions.in_container;
    for name in wanted.iter().filter(|name| !in_container && !modules::is_present(name)) {
        run.record_change(Some(Action::Create), "kernel-module", name, Vec::new());
        if let Some(permit) = run.permit() {
            let mut record = PoolRecord::read(&run.disk)?;
            record.modules.insert(name.clone());
            record.save(&mut run.disk)?;
            modules::load(permit, name)?;
        }
    }
    // A container's systemd does not read this file.
    put_lines(run, paths::POOL_MODULES, wanted)
}

pub fn set_sysctls(run: &mut PhaseRun) -> Result<()> {
    let all = &run.setup.pool.sysctls;
    let in_container = run.outcome.facts.conditions.in_container;
    let can_set = |name: &str| !in_container || is_namespaced_sysctl(name);
    let settable = all.iter().filter(|(name, _)| can_set(name));
    let wanted: BTreeMap<String, (&String, &String)> =
        settable.map(|(name, value)| (sysctl_path(name), (name, value))).collect();

    let mut record = PoolRecord::read(&run.disk)?;
    let dropped: Vec<String> = record.sysctls.keys().filter(|path| !wanted.contains_key(*path)).cloned().collect();
    for path in &dropped {
        restore(run, &mut record, path)?;
    }
    for (path, (name, value)) in &wanted {
        set(run, &mut record, path, name, value)?;
    }

    let line = |(name, value): (&String, &String)| {
        if can_set(name) { format!("{name} = {value}") } else { format!("{SKIPPED} {name} = {value}") }
    };
    put_lines(run, paths::POOL_SYSCTLS, &Vec::from_iter(all.iter().map(line)))?;
    // keelyard raises a limit again once the pool no longer sets it.
    if dropped.iter().any(|path| path.starts_with("fs/inotify/")) {
        host_settings::raise_inotify_limits(run)?;
    }
    Ok(())
}

fn set(run: &mut PhaseRun, record: &mut PoolRecord, path: &str, name: &str, value: &str) -> Result<()> {
    let present = sysctl::read(path);
    let is_set = |known: &SysctlRecord| known.written.as_deref() == Some(value) && known.read_back == present;
    if record.sysctls.get(path).is_some_and(is_set) {
        return Ok(());
    }
    if present.as_deref() != Some(&sysctl::normalized(value)) {
        run.record_change(
            Some(Action::Update),
            "sysctl",
            name,
            vec![FieldChange::new("value", present.clone(), value)],
        );
    }
    let Some(permit) = run.permit() else { return Ok(()) };
    ensure!(
        sysctl::file(path).is_file(),
        "this node has no sysctl {name}; correct the pool's `sysctls`, or add its module to `kernelModules`"
    );
    write(run, permit, record, path, value, present)
}

fn write(
    run: &mut PhaseRun,
    permit: Permit,
    record: &mut PoolRecord,
    path: &str,
    value: &str,
    present: Option<String>,
) -> Result<()> {
    let file = sysctl::file(path);
    if let Some(present) = &present
        && !run.disk.journal.has_entry(&file)
    {
        run.disk.journal.add(JournalEntry::Sysctl { path: file, value: format!("{present}\n") })?;
    }
    let unchanged = SysctlRecord { former: present, written: None, read_back: None };
    let former = record.sysctls.entry(path.to_owned()).or_insert(unchanged).former.clone();
    record.save(&mut run.disk)?;

    sysctl::write(permit, path, value)?;
    let set = SysctlRecord { former, written: Some(value.to_owned()), read_back: sysctl::read(path) };
    record.sysctls.insert(path.to_owned(), set);
    record.save(&mut run.disk)
}

/// Restores the original value of a sysctl that has left the spec, unless Kubernetes needs the current one.
fn restore(run: &mut PhaseRun, record: &mut PoolRecord, path: &str) -> Result<()> {
    let is_needed = NETWORK_SYSCTLS.contains(&path) || KUBELET_SYSCTLS.iter().any(|(needed, _)| *needed == path);
    let former = record.sysctls.remove(path).and_then(|known| known.former);
    if !is_needed
        && let Some(former) = former
        && let Some(present) = sysctl::read(path)
        && former != present
    {
        let fields = vec![FieldChange::new("value", present, former.as_str())];
        run.record_change(Some(Action::Update), "sysctl", &path.replace('/', "."), fields);
        if let Some(permit) = run.permit() {
            // The error is ignored, because some sysctls, such as `kernel.modules_disabled`, revert only at the next
            // boot.
            let _ = sysctl::write(permit, path, &former);
        }
    }
    record.save(&mut run.disk)
}

/// Writes the lines to a file, or removes the file if there are none.
fn put_lines(run: &mut PhaseRun, path: &str, lines: &[String]) -> Result<()> {
    if lines.is_empty() {
        return run.remove(path);
    }
    let text = format!("{HEADER}{}\n", lines.join("\n"));
    let describe = |old: Option<&str>| match old {
        Some(old) => vec![changed_lines(old, &text)],
        None => vec![FieldChange::new("lines", Value::Null, lines)],
    };
    run.put_with_fields(path, &text, PUBLIC, describe)
}
