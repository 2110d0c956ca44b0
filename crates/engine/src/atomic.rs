//! Files that are either whole or not there.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// How the name of a file starts while it is being written.
pub(crate) const UNFINISHED: &str = ".keelyard-unfinished-";

/// Puts `bytes` at `path` with exactly this mode. After a crash or power cut, the file is the old one or the new one.
///
/// The folder must exist. A symbolic link at `path` is replaced, not followed.
pub fn write_atomically(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    let path = path.as_ref();
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    write_each_atomically(folder, &[path], bytes.as_ref(), mode)
}

/// Like [`write_atomically`], for several files of one folder. None is replaced before all are on the disk, so a full
/// disk changes none of them.
pub(crate) fn write_each_atomically(folder: &Path, paths: &[impl AsRef<Path>], bytes: &[u8], mode: u32) -> Result<()> {
    let failure = |path: &Path| format!("cannot write {}", path.display());
    let stage = || -> io::Result<NamedTempFile> {
        let mut file = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(folder)?;
        file.write_all(bytes)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        Ok(file)
    };
    let mut staged = Vec::new();
    for path in paths.iter().map(AsRef::as_ref) {
        staged.push((stage().with_context(|| failure(path))?, path));
    }
    for (file, path) in staged {
        file.persist(path).map_err(io::Error::from).with_context(|| failure(path))?;
    }
    sync_folder(folder).with_context(|| failure(folder))
}

pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    fs_err::File::open(folder)?.sync_all()
}
