//! The backup key is the one secret that no node has, so `adopt` cannot read it back.

use std::path::PathBuf;

use anyhow::Result;
use keelyard_engine::{ClusterState, DamagedDocument};
use keelyard_protocol::backup::{BackupSecretKey, Recipient};

use crate::keys::BackupKey;
use crate::{CommandContext, refuse, restore};

/// What happens to the backup key when state is rebuilt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BackupKeyChoice {
    /// The nodes keep encrypting backups to the key that they have.
    Keep,
    /// Like `Keep`, and this file holds the secret key.
    FromFile(PathBuf),
    /// The next `apply` gives the nodes another key.
    New,
}

/// Returns the key to store, if any, for a cluster whose nodes encrypt their backups to `present`.
pub async fn choose(
    tools: &CommandContext,
    state: &ClusterState,
    choice: &BackupKeyChoice,
    present: &Recipient,
) -> Result<Option<BackupSecretKey>> {
    let stored = match state.read::<BackupKey>().await {
        Err(error) if error.is::<DamagedDocument>() => None,
        read => read?.map(|stored| stored.identity.parse::<BackupSecretKey>()).transpose()?,
    };
    let is_other = |identity: &BackupSecretKey| identity.recipient() != *present;
    match choice {
        // A key that state has kept may be the only one that decrypts the backups of a former cluster.
        BackupKeyChoice::New => Ok(Some(stored.unwrap_or_else(BackupSecretKey::generate))),
        BackupKeyChoice::FromFile(path) => {
            let given = restore::identity(state, Some(path)).await?;
            if is_other(&given) {
                refuse!("{} is not the key of this cluster's backups, whose public half is {present}", path.display());
            }
            if stored.as_ref().is_some_and(is_other) {
                refuse!("state has another key for backups; move backup-key.kept.json and its copy away first");
            }
            Ok(Some(given))
        }
        BackupKeyChoice::Keep => {
            if stored.as_ref().is_none_or(is_other) {
                tools.warn(
                    "state lacks the key that opens this cluster's backups, and no node has it. If you have kept it, \
                     run `keelyard adopt --key FILE`. Otherwise nobody can restore them: run `keelyard adopt \
                     --new-backup-key`, and then `keelyard apply`",
                );
            }
            Ok(None)
        }
    }
}
