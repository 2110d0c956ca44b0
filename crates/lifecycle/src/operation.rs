//! The inputs of one command that changes a real cluster. `runner.rs` runs it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use keelyard_engine::ClusterState;
use keelyard_model::Blueprint;
use keelyard_protocol::PhaseSelection;
use keelyard_protocol::backup::BackupSecretKey;

use crate::CommandContext;
use crate::files::SpecFiles;
use crate::intent::{Desired, Intent};
use crate::keys::Keys;

#[derive(Clone)]
pub struct Operation<'a> {
    pub tools: &'a CommandContext,
    pub state: &'a ClusterState,
    pub blueprint: &'a Blueprint,
    pub files: &'a SpecFiles,
    pub phases: PhaseSelection,
    pub intent: Intent,
    pub may_delete_volumes: bool,
    /// The pools whose image is looked up again.
    pub update_images: BTreeSet<String>,
    /// The backup that a restore puts back.
    pub backup: Option<&'a VerifiedBackup>,
}

/// A backup that has been decrypted and verified.
pub struct VerifiedBackup {
    /// etcd's snapshot, as a file on this machine.
    pub snapshot: PathBuf,
    pub keys: Keys,
    /// The key that decrypted the backup.
    pub identity: BackupSecretKey,
}

impl Operation<'_> {
    pub fn desired(&self) -> Desired {
        Desired { may_delete_volumes: self.may_delete_volumes, ..Desired::new(self.blueprint, self.phases) }
    }
}
