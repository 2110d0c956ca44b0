//! Checks where a directory of this machine may be mounted on a local node.

use std::path::Path;

use super::checker::Checker;
use crate::Location;

/// A node needs its own files in these directories, or keelyard writes there.
const RESERVED: &[&str] = &[
    "/bin",
    "/dev",
    "/etc",
    "/lib",
    "/lib64",
    "/opt/cni",
    "/opt/containerd",
    "/opt/keelyard",
    "/proc",
    "/run",
    "/sbin",
    "/sys",
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/local/bin",
    "/usr/sbin",
    "/var/lib/cni",
    "/var/lib/containerd",
    "/var/lib/etcd",
    "/var/lib/keelyard-node",
    "/var/lib/keelyard-volumes",
    "/var/lib/kubelet",
    "/var/lock",
    "/var/log",
    "/var/run",
];
/// A mount may be inside these directories, but must not cover them. systemd sets the modes of most of them at each
/// boot.
const NOT_TO_COVER: &[&str] = &["/home", "/root", "/srv", "/tmp", "/usr/share", "/var/cache", "/var/tmp"];

pub fn check(checker: &mut Checker) {
    let spec = checker.spec;
    let mounts = spec.mounts();
    for (index, mount) in mounts.iter().enumerate() {
        let field = path_field(index);
        let shown = mount.path.display();
        if !checker.is_valid_field(&field) {
            continue;
        }
        if let Some(needed) = hidden_by(&mount.path) {
            checker
                .error(
                    &[&field],
                    format!("a mount at {shown} would take the place of the nodes' own files in {needed}"),
                )
                .fix("use a directory of its own, such as /src or /mnt/data");
            continue;
        }
        let is_valid_field = |other: usize| checker.is_valid_field(&path_field(other));
        if let Some(other) =
            (0..index).find(|&other| is_valid_field(other) && overlap(&mounts[other].path, &mount.path))
        {
            let message = format!("the mounts at {} and {shown} overlap", mounts[other].path.display());
            checker.error(&[&field, &path_field(other)], message).fix("give each a directory of its own");
        }
        if let Location::Directory(backups) = &spec.backups.to
            && overlap(backups, &mount.path)
        {
            let message = format!("the mount at {shown} overlaps the backups in {}", backups.display());
            checker.error(&[field.as_str(), "backups.to"], message).fix("move one of them");
        }
        for (other, file) in spec.kubernetes.extra_files.iter().enumerate() {
            if overlap(&file.path, &mount.path) {
                let message =
                    format!("the extra file {} would be written into the mount at {shown}", file.path.display());
                checker
                    .error(&[&field, &format!("kubernetes.extraFiles[{other}].path")], message)
                    .fix("move one of them");
            }
        }
    }
}

fn path_field(index: usize) -> String {
    format!("provider.local.mounts[{index}].path")
}

fn overlap(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

fn hidden_by(mount: &Path) -> Option<&'static str> {
    let reserved = RESERVED.iter().find(|needed| overlap(Path::new(needed), mount));
    reserved.or_else(|| NOT_TO_COVER.iter().find(|needed| Path::new(needed).starts_with(mount))).copied()
}
