//! Keeps a second copy of each document, and recovers from it when the file is damaged or missing.
//!
//! The copy holds the last write, not the previous one. An older copy could predate a CA rotation or a node, and a file
//! that is written only once would have none. The file is written before its copy, so a killed writer leaves a copy
//! that lacks only a write on which no command has acted yet. A command that acts on the write first reads it under the
//! lock, and that read updates the copy.

use anyhow::Result;

use super::document::StateDocument;
use super::files::{copy_of, documents, replaced_of};
use super::format::{self, DamagedDocument, NewerFormat};
use super::secret;
use super::store::ClusterState;

/// Whether the copy may be used in place of a file that could not be decoded.
fn may_use_copy(error: &anyhow::Error, file: &[u8], copy: &[u8]) -> bool {
    if error.is::<NewerFormat>() {
        return false;
    }
    // A damaged age header looks like a wrong passphrase. An encrypted copy tells the two apart, since only the right
    // passphrase opens it. An unencrypted copy must never let a wrong passphrase bypass an encrypted file.
    error.is::<DamagedDocument>() || (secret::is_encrypted(file) && secret::is_encrypted(copy))
}

impl ClusterState {
    /// A file that cannot be fetched is an error. The copy is not used then, because the file may be intact and newer.
    pub(super) async fn read_or_recover<D: StateDocument>(&self, file: &str) -> Result<Option<D>> {
        let Some(content) = self.fetch(file).await? else { return self.read_copy_of_missing_file(file).await };
        match self.decode(file, &content).await {
            Ok(document) => {
                if self.holds_lock() {
                    self.warn_if_not_copied(file, self.update_copy(file, content).await);
                }
                Ok(Some(document))
            }
            Err(error) => self.read_copy_of_damaged_file(file, content, error).await.map(Some),
        }
    }

    async fn read_copy_of_missing_file<D: StateDocument>(&self, file: &str) -> Result<Option<D>> {
        let Some(copy) = self.fetch(&copy_of(file)).await? else { return Ok(None) };
        // Another command may have written both for the first time since the file was found missing.
        if let Some(content) = self.fetch(file).await? {
            return self.decode(file, &content).await.map(Some);
        }
        let document = self.decode(&copy_of(file), &copy).await?;
        self.recover(file, None, copy).await?;
        Ok(Some(document))
    }

    async fn read_copy_of_damaged_file<D: StateDocument>(
        &self,
        file: &str,
        content: Vec<u8>,
        error: anyhow::Error,
    ) -> Result<D> {
        let copy = match self.fetch(&copy_of(file)).await? {
            Some(copy) if copy != content && may_use_copy(&error, &content, &copy) => copy,
            _ => return Err(error),
        };
        match self.decode(&copy_of(file), &copy).await {
            Ok(document) => {
                self.recover(file, Some(content), copy).await?;
                Ok(document)
            }
            // The copy may be intact, and need only its passphrase or a newer keelyard.
            Err(copy_error) if error.is::<DamagedDocument>() && !copy_error.is::<DamagedDocument>() => {
                Err(copy_error.context(format!("{} is damaged, and its copy cannot be read", self.address(file))))
            }
            Err(_) => Err(error),
        }
    }

    async fn decode<D: StateDocument>(&self, file: &str, content: &[u8]) -> Result<D> {
        format::decode(&self.decrypt(file, content).await?, &self.address(file))
    }

    /// Warns that the copy is used. If the lock is held, also restores the file from the copy.
    async fn recover(&self, file: &str, damaged: Option<Vec<u8>>, copy: Vec<u8>) -> Result<()> {
        let problem = if damaged.is_some() { "damaged" } else { "missing" };
        let address = self.address(file);
        if !self.holds_lock() {
            self.warn(&format!(
                "{address} is {problem}, so keelyard uses {}, its copy of the last write. Find out what happened to the \
                 file; a command that changes the cluster restores it",
                copy_of(file)
            ));
            return Ok(());
        }
        let mut warning = format!("{address} was {problem}, and has been restored from its copy of the last write");
        if let Some(damaged) = damaged {
            self.put(&[replaced_of(file)], damaged).await?;
            warning += &format!("; the damaged content is in {}", replaced_of(file));
        }
        self.put(&[file.to_owned()], copy).await?;
        self.warn(&warning);
        Ok(())
    }

    /// The file and its copy differ after a killed write, a manual edit, or a write by a keelyard that keeps no copies.
    async fn update_copy(&self, file: &str, content: Vec<u8>) -> Result<()> {
        match self.fetch(&copy_of(file)).await? {
            Some(copy) if copy == content => return Ok(()),
            // The file may be damaged in a way that still parses, and then the old copy is the only good content.
            Some(copy) => self.put(&[replaced_of(file)], copy).await?,
            None => {}
        }
        self.put(&[copy_of(file)], content).await
    }

    /// Restores every missing file or copy, since a command reads only some of the documents. Needs the lock.
    pub(super) async fn restore_missing_files(&self) -> Result<()> {
        let listing = self.store.backend.files(&self.name).await?;
        for file in documents(&listing) {
            let copy = copy_of(file);
            let has_file = listing.iter().any(|listed| listed == file);
            let has_copy = listing.contains(&copy);
            if !has_copy && let Some(content) = self.fetch(file).await? {
                self.warn_if_not_copied(file, self.put(&[copy], content).await);
            } else if !has_file && let Some(content) = self.fetch(&copy).await? {
                self.recover(file, None, content).await?;
            }
        }
        Ok(())
    }

    /// An intact file is usable without its copy, so a failure to write the copy is only a warning.
    fn warn_if_not_copied(&self, file: &str, result: Result<()>) {
        if let Err(error) = result {
            self.warn(&format!("{} has no current copy: {error:#}", self.address(file)));
        }
    }
}
