//! Sets up scheduled backups on a control-plane node.

use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::Result;
use keelyard_model::node_files::{paths, units};

use super::run::PhaseRun;
use super::unit;
use crate::machine::files::SECRET;
use crate::services::backup::{CONFIG_VERSION, Config};
use crate::services::etcd_members;

pub fn schedule(run: &mut PhaseRun) -> Result<()> {
    let Some(backups) = &run.setup.backups else { return Ok(()) };
    let config = Config {
        version: CONFIG_VERSION,
        cluster: backups.cluster.clone(),
        etcd: etcd_members::own_access(),
        recipient: backups.recipient.clone(),
        keys_file: Path::new(paths::BACKUP_KEYS).to_owned(),
        to: backups.to.clone(),
        aws_region: backups.aws_region.clone(),
        keep: NonZeroUsize::new(backups.keep as usize).unwrap_or(NonZeroUsize::MIN),
        status_file: Path::new(paths::BACKUP_STATUS).to_owned(),
    };
    run.put(paths::BACKUP_KEYS, &backups.keys, SECRET)?;
    run.put_with_diff(paths::BACKUP_CONFIG, &serde_json::to_string_pretty(&config)?, SECRET)?;
    let Some(every) = backups.every else { return unit::remove(run, units::BACKUP) };
    unit::install(run, units::BACKUP, &units::backup(every))?;
    unit::keep_running(run, units::BACKUP, &[paths::NODE_BINARY])
}
