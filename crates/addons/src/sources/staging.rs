//! Temporary copies of a user's directories, made of symlinks, so that downloads can be added without changing the
//! originals.

use std::io;
use std::path::Path;

/// Creates the directory `to`, with a symbolic link to each entry of `from` but the one named `except`.
pub(super) fn link_entries(from: &Path, to: &Path, except: Option<&str>) -> io::Result<()> {
    fs_err::create_dir_all(to)?;
    for entry in fs_err::read_dir(from)? {
        let entry = entry?;
        if except.is_none_or(|name| entry.file_name() != name) {
            fs_err::os::unix::fs::symlink(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
}
