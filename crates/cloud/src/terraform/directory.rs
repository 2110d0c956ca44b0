//! Writes a module into a directory that may hold the user's own files, and replaces only the files that keelyard
//! wrote.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use keelyard_engine::write_atomically;
use serde::{Deserialize, Serialize};

const MANIFEST_FILE: &str = ".keelyard-export.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct ExportManifest {
    version: u32,
    cluster: String,
    id: String,
    /// The SHA-256 of each file. While a file is being written, that of its former content is listed too.
    files: BTreeMap<String, BTreeSet<String>>,
}

/// A directory into which these files can be written without overwriting the user's work.
pub struct ExportDirectory {
    root: PathBuf,
    previous: ExportManifest,
    files: BTreeMap<String, String>,
}

fn fingerprint(content: impl AsRef<[u8]>) -> String {
    hex::encode(digest(&SHA256, content.as_ref()))
}

fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs_err::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        metadata => {
            ensure!(
                metadata?.is_file(),
                "{} is not a regular file; move it, or choose another directory",
                path.display()
            );
            Ok(Some(fs_err::read(path)?))
        }
    }
}

impl ExportDirectory {
    /// Changes nothing. `cluster` is the cluster's name.
    pub fn check(root: &Path, cluster: &str, id: &str, files: BTreeMap<String, String>) -> Result<Self> {
        let path = root.join(MANIFEST_FILE);
        let stored = read(&path)?.map(|bytes| serde_json::from_slice(&bytes)).transpose();
        let stored = stored.with_context(|| format!("{} is damaged; use an empty directory", path.display()))?;
        let mut previous = stored.unwrap_or(ExportManifest {
            version: VERSION,
            cluster: cluster.to_owned(),
            id: id.to_owned(),
            files: BTreeMap::new(),
        });
        ensure!(previous.version <= VERSION, "a newer keelyard wrote {}; upgrade keelyard", root.display());
        ensure!(
            previous.cluster == cluster,
            "{} holds the cluster {}; choose another directory",
            root.display(),
            previous.cluster
        );
        ensure!(
            previous.id == id,
            "{} holds the cluster {cluster} with the id {}, which is not in this state, and these files would replace \
             all its machines; set `state` to that cluster's, or choose another directory for a new one",
            root.display(),
            previous.id
        );
        previous.files.retain(|name, _| Path::new(name).components().all(|part| matches!(part, Component::Normal(_))));
        let mut foreign = Vec::new();
        for name in BTreeSet::from_iter(files.keys().chain(previous.files.keys())) {
            let Some(present) = read(&root.join(name))?.map(fingerprint) else { continue };
            let is_ours = previous.files.get(name).is_some_and(|known| known.contains(&present));
            if !is_ours && files.get(name).map(fingerprint) != Some(present) {
                foreign.push(name.as_str());
            }
        }
        ensure!(
            foreign.is_empty(),
            "keelyard did not write what is in {} of {}; move your changes to files with other names, and remove these",
            foreign.join(", "),
            root.display()
        );
        Ok(Self { root: root.to_owned(), previous, files })
    }

    /// Returns the files' paths within the directory.
    pub fn write(self) -> Result<Vec<String>> {
        let Self { root, previous: mut manifest, files } = self;
        let store = |manifest: &ExportManifest| {
            write_atomically(root.join(MANIFEST_FILE), serde_json::to_string_pretty(manifest)? + "\n", 0o644)
        };
        fs_err::create_dir_all(&root)?;
        for (name, content) in &files {
            manifest.files.entry(name.clone()).or_default().insert(fingerprint(content));
        }
        store(&manifest)?;
        for name in manifest.files.keys() {
            let path = root.join(name);
            match files.get(name) {
                Some(content) => {
                    fs_err::create_dir_all(path.parent().unwrap_or(&root))?;
                    write_atomically(&path, content, 0o644)?;
                }
                None if path.exists() => fs_err::remove_file(path)?,
                None => {}
            }
        }
        manifest.files = files.iter().map(|(name, content)| (name.clone(), [fingerprint(content)].into())).collect();
        store(&manifest)?;
        Ok(files.into_keys().collect())
    }
}
