//! The crate's entry point.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use keelyard_spec::{Kubernetes, Mirrors, Pin, Remote, Source};

use crate::digest::Sha256;
use crate::job::{Job, in_parallel};
use crate::store::{Store, remove_if_present};
use crate::{Access, AddonFiles, Blob, Bundle, Image, Pinned, Progress, Renderer, Request, Silent};
use crate::{export, node_image, piece, remote, root, upstream};

/// Where source `packages` and the node root come from. `None` leaves the choice to the client's default.
/// It has no `Debug`, since a URL may hold a password.
#[derive(Clone, Default)]
pub struct Settings {
    /// The URL of a copy of the conda-forge channel.
    pub conda_channel: Option<String>,
    /// The URL of a Debian mirror.
    pub debian_mirror: Option<String>,
    /// The keys that the Debian archive is signed with.
    pub debian_keyring: Option<PathBuf>,
}

impl Settings {
    /// Reads `KEELYARD_CONDA_CHANNEL`, `KEELYARD_DEBIAN_MIRROR` and `KEELYARD_DEBIAN_KEYRING`.
    pub fn from_env() -> Self {
        let text = |name| env::var(name).ok().filter(|value| !value.is_empty());
        Self {
            conda_channel: text("KEELYARD_CONDA_CHANNEL"),
            debian_mirror: text("KEELYARD_DEBIAN_MIRROR"),
            debian_keyring: path_from_env("KEELYARD_DEBIAN_KEYRING"),
        }
    }
}

fn path_from_env(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The folder that holds bundles. Any number of processes may use it at once, and be killed at any moment.
///
/// Slow work runs on threads of its own under any executor. It goes on if its future is dropped.
#[derive(Clone)]
pub struct Cache {
    store: Store,
    settings: Settings,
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
            .context("there is no home folder to keep the cache in: set KEELYARD_CACHE")
    }

    /// Opens the cache with [`Settings::from_env`]. The folder is made when something is first stored.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { store: Store::open(dir.as_ref())?, settings: Settings::from_env() })
    }

    pub fn with_settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// The absolute path of the folder.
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
    pub fn cached(&self, request: &Request) -> Option<Bundle> {
        piece::assemble(&self.store, request, &piece::list(request).ok()?)
    }

    /// The bundle, after fetching what is missing or has the wrong size. With a full cache this is [`Self::cached`].
    pub async fn fetch(&self, request: &Request, progress: Arc<dyn Progress>) -> Result<Bundle> {
        let pieces = piece::list(request)?;
        if let Some(bundle) = piece::assemble(&self.store, request, &pieces) {
            return Ok(bundle);
        }
        let request = request.clone();
        self.run(progress, move |job| {
            piece::ensure_all(job, &pieces)?;
            piece::assemble(&job.store, &request, &pieces)
                .context("files left the cache while it was filled: try again")
        })
        .await
    }

    /// Like [`Self::fetch`], but first hashes what the cache has, and fetches again whatever is damaged.
    pub async fn verify(&self, request: &Request, progress: Arc<dyn Progress>) -> Result<Bundle> {
        let pieces = piece::list(request)?;
        let keys: Vec<_> = pieces.into_iter().map(|piece| piece.key).collect();
        self.run(progress.clone(), move |job| discard_damaged(job, &keys)).await?;
        self.fetch(request, progress).await
    }

    /// The Debian root of local nodes, if it is in the cache. Only root can see it.
    pub fn cached_node_root(&self) -> Option<PathBuf> {
        root::existing(&self.store)
    }

    /// The Debian root of local nodes, for this machine's architecture, built if need be.
    /// Its path is stable and its content never changes, so it can be an overlay's lower folder.
    pub async fn node_root(&self, progress: Arc<dyn Progress>) -> Result<PathBuf> {
        match self.cached_node_root() {
            Some(path) => Ok(path),
            None => self.run(progress, Job::root).await,
        }
    }

    /// Stores a `keelyard-node` binary, and the image `localhost/keelyard/node:<content>` that runs it.
    pub async fn node_image(&self, bundle: &Bundle, binary: &Path) -> Result<(Blob, Image)> {
        self.ensure_node_image(node_image::Inputs::gather(bundle, binary)?).await
    }

    /// Like [`Self::node_image`] for several architectures, whose images all get one name.
    pub async fn node_images(&self, sources: &[(Bundle, PathBuf)]) -> Result<Vec<(Blob, Image)>> {
        let mut built = Vec::new();
        for (bundle, binary) in sources {
            built.push(self.node_image(bundle, binary).await?);
        }
        if built.len() > 1 {
            let names: String = built.iter().map(|(_, image)| image.reference.as_str()).collect();
            let tag = format!("{:.12}", crate::digest::Sha256::of(names));
            for ((bundle, binary), slot) in sources.iter().zip(&mut built) {
                *slot = self.ensure_node_image(node_image::Inputs::gather(bundle, binary)?.tagged(&tag)).await?;
            }
        }
        Ok(built)
    }

    async fn ensure_node_image(&self, inputs: node_image::Inputs) -> Result<(Blob, Image)> {
        match inputs.cached(&self.store) {
            Some(found) => Ok(found),
            None => self.run(Arc::new(Silent), move |job| inputs.build(job)).await,
        }
    }

    /// A file that is not in the cache, with its digest.
    pub fn outside(path: &Path) -> Result<Blob> {
        let file = fs_err::File::open(path)?;
        let size = file.metadata()?.len();
        Ok(Blob { sha256: crate::digest::Sha256::of_stream(file)?.to_string(), size, path: path.to_owned() })
    }

    /// The file, if it is in the cache.
    pub fn cached_pinned(&self, file: &Pinned) -> Option<Blob> {
        let record = self.store.complete(&upstream::pinned(file, &Mirrors::default()).ok()?.key)?;
        record.blobs().next().map(|stored| self.store.blob(stored))
    }

    /// The file, fetched from its address or from `mirrors.files` if need be.
    pub async fn pinned(&self, file: &Pinned, mirrors: &Mirrors, progress: Arc<dyn Progress>) -> Result<Blob> {
        if let Some(blob) = self.cached_pinned(file) {
            return Ok(blob);
        }
        let piece = upstream::pinned(file, mirrors)?;
        self.run(progress, move |job| piece.ensure(job)).await?;
        self.cached_pinned(file).context("the file left the cache as it was stored: try again")
    }

    /// An add-on's chart or manifest, if the cache has it. Its content is checked against the pin.
    pub fn cached_download(&self, pin: &Pin) -> Option<Blob> {
        remote::cached(&self.store, &Sha256::parse_prefixed(&pin.digest).ok()?)
    }

    /// Downloads an add-on's chart or manifest: the pinned version, or else the newest that fits.
    ///
    /// The error may be a [`crate::DigestChanged`], or a [`keelyard_spec::Invalid`] with a fix.
    pub async fn download(
        &self,
        remote: Remote,
        pinned: Option<Pin>,
        access: Access,
        progress: Arc<dyn Progress>,
    ) -> Result<(Pin, Blob)> {
        self.run(progress, move |job| remote::download(job, &remote, pinned.as_ref(), &access)).await
    }

    /// The program for this machine, if it is in the cache.
    pub fn cached_renderer(&self, renderer: Renderer, kubernetes: &Kubernetes) -> Option<Blob> {
        let record = self.store.complete(&renderer.piece(kubernetes).ok()?.key)?;
        record.files.get(renderer.name()).map(|stored| self.store.blob(stored))
    }

    /// The program for this machine, after fetching it if it is missing or damaged.
    pub async fn verify_renderer(
        &self,
        renderer: Renderer,
        kubernetes: &Kubernetes,
        progress: Arc<dyn Progress>,
    ) -> Result<Blob> {
        let piece = renderer.piece(kubernetes)?;
        let fetch = move |job: &Job| {
            discard_damaged(job, std::slice::from_ref(&piece.key))?;
            piece.ensure(job)
        };
        self.run(progress, fetch).await?;
        self.cached_renderer(renderer, kubernetes).context("the program left the cache as it was stored: try again")
    }

    /// Writes the bundles and files to one archive, fetching what is missing. `files` come through the first request's
    /// mirrors. The node root goes along if `with_node_root` is set or a bundle is from `packages`.
    pub async fn export(
        &self,
        requests: &[Request],
        files: &AddonFiles,
        with_node_root: bool,
        archive: &Path,
        progress: Arc<dyn Progress>,
    ) -> Result<()> {
        let mirrors = requests.first().map(|request| request.mirrors.clone()).unwrap_or_default();
        let release_files = files.release_files.iter().map(|file| upstream::pinned(file, &mirrors));
        let mut pieces = release_files.collect::<Result<Vec<_>>>()?;
        for request in requests {
            pieces.extend(piece::list(request)?);
        }
        pieces.sort_by(|a, b| a.key.cmp(&b.key));
        pieces.dedup_by(|a, b| a.key == b.key);
        let with_root = with_node_root || requests.iter().any(|request| request.source == Source::Packages);
        let archive = archive.to_owned();
        let mut keys = files.records.clone();
        self.run(progress, move |job| {
            keys.extend(pieces.iter().map(|piece| piece.key.clone()));
            let output = export::Output::create(&archive)?;
            discard_damaged(job, &keys)?;
            piece::ensure_all(job, &pieces)?;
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
