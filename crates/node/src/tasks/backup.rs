//! Backups from a control-plane node, on demand and on a schedule.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use keelyard_model::node_files::paths;
use keelyard_protocol::request::{self, Handler};

use super::this_node::ThisNode;
use crate::services::backup::{self, BackupOutcome, Config, StoredBackup};
use crate::services::etcd::Client;

const RETRY_DELAY: Duration = Duration::from_secs(60);
/// The name is fixed, so that interrupted downloads do not pile up.
const DOWNLOAD: &str = "/var/lib/keelyard-node/download.kybackup";

/// Streams a backup to `out`. Unless `allow_stale` is set, the member must be able to read with a quorum.
pub async fn stream(config: &Path, allow_stale: bool, out: impl Write) -> Result<()> {
    let config = Config::read(config)?;
    let keys = fs_err::read(&config.keys_file)?;
    let etcd = Client::new(&config.etcd)?;
    if !allow_stale {
        etcd.await_up_to_date().await?;
    }
    backup::write_backup(&etcd, &config.cluster, &keys, &config.recipient, out).await.map(drop)
}

impl Handler<request::ListBackups> for ThisNode {
    async fn handle(&self, request: request::ListBackups) -> Result<Vec<StoredBackup>> {
        let config = Config::read(Path::new(paths::BACKUP_CONFIG))?;
        Config { to: request.to, ..config }.store().await?.list().await
    }
}

impl Handler<request::DownloadBackup> for ThisNode {
    async fn handle(&self, request: request::DownloadBackup) -> Result<String> {
        ensure!(
            !request.url.starts_with('/') && request.url.contains("://"),
            "{} is not the URL of an object in a bucket",
            request.url
        );
        // A node whose setup never finished has no backup configuration, but may still have the credentials.
        let aws_region = Config::read(Path::new(paths::BACKUP_CONFIG)).ok().and_then(|config| config.aws_region);
        backup::fetch(&request.url, Path::new(DOWNLOAD), aws_region.as_deref()).await?;
        Ok(DOWNLOAD.to_owned())
    }
}

/// Takes a backup, stores it at `to`, and returns its location.
pub async fn store_now(to: String) -> Result<String> {
    let config = Config::read(Path::new(paths::BACKUP_CONFIG))?;
    let stored = backup::run_now(&Config { to, ..config }).await?;
    Ok(stored.location)
}

/// Runs at each multiple of `every` on the clock, so that all nodes ask who leads at the same moment.
pub async fn schedule(config: &Path, every: Duration) -> Result<()> {
    let period = every.as_millis().max(1) as u64;
    let mut has_failed = false;
    loop {
        let into_period = Timestamp::now().as_millisecond().unsigned_abs() % period;
        let until_next = Duration::from_millis(period - into_period);
        // A failed backup is retried early, so that a restart of etcd at the wrong moment does not cost a whole period.
        let delay = if has_failed { until_next.min(RETRY_DELAY) } else { until_next };
        tokio::time::sleep(delay).await;
        let outcome = backup::run_scheduled(&Config::read(config)?).await;
        has_failed = outcome.is_err();
        match outcome {
            Ok(BackupOutcome::Written(stored)) => eprintln!("wrote {}", stored.location),
            Ok(BackupOutcome::NotLeader) => {}
            Err(error) => eprintln!("the backup failed: {error:#}"),
        }
    }
}
