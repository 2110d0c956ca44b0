//! OCI archives: one image in a tar file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use keelyard_spec::Arch;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::format::{Descriptor, INDEX, Index, MANIFEST, Manifest};
use super::tar_entry::append;
use crate::digest::Sha256;
use crate::net::MAX_DOCUMENT_SIZE;
use crate::store::{BlobRef, Store};

/// Where a blob's bytes start. Its descriptor tells how many there are.
#[derive(Clone)]
pub enum Content {
    Bytes(io::Cursor<Vec<u8>>),
    File { file: Arc<File>, offset: u64 },
}

impl Content {
    pub fn file(file: impl Into<Arc<File>>, offset: u64) -> Self {
        Self::File { file: file.into(), offset }
    }
}

impl Read for Content {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Bytes(bytes) => bytes.read(buffer),
            Self::File { file, offset } => file.read_at(buffer, *offset).inspect(|count| *offset += *count as u64),
        }
    }
}

#[derive(Clone)]
pub struct Layer {
    pub descriptor: Descriptor,
    /// The digest of the layer once it is uncompressed.
    pub diff_id: String,
    pub content: Content,
}

impl Layer {
    /// Whether the layer has an entry at `path`. An unreadable layer has none.
    pub fn contains(&self, path: &str) -> bool {
        let mut content: Box<dyn Read> = Box::new(self.content.clone().take(self.descriptor.size));
        if self.descriptor.media_type.ends_with("gzip") {
            content = Box::new(flate2::read::GzDecoder::new(content));
        }
        let has_path = |entry: tar::Entry<_>| entry.path_bytes().ends_with(path.as_bytes());
        tar::Archive::new(content).entries().is_ok_and(|entries| entries.map_while(Result::ok).any(has_path))
    }
}

/// The blobs of an archive that is being put together.
#[derive(Default)]
pub struct Archive(BTreeMap<Sha256, (u64, Content)>);

impl Archive {
    pub fn add(&mut self, descriptor: &Descriptor, content: Content) -> Result<()> {
        self.0.insert(descriptor.sha256()?, (descriptor.size, content));
        Ok(())
    }

    pub fn add_bytes(&mut self, media_type: &str, bytes: Vec<u8>) -> Descriptor {
        let sha256 = Sha256::of(&bytes);
        let size = bytes.len() as u64;
        let descriptor = Descriptor::new(media_type, &sha256, size);
        self.0.insert(sha256, (size, Content::Bytes(io::Cursor::new(bytes))));
        descriptor
    }

    /// Stores the archive, in which `top` goes by the name `reference`.
    pub fn save(self, store: &Store, mut top: Descriptor, reference: &str) -> Result<BlobRef> {
        let names = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];
        top.annotations = Some(names.map(|key| (key.to_owned(), reference.to_owned())).into());
        let index = json!({"manifests": [top], "mediaType": INDEX, "schemaVersion": 2}).to_string();
        store.keep(store.write_temp(|writer| {
            let mut tar = tar::Builder::new(writer);
            for (path, text) in [("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#), ("index.json", &index)] {
                append(&mut tar, path, 0o444, text.len() as u64, text.as_bytes())?;
            }
            for (sha256, (size, content)) in self.0 {
                append(&mut tar, &format!("blobs/sha256/{sha256}"), 0o444, size, content)?;
            }
            Ok(tar.finish()?)
        })?)
    }
}

/// How a built image starts.
#[derive(Default)]
pub struct ImageConfig<'a> {
    pub entrypoint: &'a [&'a str],
    pub command: &'a [&'a str],
    /// Empty for root.
    pub user: &'a str,
}

/// An image that keelyard has built and not yet named.
pub struct BuiltImage {
    archive: Archive,
    manifest: Descriptor,
}

impl BuiltImage {
    pub fn new(arch: Arch, layers: &[Layer], config: &ImageConfig) -> Result<Self> {
        let mut archive = Archive::default();
        for layer in layers {
            archive.add(&layer.descriptor, layer.content.clone())?;
        }
        // Keys are in order, so that the bytes are the same whether or not serde_json sorts them.
        let config = json!({
            "architecture": arch.to_string(),
            "config": {
                "Cmd": config.command,
                "Entrypoint": config.entrypoint,
                "Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"],
                "User": config.user,
                "WorkingDir": "/",
            },
            "os": "linux",
            "rootfs": {"diff_ids": Vec::from_iter(layers.iter().map(|layer| &layer.diff_id)), "type": "layers"},
        });
        let manifest = json!({
            "config": archive.add_bytes("application/vnd.oci.image.config.v1+json", config.to_string().into()),
            "layers": Vec::from_iter(layers.iter().map(|layer| &layer.descriptor)),
            "mediaType": MANIFEST,
            "schemaVersion": 2,
        });
        Ok(Self { manifest: archive.add_bytes(MANIFEST, manifest.to_string().into()), archive })
    }

    pub fn digest(&self) -> Result<Sha256> {
        self.manifest.sha256()
    }

    pub fn save(self, store: &Store, reference: &str) -> Result<BlobRef> {
        self.archive.save(store, self.manifest, reference)
    }
}

/// The layers of an archive that [`Archive::save`] wrote around a manifest, lowest first, with OCI media types.
pub fn read_layers(path: &Path) -> Result<Vec<Layer>> {
    #[derive(Deserialize)]
    struct Configuration {
        rootfs: RootFs,
    }
    #[derive(Deserialize)]
    struct RootFs {
        diff_ids: Vec<String>,
    }
    fn parse<T: DeserializeOwned>((content, size): (Content, u64)) -> Result<T> {
        Ok(serde_json::from_reader(io::BufReader::new(content.take(size.min(MAX_DOCUMENT_SIZE))))?)
    }

    let file = Arc::new(File::from(fs_err::File::open(path)?));
    let mut entries = BTreeMap::new();
    for entry in tar::Archive::new(&*file).entries_with_seek()? {
        let entry = entry?;
        entries.insert(entry.path()?.to_string_lossy().into_owned(), (entry.raw_file_position(), entry.size()));
    }
    let find = |name: &str| {
        let (offset, size) = entries.get(name).with_context(|| format!("{} holds no {name}", path.display()))?;
        anyhow::Ok((Content::file(file.clone(), *offset), *size))
    };
    let blob = |descriptor: &Descriptor| find(&format!("blobs/sha256/{}", descriptor.sha256()?));
    let index: Index = parse(find("index.json")?)?;
    let manifest: Manifest = parse(blob(index.manifests.first().context("the archive holds no image")?)?)?;
    let diff_ids = parse::<Configuration>(blob(&manifest.config)?)?.rootfs.diff_ids;
    ensure!(diff_ids.len() == manifest.layers.len(), "the image's manifest and configuration list different layers");
    let layer = |(mut descriptor, diff_id): (Descriptor, String)| {
        if descriptor.media_type == "application/vnd.docker.image.rootfs.diff.tar.gzip" {
            descriptor.media_type = "application/vnd.oci.image.layer.v1.tar+gzip".to_owned();
        }
        Ok(Layer { content: blob(&descriptor)?.0, descriptor, diff_id })
    };
    manifest.layers.into_iter().zip(diff_ids).map(layer).collect()
}
