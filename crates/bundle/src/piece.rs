//! A bundle as a list of pieces, each fetched and remembered alone, so that versions share what they have in common.

use anyhow::{Context, Result, ensure};
use keelyard_spec::Source;
use keelyard_spec::release::{self, Part, Release};

use crate::job::{Job, in_parallel};
use crate::oci::Reference;
use crate::store::{Record, Store};
use crate::{Bundle, Image, Request, packages, upstream};

pub type Recipe = Box<dyn Fn(&Job) -> Result<Record> + Send + Sync>;

pub struct Piece {
    /// The name of its record. It changes whenever the content is meant to.
    pub key: String,
    /// What messages call it.
    pub subject: String,
    pub needs_root: bool,
    recipe: Recipe,
}

impl Piece {
    pub fn new(key: String, subject: String, recipe: impl Fn(&Job) -> Result<Record> + Send + Sync + 'static) -> Self {
        Self { key, subject, needs_root: false, recipe: Box::new(recipe) }
    }

    pub fn ensure(&self, job: &Job) -> Result<Record> {
        let record = job.record(&self.key, &self.subject, || (self.recipe)(job));
        record.with_context(|| format!("cannot fetch {}", self.subject))
    }
}

pub fn list(request: &Request) -> Result<Vec<Piece>> {
    let Request { source, version, arch, .. } = *request;
    ensure!(
        release::is_supported(source, version),
        "source {source} has no Kubernetes {version}: it has {}",
        release::supported_range(source)
    );
    ensure!(release::arches(source).contains(&arch), "source {source} has nothing for {arch}: use source upstream");
    let release = Release::new(source, version);
    let mut pieces = match source {
        Source::Packages => packages::pieces(release)?,
        Source::Upstream => upstream::pieces(release, arch, &request.mirrors)?,
    };
    for image in &request.extra_images {
        let reference = Reference::parse(image)?;
        let pull = || upstream::image(reference.to_string(), reference, arch, &request.mirrors);
        let piece = packages::piece_for_image(image, release).unwrap_or_else(pull);
        if pieces.iter().all(|known| known.key != piece.key) {
            pieces.push(piece);
        }
    }
    Ok(pieces)
}

pub fn ensure_all(job: &Job, pieces: &[Piece]) -> Result<()> {
    let missing: Vec<_> = pieces.iter().filter(|piece| job.store.complete(&piece.key).is_none()).collect();
    if missing.iter().any(|piece| piece.needs_root) {
        packages::check_machine(job)?;
    }
    in_parallel(&missing, |piece| piece.ensure(job).map(drop))
}

/// The bundle, if every piece is complete.
pub fn assemble(store: &Store, request: &Request, pieces: &[Piece]) -> Option<Bundle> {
    let Request { source, version, arch, .. } = *request;
    let release = Release::new(source, version);
    let parts = Part::ALL.map(|part| (release.image(part), part));
    let mut bundle = Bundle { source, version, arch, files: Default::default(), images: Vec::new() };
    for piece in pieces {
        let record = store.complete(&piece.key)?;
        bundle.files.extend(record.files.into_iter().map(|(name, file)| (name, store.blob(&file))));
        for (reference, archive) in record.images {
            let part = parts.iter().find(|(name, _)| *name == reference).map(|(_, part)| *part);
            bundle.images.push(Image { reference, part, archive: store.blob(&archive) });
        }
    }
    bundle.images.sort_by_key(|image| (image.part.is_none(), image.part));
    Some(bundle)
}
