//! The user's own images: the archives that a spec lists, and `image load`.

mod load;
mod source;

use std::path::Path;

use anyhow::Result;
use keelyard_bundle::{Blob, Cache};
use keelyard_protocol::image_archive::{self, ImageArchive};
use keelyard_spec::{Report, Spans, Spec};

pub use self::source::ImageSource;
use crate::{CommandContext, refuse};

/// An image archive on this machine that has been read and hashed.
pub struct Archive {
    pub blob: Blob,
    pub content: ImageArchive,
}

impl Archive {
    /// `shown` is the archive's name in plans and errors.
    async fn read(path: &Path, shown: &str) -> Result<Self> {
        let file = path.to_owned();
        let file_name = shown.to_owned();
        let read = move || {
            let images = image_archive::image_names(&file, &file_name)?;
            let blob = Cache::external_blob(&file)?;
            Ok(Self { content: ImageArchive { sha256: blob.sha256.clone(), file_name, images }, blob })
        };
        tokio::task::spawn_blocking(read).await?
    }
}

/// Reports each of the spec's archives that is missing or is not a tar file. It reads only the start of each.
pub fn check(spec: &Spec, spans: &Spans, report: &mut Report) {
    for (index, path) in spec.images.iter().enumerate() {
        if let Err(error) = image_archive::require_tar(path, &path.display().to_string()) {
            let fix = "name a file that `docker save -o FILE IMAGE` wrote, relative to the file that names it";
            report.error(format!("{error:#}")).field(spans, &format!("images[{index}]"), "").fix(fix);
        }
    }
}

/// Reads the spec's archives. Unless they are `required`, one that cannot be read is left out with a warning.
pub async fn read_all(tools: &CommandContext, spec: &Spec, required: bool) -> Result<Vec<Archive>> {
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

/// If two archives held the same image name, each would retag it in every run.
fn require_new_names(archive: &Archive, earlier: &[Archive]) -> Result<()> {
    let ImageArchive { file_name, images, .. } = &archive.content;
    for other in earlier.iter().map(|other| &other.content) {
        if let Some(name) = images.iter().find(|name| other.images.contains(name)) {
            anyhow::bail!("{} and {file_name} both hold {name}; keep one of them", other.file_name);
        }
    }
    Ok(())
}
