//! Programs reach a node's store by hard link: from the cache, or from one copy if that is on another file system.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use keelyard_bundle::Blob;

use crate::host::files::{self, CLOSED};
use crate::host::lock::Lock;

pub const FOLDER: &str = "programs";
const KEPT_UNUSED: Duration = Duration::from_secs(7 * 24 * 3600);

pub fn link(copies: &Path, program: &Blob, to: &Path) -> Result<()> {
    match std::fs::hard_link(&program.path, to) {
        // Two programs may have the same content.
        Err(error) if error.kind() != ErrorKind::AlreadyExists => link_to_copy(copies, program, to),
        _ => Ok(()),
    }
}

fn link_to_copy(copies: &Path, program: &Blob, to: &Path) -> Result<()> {
    files::folder(copies, CLOSED)?;
    let (copy, _lock) = (copies.join(&program.sha256), Lock::exclusive(&copies.join("lock"))?);
    if !copy.exists() {
        let unfinished = copies.join("unfinished");
        files::remove(&unfinished)?;
        fs_err::copy(&program.path, &unfinished)?;
        fs_err::File::open(&unfinished)?.sync_all()?;
        fs_err::rename(unfinished, &copy)?;
    }
    Ok(fs_err::hard_link(copy, to)?)
}

/// Removes the copies that no node has had for a while. Linking and unlinking a file both set its change time.
pub fn collect(copies: &Path) -> Result<()> {
    for path in files::names(copies).iter().map(|name| copies.join(name)) {
        let found = fs_err::metadata(&path)?;
        let changed = SystemTime::UNIX_EPOCH + Duration::from_secs(found.ctime().unsigned_abs());
        if found.nlink() == 1 && changed.elapsed().is_ok_and(|age| age > KEPT_UNUSED) {
            files::remove(&path)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_share_one_copy_of_a_program_that_cannot_be_linked() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name| dir.path().join(name);
        std::fs::write(path("blob"), "program").unwrap();
        let program = Blob { sha256: "digest".into(), size: 7, path: path("blob") };
        for node in ["first", "second"] {
            link_to_copy(&path("copies"), &program, &path(node)).unwrap();
        }
        collect(&path("copies")).unwrap();
        assert_eq!(["blob", "second"].map(|name| path(name).metadata().unwrap().nlink()), [1, 3]);
        assert_eq!(std::fs::read(path("second")).unwrap(), b"program");
    }
}
