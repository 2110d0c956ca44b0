//! The volumes' directories on disk.

use std::fs::Permissions;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use keelyard_model::storage::VolumeDirectoryName;
use keelyard_protocol::VolumeDirectory;
use keelyard_protocol::files::unless_missing;

/// This mode keeps the node's own users out of the volumes. Pods reach theirs through a mount.
const ROOT_MODE: u32 = 0o700;
/// This mode lets a pod of any user write, with or without `fsGroup`.
const VOLUME_MODE: u32 = 0o777;

/// Creates the directory and syncs it to disk. An existing one keeps its content.
pub fn create(root: &Path, directory: &VolumeDirectoryName) -> Result<()> {
    fs_err::set_permissions(root, Permissions::from_mode(ROOT_MODE))?;
    let path = root.join(directory.name());
    match fs_err::create_dir(&path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
        _ => ensure!(fs_err::symlink_metadata(&path)?.is_dir(), "{} is not a directory", directory.path()),
    }
    fs_err::set_permissions(&path, Permissions::from_mode(VOLUME_MODE))?;
    fs_err::File::open(&path)?.sync_all()?;
    Ok(fs_err::File::open(root)?.sync_all()?)
}

/// Deletes the directory with its content. It follows no symbolic link, and refuses if anything is mounted in it.
pub fn remove(root: &Path, directory: &VolumeDirectoryName) -> Result<()> {
    let path = fs_err::canonicalize(root)?.join(directory.name());
    let mounts = fs_err::read("/proc/self/mounts")?;
    if has_mount_within(&String::from_utf8_lossy(&mounts), &path) {
        bail!("a file system is mounted in {}; unmount it", directory.path());
    }
    unless_missing(fs_err::remove_dir_all(&path))?;
    Ok(())
}

fn has_mount_within(mount_table: &str, path: &Path) -> bool {
    let mut points = mount_table.lines().filter_map(|line| line.split(' ').nth(1));
    points.any(|point| Path::new(&point.replace("\\040", " ")).starts_with(path))
}

/// Every directory in `root`, whether or not a PersistentVolume names it.
pub fn list(root: &Path) -> Result<Vec<VolumeDirectory>> {
    let mut directories = Vec::new();
    for entry in unless_missing(fs_err::read_dir(root))?.into_iter().flatten() {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name != "lost+found" && entry.path().is_dir() {
            let is_empty = std::fs::read_dir(entry.path()).is_ok_and(|mut content| content.next().is_none());
            directories.push(VolumeDirectory { name, is_empty });
        }
    }
    directories.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(directories)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use tempfile::TempDir;

    use super::*;

    fn named(name: &str) -> VolumeDirectoryName {
        VolumeDirectoryName::named(name).unwrap()
    }

    #[test]
    fn a_directory_is_open_to_its_pods_and_creating_it_again_keeps_its_data() {
        let root = TempDir::new().unwrap();
        let root = root.path();
        for name in ["pvc-1", "pvc-2"] {
            create(root, &named(name)).unwrap();
        }
        fs_err::write(root.join("pvc-1/data"), "kept").unwrap();
        create(root, &named("pvc-1")).unwrap();

        let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!((mode(root), mode(&root.join("pvc-1"))), (0o700, 0o777));
        let listed: Vec<_> = list(root).unwrap().into_iter().map(|one| (one.name, one.is_empty)).collect();
        assert_eq!(listed, [("pvc-1".to_owned(), false), ("pvc-2".to_owned(), true)]);
        assert_eq!(list(&root.join("missing")).unwrap(), []);
    }

    #[test]
    fn no_link_is_followed_out_of_the_root() {
        let root = TempDir::new().unwrap();
        let outside = TempDir::new().unwrap();
        let root = root.path();
        fs_err::write(outside.path().join("precious"), "").unwrap();
        create(root, &named("pvc-1")).unwrap();
        symlink(outside.path(), root.join("pvc-1/link")).unwrap();
        symlink(outside.path(), root.join("pvc-2")).unwrap();

        assert!(create(root, &named("pvc-2")).unwrap_err().to_string().contains("not a directory"));
        for name in ["pvc-1", "pvc-2", "pvc-3"] {
            remove(root, &named(name)).unwrap();
        }
        assert_eq!(fs_err::read_dir(root).unwrap().count(), 0);
        assert!(outside.path().join("precious").exists());
    }

    #[test]
    fn a_mount_counts_at_or_below_the_directory_but_not_beside_or_above_it() {
        let has_mount = |point: &str| has_mount_within(&format!("/dev/sdb {point} ext4 rw 0 0"), Path::new("/v/pvc-1"));
        assert_eq!(["/v/pvc-1", "/v/pvc-1/a\\040b", "/v/pvc-10", "/v"].map(has_mount), [true, true, false, false]);
    }
}
