//! Backups from a control-plane node, on demand and on a schedule.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use keelyard_model::node_files::paths;

use crate::services::backup::{self, Config, Outcome};
use crate::services::etcd::Client;

const RETRY_AFTER: Duration = Duration::from_secs(60);

/// Streams a backup to `out`.
pub async fn stream(config: &Path, out: impl Write) -> Result<()> {
    let config = Config::read(config)?;
    let keys = fs_err::read(&config.keys_file)?;
    backup::write(&Client::new(&config.etcd)?, &config.cluster, &keys, &config.recipient, out).await.map(drop)
}

/// Gives the backup's location.
pub async fn store_now(to: String) -> Result<String> {
    Ok(backup::run_now(&Config { to, ..Config::read(Path::new(paths::BACKUP_CONFIG))? }).await?.location)
}

/// Runs at each multiple of `every` on the clock, so that all nodes ask who leads at the same moment.
pub async fn schedule(config: &Path, every: Duration) -> Result<()> {
    let period = every.as_millis().max(1) as u64;
    let mut has_failed = false;
    loop {
        let into_period = Timestamp::now().as_millisecond().unsigned_abs() % period;
        let until_next = Duration::from_millis(period - into_period);
        // Or a restart of etcd at the wrong moment would cost a whole period's backup.
        tokio::time::sleep(if has_failed { until_next.min(RETRY_AFTER) } else { until_next }).await;
        let outcome = backup::run_scheduled(&Config::read(config)?).await;
        has_failed = outcome.is_err();
        match outcome {
            Ok(Outcome::Written(stored)) => eprintln!("wrote {}", stored.location),
            Ok(Outcome::NotLeader) => {}
            Err(error) => eprintln!("the backup failed: {error:#}"),
        }
    }
}
