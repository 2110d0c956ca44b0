//! Finds out which ports can be reached: echo listeners on one side, connections on the other.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

/// Stays well under the usual limit of 1024 open files.
const AT_ONCE: usize = 512;
const RESEND_EVERY: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Tcp,
    Udp,
}

/// A port to listen on. As text: `80`, `80/tcp` or `53/udp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Port {
    pub number: u16,
    pub protocol: Protocol,
}

/// A place to connect to. As text: `192.0.2.1:80` or `192.0.2.1:53/udp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Target {
    pub address: SocketAddr,
    pub protocol: Protocol,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    /// TCP: the handshake completed. UDP: a datagram came back.
    Answered,
    /// The machine said that nothing listens there.
    Refused,
    /// Nothing came back: dropped by a firewall, or a UDP listener that does not echo.
    TimedOut,
    /// Anything else, such as a missing route.
    Failed(String),
}

/// What came of one [`Target`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probed {
    pub target: Target,
    pub outcome: Outcome,
}

/// When echo listeners stop.
#[derive(Clone, Copy, Debug)]
pub enum Until {
    StdinCloses,
    Elapsed(Duration),
}

/// Echo listeners, which run until this is dropped. It serialises as the two lists.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listening {
    pub bound: Vec<Port>,
    /// Left to the programs that have them.
    pub in_use: Vec<Port>,
    #[serde(skip)]
    tasks: JoinSet<()>,
}

impl Listening {
    /// Keeps the listeners running, then closes them.
    pub async fn serve(mut self, until: Until) -> Result<()> {
        match until {
            Until::StdinCloses => drop(tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await?),
            Until::Elapsed(time) => sleep(time).await,
        }
        self.tasks.shutdown().await;
        Ok(())
    }
}

/// Starts an echo listener on `address` (0.0.0.0 for all) for each port that is free. They answer once this returns.
pub async fn listen(address: IpAddr, ports: &[Port]) -> Result<Listening> {
    let mut listening = Listening::default();
    for &port in ports {
        let local = SocketAddr::new(address, port.number);
        let started = match port.protocol {
            Protocol::Tcp => TcpListener::bind(local).await.map(|socket| listening.tasks.spawn(echo_streams(socket))),
            Protocol::Udp => UdpSocket::bind(local).await.map(|socket| listening.tasks.spawn(echo_datagrams(socket))),
        };
        match started {
            Ok(_) => listening.bound.push(port),
            Err(error) if error.kind() == ErrorKind::AddrInUse => listening.in_use.push(port),
            Err(error) => return Err(error).with_context(|| format!("cannot listen on {address}, port {port}")),
        }
    }
    Ok(listening)
}

async fn echo_streams(socket: TcpListener) {
    loop {
        let Ok((stream, _)) = socket.accept().await else {
            sleep(RESEND_EVERY).await;
            continue;
        };
        tokio::spawn(async move {
            let (mut from, mut to) = stream.into_split();
            tokio::io::copy(&mut from, &mut to).await
        });
    }
}

async fn echo_datagrams(socket: UdpSocket) {
    let mut datagram = [0; 2048];
    loop {
        if let Ok((length, sender)) = socket.recv_from(&mut datagram).await {
            // The sender sees a lost echo as a timeout, which is the truth.
            let _ = socket.send_to(&datagram[..length], sender).await;
        }
    }
}

/// Tries the targets concurrently, each for at most `patience`. The results are in the targets' order.
pub async fn connect(targets: &[Target], patience: Duration) -> Vec<Probed> {
    let probe = |(index, target)| async move {
        let outcome = match timeout(patience, reach(target)).await {
            Ok(Ok(())) => Outcome::Answered,
            Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => Outcome::Refused,
            Ok(Err(error)) => Outcome::Failed(error.to_string()),
            Err(_) => Outcome::TimedOut,
        };
        (index, Probed { target, outcome })
    };
    let probes: Vec<_> = targets.iter().copied().enumerate().map(probe).collect();
    let mut results: Vec<_> = futures::stream::iter(probes).buffer_unordered(AT_ONCE).collect().await;
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, probed)| probed).collect()
}

async fn reach(target: Target) -> io::Result<()> {
    if target.protocol == Protocol::Tcp {
        return TcpStream::connect(target.address).await.map(drop);
    }
    let socket = super::udp_to(target.address).await?;
    loop {
        socket.send(b"keelyard probe").await?;
        if let Ok(received) = timeout(RESEND_EVERY, super::receive(&socket, &mut [0; 64])).await {
            return received.map(drop);
        }
    }
}

fn split_protocol(text: &str) -> Result<(&str, Protocol)> {
    match text.split_once('/') {
        None => Ok((text, Protocol::Tcp)),
        Some((rest, protocol)) if protocol.eq_ignore_ascii_case("tcp") => Ok((rest, Protocol::Tcp)),
        Some((rest, protocol)) if protocol.eq_ignore_ascii_case("udp") => Ok((rest, Protocol::Udp)),
        Some((_, protocol)) => bail!("{protocol:?} is not a protocol: write tcp or udp"),
    }
}

impl FromStr for Port {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (number, protocol) = split_protocol(text)?;
        let number = number.parse().ok().filter(|&number| number != 0);
        Ok(Self { number: number.with_context(|| format!("{text:?} is not a port like 80 or 53/udp"))?, protocol })
    }
}

impl FromStr for Target {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (address, protocol) = split_protocol(text)?;
        let address = address.parse().with_context(|| format!("{text:?} is not a target like 192.0.2.1:53/udp"))?;
        Ok(Self { address, protocol })
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Tcp { "tcp" } else { "udp" })
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.protocol)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.protocol)
    }
}
