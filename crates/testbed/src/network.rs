//! One bed's network. All names and addresses follow from its slot's number.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::Result;

use crate::shell::sh;
use crate::slot::Slot;

pub const MAX_HOSTS: usize = 200;

pub struct BedNetwork {
    pub slot: Slot,
    /// The Debian root that the hosts share.
    pub root: PathBuf,
}

impl BedNetwork {
    pub fn new(root: PathBuf) -> Result<Self> {
        let slot = Slot::take(|slot| Ok(sh(&format!("ip route show root {}/24", address(slot, 0)))?.is_empty()))?;
        let network = Self { slot, root };
        network.create()?;
        Ok(network)
    }

    /// The hosts' gateway is the switch itself, which has no route onwards.
    fn create(&self) -> Result<()> {
        let switch = self.switch();
        let machine = self.machine();
        let gateway = self.gateway();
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
        self.slot.name()
    }

    pub fn machine(&self) -> Ipv4Addr {
        address(self.slot.number, 1)
    }

    pub fn gateway(&self) -> Ipv4Addr {
        address(self.slot.number, 254)
    }

    pub fn host_address(&self, number: u8) -> Ipv4Addr {
        address(self.slot.number, 10 + number)
    }

    pub fn key_file(&self) -> PathBuf {
        self.slot.directory.join("key")
    }
}

/// An address in the range that RFC 2544 reserves for benchmarks.
fn address(slot: u8, last: u8) -> Ipv4Addr {
    Ipv4Addr::new(198, 18, slot, last)
}
