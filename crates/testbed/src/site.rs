//! One bed's folder and network. All names follow from a slot number, which a file lock holds.

use std::fs::{DirBuilder, File};
use std::net::Ipv4Addr;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::shell::sh;

/// On a real disk, since overlays are made in it. The path needs no quotes.
const HOME: &str = "/var/tmp/keelyard-testbed";
const SLOTS: std::ops::RangeInclusive<u8> = 1..=250;
pub const MOST_HOSTS: usize = 200;

pub struct Site {
    slot: u8,
    pub folder: PathBuf,
    /// The Debian root that the hosts share.
    pub root: PathBuf,
    _lock: File,
}

impl Site {
    pub fn new(root: PathBuf) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(HOME).with_context(|| format!("cannot make {HOME}"))?;
        ensure!(fs_err::symlink_metadata(HOME)?.uid() == 0, "{HOME} is not root's; remove it");
        for abandoned in SLOTS.filter(|slot| folder(*slot).exists()) {
            if let Some(_lock) = try_lock(abandoned)? {
                sweep(abandoned)?;
            }
        }
        for slot in SLOTS {
            let Some(lock) = try_lock(slot)? else { continue };
            if sh(&format!("ip route show root {}/24", address(slot, 0)))?.is_empty() && !folder(slot).exists() {
                let site = Self { slot, folder: folder(slot), root, _lock: lock };
                fs_err::create_dir(&site.folder)?;
                site.make_network()?;
                return Ok(site);
            }
        }
        bail!("every range of 198.18.0.0/16 is taken")
    }

    /// The hosts' gateway is the switch itself, which has no route onwards.
    fn make_network(&self) -> Result<()> {
        let (switch, machine, gateway) = (self.switch(), self.machine(), self.gateway());
        sh(&format!(
            "ip netns add {switch}
             ip -n {switch} link add br0 address 02:00:00:00:00:fe type bridge
             ip -n {switch} address add {gateway}/24 dev br0
             ip -n {switch} link set dev br0 up
             ip link add {switch} type veth peer name machine netns {switch}
             ip -n {switch} link set dev machine master br0 up
             ip address add {machine}/24 dev {switch}
             ip link set dev {switch} up"
        ))
        .map(drop)
    }

    /// The name of the bridge's namespace, and of this machine's link to it.
    pub fn switch(&self) -> String {
        switch(self.slot)
    }

    pub fn machine(&self) -> Ipv4Addr {
        address(self.slot, 1)
    }

    pub fn gateway(&self) -> Ipv4Addr {
        address(self.slot, 254)
    }

    pub fn host_address(&self, number: u8) -> Ipv4Addr {
        address(self.slot, 10 + number)
    }

    pub fn key_file(&self) -> PathBuf {
        self.folder.join("key")
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if let Err(error) = sweep(self.slot) {
            eprintln!("cannot remove the testbed in {}: {error:#}", self.folder.display());
        }
    }
}

fn folder(slot: u8) -> PathBuf {
    Path::new(HOME).join(slot.to_string())
}

fn switch(slot: u8) -> String {
    format!("kybed{slot}")
}

/// From the range that is set aside for benchmarks.
fn address(slot: u8, last: u8) -> Ipv4Addr {
    Ipv4Addr::new(198, 18, slot, last)
}

fn try_lock(slot: u8) -> Result<Option<File>> {
    let file = fs_err::File::create(folder(slot).with_extension("lock"))?.into_parts().0;
    Ok(file.try_lock().is_ok().then_some(file))
}

fn sweep(slot: u8) -> Result<()> {
    let (folder, switch) = (folder(slot), switch(slot));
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
