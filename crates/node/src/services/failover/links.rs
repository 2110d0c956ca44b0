//! The networks that this node is attached to.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::LinkAddr;

/// One network on an interface that has a carrier and uses ARP.
#[derive(Clone, Copy)]
pub struct Link {
    pub network: Ipv4Net,
    pub interface: LinkAddr,
    pub mac: [u8; 6],
}

#[derive(Default)]
pub struct Links(Vec<Link>);

impl Links {
    pub fn read() -> Result<Self> {
        let mut entries: Vec<_> = getifaddrs().context("cannot list the network interfaces")?.collect();
        let no_arp = InterfaceFlags::IFF_LOOPBACK | InterfaceFlags::IFF_NOARP;
        entries.retain(|entry| entry.flags.contains(InterfaceFlags::IFF_RUNNING) && !entry.flags.intersects(no_arp));
        Ok(Self(entries.iter().filter_map(|entry| link(entry, &entries)).collect()))
    }

    /// The link on which neighbours ask for this address.
    pub fn of(&self, address: Ipv4Addr) -> Option<&Link> {
        self.0.iter().filter(|link| link.network.contains(&address)).max_by_key(|link| link.network.prefix_len())
    }

    /// The first and last address of each network, which no machine may have.
    pub fn reserved(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.0.iter().flat_map(|link| [link.network.network(), link.network.broadcast()])
    }
}

fn link(entry: &InterfaceAddress, all: &[InterfaceAddress]) -> Option<Link> {
    let address = entry.address?.as_sockaddr_in()?.ip();
    let netmask = entry.netmask?.as_sockaddr_in()?.ip();
    let network = Ipv4Net::with_netmask(address, netmask).ok().filter(|network| network.prefix_len() < 31)?;
    // An address may have a label, such as `eth0:1`.
    let name = entry.interface_name.split(':').next()?;
    let mut same_interface = all.iter().filter(|other| other.interface_name == name);
    let interface = same_interface.find_map(|other| other.address?.as_link_addr().copied())?;
    Some(Link { network, interface, mac: interface.addr()? })
}
