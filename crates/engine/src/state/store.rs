//! Reads, writes and locks the state of clusters.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use age::secrecy::SecretString;
use anyhow::{Context, Result, bail, ensure};
use tokio::sync::Mutex;

use super::backend::Backend;
use super::bucket::{BucketBackend, StateBucket};
use super::directory::DirectoryBackend;
use super::document::StateDocument;
use super::files::{self, file_of};
use super::format;
use super::lock::{LockHolder, StateLock};

type WarningListener = Arc<dyn Fn(&str) + Send + Sync>;

/// The state of any number of clusters.
#[derive(Clone)]
pub struct StateStore {
    pub(super) backend: Arc<dyn Backend>,
    pub(super) passphrase: Option<SecretString>,
    listener: Option<WarningListener>,
}

impl StateStore {
    /// Opens a directory, which need not exist yet. A leading `~` must already be expanded.
    pub fn open(location: impl AsRef<Path>) -> Result<Self> {
        let location = location.as_ref();
        if let Some((scheme, _)) = location.to_string_lossy().split_once("://") {
            bail!("{scheme}:// is a URL, not a directory");
        }
        let root =
            std::path::absolute(location).with_context(|| format!("{location:?} cannot be the state directory"))?;
        Ok(Self { backend: Arc::new(DirectoryBackend { root }), passphrase: None, listener: None })
    }

    /// Opens a bucket, without sending a request yet. A holder whose lock was broken is kept from writing only if it
    /// writes through the store that it took the lock from, or a clone of that store.
    pub fn in_bucket(bucket: Box<dyn StateBucket>) -> Result<Self> {
        Ok(Self { backend: Arc::new(BucketBackend::new(bucket)?), passphrase: None, listener: None })
    }

    /// Sets the passphrase of secret documents.
    pub fn with_passphrase(self, passphrase: Option<String>) -> Self {
        Self { passphrase: passphrase.map(SecretString::from), ..self }
    }

    /// Sets the receiver of warnings for the user, such as that a copy is used for a damaged file. Each read repeats
    /// them.
    pub fn with_warnings_to(self, listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Arc::new(listener)), ..self }
    }

    /// The clusters' names, sorted.
    pub async fn list(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for name in self.backend.names().await? {
            if let Ok(cluster) = self.cluster(&name)
                && cluster.exists().await?
            {
                names.push(name);
            }
        }
        names.sort();
        Ok(names)
    }

    /// The state of one cluster, which need not exist yet.
    pub fn cluster(&self, name: &str) -> Result<ClusterState> {
        let is_alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        ensure!(
            name.len() <= 253
                && name.starts_with(is_alphanumeric)
                && name.chars().all(|c| is_alphanumeric(c) || c == '-' || c == '.'),
            "{name:?} is not a cluster's name: use up to 253 lower-case letters, digits, dashes and dots"
        );
        Ok(ClusterState { store: self.clone(), name: name.into(), locks_held: Arc::default(), access: Arc::default() })
    }
}

/// One cluster's documents. Anyone may read; take the [`lock`](Self::lock) to write or remove.
#[derive(Clone)]
pub struct ClusterState {
    pub(super) store: StateStore,
    pub(super) name: String,
    /// The number of locks that are held through this value or a clone of it.
    locks_held: Arc<AtomicUsize>,
    /// Keeps a repair during a read from overwriting a concurrent write by another task.
    pub(super) access: Arc<Mutex<()>>,
}

impl ClusterState {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether the cluster has any document besides those that outlive a cluster.
    pub async fn exists(&self) -> Result<bool> {
        Ok(files::has_cluster(&self.store.backend.files(&self.name).await?))
    }

    /// Whether the document or its copy exists. Neither is opened, so no passphrase is needed.
    pub async fn contains<D: StateDocument>(&self) -> Result<bool> {
        let file = file_of::<D>();
        let copy = files::copy_of(&file);
        let stored = self.store.backend.files(&self.name).await?;
        Ok(stored.contains(&file) || stored.contains(&copy))
    }

    /// The document, if it was ever written. The error may be a [`PassphraseError`](crate::PassphraseError) or
    /// [`DamagedDocument`](crate::Damaged).
    ///
    /// If the file is damaged or missing, its copy is used, with a warning. While this value or a clone of it holds the
    /// lock, the read also repairs the file or its copy.
    pub async fn read<D: StateDocument>(&self) -> Result<Option<D>> {
        let _access = self.access.lock().await;
        self.read_or_recover(&file_of::<D>()).await
    }

    /// Writes the document atomically, and then its copy. The error may be a
    /// [`PassphraseError`](crate::PassphraseError).
    pub async fn write<D: StateDocument>(&self, document: &D) -> Result<()> {
        let _access = self.access.lock().await;
        let mut bytes = format::encode(document)?;
        if D::SECRET {
            self.check_passphrase().await?;
            bytes = self.encrypt(bytes).await?;
        }
        let file = file_of::<D>();
        let copy = files::copy_of(&file);
        self.put(&[file, copy], bytes).await
    }

    /// Removes the document and its copy, if they are there.
    pub async fn remove<D: StateDocument>(&self) -> Result<()> {
        let _access = self.access.lock().await;
        // The main file is removed last, so that a killed removal leaves no copy that looks like that of a lost file.
        for file in files::all_files_of(&file_of::<D>()).iter().rev() {
            self.store.backend.remove(&self.name, file).await?;
        }
        Ok(())
    }

    /// Takes the lock for `command`, such as `apply`, or fails at once with [`ClusterLocked`](crate::Locked).
    pub async fn lock(&self, command: &str) -> Result<StateLock> {
        let lock = self.store.backend.lock(&self.name, LockHolder::this_process(command)).await?;
        self.locks_held.fetch_add(1, Ordering::SeqCst);
        let counted = CountedLock { count: self.locks_held.clone(), _lock: lock };
        let _access = self.access.lock().await;
        self.restore_missing_files().await?;
        Ok(StateLock { _release_on_drop: Box::new(counted) })
    }

    /// Breaks the lock of a holder that is dead or on another machine, and returns that holder. Fails with
    /// [`ClusterLocked`](crate::Locked) if the holder is running on this machine.
    pub async fn unlock(&self) -> Result<Option<LockHolder>> {
        self.store.backend.unlock(&self.name).await
    }

    pub(super) fn holds_lock(&self) -> bool {
        self.locks_held.load(Ordering::SeqCst) > 0
    }

    pub(super) fn address(&self, file: &str) -> String {
        self.store.backend.address(&self.name, file)
    }

    pub(super) async fn fetch(&self, file: &str) -> Result<Option<Vec<u8>>> {
        self.store.backend.read(&self.name, file).await
    }

    pub(super) async fn put(&self, names: &[String], bytes: Vec<u8>) -> Result<()> {
        self.store.backend.write(&self.name, names, bytes).await
    }

    pub(super) fn warn(&self, text: &str) {
        if let Some(listener) = &self.store.listener {
            listener(text);
        }
    }
}

struct CountedLock {
    count: Arc<AtomicUsize>,
    _lock: StateLock,
}

impl Drop for CountedLock {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Ordering::SeqCst);
    }
}
