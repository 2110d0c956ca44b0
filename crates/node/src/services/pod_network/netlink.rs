//! Reads the kernel's links, addresses, routes and neighbours into plain values.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result};
use futures::TryStreamExt;
use futures::future::ready;
use ipnet::Ipv4Net;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::address::{AddressAttribute, AddressMessage};
use rtnetlink::packet_route::link::{InfoData, InfoVxlan, LinkAttribute, LinkFlags, LinkInfo, LinkMessage};
use rtnetlink::packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState};
use rtnetlink::packet_route::route::{RouteAddress, RouteAttribute, RouteHeader, RouteMessage};
use rtnetlink::{Handle, LinkGetRequest, RouteMessageBuilder};
use rustix::io::Errno;
use tokio::task::JoinHandle;

/// A connection to the network namespace of the thread that opened it.
pub struct Netlink {
    pub handle: Handle,
    connection: JoinHandle<()>,
}

#[derive(Default)]
pub struct Link {
    pub index: u32,
    pub mtu: u32,
    pub up: bool,
    pub mac: Vec<u8>,
    /// The VXLAN settings, which are empty for other kinds of link.
    pub vxlan: Vec<InfoVxlan>,
}

pub struct Address {
    pub link: u32,
    pub address: Ipv4Addr,
    pub message: AddressMessage,
}

pub struct Route {
    pub destination: Ipv4Net,
    pub gateway: Option<Ipv4Addr>,
    pub message: RouteMessage,
}

/// An ARP entry, or an entry of a forwarding database.
pub struct Neighbour {
    pub address: Option<Ipv4Addr>,
    pub mac: Vec<u8>,
    pub permanent: bool,
    pub message: NeighbourMessage,
}

impl Netlink {
    pub fn open() -> Result<Self> {
        let (connection, handle, _) = rtnetlink::new_connection().context("cannot open a netlink socket")?;
        Ok(Self { handle, connection: tokio::spawn(connection) })
    }

    pub async fn link_named(&self, name: &str) -> Result<Option<Link>> {
        find_link(self.handle.link().get().match_name(name)).await
    }

    pub async fn link_at(&self, index: u32) -> Result<Option<Link>> {
        find_link(self.handle.link().get().match_index(index)).await
    }

    pub async fn delete_link(&self, link: &Link) -> Result<()> {
        self.handle.link().del(link.index).execute().await.context("cannot delete a link")
    }

    pub async fn addresses(&self) -> Result<Vec<Address>> {
        let parse = |message: AddressMessage| {
            let address = message.attributes.iter().find_map(|attribute| match attribute {
                AddressAttribute::Local(IpAddr::V4(address)) => Some(*address),
                _ => None,
            });
            ready(Ok(address.map(|address| Address { link: message.header.index, address, message })))
        };
        self.handle.address().get().execute().try_filter_map(parse).try_collect().await.context("cannot list addresses")
    }

    /// The routes of the main table that lead through a link.
    pub async fn routes(&self, link: u32) -> Result<Vec<Route>> {
        let all = self.handle.route().get(RouteMessageBuilder::<Ipv4Addr>::new().build()).execute();
        let routes = all.try_filter_map(|message| ready(Ok(parse_route(message, link))));
        routes.try_collect().await.context("cannot list routes")
    }

    pub async fn neighbours(&self, link: u32, family: AddressFamily) -> Result<Vec<Neighbour>> {
        let all = self.handle.neighbours().get().set_address_family(family).execute();
        let neighbours = all.try_filter(|message| ready(message.header.ifindex == link)).map_ok(parse_neighbour);
        neighbours.try_collect().await.context("cannot list neighbours")
    }
}

impl Drop for Netlink {
    fn drop(&mut self) {
        self.connection.abort();
    }
}

async fn find_link(request: LinkGetRequest) -> Result<Option<Link>> {
    match request.execute().try_collect::<Vec<_>>().await {
        Err(rtnetlink::Error::NetlinkError(error)) if Errno::from_io_error(&error.to_io()) == Some(Errno::NODEV) => {
            Ok(None)
        }
        links => Ok(links.context("cannot read a link")?.pop().map(parse_link)),
    }
}

fn parse_link(message: LinkMessage) -> Link {
    let up = message.header.flags.contains(LinkFlags::Up);
    let mut link = Link { index: message.header.index, up, ..Link::default() };
    for attribute in message.attributes {
        match attribute {
            LinkAttribute::Mtu(mtu) => link.mtu = mtu,
            LinkAttribute::Address(mac) => link.mac = mac,
            LinkAttribute::LinkInfo(details) => {
                for detail in details {
                    if let LinkInfo::Data(InfoData::Vxlan(vxlan)) = detail {
                        link.vxlan = vxlan;
                    }
                }
            }
            _ => {}
        }
    }
    link
}

fn parse_route(message: RouteMessage, link: u32) -> Option<Route> {
    if message.header.table != RouteHeader::RT_TABLE_MAIN || !message.attributes.contains(&RouteAttribute::Oif(link)) {
        return None;
    }
    let mut destination = Ipv4Addr::UNSPECIFIED;
    let mut gateway = None;
    for attribute in &message.attributes {
        match attribute {
            RouteAttribute::Destination(RouteAddress::Inet(address)) => destination = *address,
            RouteAttribute::Gateway(RouteAddress::Inet(address)) => gateway = Some(*address),
            _ => {}
        }
    }
    let destination = Ipv4Net::new(destination, message.header.destination_prefix_length).ok()?;
    Some(Route { destination, gateway, message })
}

fn parse_neighbour(message: NeighbourMessage) -> Neighbour {
    let mut address = None;
    let mut mac = Vec::new();
    for attribute in &message.attributes {
        match attribute {
            NeighbourAttribute::Destination(NeighbourAddress::Inet(value)) => address = Some(*value),
            // A forwarding entry does not say which family its address has.
            NeighbourAttribute::Destination(NeighbourAddress::Other(bytes)) => {
                address = <[u8; 4]>::try_from(bytes.as_slice()).ok().map(Ipv4Addr::from);
            }
            NeighbourAttribute::LinkLayerAddress(value) => mac.clone_from(value),
            _ => {}
        }
    }
    let permanent = u16::from(message.header.state) & u16::from(NeighbourState::Permanent) != 0;
    Neighbour { address, mac, permanent, message }
}
