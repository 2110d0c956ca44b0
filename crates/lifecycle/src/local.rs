//! Takes the place of `keelyard-local` outside Linux, where no local cluster exists and none can be created.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use keelyard_bundle::{Cache, Progress};
use keelyard_provider::NodePreload;
use keelyard_spec::{Location, ProviderKind};

use crate::compiled_in::missing_provider;

fn needs_linux<T>() -> Result<T> {
    Err(missing_provider(ProviderKind::Local))
}

pub async fn prepare(_: &Cache, _: &[NodePreload], _: Arc<dyn Progress>) -> Result<()> {
    needs_linux()
}

pub fn backups_dir(_name: &str, _id: Option<&str>) -> Result<PathBuf> {
    needs_linux()
}

/// The directory belongs to the Linux machine that applies the spec, so it cannot be checked here.
pub fn require_shareable(_: &Path) -> Result<()> {
    Ok(())
}

/// No value of this type is ever created.
pub struct LocalCluster {
    pub id: String,
    pub name: String,
    pub state: Option<Location>,
}

impl LocalCluster {
    pub fn all() -> Result<Vec<Self>> {
        Ok(Vec::new())
    }

    pub fn with_id(_: &str) -> Result<Option<Self>> {
        Ok(None)
    }

    pub fn nodes(&self) -> Vec<String> {
        Vec::new()
    }

    pub fn is_running(&self) -> bool {
        false
    }

    pub fn require_root(&self) -> Result<()> {
        needs_linux()
    }

    pub async fn destroy(self) -> Result<()> {
        needs_linux()
    }
}
