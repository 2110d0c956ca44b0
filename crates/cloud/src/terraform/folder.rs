//! Writes a module into a folder that may hold the user's own files, and replaces only what it wrote there itself.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use keelyard_engine::write_atomically;
use serde::{Deserialize, Serialize};

const LIST: &str = ".keelyard-export.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct List {
    version: u32,
    cluster: String,
    id: String,
    /// The SHA-256 of each file. While it is being written, of its former content too.
    files: BTreeMap<String, BTreeSet<String>>,
}

/// A folder that can take these files.
pub struct Folder {
    root: PathBuf,
    before: List,
    files: BTreeMap<String, String>,
}

fn fingerprint(content: impl AsRef<[u8]>) -> String {
    hex::encode(digest(&SHA256, content.as_ref()))
}

fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs_err::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => {
            ensure!(found?.is_file(), "{} is in the way; move it, or choose another folder", path.display());
            Ok(Some(fs_err::read(path)?))
        }
    }
}

impl Folder {
    /// Changes nothing. `cluster` is its name.
    pub fn check(root: &Path, cluster: &str, id: &str, files: BTreeMap<String, String>) -> Result<Self> {
        let path = root.join(LIST);
        let stored = read(&path)?.map(|bytes| serde_json::from_slice(&bytes)).transpose();
        let stored = stored.with_context(|| format!("{} is damaged; use an empty folder", path.display()))?;
        let mut before = stored.unwrap_or(List {
            version: VERSION,
            cluster: cluster.to_owned(),
            id: id.to_owned(),
            files: BTreeMap::new(),
        });
        ensure!(before.version <= VERSION, "a newer keelyard wrote {}; use that", root.display());
        ensure!(
            before.cluster == cluster,
            "{} holds the cluster {}; choose another folder",
            root.display(),
            before.cluster
        );
        ensure!(
            before.id == id,
            "{} holds the cluster {cluster} with the id {}, which is not in this state, and these files would replace \
             all its machines; set `state` to that cluster's, or choose another folder for a new one",
            root.display(),
            before.id
        );
        before.files.retain(|name, _| Path::new(name).components().all(|part| matches!(part, Component::Normal(_))));
        let mut foreign = Vec::new();
        for name in BTreeSet::from_iter(files.keys().chain(before.files.keys())) {
            let Some(present) = read(&root.join(name))?.map(fingerprint) else { continue };
            let is_ours = before.files.get(name).is_some_and(|known| known.contains(&present));
            if !is_ours && files.get(name).map(fingerprint) != Some(present) {
                foreign.push(name.as_str());
            }
        }
        ensure!(
            foreign.is_empty(),
            "keelyard did not write what is in {} of {}; move your changes to files of other names, and remove these",
            foreign.join(", "),
            root.display()
        );
        Ok(Self { root: root.to_owned(), before, files })
    }

    /// Gives the files' paths within the folder.
    pub fn write(self) -> Result<Vec<String>> {
        let Self { root, before: mut list, files } = self;
        let store = |list: &List| write_atomically(root.join(LIST), serde_json::to_string_pretty(list)? + "\n", 0o644);
        fs_err::create_dir_all(&root)?;
        for (name, content) in &files {
            list.files.entry(name.clone()).or_default().insert(fingerprint(content));
        }
        store(&list)?;
        for name in list.files.keys() {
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
        list.files = files.iter().map(|(name, content)| (name.clone(), [fingerprint(content)].into())).collect();
        store(&list)?;
        Ok(files.into_keys().collect())
    }
}
