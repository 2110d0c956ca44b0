//! The cache directory: blobs by digest, the records that name them, and locks.

use std::collections::BTreeMap;
use std::fs::{File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::digest::{HashingWriter, Sha256};
use crate::types::Blob;

/// The version of the whole directory's layout, records included.
const FORMAT: u32 = 1;
/// Only temporary files with this prefix are cleaned up, in case the cache was put in a directory that holds other
/// things.
const TEMP_PREFIX: &str = ".keelyard-";

/// A blob as records name it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BlobRef {
    pub sha256: Sha256,
    pub size: u64,
}

/// What one artifact holds: files by name, and image archives by reference.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CacheRecord {
    pub files: BTreeMap<String, BlobRef>,
    pub images: BTreeMap<String, BlobRef>,
}

impl CacheRecord {
    pub fn of_file(name: &str, file: BlobRef) -> Self {
        Self { files: [(name.to_owned(), file)].into(), ..Self::default() }
    }

    pub fn blobs(&self) -> impl Iterator<Item = &BlobRef> {
        self.files.values().chain(self.images.values())
    }
}

/// Held until dropped, or until the process dies.
pub struct CacheLock(File);

impl Drop for CacheLock {
    fn drop(&mut self) {
        // Closing is not enough while a child that was just forked still shares the file.
        let _ = self.0.unlock();
    }
}

#[derive(Clone, Debug)]
pub struct Store {
    pub dir: PathBuf,
}

impl Store {
    /// Creates nothing: the directory appears with the first write.
    pub fn open(dir: &Path) -> Result<Self> {
        let store = Self { dir: std::path::absolute(dir).context("the cache directory's path is empty")? };
        let marker = store.dir.join("format");
        match fs_err::read_to_string(&marker) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            text => match text?.trim().parse::<u32>() {
                Ok(FORMAT) => {}
                Ok(found) if found > FORMAT => bail!(
                    "the cache {} was written by a newer keelyard (format {found}; this one reads {FORMAT}): \
                     upgrade keelyard, or set KEELYARD_CACHE to another directory",
                    store.dir.display()
                ),
                _ => bail!("{} is not keelyard's: set KEELYARD_CACHE to another directory", marker.display()),
            },
        }
        Ok(store)
    }

    /// Prepares for writing. Temporary files live while the lock is held; those of killed runs are removed.
    pub fn begin_writing(&self) -> Result<CacheLock> {
        let file = ["blobs", "downloads", "locks", "records", "scratch"]
            .iter()
            .try_for_each(|directory| fs_err::create_dir_all(self.dir.join(directory)))
            .and_then(|()| self.lock_file("scratch"))
            .with_context(|| {
                format!(
                    "cannot write to the cache {}: set KEELYARD_CACHE to a directory that you can write to",
                    self.dir.display()
                )
            })?;
        if file.try_lock().is_ok() {
            remove_prefixed(&self.dir.join("scratch"), TEMP_PREFIX)?;
        }
        file.lock_shared()?;
        if !self.dir.join("format").exists() {
            self.write_atomically(&self.dir.join("format"), format!("{FORMAT}\n").as_bytes())?;
        }
        Ok(CacheLock(file))
    }

    fn lock_file(&self, name: &str) -> io::Result<File> {
        let path = self.dir.join("locks").join(name);
        Ok(fs_err::OpenOptions::new().create(true).read(true).append(true).open(path)?.into())
    }

    pub fn try_lock(&self, name: &str) -> Result<Option<CacheLock>> {
        let file = self.lock_file(name)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(CacheLock(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).context("cannot lock the cache"),
        }
    }

    pub fn lock(&self, name: &str) -> Result<CacheLock> {
        let file = self.lock_file(name)?;
        file.lock().context("cannot lock the cache")?;
        Ok(CacheLock(file))
    }

    pub fn temp_file(&self) -> Result<NamedTempFile> {
        Ok(tempfile::Builder::new().prefix(TEMP_PREFIX).tempfile_in(self.dir.join("scratch"))?)
    }

    /// Writes a temporary file, and returns its digest and size.
    pub fn write_temp(&self, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<(NamedTempFile, BlobRef)> {
        let mut file = self.temp_file()?;
        let mut writer = HashingWriter::buffered(&mut file);
        fill(&mut writer)?;
        let (sha256, size) = HashingWriter::finish(writer)?;
        Ok((file, BlobRef { sha256, size }))
    }

    pub fn copy_to_temp(&self, mut reader: impl Read) -> Result<(NamedTempFile, BlobRef)> {
        self.write_temp(|writer| Ok(io::copy(&mut reader, writer).map(drop)?))
    }

    /// Turns a temporary file into a blob.
    pub fn keep(&self, (file, stored): (NamedTempFile, BlobRef)) -> Result<BlobRef> {
        // An existing blob keeps its inode, which nodes may share.
        if !self.has(&stored) {
            persist(file, 0o555, &self.blob_path(&stored.sha256))?;
        }
        Ok(stored)
    }

    pub fn add(&self, reader: impl Read) -> Result<BlobRef> {
        self.keep(self.copy_to_temp(reader)?)
    }

    pub fn blob_path(&self, sha256: &Sha256) -> PathBuf {
        self.dir.join("blobs").join(sha256.as_str())
    }

    /// Where a download is kept while it is in progress.
    pub fn download_path(&self, sha256: &Sha256) -> PathBuf {
        self.dir.join("downloads").join(sha256.as_str())
    }

    pub fn blob(&self, stored: &BlobRef) -> Blob {
        Blob { sha256: stored.sha256.to_string(), size: stored.size, path: self.blob_path(&stored.sha256) }
    }

    pub fn has(&self, stored: &BlobRef) -> bool {
        self.blob_path(&stored.sha256).metadata().is_ok_and(|found| found.is_file() && found.len() == stored.size)
    }

    pub fn record_path(&self, key: &str) -> PathBuf {
        self.dir.join("records").join(key)
    }

    /// A record that cannot be read counts as missing, and is created again.
    pub fn record(&self, key: &str) -> Option<CacheRecord> {
        serde_json::from_slice(&std::fs::read(self.record_path(key)).ok()?).ok()
    }

    /// The record, if all its blobs are there too.
    pub fn complete(&self, key: &str) -> Option<CacheRecord> {
        self.record(key).filter(|record| record.blobs().all(|blob| self.has(blob)))
    }

    pub fn keys(&self) -> Result<Vec<String>> {
        let entries = fs_err::read_dir(self.dir.join("records"))?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    pub fn save(&self, key: &str, record: &CacheRecord) -> Result<()> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-".contains(&byte);
        ensure!(key.starts_with(char::is_alphanumeric) && key.bytes().all(plain), "{key:?} is not a record's name");
        self.write_atomically(&self.record_path(key), &serde_json::to_vec(record)?)
    }

    fn write_atomically(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let mut file = self.temp_file()?;
        file.write_all(bytes)?;
        persist(file, 0o644, path)
    }
}

/// Puts a finished file in place, so that even a power failure leaves all of it or none.
pub fn persist(file: NamedTempFile, mode: u32, path: &Path) -> Result<()> {
    let put = || {
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        // The file is closed first, since a file that is open for writing cannot be run.
        file.into_temp_path().persist(path).map_err(|failure| failure.error)
    };
    put().with_context(|| format!("cannot write {}", path.display()))
}

/// Removes a file or a whole directory, if it exists.
pub fn remove_if_present(path: &Path) -> io::Result<()> {
    let is_dir = path.symlink_metadata().is_ok_and(|found| found.is_dir());
    let result = if is_dir { fs_err::remove_dir_all(path) } else { fs_err::remove_file(path) };
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Removes the entries of `directory` whose names start with `prefix`.
pub fn remove_prefixed(directory: &Path, prefix: &str) -> io::Result<()> {
    for entry in fs_err::read_dir(directory)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(prefix) {
            remove_if_present(&entry.path())?;
        }
    }
    Ok(())
}
