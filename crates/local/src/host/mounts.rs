//! The mounts that this process sees.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::mount::UnmountFlags;

#[derive(Debug, PartialEq, Eq)]
pub struct MountInfo {
    pub path: PathBuf,
    pub kind: String,
    /// The file system's own options, which for a cgroup hierarchy name its controllers.
    pub options: String,
}

pub fn all() -> Result<Vec<MountInfo>> {
    Ok(String::from_utf8_lossy(&fs_err::read("/proc/self/mountinfo")?).lines().filter_map(parse).collect())
}

fn parse(line: &str) -> Option<MountInfo> {
    let (mount_fields, fs_fields) = line.split_once(" - ")?;
    let mut fs_fields = fs_fields.split(' ');
    let kind = fs_fields.next()?.to_owned();
    let options = fs_fields.nth(1)?.to_owned();
    // The kernel escapes spaces and backslashes in the path as three octal digits.
    let mut segments = mount_fields.split(' ').nth(4)?.split('\\');
    let mut path = segments.next()?.as_bytes().to_vec();
    for segment in segments {
        let (octal, rest) = segment.split_at_checked(3)?;
        path.push(u8::from_str_radix(octal, 8).ok()?);
        path.extend(rest.bytes());
    }
    Some(MountInfo { path: OsString::from_vec(path).into(), kind, options })
}

/// Unmounts every mount at exactly this path.
pub fn detach(path: &Path) -> Result<()> {
    loop {
        match rustix::mount::unmount(path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
            Ok(()) => {}
            Err(Errno::INVAL | Errno::NOENT) => return Ok(()),
            Err(error) => return Err(error).with_context(|| format!("cannot unmount {}", path.display())),
        }
    }
}

/// Removes a directory. Mounts below it are detached first, so their contents are not deleted.
pub fn remove_dir_all(directory: &Path) -> Result<()> {
    let Ok(real) = directory.canonicalize() else { return Ok(()) };
    for mount in all()?.iter().rev().filter(|mount| mount.path.starts_with(&real)) {
        detach(&mount.path)?;
    }
    Ok(super::files::remove(directory)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_may_hold_spaces_and_backslashes() {
        let line = r"39 36 0:35 / /my\040data/a\134b rw,relatime shared:9 - cgroup cgroup rw,cpuset";
        let mount = MountInfo { path: r"/my data/a\b".into(), kind: "cgroup".into(), options: "rw,cpuset".into() };
        assert_eq!(parse(line), Some(mount));
        assert_eq!(parse("nonsense"), None);
    }
}
