//! The datagram by which a node claims addresses, and the socket that carries it.

use std::collections::BTreeSet;
use std::io::{self, IoSliceMut};
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;

use nix::sys::socket::{ControlMessageOwned, MsgFlags, SockaddrIn, recvmsg, setsockopt, sockopt};

/// Names the format and its version. A byte of flags follows, and then four bytes for each address.
const MAGIC: &[u8] = b"kyh1";
const DEGRADED: u8 = 1;
/// Every router lowers the TTL. A pod's packet is masqueraded to its node's address, but it is routed, so it cannot
/// claim an address.
const TTL: u8 = u8::MAX;
/// This limit keeps a flood from delaying this node's own heartbeats.
const MAX_PER_DRAIN: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Heartbeat {
    pub is_degraded: bool,
    /// All addresses that the sender holds.
    pub addresses: BTreeSet<Ipv4Addr>,
}

impl Heartbeat {
    fn encode(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.push(if self.is_degraded { DEGRADED } else { 0 });
        bytes.extend(self.addresses.iter().flat_map(Ipv4Addr::octets));
        bytes
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (flags, rest) = bytes.strip_prefix(MAGIC)?.split_first()?;
        let (addresses, []) = rest.as_chunks::<4>() else { return None };
        Some(Self {
            is_degraded: flags & DEGRADED != 0,
            addresses: addresses.iter().copied().map(Ipv4Addr::from).collect(),
        })
    }
}

/// A non-blocking socket for heartbeats.
pub struct HeartbeatSocket {
    socket: UdpSocket,
    port: u16,
    buffer: Vec<u8>,
}

impl HeartbeatSocket {
    pub fn bind(own: Ipv4Addr, port: u16) -> io::Result<Self> {
        let socket = UdpSocket::bind((own, port))?;
        socket.set_nonblocking(true)?;
        socket.set_ttl(TTL.into())?;
        setsockopt(&socket, sockopt::Ipv4RecvTtl, &true)?;
        Ok(Self { socket, port, buffer: vec![0; usize::from(u16::MAX)] })
    }

    pub fn send(&self, heartbeat: &Heartbeat, peers: &BTreeSet<Ipv4Addr>) {
        let bytes = heartbeat.encode();
        for &peer in peers {
            // A peer that is down is no fault of this node, and the next heartbeat comes soon.
            let _ = self.socket.send_to(&bytes, (peer, self.port));
        }
    }

    /// The heartbeats that have arrived, each with its sender.
    pub fn drain(&mut self) -> Vec<(Ipv4Addr, Heartbeat)> {
        (0..MAX_PER_DRAIN).map_while(|_| self.receive().ok()).flatten().collect()
    }

    /// Returns `None` for a datagram that is not a heartbeat from this link.
    fn receive(&mut self) -> nix::Result<Option<(Ipv4Addr, Heartbeat)>> {
        let mut control = nix::cmsg_space!(i32);
        let mut parts = [IoSliceMut::new(&mut self.buffer)];
        let message =
            recvmsg::<SockaddrIn>(self.socket.as_raw_fd(), &mut parts, Some(&mut control), MsgFlags::empty())?;
        let is_unrouted = message.cmsgs()?.any(|control| control == ControlMessageOwned::Ipv4Ttl(TTL.into()));
        if !is_unrouted {
            return Ok(None);
        }
        let sender = message.address.map(|sender| sender.ip());
        let length = message.bytes;
        Ok(sender.zip(self.buffer.get(..length).and_then(Heartbeat::decode)))
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;

    #[test]
    fn only_whole_heartbeats_that_passed_no_router_are_heard() {
        let mut receiver = HeartbeatSocket::bind(Ipv4Addr::LOCALHOST, 0).unwrap();
        let sender = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        sender.connect(receiver.socket.local_addr().unwrap()).unwrap();
        let claim = |last| Heartbeat { is_degraded: true, addresses: [Ipv4Addr::new(192, 0, 2, last)].into() };
        let cut_short = claim(2).encode()[..7].to_vec();
        for (ttl, bytes) in [(254, claim(1).encode()), (255, cut_short), (255, Vec::new()), (255, claim(3).encode())] {
            sender.set_ttl(ttl).unwrap();
            sender.send(&bytes).unwrap();
        }
        let deadline = Instant::now() + Duration::from_secs(60);
        let mut heard = Vec::new();
        while heard.is_empty() && Instant::now() < deadline {
            heard = receiver.drain();
        }
        assert_eq!(heard, [(Ipv4Addr::LOCALHOST, claim(3))]);
    }
}
