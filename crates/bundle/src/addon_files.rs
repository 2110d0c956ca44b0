//! The add-ons' share of an export.

use anyhow::Result;
use keelyard_spec::{Kubernetes, Pin};

use crate::digest::Sha256;
use crate::remote;
use crate::renderer::Renderer;
use crate::types::PinnedFile;

/// What a spec's add-ons need in an export.
#[derive(Clone, Debug, Default)]
pub struct AddonFiles {
    /// The release files of keelyard's own add-ons. The export fetches those that are missing.
    pub release_files: Vec<PinnedFile>,
    /// The records of charts, manifests and renderers that the cache already has.
    pub(crate) records: Vec<String>,
}

impl AddonFiles {
    pub fn new(release_files: Vec<PinnedFile>) -> Self {
        Self { release_files, records: Vec::new() }
    }

    /// Adds a file that [`crate::Cache::download`] has stored.
    pub fn add_download(&mut self, pin: &Pin) -> Result<()> {
        self.records.push(remote::key(&Sha256::parse_prefixed(&pin.digest)?));
        Ok(())
    }

    /// Adds a binary that [`crate::Cache::verify_renderer`] has stored.
    pub fn add_renderer(&mut self, renderer: Renderer, kubernetes: &Kubernetes) -> Result<()> {
        self.records.push(renderer.artifact(kubernetes)?.key);
        Ok(())
    }
}
