//! ARP for IPv4 over Ethernet, and the packet socket that carries it.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;

use nix::sys::socket::{LinkAddr, MsgFlags, recvfrom, sendto};
use rustix::net::{AddressFamily, SocketFlags, SocketType, eth, socket_with};
use tokio::io::Interest;
use tokio::net::UdpSocket;

use super::links::Link;

type Mac = [u8; 6];

const BROADCAST: Mac = [0xff; 6];
/// The EtherType of ARP; hardware type Ethernet; protocol IPv4; and the lengths of their addresses.
const HEADER: [u8; 8] = [0x08, 0x06, 0, 1, 0x08, 0x00, 6, 4];
const REQUEST: [u8; 2] = [0, 1];
const REPLY: [u8; 2] = [0, 2];
const SHORTEST_FRAME: usize = 60;
/// The kernel's packet type of a frame that is for another machine or another VLAN.
const OTHER_HOST: u8 = 3;

/// An ARP request from a neighbour.
pub struct Request {
    sender_mac: Mac,
    sender: Ipv4Addr,
    pub target: Ipv4Addr,
}

impl Request {
    fn parse(frame: &[u8]) -> Option<Self> {
        let rest = frame.get(12..)?.strip_prefix(&HEADER)?.strip_prefix(&REQUEST)?;
        let (sender_mac, rest) = rest.split_first_chunk::<6>()?;
        let (sender, rest) = rest.split_first_chunk::<4>()?;
        let target = rest.get(6..)?.first_chunk::<4>()?;
        // An announcement asks nothing.
        (sender != target).then(|| Self { sender_mac: *sender_mac, sender: (*sender).into(), target: (*target).into() })
    }
}

fn frame(destination: Mac, operation: [u8; 2], sender: (Mac, Ipv4Addr), target: (Mac, Ipv4Addr)) -> Vec<u8> {
    let ethernet = [destination, sender.0].concat();
    let ends = [sender, target].map(|(mac, address)| [&mac[..], &address.octets()].concat());
    let mut frame = [&ethernet[..], &HEADER, &operation, &ends.concat()].concat();
    frame.resize(SHORTEST_FRAME, 0);
    frame
}

/// A packet socket that receives from every interface. Tokio has no type for one, so `UdpSocket` only signals
/// readability.
pub struct ArpSocket(UdpSocket);

impl ArpSocket {
    pub fn open() -> io::Result<Self> {
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket = socket_with(AddressFamily::PACKET, SocketType::RAW, flags, Some(eth::ARP))?;
        Ok(Self(UdpSocket::from_std(socket.into())?))
    }

    /// Waits for one frame. If that is a request, returns it with the index of its interface.
    pub async fn receive(&self) -> io::Result<Option<(Request, usize)>> {
        let mut frame = [0; SHORTEST_FRAME];
        let read = || Ok(recvfrom::<LinkAddr>(self.0.as_raw_fd(), &mut frame)?);
        let (length, source) = self.0.async_io(Interest::READABLE, read).await?;
        let interface = source.filter(|source| source.pkttype() != OTHER_HOST).map(|source| source.ifindex());
        Ok(frame.get(..length).and_then(Request::parse).zip(interface))
    }

    pub fn reply(&self, link: &Link, request: &Request) {
        let asker = (request.sender_mac, request.sender);
        self.send(link, &frame(request.sender_mac, REPLY, (link.mac, request.target), asker));
    }

    /// Sends gratuitous ARP as both a request and a reply, because some devices honour only one form.
    pub fn announce(&self, link: &Link, address: Ipv4Addr) {
        let own = (link.mac, address);
        self.send(link, &frame(BROADCAST, REQUEST, own, ([0; 6], address)));
        self.send(link, &frame(BROADCAST, REPLY, own, own));
    }

    fn send(&self, link: &Link, frame: &[u8]) {
        // As with a frame that is lost on the wire, the neighbour asks again, and announcements are repeated.
        let _ = sendto(self.0.as_raw_fd(), frame, &link.interface, MsgFlags::empty());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_announcements_and_short_frames_are_no_requests() {
        let asker = ([2; 6], Ipv4Addr::new(192, 0, 2, 1));
        let target = ([0; 6], Ipv4Addr::new(192, 0, 2, 200));
        let request = frame(BROADCAST, REQUEST, asker, target);
        let read = Request::parse(&request[..42]).unwrap();
        assert_eq!(((read.sender_mac, read.sender), read.target), (asker, target.1));
        assert!((0..42).all(|length| Request::parse(&request[..length]).is_none()));
        assert!(Request::parse(&frame(BROADCAST, REPLY, asker, target)).is_none());
        assert!(Request::parse(&frame(BROADCAST, REQUEST, target, target)).is_none());
    }
}
