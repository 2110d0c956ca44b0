//! Checks the directories of this machine that `provider.local.mounts` shares with the nodes.
//!
//! They are mounted only inside a node, so removing its disk cannot reach into them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::layout::{DataDir, RUN};

/// Fails unless nodes can be given this directory.
pub fn require_shareable(from: &Path) -> Result<()> {
    require_shareable_with(from, &DataDir::from_env()?)
}

pub fn require_shareable_with(from: &Path, data: &DataDir) -> Result<()> {
    let shown = from.display();
    let real = from.canonicalize().with_context(|| format!("cannot mount {shown}"))?;
    ensure!(real.is_dir(), "cannot mount {shown}, which is not a directory");
    for reserved in [data.clusters(), data.image_cache(), PathBuf::from(RUN)] {
        let reserved = resolved(&reserved);
        ensure!(
            !reserved.starts_with(&real) && !real.starts_with(&reserved),
            "cannot mount {shown}, since it overlaps {}, where keelyard creates and deletes nodes",
            reserved.display()
        );
    }
    Ok(())
}

/// Follows the links in as much of the path as exists.
fn resolved(path: &Path) -> PathBuf {
    let resolve = |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_directory_outside_the_nodes_disks_can_be_shared() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name: &str| dir.path().join(name);
        for directory in ["src", "data/clusters/demo"] {
            std::fs::create_dir_all(path(directory)).unwrap();
        }
        std::fs::write(path("file"), "").unwrap();
        std::os::unix::fs::symlink(path("data"), path("link")).unwrap();
        let data = DataDir::at(path("link")).unwrap();

        require_shareable_with(&path("src"), &data).unwrap();
        for (from, cause) in [
            ("absent", "No such file"),
            ("file", "not a directory"),
            (".", "overlaps"),
            ("data", "overlaps"),
            ("link/clusters/demo", "overlaps"),
        ] {
            let error = format!("{:#}", require_shareable_with(&path(from), &data).unwrap_err());
            assert!(error.contains(cause), "{from}: {error}");
        }
    }
}
