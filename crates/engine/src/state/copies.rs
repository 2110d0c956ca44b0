//! The second copy of each document, and what happens when the two differ.
//!
//! The copy holds the last write, not the one before it. An older copy could predate a CA rotation or a node, and a
//! file that is written only once would have none. A write goes to the file first, so a killed writer leaves a copy
//! that lacks only a write on which nobody has acted. Whoever acts on it reads it under the lock first, and that read
//! brings the copy up to date.

use std::collections::BTreeSet;

use anyhow::Result;

use super::format::{self, Damaged, NewerFormat};
use super::{ClusterState, Document, KEPT, OF_CLUSTER, secret};

const COPY: &str = ".copy";
/// What a repair overwrote. keelyard never reads it, but a person may need it.
const REPLACED: &str = ".replaced";

pub(super) fn copy_of(file: &str) -> String {
    format!("{file}{COPY}")
}

fn replaced_of(file: &str) -> String {
    format!("{file}{REPLACED}")
}

/// Every file that a document may have, with its own file first.
pub(super) fn all_files_of(file: &str) -> [String; 3] {
    [file.to_owned(), copy_of(file), replaced_of(file)]
}

/// The documents that have a file or a copy in this listing, each by the name of its own file.
pub(super) fn documents(listing: &[String]) -> BTreeSet<&str> {
    let files = listing.iter().map(|file| file.strip_suffix(COPY).unwrap_or(file));
    files.filter(|file| file.ends_with(OF_CLUSTER) || file.ends_with(KEPT)).collect()
}

/// Whether the listing has any document besides those that outlive a cluster.
pub(super) fn has_cluster(listing: &[String]) -> bool {
    documents(listing).iter().any(|file| file.ends_with(OF_CLUSTER))
}

/// Whether the copy may stand in for a file that could not be decoded.
fn may_use_copy(error: &anyhow::Error, file: &[u8], copy: &[u8]) -> bool {
    if error.is::<NewerFormat>() {
        return false;
    }
    // Damage to age's header looks like a wrong passphrase. An encrypted copy tells the two apart, since it opens only
    // with the right one. A clear copy must never get a wrong passphrase past an encrypted file.
    error.is::<Damaged>() || secret::is_encrypted(file) && secret::is_encrypted(copy)
}

impl ClusterState {
    /// A file that cannot be fetched is an error, and no reason to use the copy: it may be whole, and newer.
    pub(super) async fn read_or_recover<D: Document>(&self, file: &str) -> Result<Option<D>> {
        let Some(content) = self.fetch(file).await? else { return self.read_lone_copy(file).await };
        match self.decode(file, &content).await {
            Ok(document) => {
                if self.holds_lock() {
                    self.warn_if_not_copied(file, self.update_copy(file, content).await);
                }
                Ok(Some(document))
            }
            Err(error) => self.read_copy(file, content, error).await.map(Some),
        }
    }

    async fn read_lone_copy<D: Document>(&self, file: &str) -> Result<Option<D>> {
        let Some(copy) = self.fetch(&copy_of(file)).await? else { return Ok(None) };
        // Another command may have written both for the first time since the file was found missing.
        if let Some(content) = self.fetch(file).await? {
            return self.decode(file, &content).await.map(Some);
        }
        let document = self.decode(&copy_of(file), &copy).await?;
        self.recover(file, None, copy).await?;
        Ok(Some(document))
    }

    async fn read_copy<D: Document>(&self, file: &str, content: Vec<u8>, error: anyhow::Error) -> Result<D> {
        let copy = match self.fetch(&copy_of(file)).await? {
            Some(copy) if copy != content && may_use_copy(&error, &content, &copy) => copy,
            _ => return Err(error),
        };
        match self.decode(&copy_of(file), &copy).await {
            Ok(document) => {
                self.recover(file, Some(content), copy).await?;
                Ok(document)
            }
            // The copy may be whole, and need only its passphrase or a newer keelyard.
            Err(of_copy) if error.is::<Damaged>() && !of_copy.is::<Damaged>() => {
                Err(of_copy.context(format!("{} is damaged, and its copy cannot be read", self.address(file))))
            }
            Err(_) => Err(error),
        }
    }

    async fn decode<D: Document>(&self, file: &str, content: &[u8]) -> Result<D> {
        format::decode(&self.decrypt(file, content).await?, &self.address(file))
    }

    /// Tells the user that the copy stands in for the file and, under the lock, puts it in the file's place.
    async fn recover(&self, file: &str, damaged: Option<Vec<u8>>, copy: Vec<u8>) -> Result<()> {
        let fault = if damaged.is_some() { "damaged" } else { "missing" };
        let address = self.address(file);
        if !self.holds_lock() {
            self.warn(&format!(
                "{address} is {fault}, so keelyard uses {}, its copy of the last write. Find out what happened to the \
                 file; a command that changes the cluster restores it",
                copy_of(file)
            ));
            return Ok(());
        }
        let mut warning = format!("{address} was {fault}, and has been restored from its copy of the last write");
        if let Some(damaged) = damaged {
            self.put(&[replaced_of(file)], damaged).await?;
            warning += &format!("; the damaged content is in {}", replaced_of(file));
        }
        self.put(&[file.to_owned()], copy).await?;
        self.warn(&warning);
        Ok(())
    }

    /// They differ after a killed write, an edit by hand, or a write by a keelyard that keeps no copies.
    async fn update_copy(&self, file: &str, content: Vec<u8>) -> Result<()> {
        match self.fetch(&copy_of(file)).await? {
            Some(copy) if copy == content => return Ok(()),
            // The file may have damage that still parses, and then this is the only good content.
            Some(copy) => self.put(&[replaced_of(file)], copy).await?,
            None => {}
        }
        self.put(&[copy_of(file)], content).await
    }

    /// Pairs up every file that is alone, since a command reads only some documents. Needs the lock.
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

    /// A whole file is usable without its copy, so this failure ends no command.
    fn warn_if_not_copied(&self, file: &str, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.warn(&format!("{} has no current copy: {error:#}", self.address(file)));
        }
    }
}
