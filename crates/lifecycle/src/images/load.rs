//! `image load`.

use anyhow::{Context, Result};
use keelyard_model::node_files::paths;
use keelyard_protocol::request::LoadImages;

use super::{Archive, ImageSource, source};
use crate::remote::RemoteNode;
use crate::{Cluster, Refused, run_all};

impl Cluster {
    /// Imports the images of each source on every node, and returns their names.
    /// All sources are read before any node is changed.
    pub async fn load_images(&self, sources: &[ImageSource]) -> Result<Vec<Vec<String>>> {
        let scratch = source::scratch_directory()?;
        let mut archives = Vec::new();
        for (index, source) in sources.iter().enumerate() {
            let file = source.fetch(&scratch.path().join(index.to_string())).await?;
            let archive = Archive::read(&file, &source.to_string()).await;
            archives.push(archive.map_err(|error| Refused(format!("{error:#}")))?);
        }
        let load = async |remote: &RemoteNode| {
            for Archive { blob, content } in &archives {
                remote.machine.put(&blob.path, &paths::stored(&blob.sha256), 0o444).await?;
                let imported = remote.call(LoadImages { sha256: blob.sha256.clone() }).await;
                imported.with_context(|| format!("cannot load {}", content.file_name))?;
            }
            anyhow::Ok(())
        };
        run_all(self.remotes()?.iter().map(|(_, remote)| load(remote))).await?;
        Ok(archives.into_iter().map(|archive| archive.content.images).collect())
    }
}
