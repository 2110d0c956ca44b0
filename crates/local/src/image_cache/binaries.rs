//! Hard-links binaries into a node's store. If the download cache is on another file system, all nodes link to one
//! shared copy.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use keelyard_bundle::Blob;

use crate::host::files::{self, PRIVATE_DIR};
use crate::host::lock::FileLock;

pub const DIRECTORY: &str = "programs";
const MAX_UNUSED_AGE: Duration = Duration::from_secs(7 * 24 * 3600);

pub fn link(copies: &Path, binary: &Blob, to: &Path) -> Result<()> {
    match std::fs::hard_link(&binary.path, to) {
        // Two binaries may have the same content.
        Err(error) if error.kind() != ErrorKind::AlreadyExists => link_to_copy(copies, binary, to),
        _ => Ok(()),
    }
}

fn link_to_copy(copies: &Path, binary: &Blob, to: &Path) -> Result<()> {
    files::create_dir(copies, PRIVATE_DIR)?;
    let _lock = FileLock::exclusive(&copies.join("lock"))?;
    let copy = copies.join(&binary.sha256);
    if !copy.exists() {
        let temporary = copies.join("unfinished");
        files::remove(&temporary)?;
        fs_err::copy(&binary.path, &temporary)?;
        fs_err::File::open(&temporary)?.sync_all()?;
        fs_err::rename(temporary, &copy)?;
    }
    Ok(fs_err::hard_link(copy, to)?)
}

/// Removes the copies that no node has had for a while. Linking and unlinking a file both set its change time.
pub fn collect_garbage(copies: &Path) -> Result<()> {
    for path in files::names(copies).iter().map(|name| copies.join(name)) {
        let metadata = fs_err::metadata(&path)?;
        let changed = SystemTime::UNIX_EPOCH + Duration::from_secs(metadata.ctime().unsigned_abs());
        if metadata.nlink() == 1 && changed.elapsed().is_ok_and(|age| age > MAX_UNUSED_AGE) {
            files::remove(&path)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_share_one_copy_of_a_binary_that_cannot_be_linked() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name| dir.path().join(name);
        std::fs::write(path("blob"), "program").unwrap();
        let binary = Blob { sha256: "digest".into(), size: 7, path: path("blob") };
        for node in ["first", "second"] {
            link_to_copy(&path("copies"), &binary, &path(node)).unwrap();
        }
        collect_garbage(&path("copies")).unwrap();
        assert_eq!(["blob", "second"].map(|name| path(name).metadata().unwrap().nlink()), [1, 3]);
        assert_eq!(std::fs::read(path("second")).unwrap(), b"program");
    }
}
