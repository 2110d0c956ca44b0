//! Pulls one platform of an image from a registry.

use anyhow::{Context, Result, bail, ensure};
use keelyard_spec::Arch;
use reqwest::Url;
use reqwest::header::HeaderMap;
use serde::Deserialize;

use crate::digest::Sha256;
use crate::download::Download;
use crate::job::Job;
use crate::net::{RegistryAuth, join_path, parse_url};
use crate::oci::{self, Archive, Content, Descriptor, Index, Manifest, Platform, Reference};
use crate::store::BlobRef;

const MANIFEST_TYPES: [&str; 4] = [oci::INDEX, oci::MANIFEST, oci::DOCKER_INDEX, oci::DOCKER_MANIFEST];
/// Real indexes nest once at most.
const MAX_INDEX_DEPTH: usize = 4;

/// Stores `origin` as an archive under `name`. Manifests and layers keep their bytes, and so their digests.
pub fn pull(job: &Job, origin: &Reference, mirror: Option<&str>, arch: Arch, name: &str) -> Result<BlobRef> {
    let repository = Repository::locate(job, origin, mirror)?;
    let mut archive = Archive::default();
    let (mut media_type, mut bytes) = repository.manifest(&origin.selector(), origin.digest.as_ref())?;
    let mut pinned = None;
    for _ in 0..MAX_INDEX_DEPTH {
        if ![oci::INDEX, oci::DOCKER_INDEX].contains(&media_type) {
            break;
        }
        let chosen = choose(serde_json::from_slice(&bytes).context("its index cannot be read")?, arch)?;
        // A pod that names an index's digest finds the image only if that index is in the archive too.
        if origin.digest.is_some() {
            let index = archive.add_bytes(media_type, bytes);
            pinned.get_or_insert(index);
        }
        (media_type, bytes) = repository.manifest(&chosen.digest, Some(&chosen.sha256()?))?;
    }
    let manifest: Manifest = serde_json::from_slice(&bytes).context("its manifest cannot be read")?;
    let top = archive.add_bytes(media_type, bytes);

    let config = repository.config(&manifest.config)?;
    let platform: Platform = serde_json::from_slice(&config).context("its configuration names no platform")?;
    ensure!(runs_on(&platform, arch), "it is for {}/{}, not linux/{arch}", platform.os, platform.architecture);
    archive.add_bytes(&manifest.config.media_type, config);
    let short = origin.repository.rsplit('/').next().unwrap_or_default();
    for (number, layer) in manifest.layers.iter().enumerate() {
        let label = format!("{short} layer {}/{}", number + 1, manifest.layers.len());
        let url = repository.blob_url(layer)?;
        let auth = Some(&repository.auth);
        let file =
            Download { label: &label, url, sha256: &layer.sha256()?, size: Some(layer.size), auth }.fetch(job)?;
        ensure!(file.metadata()?.len() == layer.size, "its manifest gives the wrong size for {}", layer.digest);
        archive.add(layer, Content::file(std::fs::File::from(file), 0))?;
    }
    archive.save(&job.store, pinned.unwrap_or(top), name)
}

fn runs_on(platform: &Platform, arch: Arch) -> bool {
    platform.os == "linux" && platform.architecture == arch.to_string()
}

fn choose(index: Index, arch: Arch) -> Result<Descriptor> {
    let fits = |entry: &&Descriptor| entry.platform.as_ref().is_some_and(|platform| runs_on(platform, arch));
    let unstated = || index.manifests.iter().find(|entry| entry.platform.is_none());
    index.manifests.iter().find(fits).or_else(unstated).cloned().with_context(|| {
        let platforms = index.manifests.iter().filter_map(|entry| entry.platform.as_ref());
        let offered: Vec<_> = platforms.map(|platform| format!("{}/{}", platform.os, platform.architecture)).collect();
        format!("it is not built for linux/{arch}, only for: {}", offered.join(", "))
    })
}

struct Repository<'a> {
    job: &'a Job,
    /// `…/v2/NAME`
    url: Url,
    auth: RegistryAuth,
}

impl<'a> Repository<'a> {
    fn locate(job: &'a Job, origin: &Reference, mirror: Option<&str>) -> Result<Self> {
        let mut url = match (mirror, origin.registry.as_str()) {
            (Some(mirror), _) if mirror.contains("://") => parse_url(mirror, "kubernetes.mirrors.images")?,
            (Some(mirror), _) => parse_url(&format!("https://{mirror}"), "kubernetes.mirrors.images")?,
            (None, "docker.io") => Url::parse("https://registry-1.docker.io")?,
            (None, host) => parse_url(&format!("https://{host}"), "the image's registry")?,
        };
        let name = join_path(&url, &origin.repository).path().trim_start_matches('/').to_owned();
        url.set_path(&format!("/v2/{name}"));
        if mirror.is_some() {
            // Like containerd, tell a mirror of several registries which one is meant.
            url.query_pairs_mut().append_pair("ns", &origin.registry);
        }
        Ok(Self { job, auth: RegistryAuth::take_from(&mut url, &name), url })
    }

    /// A manifest or index with its media type, checked against `expected` or else the digest that the registry states.
    fn manifest(&self, selector: &str, expected: Option<&Sha256>) -> Result<(&'static str, Vec<u8>)> {
        let url = join_path(&self.url, &format!("manifests/{selector}"));
        self.job.http.read(&url, &[("accept", &MANIFEST_TYPES.join(", "))], Some(&self.auth), |bytes, headers| {
            let stated =
                header_text(headers, "docker-content-digest").and_then(|digest| Sha256::parse_prefixed(digest).ok());
            if let Some(expected) = expected.or(stated.as_ref()) {
                verify(&bytes, expected)?;
            }
            Ok((media_type(&bytes, headers)?, bytes))
        })
    }

    fn config(&self, config: &Descriptor) -> Result<Vec<u8>> {
        let check = |bytes: Vec<u8>, _: &_| verify(&bytes, &config.sha256()?).map(|()| bytes);
        self.job.http.read(&self.blob_url(config)?, &[], Some(&self.auth), check)
    }

    fn blob_url(&self, blob: &Descriptor) -> Result<Url> {
        Ok(join_path(&self.url, &format!("blobs/{}", blob.sha256()?.prefixed())))
    }
}

fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn verify(bytes: &[u8], expected: &Sha256) -> Result<()> {
    let found = Sha256::of(bytes);
    ensure!(found == *expected, "the download is corrupt: its SHA-256 is {found}, but should be {expected}");
    Ok(())
}

/// The media type that the document itself states, which its digest covers, or else the one in the header.
fn media_type(bytes: &[u8], headers: &HeaderMap) -> Result<&'static str> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Typed {
        media_type: Option<String>,
    }
    let own = serde_json::from_slice(bytes).ok().and_then(|typed: Typed| typed.media_type);
    let stated = own.as_deref().or(header_text(headers, "content-type")).unwrap_or("of no stated type");
    match MANIFEST_TYPES.into_iter().find(|known| stated.starts_with(known)) {
        Some(known) => Ok(known),
        None => bail!("the response is {stated:.100}, not an OCI or Docker (schema 2) manifest"),
    }
}
