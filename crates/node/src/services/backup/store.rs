//! The destination of scheduled backups: a directory or a bucket. Each cluster has its own directory there.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use keelyard_protocol::backup::{created_at, file_name};
use keelyard_protocol::files::{AtomicFile, remove_stale_partial_files, unless_missing};

use super::bucket::Bucket;
use keelyard_protocol::backup::{BackupMetadata, BackupSource, StoredBackup, archive};

/// One cluster's backups at a destination.
pub struct BackupStore {
    cluster_id: String,
    /// The path or URL of `<to>/<name>-<id>`.
    location: String,
    bucket: Option<Bucket>,
}

impl BackupStore {
    /// `to` is an absolute path, `s3://bucket/prefix` or `gs://bucket/prefix`. Nothing is changed yet.
    pub async fn open(to: &str, cluster: &BackupSource, aws_region: Option<&str>) -> Result<Self> {
        let directory = format!("{}-{}", cluster.name, cluster.id);
        ensure!(!directory.contains('/'), "{directory:?} cannot be the name of a directory");
        let bucket = Bucket::of(to, aws_region).await?;
        ensure!(bucket.is_some() || to.starts_with('/'), "backups cannot go to {to:?}: give an absolute path");
        Ok(Self {
            cluster_id: cluster.id.clone(),
            location: format!("{}/{directory}", to.trim_end_matches('/')),
            bucket,
        })
    }

    /// Lists the files whose names are those of backups, oldest first.
    pub async fn list(&self) -> Result<Vec<StoredBackup>> {
        let files = match &self.bucket {
            Some(bucket) => bucket.list(&self.location).await?,
            None => list_directory(Path::new(&self.location))?,
        };
        let parse = |(name, bytes): (String, u64)| {
            let created = created_at(&name)?;
            Some(StoredBackup { location: format!("{}/{name}", self.location), created, bytes })
        };
        let mut backups: Vec<_> = files.into_iter().filter_map(parse).collect();
        backups.sort_by_key(|backup| backup.created);
        Ok(backups)
    }

    /// Stores what `write` produces, after verifying it. A backup for a bucket is staged in `scratch`.
    pub(super) async fn add(
        &self,
        scratch: &Path,
        write: impl AsyncFnOnce(&mut std::fs::File) -> Result<BackupMetadata>,
    ) -> Result<StoredBackup> {
        let created = Timestamp::from_second(Timestamp::now().as_second())?;
        let name = file_name(created);
        let location = format!("{}/{name}", self.location);
        let directory = if self.bucket.is_some() { scratch } else { Path::new(&self.location) };
        remove_stale_partial_files(directory)?;
        let path = directory.join(name);
        let mut staged = AtomicFile::new(&path, 0o600)?;
        write(staged.file.as_file_mut())
            .await
            .with_context(|| format!("cannot create a backup in {}", directory.display()))?;
        archive::verify(staged.file.path())?;
        let bytes = staged.file.as_file().metadata()?.len();
        match &self.bucket {
            Some(bucket) => bucket.upload_verified(staged.file.path(), &location).await?,
            None => staged.commit()?,
        }
        Ok(StoredBackup { location, created, bytes })
    }

    /// Deletes the oldest of this cluster's backups until `keep` are left. `latest` stays, whatever the clock did.
    pub(super) async fn retain(&self, keep: usize, latest: &StoredBackup) -> Result<()> {
        let mut others = self.list().await?;
        others.retain(|backup| backup.location != latest.location);
        if others.len() < keep {
            return Ok(());
        }
        let mut kept = 1;
        for backup in others.iter().rev() {
            if !self.owns(backup).await? {
                continue;
            }
            if kept < keep {
                kept += 1;
            } else if let Some(bucket) = &self.bucket {
                bucket.delete(&backup.location).await?;
            } else {
                unless_missing(fs_err::remove_file(&backup.location))?;
            }
        }
        Ok(())
    }

    /// Returns whether the backup's own metadata names this cluster. Its file name proves nothing.
    async fn owns(&self, backup: &StoredBackup) -> Result<bool> {
        let metadata = match &self.bucket {
            Some(_) if backup.bytes == 0 => return Ok(false),
            Some(bucket) => {
                let head = bucket.head(&backup.location, backup.bytes.min(archive::PREAMBLE_LIMIT)).await?;
                archive::read_preamble(head.as_slice())
            }
            None => archive::peek(Path::new(&backup.location)),
        };
        Ok(metadata.is_ok_and(|metadata| metadata.cluster.id == self.cluster_id))
    }
}

fn list_directory(directory: &Path) -> Result<Vec<(String, u64)>> {
    let mut files = Vec::new();
    for entry in unless_missing(fs_err::read_dir(directory))?.into_iter().flatten() {
        let entry = entry?;
        match entry.metadata() {
            Ok(metadata) if metadata.is_file() => {
                files.push((entry.file_name().to_string_lossy().into(), metadata.len()))
            }
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
    }
    Ok(files)
}

/// Returns a local path for the backup at `location`. An object in a bucket is first downloaded to `download_to`.
pub async fn fetch(location: &str, download_to: &Path, aws_region: Option<&str>) -> Result<PathBuf> {
    let Some(bucket) = Bucket::of(location, aws_region).await? else { return Ok(location.into()) };
    let mut staged = AtomicFile::new(download_to, 0o600)?;
    bucket.download_verified(location, &mut staged.file).await?;
    staged.commit()?;
    Ok(download_to.to_owned())
}
