//! The mounts that this process sees.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::mount::UnmountFlags;

#[derive(Debug, PartialEq, Eq)]
pub struct Mount {
    pub path: PathBuf,
    pub kind: String,
    /// The file system's own options, which for a cgroup hierarchy name its controllers.
    pub options: String,
}

pub fn all() -> Result<Vec<Mount>> {
    Ok(String::from_utf8_lossy(&fs_err::read("/proc/self/mountinfo")?).lines().filter_map(parse).collect())
}

fn parse(line: &str) -> Option<Mount> {
    let (general, own) = line.split_once(" - ")?;
    let mut own = own.split(' ');
    let (kind, options) = (own.next()?.to_owned(), own.nth(1)?.to_owned());
    let mut pieces = general.split(' ').nth(4)?.split('\\');
    let mut path = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (octal, rest) = piece.split_at_checked(3)?;
        path.push(u8::from_str_radix(octal, 8).ok()?);
        path.extend(rest.bytes());
    }
    Some(Mount { path: OsString::from_vec(path).into(), kind, options })
}

/// Takes away every mount at this very path.
pub fn detach(path: &Path) -> Result<()> {
    loop {
        match rustix::mount::unmount(path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
            Ok(()) => {}
            Err(Errno::INVAL | Errno::NOENT) => return Ok(()),
            Err(error) => return Err(error).with_context(|| format!("cannot unmount {}", path.display())),
        }
    }
}

/// Removes a folder, but nothing that is only mounted in it.
pub fn remove_folder(folder: &Path) -> Result<()> {
    let Ok(real) = folder.canonicalize() else { return Ok(()) };
    for mount in all()?.iter().rev().filter(|mount| mount.path.starts_with(&real)) {
        detach(&mount.path)?;
    }
    Ok(super::files::remove(folder)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_may_hold_spaces_and_backslashes() {
        let line = r"39 36 0:35 / /my\040data/a\134b rw,relatime shared:9 - cgroup cgroup rw,cpuset";
        let mount = Mount { path: r"/my data/a\b".into(), kind: "cgroup".into(), options: "rw,cpuset".into() };
        assert_eq!((parse(line), parse("nonsense")), (Some(mount), None));
    }
}
