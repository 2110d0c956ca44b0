//! The image that runs `keelyard-node` in pods.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use keelyard_spec::Arch;
use keelyard_spec::release::CoreImage;

use crate::digest::Sha256;
use crate::elf::ElfBinary;
use crate::job::Job;
use crate::oci::{self, BuiltImage, ImageConfig, LayerFiles};
use crate::store::{CacheRecord, Store, remove_if_present};
use crate::types::{Blob, Bundle, CNI_PLUGINS, Image};

/// The prefix of these images' record keys. Raise the number when the recipe changes.
const KEY_PREFIX: &str = "node1-";
/// Every rebuild of the binary makes a new image, so only this many are kept.
const MAX_IMAGES: usize = 6;
/// The layers below the one with this file are the base, which holds `nft`.
const KUBE_PROXY: &str = "usr/local/bin/kube-proxy";
const BINARY: &str = "/usr/local/bin/keelyard-node";
/// The binary's libraries are kept apart from the base's libraries, which `nft` needs and which may be of another
/// version.
const LIBRARIES: &str = "/opt/keelyard/lib";

pub struct NodeImageInputs {
    key: String,
    arch: Arch,
    binary: PathBuf,
    /// The binary as it was when the key was computed, whatever has been put at its path since.
    opened: fs_err::File,
    kube_proxy: Blob,
    plugins: Vec<(&'static str, Blob)>,
    /// A tag to use instead of the one that is derived from the image's digest.
    tag: Option<String>,
}

/// The command line that runs this `keelyard-node` inside its image.
pub fn node_image_command(binary: &Path) -> Result<Vec<String>> {
    Ok(entrypoint(&ElfBinary::read(binary)?))
}

fn entrypoint(elf: &ElfBinary) -> Vec<String> {
    match elf.loader.as_deref().and_then(|path| path.rsplit('/').next()) {
        Some(loader) => vec![format!("{LIBRARIES}/{loader}"), "--library-path".into(), LIBRARIES.into(), BINARY.into()],
        None => vec![BINARY.into()],
    }
}

impl NodeImageInputs {
    pub fn gather(bundle: &Bundle, binary: &Path) -> Result<Self> {
        let arch = bundle.arch;
        let opened =
            fs_err::File::open(binary).with_context(|| format!("no keelyard-node: {}", node_binary_advice(arch)))?;
        let kube_proxy = bundle.image(CoreImage::KubeProxy)?.archive.clone();
        let plugins = CNI_PLUGINS.into_iter().map(|name| Ok((name, bundle.file(name)?.clone())));
        let plugins: Vec<_> = plugins.collect::<Result<_>>()?;
        let file = opened.metadata()?;
        let mut identity = format!("{:?}", (file.dev(), file.ino(), file.len(), file.mtime(), file.mtime_nsec()));
        identity.extend(plugins.iter().map(|(_, blob)| blob).chain([&kube_proxy]).map(|blob| blob.sha256.as_str()));
        let key = format!("{KEY_PREFIX}{:.32}", Sha256::of(identity));
        Ok(Self { key, arch, binary: binary.to_owned(), opened, kube_proxy, plugins, tag: None })
    }

    pub fn tagged(self, tag: &str) -> Self {
        Self { key: format!("{}-{tag}", self.key), tag: Some(tag.to_owned()), ..self }
    }

    pub fn cached(&self, store: &Store) -> Option<(Blob, Image)> {
        let record = store.complete(&self.key)?;
        // Mark the image as recently used. A cache that cannot be written is not pruned either.
        let _ = std::fs::File::open(store.record_path(&self.key)).and_then(|file| file.set_modified(SystemTime::now()));
        let (reference, archive) = record.images.into_iter().next()?;
        Some((
            store.blob(record.files.values().next()?),
            Image { reference, part: None, archive: store.blob(&archive) },
        ))
    }

    pub fn build(&self, job: &Job) -> Result<(Blob, Image)> {
        // Builds run one at a time, because pruning could otherwise delete a blob that another build has just stored.
        let _lock = job.store.lock("node-images")?;
        if job.store.complete(&self.key).is_none() {
            job.store.save(&self.key, &self.create(&job.store)?)?;
        }
        let built = self
            .cached(&job.store)
            .context("the node image was removed from the cache while it was being stored: try again")?;
        prune(&job.store)?;
        Ok(built)
    }

    fn create(&self, store: &Store) -> Result<CacheRecord> {
        let arch = self.arch;
        let shown = self.binary.display();
        let elf = ElfBinary::read(&self.binary).with_context(|| node_binary_advice(arch))?;
        let found = elf.arch.map_or("another processor".to_owned(), |found| found.to_string());
        ensure!(
            elf.arch == Some(arch),
            "{shown} is for {found}, but the nodes are {arch}: {}",
            node_binary_advice(arch)
        );

        let mut layers = oci::read_layers(&self.kube_proxy.path)?;
        layers.truncate(layers.iter().rposition(|layer| layer.contains(KUBE_PROXY)).unwrap_or(layers.len()));
        ensure!(!layers.is_empty(), "the kube-proxy image has no base layer to take nft from");
        let mut plugins = LayerFiles::default();
        for (name, blob) in &self.plugins {
            plugins.binary(&format!("opt/cni/bin/{name}"), &blob.path);
        }
        let copy = store.copy_to_temp(&self.opened)?;
        let mut top = LayerFiles::default();
        top.binary(&BINARY[1..], copy.0.path());
        let libraries = elf
            .libraries(Path::new("/"), arch)
            .with_context(|| format!("{shown} cannot run alone: {}", node_binary_advice(arch)))?;
        for (name, path) in libraries {
            top.binary(&format!("{}/{name}", &LIBRARIES[1..]), &path);
        }
        layers.extend([plugins.pack(store)?, top.pack(store)?]);

        let entrypoint = entrypoint(&elf);
        let entrypoint: Vec<_> = entrypoint.iter().map(String::as_str).collect();
        let image = BuiltImage::new(arch, &layers, &ImageConfig { entrypoint: &entrypoint, ..ImageConfig::default() })?;
        let tag = self.tag.clone().unwrap_or(format!("{:.12}", image.digest()?));
        let reference = format!("localhost/keelyard/node:{tag}");
        let mut record = CacheRecord::of_file("keelyard-node", store.keep(copy)?);
        record.images.insert(reference.clone(), image.save(store, &reference)?);
        Ok(record)
    }
}

/// The advice for when there is no `keelyard-node` that fits a node's processor and C library.
pub fn node_binary_advice(arch: impl Display) -> String {
    format!(
        "install keelyard from its .deb or tar archive, which have static ones, or run `scripts/dist` in its source \
         and put keelyard-node-{arch} beside keelyard"
    )
}

/// Removes the least recently used images, and the blobs that only they had.
fn prune(store: &Store) -> Result<()> {
    let (mut ours, others): (Vec<_>, Vec<_>) = store.keys()?.into_iter().partition(|key| key.starts_with(KEY_PREFIX));
    ours.sort_by_cached_key(|key| store.record_path(key).metadata().and_then(|found| found.modified()).ok());
    let (old, recent) = ours.split_at(ours.len().saturating_sub(MAX_IMAGES));
    let blobs = |keys: &[String]| -> BTreeSet<Sha256> {
        let records: Vec<_> = keys.iter().filter_map(|key| store.record(key)).collect();
        records.iter().flat_map(CacheRecord::blobs).map(|blob| blob.sha256.clone()).collect()
    };
    let in_use = &blobs(recent) | &blobs(&others);
    for sha256 in blobs(old).difference(&in_use) {
        remove_if_present(&store.blob_path(sha256))?;
    }
    for key in old {
        remove_if_present(&store.record_path(key))?;
    }
    Ok(())
}
