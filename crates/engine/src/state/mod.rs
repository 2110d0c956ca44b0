//! What is remembered about each cluster.

mod bucket;
mod folder;
mod lock;
mod secret;

use std::path::Path;
use std::sync::Arc;

use age::secrecy::SecretString;
use anyhow::{Context, Result, anyhow, bail, ensure};
use async_trait::async_trait;
pub use bucket::Bucket;
pub use lock::{Holder, Lock, Locked};
pub use secret::PassphraseError;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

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
    /// Every name that may have files.
    async fn names(&self) -> Result<Vec<String>>;
    async fn files(&self, cluster: &str) -> Result<Vec<String>>;
    async fn read(&self, cluster: &str, file: &str) -> Result<Option<Vec<u8>>>;
    async fn write(&self, cluster: &str, file: &str, bytes: Vec<u8>) -> Result<()>;
    async fn remove(&self, cluster: &str, file: &str) -> Result<()>;
    async fn lock(&self, cluster: &str, holder: Holder) -> Result<Lock>;
    async fn unlock(&self, cluster: &str) -> Result<Option<Holder>>;
}

/// The state of any number of clusters.
#[derive(Clone)]
pub struct Store {
    backend: Arc<dyn Backend>,
    passphrase: Option<SecretString>,
}

impl Store {
    /// Opens a folder, which need not exist yet. A leading `~` must be expanded already.
    pub fn open(location: impl AsRef<Path>) -> Result<Self> {
        let location = location.as_ref();
        if let Some((scheme, _)) = location.to_string_lossy().split_once("://") {
            bail!("{scheme}:// names no folder");
        }
        let root = std::path::absolute(location).with_context(|| format!("{location:?} cannot be the state folder"))?;
        Ok(Self { backend: Arc::new(folder::Folder { root }), passphrase: None })
    }

    /// Opens a bucket, and asks it nothing yet. A holder whose lock was broken is kept from writing only through the
    /// store, or a clone of it, that it took the lock from.
    pub fn in_bucket(bucket: impl Bucket + 'static) -> Result<Self> {
        Ok(Self { backend: Arc::new(bucket::InBucket::new(Box::new(bucket))?), passphrase: None })
    }

    /// Sets the passphrase of secret documents.
    pub fn with_passphrase(self, passphrase: Option<String>) -> Self {
        Self { passphrase: passphrase.map(SecretString::from), ..self }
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
        Ok(ClusterState { store: self.clone(), name: name.into() })
    }
}

/// One cluster's documents. Anyone may read; take the [`lock`](Self::lock) to write or remove.
#[derive(Clone)]
pub struct ClusterState {
    store: Store,
    name: String,
}

impl ClusterState {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it has any document besides those that outlive a cluster.
    pub async fn exists(&self) -> Result<bool> {
        Ok(self.store.backend.files(&self.name).await?.iter().any(|file| file.ends_with(OF_CLUSTER)))
    }

    /// The document, if it was ever written. The error may be a [`PassphraseError`].
    pub async fn read<D: Document>(&self) -> Result<Option<D>> {
        let file = file_of::<D>();
        let Some(bytes) = self.store.backend.read(&self.name, &file).await? else { return Ok(None) };
        let bytes = self.reveal(&file, bytes).await?;
        let address = self.store.backend.address(&self.name, &file);
        let damaged = |error: serde_json::Error| {
            // The parser's message may quote a value.
            let cause = if D::SECRET { String::new() } else { format!(" ({error})") };
            anyhow!("{address} is damaged{cause}; put back a good copy of it")
        };
        let Envelope::<Value> { version, mut data } = {
            let whole: Value = serde_json::from_slice(&bytes).map_err(damaged)?;
            let version = whole["version"].as_u64().unwrap_or_default();
            ensure!(
                version <= D::VERSION.into(),
                "{address} was written by a newer keelyard (format {version}; this one reads up to {}); upgrade keelyard",
                D::VERSION
            );
            serde_json::from_value(whole).map_err(damaged)?
        };
        if version < D::VERSION {
            data = D::upgrade(version, data).with_context(|| format!("cannot read format {version} of {address}"))?;
        }
        serde_json::from_value(data).map(Some).map_err(damaged)
    }

    /// Writes the document whole or not at all. The error may be a [`PassphraseError`].
    pub async fn write<D: Document>(&self, document: &D) -> Result<()> {
        let mut bytes = serde_json::to_vec_pretty(&Envelope { version: D::VERSION, data: document })?;
        bytes.push(b'\n');
        if D::SECRET {
            self.check_passphrase().await?;
            if let Some(passphrase) = self.store.passphrase.clone() {
                bytes = blocking(move || secret::encrypt(&bytes, passphrase)).await?;
            }
        }
        self.store.backend.write(&self.name, &file_of::<D>(), bytes).await
    }

    /// Removes the document, if it is there.
    pub async fn remove<D: Document>(&self) -> Result<()> {
        self.store.backend.remove(&self.name, &file_of::<D>()).await
    }

    /// Takes the lock for `command`, such as `apply`, or fails at once with [`Locked`].
    pub async fn lock(&self, command: &str) -> Result<Lock> {
        self.store.backend.lock(&self.name, Holder::this_process(command)).await
    }

    /// Breaks the lock of a holder that is dead or on another machine, and says whose it was.
    /// Fails with [`Locked`] if the holder is running on this machine.
    pub async fn unlock(&self) -> Result<Option<Holder>> {
        self.store.backend.unlock(&self.name).await
    }

    /// Keeps a forgotten or mistyped passphrase from leaving secrets in the open, or under two passphrases.
    async fn check_passphrase(&self) -> Result<()> {
        let files = self.store.backend.files(&self.name).await?;
        for file in files.iter().filter(|file| file.ends_with(OF_CLUSTER) || file.ends_with(KEPT)) {
            if let Some(bytes) = self.store.backend.read(&self.name, file).await?
                && secret::is_encrypted(&bytes)
            {
                return self.reveal(file, bytes).await.map(drop);
            }
        }
        Ok(())
    }

    async fn reveal(&self, file: &str, bytes: Vec<u8>) -> Result<Vec<u8>> {
        if !secret::is_encrypted(&bytes) {
            return Ok(bytes);
        }
        let (address, passphrase) = (self.store.backend.address(&self.name, file), self.store.passphrase.clone());
        blocking(move || secret::decrypt(&bytes, passphrase, address)).await
    }
}

fn file_of<D: Document>() -> String {
    format!("{}{}", D::NAME, if D::OUTLIVES_CLUSTER { KEPT } else { OF_CLUSTER })
}

async fn blocking<T: Send + 'static>(job: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(job).await?
}
