//! Network probes that run on a node or in a pod.

mod dns;
mod ports;

pub use dns::dns;
pub use ports::{Listening, Outcome, Port, Probed, Protocol, Target, Until, connect, listen};

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use tokio::net::UdpSocket;

/// A socket on a fresh port that hears only `peer`, and the ICMP errors about it.
async fn udp_to(peer: SocketAddr) -> io::Result<UdpSocket> {
    let socket = match peer {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?,
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).await?,
    };
    socket.connect(peer).await?;
    Ok(socket)
}

/// Receives a datagram or an ICMP error. The latter does not make a socket readable.
async fn receive(socket: &UdpSocket, buffer: &mut [u8]) -> io::Result<usize> {
    tokio::select! {
        received = socket.recv(buffer) => received,
        _ = socket.ready(tokio::io::Interest::ERROR) => {
            Err(socket.take_error()?.unwrap_or_else(|| io::ErrorKind::ConnectionRefused.into()))
        }
    }
}
