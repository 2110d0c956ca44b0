//! Lists the artifacts of a bundle, fetches the missing ones, and assembles the bundle from them.

use anyhow::{Result, ensure};
use keelyard_spec::BundleSource;
use keelyard_spec::release::{self, CoreImage, Release};

use crate::artifact::Artifact;
use crate::job::{Job, in_parallel};
use crate::oci::Reference;
use crate::store::Store;
use crate::types::{Bundle, BundleRequest, Image};
use crate::{packages, upstream};

pub fn list(request: &BundleRequest) -> Result<Vec<Artifact>> {
    let BundleRequest { source, version, arch, .. } = *request;
    ensure!(
        release::is_supported(source, version),
        "source {source} has no Kubernetes {version}: it has {}",
        release::supported_range(source)
    );
    ensure!(
        release::architectures(source).contains(&arch),
        "source {source} has nothing for {arch}: use source upstream"
    );
    let release = Release::new(source, version);
    let mut artifacts = match source {
        BundleSource::Packages => packages::artifacts(release)?,
        BundleSource::Upstream => upstream::artifacts(release, arch, &request.mirrors)?,
    };
    for image in &request.extra_images {
        let reference = Reference::parse(image)?;
        let pull = || upstream::image(reference.to_string(), reference, arch, &request.mirrors);
        let artifact = packages::artifact_for_image(image, release).unwrap_or_else(pull);
        if artifacts.iter().all(|known| known.key != artifact.key) {
            artifacts.push(artifact);
        }
    }
    Ok(artifacts)
}

pub fn ensure_all(job: &Job, artifacts: &[Artifact]) -> Result<()> {
    let missing: Vec<_> = artifacts.iter().filter(|artifact| job.store.complete(&artifact.key).is_none()).collect();
    if missing.iter().any(|artifact| artifact.needs_root) {
        packages::check_machine(job)?;
    }
    in_parallel(&missing, |artifact| artifact.ensure(job).map(drop))
}

/// The bundle, if every piece is complete.
pub fn assemble(store: &Store, request: &BundleRequest, artifacts: &[Artifact]) -> Option<Bundle> {
    let BundleRequest { source, version, arch, .. } = *request;
    let release = Release::new(source, version);
    let parts = CoreImage::ALL.map(|part| (release.image(part), part));
    let mut bundle = Bundle { source, version, arch, files: Default::default(), images: Vec::new() };
    for artifact in artifacts {
        let record = store.complete(&artifact.key)?;
        bundle.files.extend(record.files.into_iter().map(|(name, file)| (name, store.blob(&file))));
        for (reference, archive) in record.images {
            let part = parts.iter().find(|(name, _)| *name == reference).map(|(_, part)| *part);
            bundle.images.push(Image { reference, part, archive: store.blob(&archive) });
        }
    }
    bundle.images.sort_by_key(|image| (image.part.is_none(), image.part));
    Some(bundle)
}
