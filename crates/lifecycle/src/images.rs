//! The user's own images: the archives that a spec lists, and `image load`.

mod source;

use std::path::Path;

use anyhow::{Context, Result};
use keelyard_bundle::{Blob, Cache};
use keelyard_model::node_files::paths;
use keelyard_protocol::image_archive::{self, ImageArchive};
use keelyard_protocol::request::LoadImages;
use keelyard_spec::{Report, Spans, Spec};

pub use self::source::ImageSource;
use crate::remote::Remote;
use crate::{Cluster, Refused, Tools, refuse, together};

/// An archive on this machine that has been read to its end.
pub struct Archive {
    pub blob: Blob,
    pub content: ImageArchive,
}

impl Archive {
    /// `shown` is what plans and errors call it.
    async fn read(path: &Path, shown: &str) -> Result<Self> {
        let (file, file_name) = (path.to_owned(), shown.to_owned());
        let read = move || {
            let images = image_archive::image_names(&file, &file_name)?;
            let blob = Cache::outside(&file)?;
            Ok(Self { content: ImageArchive { sha256: blob.sha256.clone(), file_name, images }, blob })
        };
        tokio::task::spawn_blocking(read).await?
    }
}

/// Adds a finding for each of the spec's archives that is missing or is none. It reads only the start of each.
pub fn check(spec: &Spec, spans: &Spans, report: &mut Report) {
    for (index, path) in spec.images.iter().enumerate() {
        if let Err(error) = image_archive::require_tar(path, &path.display().to_string()) {
            let fix = "name a file that `docker save -o FILE IMAGE` wrote, relative to the file that names it";
            report.error(format!("{error:#}")).field(spans, &format!("images[{index}]"), "").fix(fix);
        }
    }
}

/// Reads the spec's archives. Unless they are `required`, one that cannot be read is left out with a warning.
pub async fn read_all(tools: &Tools, spec: &Spec, required: bool) -> Result<Vec<Archive>> {
    let read = async |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Archive::read(path, &name).await
    };
    let results = futures::future::join_all(spec.images.iter().map(|path| read(path))).await;
    let mut archives: Vec<Archive> = Vec::new();
    for (index, result) in results.into_iter().enumerate() {
        match result.and_then(|archive| require_new_names(&archive, &archives).map(|()| archive)) {
            Ok(archive) => archives.push(archive),
            Err(error) if required => refuse!("images[{index}]: {error:#}"),
            Err(error) => tools.warn(format!("{error:#}; a new node goes without its images until `keelyard apply`")),
        }
    }
    Ok(archives)
}

/// Two archives with one name would take it from each other in every run.
fn require_new_names(archive: &Archive, earlier: &[Archive]) -> Result<()> {
    let ImageArchive { file_name, images, .. } = &archive.content;
    for other in earlier.iter().map(|other| &other.content) {
        if let Some(name) = images.iter().find(|name| other.images.contains(name)) {
            anyhow::bail!("{} and {file_name} both hold {name}; keep one of them", other.file_name);
        }
    }
    Ok(())
}

impl Cluster {
    /// Puts the images of each source on every node, and gives their names. No node gets any until all have been read.
    pub async fn load_images(&self, sources: &[ImageSource]) -> Result<Vec<Vec<String>>> {
        let scratch = source::scratch_folder()?;
        let mut archives = Vec::new();
        for (index, source) in sources.iter().enumerate() {
            let file = source.fetch(&scratch.path().join(index.to_string())).await?;
            let archive = Archive::read(&file, &source.to_string()).await;
            archives.push(archive.map_err(|error| Refused(format!("{error:#}")))?);
        }
        let load = async |remote: &Remote| {
            for Archive { blob, content } in &archives {
                remote.machine.put(&blob.path, &paths::stored(&blob.sha256), 0o444).await?;
                let imported = remote.call(LoadImages { sha256: blob.sha256.clone() }).await;
                imported.with_context(|| format!("cannot load {}", content.file_name))?;
            }
            anyhow::Ok(())
        };
        together(self.remotes()?.iter().map(|(_, remote)| load(remote))).await?;
        Ok(archives.into_iter().map(|archive| archive.content.images).collect())
    }
}
