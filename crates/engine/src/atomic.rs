//! Writes files atomically.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// The name prefix of a file that is still being written.
pub(crate) const TEMP_FILE_PREFIX: &str = ".keelyard-unfinished-";

/// Writes `bytes` to `path` with exactly this mode. After a crash or power cut, the file has either its old or its new
/// content.
///
/// The directory must exist. A symbolic link at `path` is replaced, not followed.
pub fn write_atomically(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    let path = path.as_ref();
    let directory = path.parent().filter(|directory| !directory.as_os_str().is_empty()).unwrap_or(Path::new("."));
    write_each_atomically(directory, &[path], bytes.as_ref(), mode)
}

/// Like [`write_atomically`], for several files in one directory. No file is replaced until all are on disk, so a full
/// disk changes none of them.
pub(crate) fn write_each_atomically(
    directory: &Path,
    paths: &[impl AsRef<Path>],
    bytes: &[u8],
    mode: u32,
) -> Result<()> {
    let cannot_write = |path: &Path| format!("cannot write {}", path.display());
    let stage = || -> io::Result<NamedTempFile> {
        let mut file = tempfile::Builder::new().prefix(TEMP_FILE_PREFIX).tempfile_in(directory)?;
        file.write_all(bytes)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        Ok(file)
    };
    let mut staged = Vec::new();
    for path in paths.iter().map(AsRef::as_ref) {
        staged.push((stage().with_context(|| cannot_write(path))?, path));
    }
    for (file, path) in staged {
        file.persist(path).map_err(io::Error::from).with_context(|| cannot_write(path))?;
    }
    sync_directory(directory).with_context(|| cannot_write(directory))
}

pub(crate) fn sync_directory(directory: &Path) -> io::Result<()> {
    fs_err::File::open(directory)?.sync_all()
}
