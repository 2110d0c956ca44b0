//! Labels keelyard's binaries. When SELinux is enforcing, systemd starts no binary with the label of `/opt` or `/var`.

use std::io::Write;

use anyhow::{Context, Result};
use rustix::fs::{XattrFlags, lgetxattr, lsetxattr};

use super::gate::Permit;

const ATTRIBUTE: &str = "security.selinux";
const BINARY: &str = "system_u:object_r:bin_t:s0";
const RUNTIME: &str = "system_u:object_r:container_runtime_exec_t:s0";

/// The directories that `fixfiles` skips. That tool relabels a machine at boot.
pub const RELABEL_EXCLUSIONS: &str = "/etc/selinux/fixfiles_exclude_dirs";

pub fn is_enforcing() -> bool {
    std::fs::read_to_string("/sys/fs/selinux/enforce").is_ok_and(|mode| mode.trim() == "1")
}

/// Returns the text of [`RELABEL_EXCLUSIONS`] with `directory` added, or `None` if it is already listed.
pub fn excluding(exclusions: &str, directory: &str) -> Option<String> {
    if exclusions.lines().any(|line| line.trim() == directory) {
        return None;
    }
    Some(exclusions.lines().chain([directory]).flat_map(|line| [line, "\n"]).collect())
}

/// Returns those of a binary's link and file that lack their label, each with the label that it needs.
pub fn unlabelled<'a>(binary: &str, link: &'a str, file: &'a str) -> Vec<(&'a str, &'static str)> {
    if !is_enforcing() {
        return Vec::new();
    }
    let wanted = [(link, BINARY), (file, label_of(binary, is_known))];
    wanted.into_iter().filter(|(path, label)| is_known(label) && !has(path, label)).collect()
}

pub fn label(_: Permit, path: &str, label: &str) -> Result<()> {
    lsetxattr(path, ATTRIBUTE, label.as_bytes(), XattrFlags::empty())
        .with_context(|| format!("cannot give {path} the SELinux label {label}"))
}

/// The runtime gets the same label as the distribution's package, so that its files and containers are labelled as the
/// policy expects.
fn label_of(binary: &str, is_known: impl Fn(&str) -> bool) -> &'static str {
    let is_runtime = binary.starts_with("containerd") || binary == "runc";
    if is_runtime && is_known(RUNTIME) { RUNTIME } else { BINARY }
}

/// Returns whether the policy defines the label. The kernel rejects this write for one that it does not.
fn is_known(label: &str) -> bool {
    let opened = std::fs::File::options().write(true).open("/sys/fs/selinux/context");
    opened.and_then(|mut file| file.write(label.as_bytes())).is_ok()
}

fn has(path: &str, label: &str) -> bool {
    let mut buffer = [0; 256];
    let length = lgetxattr(path, ATTRIBUTE, &mut buffer[..]).unwrap_or_default();
    String::from_utf8_lossy(&buffer[..length]).trim_end_matches('\0') == label
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_is_added_to_the_machines_own_exclusions_once() {
        let added = excluding("# ours\n/srv", "/opt/keelyard").unwrap();
        assert_eq!(added, "# ours\n/srv\n/opt/keelyard\n");
        assert_eq!(excluding(&added, "/opt/keelyard"), None);
    }

    #[test]
    fn the_runtime_gets_its_own_label_only_where_the_policy_has_one() {
        assert_eq!(
            ["containerd-shim-runc-v2", "runc", "kubelet"].map(|one| label_of(one, |_| true)),
            [RUNTIME, RUNTIME, BINARY]
        );
        assert_eq!(label_of("containerd", |label| label == BINARY), BINARY);
    }
}
