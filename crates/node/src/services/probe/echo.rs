//! Echo listeners, for a probe from elsewhere to connect to.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use keelyard_protocol::probe::{ProbePort, ProbeProtocol};
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::sleep;

const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(200);

/// When echo listeners stop.
#[derive(Clone, Copy, Debug)]
pub enum StopCondition {
    StdinCloses,
    Elapsed(Duration),
}

/// Echo listeners, which run until this is dropped. It serialises as the two lists.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EchoListeners {
    pub bound: Vec<ProbePort>,
    /// The ports that other processes already listen on.
    pub in_use: Vec<ProbePort>,
    #[serde(skip)]
    tasks: JoinSet<()>,
}

impl EchoListeners {
    /// Keeps the listeners running, then closes them.
    pub async fn serve(mut self, until: StopCondition) -> Result<()> {
        match until {
            StopCondition::StdinCloses => drop(tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await?),
            StopCondition::Elapsed(time) => sleep(time).await,
        }
        self.tasks.shutdown().await;
        Ok(())
    }
}

/// Starts an echo listener on `address` (0.0.0.0 for all) for each port that is free. They answer once this returns.
pub async fn listen(address: IpAddr, ports: &[ProbePort]) -> Result<EchoListeners> {
    let mut listening = EchoListeners::default();
    for &port in ports {
        let local = SocketAddr::new(address, port.number);
        let started = match port.protocol {
            ProbeProtocol::Tcp => {
                TcpListener::bind(local).await.map(|socket| listening.tasks.spawn(echo_streams(socket)))
            }
            ProbeProtocol::Udp => {
                UdpSocket::bind(local).await.map(|socket| listening.tasks.spawn(echo_datagrams(socket)))
            }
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
            sleep(ACCEPT_RETRY_DELAY).await;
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
