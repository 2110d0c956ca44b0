//! A numbered folder for one test's containers, which a file lock holds.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::shell::sh;

/// On a real disk, since overlays are made in it. The path needs no quotes.
const HOME: &str = "/var/tmp/keelyard-testbed";
const SLOTS: std::ops::RangeInclusive<u8> = 1..=250;

/// Dropping it removes everything; what a killed process leaves is removed when the next one is taken.
pub struct Slot {
    pub number: u8,
    pub folder: PathBuf,
    _lock: File,
}

impl Slot {
    /// The first free one whose number suits.
    pub fn take(suits: impl Fn(u8) -> Result<bool>) -> Result<Self> {
        ensure!(rustix::process::geteuid().is_root(), "the testbed needs root");
        DirBuilder::new().recursive(true).mode(0o700).create(HOME).with_context(|| format!("cannot make {HOME}"))?;
        ensure!(fs_err::symlink_metadata(HOME)?.uid() == 0, "{HOME} is not root's; remove it");
        for abandoned in SLOTS.filter(|slot| folder(*slot).exists()) {
            if let Some(_lock) = try_lock(abandoned)? {
                sweep(abandoned)?;
            }
        }
        for number in SLOTS {
            let Some(lock) = try_lock(number)? else { continue };
            if suits(number)? && !folder(number).exists() {
                fs_err::create_dir(folder(number))?;
                return Ok(Self { number, folder: folder(number), _lock: lock });
            }
        }
        bail!("every slot in {HOME} is taken")
    }

    /// The names of its links, namespaces and cgroups begin with this.
    pub fn name(&self) -> String {
        name(self.number)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Err(error) = sweep(self.number) {
            eprintln!("cannot remove the testbed in {}: {error:#}", self.folder.display());
        }
    }
}

fn folder(slot: u8) -> PathBuf {
    Path::new(HOME).join(slot.to_string())
}

fn name(slot: u8) -> String {
    format!("kybed{slot}")
}

fn try_lock(slot: u8) -> Result<Option<File>> {
    let file = fs_err::File::create(folder(slot).with_extension("lock"))?.into_parts().0;
    Ok(file.try_lock().is_ok().then_some(file))
}

fn sweep(slot: u8) -> Result<()> {
    let (folder, switch) = (folder(slot), name(slot));
    let folder = folder.display();
    sh(&format!(
        r#"for state in {folder}/runc/*; do
             [ ! -e "$state" ] || runc --root {folder}/runc delete --force "${{state##*/}}" &
           done
           wait
           [ -z "$(ls {folder}/runc 2>/dev/null)" ] || {{ echo "a host does not stop" >&2; exit 1; }}
           for root in {folder}/hosts/*/root; do ! mountpoint -q "$root" || umount -R -l "$root"; done
           ip link delete dev {switch} 2>/dev/null || true
           for name in /run/netns/{switch}-* /run/netns/{switch}; do [ ! -e "$name" ] || ip netns delete "${{name##*/}}"; done
           rm -rf --one-file-system {folder}"#
    ))
    .map(drop)
}
