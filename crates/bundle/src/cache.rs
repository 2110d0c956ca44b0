//! The public interface of the cache.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use keelyard_spec::{BundleSource, Kubernetes, Mirrors, Pin, RemoteSource};

use crate::addon_files::AddonFiles;
use crate::digest::Sha256;
use crate::job::{Job, in_parallel};
use crate::progress::{NoProgress, Progress};
use crate::remote::RemoteAccess;
use crate::renderer::Renderer;
use crate::settings::{SourceSettings, path_from_env};
use crate::store::{Store, remove_if_present};
use crate::types::{Blob, Bundle, BundleRequest, Image, PinnedFile};
use crate::{assembly, export, node_image, remote, root, upstream};

/// The directory that holds bundles. Any number of processes may use it at once, and be killed at any moment.
///
/// Slow work runs on threads of its own under any executor. It continues if its future is dropped.
#[derive(Clone)]
pub struct Cache {
    store: Store,
    settings: SourceSettings,
}

impl Cache {
    /// `$KEELYARD_CACHE`, else `keelyard` in `$XDG_CACHE_HOME` or `~/.cache`.
    pub fn default_dir() -> Result<PathBuf> {
        let base = || {
            let xdg = path_from_env("XDG_CACHE_HOME").filter(|path| path.is_absolute());
            xdg.or_else(|| Some(env::home_dir()?.join(".cache")))
        };
        path_from_env("KEELYARD_CACHE")
            .or_else(|| Some(base()?.join("keelyard")))
            .context("there is no home directory to keep the cache in: set KEELYARD_CACHE")
    }

    /// Opens the cache with [`SourceSettings::from_env`]. The directory is created when something is first stored.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { store: Store::open(dir.as_ref())?, settings: SourceSettings::from_env() })
    }

    pub fn with_settings(self, settings: SourceSettings) -> Self {
        Self { settings, ..self }
    }

    /// The absolute path of the directory.
    pub fn dir(&self) -> &Path {
        &self.store.dir
    }

    async fn run<T: Send + 'static>(
        &self,
        progress: Arc<dyn Progress>,
        work: impl FnOnce(&Job) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        Job::run(self.store.clone(), self.settings.clone(), progress, work).await
    }

    /// The bundle, if all of it is in the cache. Checks sizes only.
    pub fn cached(&self, request: &BundleRequest) -> Option<Bundle> {
        assembly::assemble(&self.store, request, &assembly::list(request).ok()?)
    }

    /// The bundle, after fetching what is missing or has the wrong size. With a full cache this is [`Self::cached`].
    pub async fn fetch(&self, request: &BundleRequest, progress: Arc<dyn Progress>) -> Result<Bundle> {
        let artifacts = assembly::list(request)?;
        if let Some(bundle) = assembly::assemble(&self.store, request, &artifacts) {
            return Ok(bundle);
        }
        let request = request.clone();
        self.run(progress, move |job| {
            assembly::ensure_all(job, &artifacts)?;
            assembly::assemble(&job.store, &request, &artifacts)
                .context("files were removed from the cache while it was being filled: try again")
        })
        .await
    }

    /// Like [`Self::fetch`], but first hashes what the cache has, and fetches again whatever is damaged.
    pub async fn verify(&self, request: &BundleRequest, progress: Arc<dyn Progress>) -> Result<Bundle> {
        let artifacts = assembly::list(request)?;
        let keys: Vec<_> = artifacts.into_iter().map(|artifact| artifact.key).collect();
        self.run(progress.clone(), move |job| discard_damaged(job, &keys)).await?;
        self.fetch(request, progress).await
    }

    /// The Debian root of local nodes, if it is in the cache. Only root can see it.
    pub fn cached_node_root(&self) -> Option<PathBuf> {
        root::existing(&self.store)
    }

    /// The Debian root of local nodes, for this machine's architecture, built if necessary.
    /// Its path is stable and its content never changes, so it can be an overlay's lower directory.
    pub async fn node_root(&self, progress: Arc<dyn Progress>) -> Result<PathBuf> {
        match self.cached_node_root() {
            Some(path) => Ok(path),
            None => self.run(progress, root::ensure_once).await,
        }
    }

    /// Stores a `keelyard-node` binary, and the image `localhost/keelyard/node:<content>` that runs it.
    pub async fn node_image(&self, bundle: &Bundle, binary: &Path) -> Result<(Blob, Image)> {
        self.ensure_node_image(node_image::NodeImageInputs::gather(bundle, binary)?).await
    }

    /// Like [`Self::node_image`] for several architectures, whose images all get one name.
    pub async fn node_images(&self, sources: &[(Bundle, PathBuf)]) -> Result<Vec<(Blob, Image)>> {
        let mut built = Vec::new();
        for (bundle, binary) in sources {
            built.push(self.node_image(bundle, binary).await?);
        }
        if built.len() > 1 {
            let names: String = built.iter().map(|(_, image)| image.reference.as_str()).collect();
            let tag = format!("{:.12}", Sha256::of(names));
            for ((bundle, binary), slot) in sources.iter().zip(&mut built) {
                *slot =
                    self.ensure_node_image(node_image::NodeImageInputs::gather(bundle, binary)?.tagged(&tag)).await?;
            }
        }
        Ok(built)
    }

    async fn ensure_node_image(&self, inputs: node_image::NodeImageInputs) -> Result<(Blob, Image)> {
        match inputs.cached(&self.store) {
            Some(found) => Ok(found),
            None => self.run(Arc::new(NoProgress), move |job| inputs.build(job)).await,
        }
    }

    /// A file that is not in the cache, with its digest.
    pub fn external_blob(path: &Path) -> Result<Blob> {
        let file = fs_err::File::open(path)?;
        let size = file.metadata()?.len();
        Ok(Blob { sha256: Sha256::of_stream(file)?.to_string(), size, path: path.to_owned() })
    }

    /// The file, if it is in the cache.
    pub fn cached_pinned(&self, file: &PinnedFile) -> Option<Blob> {
        let record = self.store.complete(&upstream::pinned(file, &Mirrors::default()).ok()?.key)?;
        record.blobs().next().map(|stored| self.store.blob(stored))
    }

    /// The file, fetched from its address or from `mirrors.files` if necessary.
    pub async fn pinned(&self, file: &PinnedFile, mirrors: &Mirrors, progress: Arc<dyn Progress>) -> Result<Blob> {
        if let Some(blob) = self.cached_pinned(file) {
            return Ok(blob);
        }
        let artifact = upstream::pinned(file, mirrors)?;
        self.run(progress, move |job| artifact.ensure(job)).await?;
        self.cached_pinned(file).context("the file was removed from the cache while it was being stored: try again")
    }

    /// An add-on's chart or manifest, if the cache has it. Its content is checked against the pin.
    pub fn cached_download(&self, pin: &Pin) -> Option<Blob> {
        remote::cached(&self.store, &Sha256::parse_prefixed(&pin.digest).ok()?)
    }

    /// Downloads an add-on's chart or manifest: the pinned version, or else the newest that matches.
    ///
    /// The error may be a [`crate::DigestChanged`], or a [`keelyard_spec::InvalidValue`] with a fix.
    pub async fn download(
        &self,
        remote: RemoteSource,
        pinned: Option<Pin>,
        access: RemoteAccess,
        progress: Arc<dyn Progress>,
    ) -> Result<(Pin, Blob)> {
        self.run(progress, move |job| remote::download(job, &remote, pinned.as_ref(), &access)).await
    }

    /// The renderer's binary for this machine, if it is in the cache.
    pub fn cached_renderer(&self, renderer: Renderer, kubernetes: &Kubernetes) -> Option<Blob> {
        let record = self.store.complete(&renderer.artifact(kubernetes).ok()?.key)?;
        record.files.get(renderer.name()).map(|stored| self.store.blob(stored))
    }

    /// The renderer's binary for this machine, after fetching it if it is missing or damaged.
    pub async fn verify_renderer(
        &self,
        renderer: Renderer,
        kubernetes: &Kubernetes,
        progress: Arc<dyn Progress>,
    ) -> Result<Blob> {
        let artifact = renderer.artifact(kubernetes)?;
        let fetch = move |job: &Job| {
            discard_damaged(job, std::slice::from_ref(&artifact.key))?;
            artifact.ensure(job)
        };
        self.run(progress, fetch).await?;
        self.cached_renderer(renderer, kubernetes)
            .context("the binary was removed from the cache while it was being stored: try again")
    }

    /// Writes the bundles and files to one archive, fetching what is missing. `files` come through the first request's
    /// mirrors. The node root is included if `with_node_root` is set or a bundle is from `packages`.
    pub async fn export(
        &self,
        requests: &[BundleRequest],
        files: &AddonFiles,
        with_node_root: bool,
        archive: &Path,
        progress: Arc<dyn Progress>,
    ) -> Result<()> {
        let mirrors = requests.first().map(|request| request.mirrors.clone()).unwrap_or_default();
        let release_files = files.release_files.iter().map(|file| upstream::pinned(file, &mirrors));
        let mut artifacts = release_files.collect::<Result<Vec<_>>>()?;
        for request in requests {
            artifacts.extend(assembly::list(request)?);
        }
        artifacts.sort_by(|a, b| a.key.cmp(&b.key));
        artifacts.dedup_by(|a, b| a.key == b.key);
        let with_root = with_node_root || requests.iter().any(|request| request.source == BundleSource::Packages);
        let archive = archive.to_owned();
        let mut keys = files.records.clone();
        self.run(progress, move |job| {
            keys.extend(artifacts.iter().map(|artifact| artifact.key.clone()));
            let output = export::ArchiveWriter::create(&archive)?;
            discard_damaged(job, &keys)?;
            assembly::ensure_all(job, &artifacts)?;
            output.write(job, &keys, with_root)
        })
        .await
    }

    /// Verifies an exported archive and adds it to the cache.
    pub async fn import(&self, archive: &Path, progress: Arc<dyn Progress>) -> Result<()> {
        let archive = archive.to_owned();
        self.run(progress, move |job| {
            export::import(job, &archive).with_context(|| format!("cannot import {}", archive.display()))
        })
        .await
    }
}

fn discard_damaged(job: &Job, keys: &[String]) -> Result<()> {
    let records: Vec<_> = keys.iter().filter_map(|key| job.store.record(key)).collect();
    let present: BTreeSet<_> = records.iter().flat_map(|record| record.blobs()).filter(|b| job.store.has(b)).collect();
    if present.is_empty() {
        return Ok(());
    }
    let task = job.task("verifying the cache", Some(present.iter().map(|blob| blob.size).sum()));
    in_parallel(&Vec::from_iter(present), |blob| {
        let path = job.store.blob_path(&blob.sha256);
        if Sha256::of_stream(task.count(fs_err::File::open(&path)?))? != blob.sha256 {
            remove_if_present(&path)?;
        }
        Ok(())
    })
}
