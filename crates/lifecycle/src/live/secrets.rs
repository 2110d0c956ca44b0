//! The cluster's keys during one command. They are read once, since a passphrase makes each read slow.

use std::sync::{Arc, Mutex};

use anyhow::{Result, bail, ensure};
use keelyard_engine::{ClusterState, DamagedDocument};

use super::lock;
use crate::CommandContext;
use crate::files::SpecFiles;
use crate::keys::{BackupKey, CaRotationStep, Keys, ReplacedKeys};
use crate::operation::VerifiedBackup;
use crate::record::ClusterRecord;

pub struct KeyRing {
    state: ClusterState,
    stored: Mutex<Option<Arc<Keys>>>,
    /// The keys that nodes are given. They differ from the stored ones until [`Self::store`].
    wanted: Mutex<Option<Arc<Keys>>>,
}

impl KeyRing {
    pub async fn open(
        state: &ClusterState,
        record: &ClusterRecord,
        backup: Option<&VerifiedBackup>,
        tools: &CommandContext,
    ) -> Result<Self> {
        let stored = match state.read::<Keys>().await {
            Err(error) if error.is::<DamagedDocument>() && backup.is_some() => {
                tools.warn(format!("{error:#}; the backup's keys take their place"));
                None
            }
            read => read?,
        };
        let wanted = match (&stored, backup) {
            (Some(own), Some(backup)) => Some(own.with_data_keys_of(&backup.keys)),
            (None, Some(backup)) => Some(backup.keys.clone()),
            (Some(own), None) => Some(own.clone()),
            (None, None) if record.initialized => bail!("{}", Keys::why_missing(state.name())),
            (None, None) => None,
        };
        Ok(Self {
            state: state.clone(),
            stored: Mutex::new(stored.map(Arc::new)),
            wanted: Mutex::new(wanted.map(Arc::new)),
        })
    }

    pub fn stored(&self) -> Option<Arc<Keys>> {
        lock(&self.stored).clone()
    }

    /// For a cluster that has none, this generates the keys that [`Self::store`] will store.
    pub fn get(&self) -> Result<Arc<Keys>> {
        let mut wanted = lock(&self.wanted);
        if let Some(keys) = &*wanted {
            return Ok(keys.clone());
        }
        Ok(wanted.insert(Arc::new(Keys::provisional()?)).clone())
    }

    /// The caller must hold the lock.
    pub async fn store(&self, backup: Option<&VerifiedBackup>) -> Result<()> {
        if let Some(backup) = backup
            && !BackupKey::is_readable(&self.state).await?
        {
            self.state.write(&BackupKey { identity: backup.identity.expose() }).await?;
        }
        let backup_recipient = BackupKey::read_or_generate(&self.state).await?.recipient();
        let wanted = lock(&self.wanted).clone();
        let keys = match wanted {
            Some(keys) => Keys { backup_recipient, ..Keys::clone(&keys) },
            None => tokio::task::spawn_blocking(|| Keys::generate(backup_recipient)).await??,
        };
        if let Some(former) = self.stored()
            && !former.has_same_data_keys(&keys)
        {
            ReplacedKeys::add(&self.state, &former).await?;
        }
        self.write(keys).await
    }

    /// The caller must hold the lock.
    pub async fn advance_rotation(&self, to: Option<CaRotationStep>) -> Result<()> {
        let mut keys = Keys::clone(&*self.get()?);
        keys.rotate()?;
        ensure!(keys.rotation == to, "the stored CAs are at another step of their rotation than the plan expects");
        self.write(keys).await
    }

    async fn write(&self, keys: Keys) -> Result<()> {
        let keys = Arc::new(keys);
        if self.stored().as_ref() != Some(&keys) {
            self.state.write(&*keys).await?;
        }
        *lock(&self.stored) = Some(keys.clone());
        *lock(&self.wanted) = Some(keys);
        Ok(())
    }
}

/// The caller must hold the lock. A damaged copy is replaced, because the spec's own files are available.
pub async fn store_files(state: &ClusterState, files: &SpecFiles) -> Result<()> {
    let is_current = match state.read::<SpecFiles>().await {
        Err(error) if error.is::<DamagedDocument>() => false,
        read => read?.unwrap_or_default() == *files,
    };
    if is_current { Ok(()) } else { state.write(files).await }
}
