//! The user's archives of images: OCI or Docker tar files, plain or compressed with gzip or zstd.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// pzstd begins its output with a skippable frame.
const ZSTD_SKIPPABLE_MAGIC: [u8; 4] = [0x50, 0x2a, 0x4d, 0x18];
const TAR_HEADER_BYTES: usize = 512;
const TAR_MAGIC_OFFSET: usize = 257;
const LARGEST_INDEX_BYTES: u64 = 16 << 20;
const READ_BUFFER_BYTES: usize = 256 << 10;

/// One archive, as it is described to a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageArchive {
    /// The digest of the file as it is, whether or not it is compressed.
    pub sha256: String,
    /// The name by which a plan shows the archive.
    pub file_name: String,
    /// The full names of its images.
    pub images: Vec<String>,
}

/// Opens the archive as a plain tar stream. The compression is detected from the content, not from the file's name.
pub fn open(path: &Path) -> Result<Box<dyn Read + Send>> {
    // Opening a pipe would hang.
    ensure!(fs_err::metadata(path)?.is_file(), "{} is not a regular file", path.display());
    let mut file = BufReader::with_capacity(READ_BUFFER_BYTES, fs_err::File::open(path)?);
    let start = file.fill_buf()?;
    Ok(if start.starts_with(&GZIP_MAGIC) {
        Box::new(flate2::bufread::MultiGzDecoder::new(file))
    } else if start.starts_with(&ZSTD_MAGIC) || start.starts_with(&ZSTD_SKIPPABLE_MAGIC) {
        Box::new(zstd::Decoder::with_buffer(file)?)
    } else {
        Box::new(file)
    })
}

/// Checks that the file is a tar archive by reading only its first header. Errors call the file `display_name`.
pub fn require_tar(path: &Path, display_name: &str) -> Result<()> {
    let mut header = [0; TAR_HEADER_BYTES];
    let is_tar = open(path)?.read_exact(&mut header).is_ok() && header[TAR_MAGIC_OFFSET..].starts_with(b"ustar");
    ensure!(is_tar, "{display_name} is not a tar archive, plain or compressed with gzip or zstd");
    Ok(())
}

/// The full names of the archive's images. This reads the whole file, and so also detects a truncated one.
pub fn image_names(path: &Path, display_name: &str) -> Result<Vec<String>> {
    require_tar(path, display_name)?;
    let indexes = read_indexes(open(path)?).with_context(|| format!("{display_name} is damaged or cut short"))?;
    let mut names = match indexes {
        Indexes { oci: Some(index), .. } => oci_names(&index),
        Indexes { docker: Some(manifest), .. } => docker_names(&manifest),
        _ => anyhow::bail!(
            "{display_name} is not an archive of images, since it has neither index.json nor manifest.json"
        ),
    };
    names.sort();
    names.dedup();
    ensure!(!names.is_empty(), "{display_name} holds no image with a name; save the image by its name and tag");
    Ok(names)
}

#[derive(Default)]
struct Indexes {
    oci: Option<Value>,
    docker: Option<Value>,
}

fn read_indexes(stream: impl Read) -> Result<Indexes> {
    let mut indexes = Indexes::default();
    let mut archive = tar::Archive::new(stream);
    for entry in archive.entries()? {
        let entry = entry?;
        let path = entry.path_bytes().into_owned();
        let index = match path.strip_prefix(b"./").unwrap_or(&path) {
            b"index.json" => &mut indexes.oci,
            b"manifest.json" => &mut indexes.docker,
            _ => continue,
        };
        *index = Some(serde_json::from_reader(BufReader::new(entry.take(LARGEST_INDEX_BYTES)))?);
    }
    // The rest is read too, because a compressed stream has its checksum at the very end.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    Ok(indexes)
}

fn oci_names(index: &Value) -> Vec<String> {
    let name = |manifest: &Value| {
        let keys = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];
        keys.iter().find_map(|key| manifest["annotations"][key].as_str()).map(str::to_owned)
    };
    index["manifests"].as_array().into_iter().flatten().filter_map(name).collect()
}

fn docker_names(manifest: &Value) -> Vec<String> {
    let images = manifest.as_array().into_iter().flatten();
    let tags = images.flat_map(|image| image["RepoTags"].as_array().into_iter().flatten());
    tags.filter_map(Value::as_str).map(with_registry).collect()
}

/// Docker leaves its own registry out of a name.
fn with_registry(name: &str) -> String {
    match name.split_once('/') {
        Some((first, _)) if first.contains(['.', ':']) || first == "localhost" => name.to_owned(),
        Some(_) => format!("docker.io/{name}"),
        None => format!("docker.io/library/{name}"),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use serde_json::json;

    use super::*;

    fn tar_with(name: &str, index: &Value) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for (name, content) in [(name, index.to_string().into_bytes()), ("layer.tar", vec![7; 5000])] {
            let mut header = tar::Header::new_ustar();
            header.set_size(content.len() as u64);
            builder.append_data(&mut header, name, &content[..]).unwrap();
        }
        builder.into_inner().unwrap()
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    fn names_in(bytes: &[u8]) -> Result<Vec<String>, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), bytes).unwrap();
        image_names(file.path(), "it").map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn names_are_read_from_either_format_with_any_compression() {
        let tags = json!([{"RepoTags": ["web:1", "shop/web:1", "host:5000/web:1"]}, {"RepoTags": null}]);
        let docker = tar_with("manifest.json", &tags);
        let (first, second) = docker.split_at(700);
        let two_members = [gzip(first), gzip(second)].concat();
        for bytes in [gzip(&docker), two_members, zstd::encode_all(&docker[..], 1).unwrap(), docker.clone()] {
            assert_eq!(
                names_in(&bytes).unwrap(),
                ["docker.io/library/web:1", "docker.io/shop/web:1", "host:5000/web:1"]
            );
        }
        let annotations = json!({"io.containerd.image.name": "a.test/web:1", "org.opencontainers.image.ref.name": "1"});
        let oci = tar_with("index.json", &json!({"manifests": [{"annotations": annotations}, {}]}));
        assert_eq!(names_in(&oci).unwrap(), ["a.test/web:1"]);
    }

    #[test]
    fn a_truncated_or_unnamed_archive_is_refused() {
        let whole = tar_with("manifest.json", &json!([{"RepoTags": ["web:1"]}]));
        let compressed = gzip(&whole);
        for (bytes, cause) in [
            (Vec::new(), "not a tar archive"),
            (gzip(&[b'x'; 1000]), "not a tar archive"),
            (whole[..3000].to_vec(), "cut short"),
            (compressed[..compressed.len() - 4].to_vec(), "cut short"),
            (tar_with("notes.json", &json!([])), "not an archive of images"),
            (tar_with("manifest.json", &json!([{"RepoTags": []}])), "no image with a name"),
            (tar_with("index.json", &json!("nonsense")), "no image with a name"),
        ] {
            let error = names_in(&bytes).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
