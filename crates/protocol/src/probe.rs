//! Finds out which ports can be reached, from a node, a pod or the machine that runs keelyard.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time;

/// How many probes run at once. This stays well under the usual limit of 1024 open files.
const MAX_CONCURRENT_PROBES: usize = 512;
const RESEND_EVERY: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProbeProtocol {
    Tcp,
    Udp,
}

/// A port to listen on. As text: `80`, `80/tcp` or `53/udp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProbePort {
    pub number: u16,
    pub protocol: ProbeProtocol,
}

/// An address to connect to. As text: `192.0.2.1:80` or `192.0.2.1:53/udp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProbeTarget {
    pub address: SocketAddr,
    pub protocol: ProbeProtocol,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ProbeOutcome {
    /// TCP: the handshake completed. UDP: a datagram came back.
    Answered,
    /// The machine replied that nothing listens on the port.
    Refused,
    /// Nothing came back: dropped by a firewall, or a UDP listener that does not echo.
    TimedOut,
    /// Anything else, such as a missing route.
    Failed(String),
}

/// The result of probing one [`ProbeTarget`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProbeResult {
    pub target: ProbeTarget,
    pub outcome: ProbeOutcome,
}

/// Probes the targets concurrently, each for at most `timeout`. The results are in the targets' order.
pub async fn connect(targets: &[ProbeTarget], timeout: Duration) -> Vec<ProbeResult> {
    let probe = |(index, target)| async move {
        let outcome = match time::timeout(timeout, connect_once(target)).await {
            Ok(Ok(())) => ProbeOutcome::Answered,
            Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => ProbeOutcome::Refused,
            Ok(Err(error)) => ProbeOutcome::Failed(error.to_string()),
            Err(_) => ProbeOutcome::TimedOut,
        };
        (index, ProbeResult { target, outcome })
    };
    let probes: Vec<_> = targets.iter().copied().enumerate().map(probe).collect();
    let mut results: Vec<_> = futures::stream::iter(probes).buffer_unordered(MAX_CONCURRENT_PROBES).collect().await;
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, probed)| probed).collect()
}

async fn connect_once(target: ProbeTarget) -> io::Result<()> {
    if target.protocol == ProbeProtocol::Tcp {
        return TcpStream::connect(target.address).await.map(drop);
    }
    let socket = connect_udp(target.address).await?;
    loop {
        socket.send(b"keelyard probe").await?;
        if let Ok(received) = time::timeout(RESEND_EVERY, receive(&socket, &mut [0; 64])).await {
            return received.map(drop);
        }
    }
}

/// A connected UDP socket, which receives only datagrams from `peer` and the ICMP errors about it.
pub async fn connect_udp(peer: SocketAddr) -> io::Result<UdpSocket> {
    let socket = match peer {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?,
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).await?,
    };
    socket.connect(peer).await?;
    Ok(socket)
}

/// Receives a datagram or an ICMP error. An error is awaited separately, since it does not make a socket readable.
pub async fn receive(socket: &UdpSocket, buffer: &mut [u8]) -> io::Result<usize> {
    tokio::select! {
        received = socket.recv(buffer) => received,
        _ = socket.ready(tokio::io::Interest::ERROR) => {
            Err(socket.take_error()?.unwrap_or_else(|| io::ErrorKind::ConnectionRefused.into()))
        }
    }
}

fn split_protocol(text: &str) -> Result<(&str, ProbeProtocol)> {
    match text.split_once('/') {
        None => Ok((text, ProbeProtocol::Tcp)),
        Some((rest, protocol)) if protocol.eq_ignore_ascii_case("tcp") => Ok((rest, ProbeProtocol::Tcp)),
        Some((rest, protocol)) if protocol.eq_ignore_ascii_case("udp") => Ok((rest, ProbeProtocol::Udp)),
        Some((_, protocol)) => bail!("{protocol:?} is not a protocol: write tcp or udp"),
    }
}

impl FromStr for ProbePort {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (number, protocol) = split_protocol(text)?;
        let number = number.parse().ok().filter(|&number| number != 0);
        let number = number.with_context(|| format!("{text:?} is not a port like 80 or 53/udp"))?;
        Ok(Self { number, protocol })
    }
}

impl FromStr for ProbeTarget {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (address, protocol) = split_protocol(text)?;
        let address = address.parse().with_context(|| format!("{text:?} is not a target like 192.0.2.1:53/udp"))?;
        Ok(Self { address, protocol })
    }
}

impl fmt::Display for ProbeProtocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
        })
    }
}

impl fmt::Display for ProbePort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.protocol)
    }
}

impl fmt::Display for ProbeTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.protocol)
    }
}
