//! The archive that carries a cache over an air gap: a tar file of one manifest, then the blobs that it names.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fs_err::os::unix::fs::OpenOptionsExt;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::digest::{BUFFER_SIZE, Sha256};
use crate::job::Job;
use crate::net::MAX_DOCUMENT_SIZE;
use crate::oci::append;
use crate::root;
use crate::store::{BlobRef, CacheRecord, persist, remove_if_present};

const VERSION: u32 = 1;
/// The first entry's name is this and its own digest, so that nothing in the archive goes unchecked.
const MANIFEST_PREFIX: &str = "keelyard-bundle/";
const BLOB_PREFIX: &str = "blobs/";
const DAMAGED: &str = "it is damaged or cut short: copy it again";

#[derive(Serialize, Deserialize)]
struct ExportManifest {
    version: u32,
    records: BTreeMap<String, CacheRecord>,
    /// Node roots by name, each as a tar file.
    roots: BTreeMap<String, BlobRef>,
}

/// The archive that is being written. It is opened first, so that a wrong path fails before any slow work.
pub struct ArchiveWriter {
    path: PathBuf,
    file: NamedTempFile,
}

impl ArchiveWriter {
    pub fn create(path: &Path) -> Result<Self> {
        let open = || {
            ensure!(path.metadata().ok().is_none_or(|found| found.is_file()), "it exists, and is not a regular file");
            let path = std::path::absolute(path)?;
            let (directory, name) = path.parent().zip(path.file_name()).context("it names no file")?;
            // The name is fixed, so that the next run reuses the file that a killed one left.
            let partial = directory.join(format!(".{}.partial", name.display()));
            let no_links = rustix::fs::OFlags::NOFOLLOW.bits().cast_signed();
            let file = fs_err::OpenOptions::new().create(true).append(true).custom_flags(no_links).open(&partial)?;
            ensure!(file.file().try_lock().is_ok(), "another keelyard is writing it");
            file.set_len(0)?;
            let file = NamedTempFile::from_parts(file.into(), tempfile::TempPath::try_from_path(partial)?);
            Ok(Self { file, path })
        };
        open().with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn write(mut self, job: &Job, keys: &[String], with_root: bool) -> Result<()> {
        let mut manifest = ExportManifest { version: VERSION, records: BTreeMap::new(), roots: BTreeMap::new() };
        let mut sources = BTreeMap::new();
        for key in keys {
            let record =
                job.store.complete(key).context("files were removed from the cache during the export: try again")?;
            sources.extend(record.blobs().map(|blob| (blob.clone(), job.store.blob_path(&blob.sha256))));
            manifest.records.insert(key.clone(), record);
        }
        let packed_root = if with_root { Some(pack_root(job)?) } else { None };
        if let Some((file, stored)) = &packed_root {
            sources.insert(stored.clone(), file.path().to_owned());
            manifest.roots.insert(root::native_name(), stored.clone());
        }

        let task = job.task("writing the archive", Some(sources.keys().map(|blob| blob.size).sum()));
        let mut tar = tar::Builder::new(BufWriter::with_capacity(BUFFER_SIZE, &mut self.file));
        let text = serde_json::to_vec(&manifest)?;
        append(&mut tar, &format!("{MANIFEST_PREFIX}{}", Sha256::of(&text)), 0o444, text.len() as u64, &text[..])?;
        for (blob, path) in sources {
            let content = task.count(fs_err::File::open(path)?);
            append(&mut tar, &format!("{BLOB_PREFIX}{}", blob.sha256), 0o444, blob.size, content)?;
        }
        tar.into_inner()?.flush()?;
        persist(self.file, 0o644, &self.path)
    }
}

fn pack_root(job: &Job) -> Result<(NamedTempFile, BlobRef)> {
    let root = root::ensure_once(job)?;
    let _task = job.task("packing the Debian root", None);
    job.store.write_temp(|writer| root::pack(&root, writer))
}

pub fn import(job: &Job, path: &Path) -> Result<()> {
    let file = fs_err::File::open(path)?;
    let task = job.task("importing the archive", Some(file.metadata()?.len()).filter(|size| *size > 0));
    let mut tar = tar::Archive::new(BufReader::with_capacity(BUFFER_SIZE, task.count(file)));
    let mut entries = tar.entries()?;
    let manifest = read_manifest(entries.next().and_then(Result::ok))?;
    if !manifest.roots.is_empty() {
        root::require_root()?;
    }

    let blobs: BTreeSet<_> = manifest.records.values().flat_map(CacheRecord::blobs).collect();
    let mut expected: BTreeSet<_> = blobs.iter().copied().chain(manifest.roots.values()).collect();
    let mut roots = BTreeMap::new();
    for entry in entries {
        let (file, stored) = job.store.copy_to_temp(entry.context(DAMAGED)?)?;
        ensure!(expected.remove(&stored), DAMAGED);
        if blobs.contains(&stored) {
            discard_if_damaged(job, &stored)?;
            job.store.keep((file, stored))?;
        } else {
            roots.insert(stored, file);
        }
    }
    ensure!(expected.is_empty(), DAMAGED);
    for (name, stored) in &manifest.roots {
        let task = job.task("unpacking the Debian root", Some(stored.size));
        let packed = roots.get(stored).context(DAMAGED)?.reopen()?;
        root::unpack(job, name, BufReader::with_capacity(BUFFER_SIZE, task.count(packed)))?;
    }
    // An artifact that the cache already has stays as it is, because clusters were created from it.
    for (key, record) in &manifest.records {
        if job.store.complete(key).is_none() {
            job.store.save(key, record)?;
        }
    }
    Ok(())
}

/// Behind an air gap, an import is the only way to repair a blob.
fn discard_if_damaged(job: &Job, blob: &BlobRef) -> Result<()> {
    let path = job.store.blob_path(&blob.sha256);
    if job.store.has(blob) && Sha256::of_stream(fs_err::File::open(&path)?)? != blob.sha256 {
        remove_if_present(&path)?;
    }
    Ok(())
}

fn read_manifest(entry: Option<tar::Entry<impl Read>>) -> Result<ExportManifest> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let name = entry.as_ref().map(|entry| String::from_utf8_lossy(&entry.path_bytes()).into_owned());
    let Some((entry, digest)) = entry.zip(name.as_deref().and_then(|name| name.strip_prefix(MANIFEST_PREFIX))) else {
        bail!("it is not an archive from `keelyard bundle export`; if it was compressed since, uncompress it first");
    };
    let mut text = Vec::new();
    entry.take(MAX_DOCUMENT_SIZE).read_to_end(&mut text)?;
    ensure!(Sha256::of(&text).as_str() == digest, DAMAGED);
    let Versioned { version } = serde_json::from_slice(&text).context(DAMAGED)?;
    ensure!(
        version <= VERSION,
        "it was written by a newer keelyard (format {version}; this one reads {VERSION}): upgrade keelyard"
    );
    serde_json::from_slice(&text).context(DAMAGED)
}
