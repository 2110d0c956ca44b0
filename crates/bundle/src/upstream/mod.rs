//! Source `upstream`: the projects' own release files and images.

mod files;
mod registry;

use anyhow::Result;
use keelyard_spec::release::{BUSYBOX_IMAGE, CoreImage, Release};
use keelyard_spec::{Arch, Mirrors};

pub use files::{helm, kubectl, pinned};

use crate::artifact::Artifact;
use crate::digest::Sha256;
use crate::oci::Reference;
use crate::store::CacheRecord;

pub fn artifacts(release: Release, arch: Arch, mirrors: &Mirrors) -> Result<Vec<Artifact>> {
    let mut artifacts = files::artifacts(release, arch, mirrors);
    for part in CoreImage::ALL {
        let name = release.image(part);
        let origin = Reference::parse(if part == CoreImage::Toolbox { BUSYBOX_IMAGE } else { &name })?;
        artifacts.push(image(name, origin, arch, mirrors));
    }
    Ok(artifacts)
}

/// The image `origin`, which nodes will know as `name`.
pub fn image(name: String, origin: Reference, arch: Arch, mirrors: &Mirrors) -> Artifact {
    let key = format!("image-{arch}-{:.32}", Sha256::of(format!("{name} {origin}")));
    let mirror = mirrors.images.clone();
    Artifact::new(key, format!("the image {origin}"), move |job| {
        let archive = registry::pull(job, &origin, mirror.as_deref(), arch, &name)?;
        Ok(CacheRecord { images: [(name.clone(), archive)].into(), ..CacheRecord::default() })
    })
}
