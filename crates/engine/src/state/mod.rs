//! What is remembered about each cluster.

mod bucket;
mod copies;
mod folder;
mod format;
mod lock;
mod secret;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use age::secrecy::SecretString;
use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
pub use bucket::Bucket;
pub use format::Damaged;
pub use lock::{Holder, Lock, Locked};
pub use secret::PassphraseError;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Mutex;

/// A value that is stored once for each cluster.
pub trait Document: Serialize + DeserializeOwned + Send + Sync {
    /// Lower-case letters, digits and dashes.
    const NAME: &'static str;
    /// To be raised with any change that an older keelyard would misread.
    const VERSION: u32;
    /// Whether it is encrypted when there is a passphrase.
    const SECRET: bool = false;
    /// Whether it is of use after the cluster is deleted. Such a document alone is not listed as a cluster.
    const OUTLIVES_CLUSTER: bool = false;

    /// Brings what an older version wrote into today's shape.
    fn upgrade(_version: u32, data: Value) -> Result<Value> {
        Ok(data)
    }
}

const OF_CLUSTER: &str = ".state.json";
const KEPT: &str = ".kept.json";

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    data: T,
}

/// Where the bytes are kept. Only `write` and `lock` create anything.
#[async_trait]
trait Backend: Send + Sync {
    /// The place of a file, for messages.
    fn address(&self, cluster: &str, file: &str) -> String;
    /// Whether what is overwritten may live on as an earlier version.
    fn may_keep_versions(&self) -> bool;
    /// Every name that may have files.
    async fn names(&self) -> Result<Vec<String>>;
    async fn files(&self, cluster: &str) -> Result<Vec<String>>;
    async fn read(&self, cluster: &str, file: &str) -> Result<Option<Vec<u8>>>;
    /// Puts the same bytes in each file, in order.
    async fn write(&self, cluster: &str, files: &[String], bytes: Vec<u8>) -> Result<()>;
    async fn remove(&self, cluster: &str, file: &str) -> Result<()>;
    async fn lock(&self, cluster: &str, holder: Holder) -> Result<Lock>;
    async fn unlock(&self, cluster: &str) -> Result<Option<Holder>>;
}

type Listener = Arc<dyn Fn(&str) + Send + Sync>;

/// The state of any number of clusters.
#[derive(Clone)]
pub struct Store {
    backend: Arc<dyn Backend>,
    passphrase: Option<SecretString>,
    listener: Option<Listener>,
}

impl Store {
    /// Opens a folder, which need not exist yet. A leading `~` must be expanded already.
    pub fn open(location: impl AsRef<Path>) -> Result<Self> {
        let location = location.as_ref();
        if let Some((scheme, _)) = location.to_string_lossy().split_once("://") {
            bail!("{scheme}:// names no folder");
        }
        let root = std::path::absolute(location).with_context(|| format!("{location:?} cannot be the state folder"))?;
        Ok(Self { backend: Arc::new(folder::Folder { root }), passphrase: None, listener: None })
    }

    /// Opens a bucket, and asks it nothing yet. A holder whose lock was broken is kept from writing only through the
    /// store, or a clone of it, that it took the lock from.
    pub fn in_bucket(bucket: impl Bucket + 'static) -> Result<Self> {
        Ok(Self { backend: Arc::new(bucket::InBucket::new(Box::new(bucket))?), passphrase: None, listener: None })
    }

    /// Sets the passphrase of secret documents.
    pub fn with_passphrase(self, passphrase: Option<String>) -> Self {
        Self { passphrase: passphrase.map(SecretString::from), ..self }
    }

    /// Sets who hears warnings for the user, such as that a copy stands in for a damaged file. Each read repeats them.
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
        let letter = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        ensure!(
            name.len() <= 253 && name.starts_with(letter) && name.chars().all(|c| letter(c) || c == '-' || c == '.'),
            "{name:?} is not a cluster's name: use up to 253 lower-case letters, digits, dashes and dots"
        );
        Ok(ClusterState { store: self.clone(), name: name.into(), locks_held: Arc::default(), access: Arc::default() })
    }
}

/// One cluster's documents. Anyone may read; take the [`lock`](Self::lock) to write or remove.
#[derive(Clone)]
pub struct ClusterState {
    store: Store,
    name: String,
    /// The live locks that were taken through this value or a clone of it.
    locks_held: Arc<AtomicUsize>,
    /// Keeps a read's repair from overwriting what another task writes meanwhile.
    access: Arc<Mutex<()>>,
}

impl ClusterState {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it has any document besides those that outlive a cluster.
    pub async fn exists(&self) -> Result<bool> {
        Ok(copies::has_cluster(&self.store.backend.files(&self.name).await?))
    }

    /// Whether the document or its copy is there. It opens neither, so it needs no passphrase.
    pub async fn contains<D: Document>(&self) -> Result<bool> {
        let file = file_of::<D>();
        let copy = copies::copy_of(&file);
        let stored = self.store.backend.files(&self.name).await?;
        Ok(stored.contains(&file) || stored.contains(&copy))
    }

    /// The document, if it was ever written. The error may be a [`PassphraseError`] or [`Damaged`].
    ///
    /// The copy stands in for a damaged or missing file, with a warning. While this value or a clone of it holds the
    /// lock, the read also repairs the file or its copy.
    pub async fn read<D: Document>(&self) -> Result<Option<D>> {
        let _access = self.access.lock().await;
        self.read_or_recover(&file_of::<D>()).await
    }

    /// Writes the document whole or not at all, and then its copy. The error may be a [`PassphraseError`].
    pub async fn write<D: Document>(&self, document: &D) -> Result<()> {
        let _access = self.access.lock().await;
        let mut bytes = format::encode(document)?;
        if D::SECRET {
            self.check_passphrase().await?;
            bytes = self.encrypt(bytes).await?;
        }
        let file = file_of::<D>();
        let copy = copies::copy_of(&file);
        self.put(&[file, copy], bytes).await
    }

    /// Removes the document and its copy, if they are there.
    pub async fn remove<D: Document>(&self) -> Result<()> {
        let _access = self.access.lock().await;
        // The file goes last, so that a killed removal leaves no lone copy that would be taken for a lost file.
        for file in copies::all_files_of(&file_of::<D>()).iter().rev() {
            self.store.backend.remove(&self.name, file).await?;
        }
        Ok(())
    }

    /// Takes the lock for `command`, such as `apply`, or fails at once with [`Locked`].
    pub async fn lock(&self, command: &str) -> Result<Lock> {
        let lock = self.store.backend.lock(&self.name, Holder::this_process(command)).await?;
        self.locks_held.fetch_add(1, Ordering::SeqCst);
        let counted = CountedLock { count: self.locks_held.clone(), _lock: lock };
        let _access = self.access.lock().await;
        self.restore_missing_files().await?;
        Ok(Lock { _release_on_drop: Box::new(counted) })
    }

    /// Breaks the lock of a holder that is dead or on another machine, and says whose it was.
    /// Fails with [`Locked`] if the holder is running on this machine.
    pub async fn unlock(&self) -> Result<Option<Holder>> {
        self.store.backend.unlock(&self.name).await
    }

    fn holds_lock(&self) -> bool {
        self.locks_held.load(Ordering::SeqCst) > 0
    }

    fn address(&self, file: &str) -> String {
        self.store.backend.address(&self.name, file)
    }

    async fn fetch(&self, file: &str) -> Result<Option<Vec<u8>>> {
        self.store.backend.read(&self.name, file).await
    }

    async fn put(&self, files: &[String], bytes: Vec<u8>) -> Result<()> {
        self.store.backend.write(&self.name, files, bytes).await
    }

    fn warn(&self, text: &str) {
        if let Some(listener) = &self.store.listener {
            listener(text);
        }
    }
}

struct CountedLock {
    count: Arc<AtomicUsize>,
    _lock: Lock,
}

impl Drop for CountedLock {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Ordering::SeqCst);
    }
}

fn file_of<D: Document>() -> String {
    format!("{}{}", D::NAME, if D::OUTLIVES_CLUSTER { KEPT } else { OF_CLUSTER })
}

async fn blocking<T: Send + 'static>(job: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(job).await?
}
