//! A numbered directory for one test's containers, which a file lock holds.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::shell::sh;

/// It is on a real disk, since overlays are created in it. The path needs no quoting in a shell.
const ROOT: &str = "/var/tmp/keelyard-testbed";
const SLOTS: std::ops::RangeInclusive<u8> = 1..=250;

/// Dropping a slot removes everything in it. What a killed process leaves behind is removed when the next slot is
/// taken.
pub struct Slot {
    pub number: u8,
    pub directory: PathBuf,
    _lock: File,
}

impl Slot {
    /// Takes the first free slot whose number is usable.
    pub fn take(is_usable: impl Fn(u8) -> Result<bool>) -> Result<Self> {
        ensure!(rustix::process::geteuid().is_root(), "the testbed needs root");
        DirBuilder::new().recursive(true).mode(0o700).create(ROOT).with_context(|| format!("cannot make {ROOT}"))?;
        ensure!(fs_err::symlink_metadata(ROOT)?.uid() == 0, "{ROOT} is not root's; remove it");
        for abandoned in SLOTS.filter(|slot| directory(*slot).exists()) {
            if let Some(_lock) = try_lock(abandoned)? {
                clean_up(abandoned)?;
            }
        }
        for number in SLOTS {
            let Some(lock) = try_lock(number)? else { continue };
            if is_usable(number)? && !directory(number).exists() {
                fs_err::create_dir(directory(number))?;
                return Ok(Self { number, directory: directory(number), _lock: lock });
            }
        }
        bail!("every slot in {ROOT} is taken")
    }

    /// The prefix of the names of the slot's links, namespaces and cgroups.
    pub fn name(&self) -> String {
        name(self.number)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Err(error) = clean_up(self.number) {
            eprintln!("cannot remove the testbed in {}: {error:#}", self.directory.display());
        }
    }
}

fn directory(slot: u8) -> PathBuf {
    Path::new(ROOT).join(slot.to_string())
}

fn name(slot: u8) -> String {
    format!("kybed{slot}")
}

fn try_lock(slot: u8) -> Result<Option<File>> {
    let file = fs_err::File::create(directory(slot).with_extension("lock"))?.into_parts().0;
    Ok(file.try_lock().is_ok().then_some(file))
}

fn clean_up(slot: u8) -> Result<()> {
    let switch = name(slot);
    let directory = directory(slot);
    let directory = directory.display();
    sh(&format!(
        r#"for state in {directory}/runc/*; do
             [ ! -e "$state" ] || runc --root {directory}/runc delete --force "${{state##*/}}" &
           done
           wait
           [ -z "$(ls {directory}/runc 2>/dev/null)" ] || {{ echo "a host does not stop" >&2; exit 1; }}
           for root in {directory}/hosts/*/root; do ! mountpoint -q "$root" || umount -R -l "$root"; done
           ip link delete dev {switch} 2>/dev/null || true
           for name in /run/netns/{switch}-* /run/netns/{switch}; do [ ! -e "$name" ] || ip netns delete "${{name##*/}}"; done
           rm -rf --one-file-system {directory}"#
    ))
    .map(drop)
}
