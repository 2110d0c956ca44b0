//! Writes the pool's `files`. No plan shows their content, which may be secret.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use keelyard_engine::{Action, FieldChange};
use keelyard_protocol::PoolFile;
use keelyard_spec::FileMode;

use super::run::PhaseRun;
use crate::machine::pool_record::{FileOwner, PoolRecord};

pub fn converge(run: &mut PhaseRun) -> Result<()> {
    let wanted = &run.setup.pool.files;
    let mut record = PoolRecord::read(&run.disk)?;
    let dropped: Vec<String> = record.files.keys().filter(|path| !wanted.contains_key(*path)).cloned().collect();
    for path in dropped {
        if run.disk.journal.created(&path) {
            run.record_change(Some(Action::Delete), "file", &path, Vec::new());
        } else {
            let fields = vec![FieldChange::new("content", "the pool's", "the machine's own")];
            run.record_change(Some(Action::Update), "file", &path, fields);
        }
        if let Some(permit) = run.permit() {
            record.restore_file(permit, &mut run.disk, &path)?;
        }
    }
    for (path, file) in wanted {
        put(run, &mut record, path, file).with_context(|| format!("cannot write {path}, one of the pool's `files`"))?;
    }
    Ok(())
}

fn put(run: &mut PhaseRun, record: &mut PoolRecord, path: &str, file: &PoolFile) -> Result<()> {
    let content = BASE64_STANDARD.decode(&file.content)?;
    let present = match run.disk.read(path) {
        Ok(present) => present,
        // A directory may be in the way. If the inspection failed, `apply` would skip the node.
        Err(_) if run.is_dry_run() => {
            run.record_change(Some(Action::Update), "file", path, Vec::new());
            return Ok(());
        }
        Err(error) => return Err(error),
    };
    let mode = Path::new(path).metadata().ok().map(|metadata| metadata.permissions().mode() & 0o7777);
    if present.as_ref() == Some(&content) && mode == Some(file.mode) {
        return Ok(());
    }

    if !record.files.contains_key(path) {
        record.files.insert(path.to_owned(), FileOwner::of(path));
        record.save(&mut run.disk)?;
    }
    let mut fields = Vec::new();
    if mode != Some(file.mode) {
        let shown = |mode| FileMode(mode).to_string();
        fields.push(FieldChange::new("mode", mode.map(shown), shown(file.mode)));
    }
    let action = run.disk.put(path, content, file.mode)?;
    run.record_change(action, "file", path, fields);
    Ok(())
}
