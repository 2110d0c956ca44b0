//! Health checks of the container runtime, kubelet and the node agent. They start no process and need no API server.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use keelyard_model::node_files::{paths, units};
use keelyard_model::ports;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::files::parse_yaml;
use super::runtime::{self, CONTAINERD_SOCKET};
use super::systemd;

const CHECK_TIMEOUT: Duration = Duration::from_secs(3);

/// A systemd service that pods depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SystemService {
    Containerd,
    Kubelet,
}

impl SystemService {
    pub const ALL: [Self; 2] = [Self::Containerd, Self::Kubelet];

    pub fn name(self) -> &'static str {
        match self {
            Self::Containerd => "containerd",
            Self::Kubelet => "kubelet",
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Containerd => units::CONTAINERD,
            Self::Kubelet => units::KUBELET,
        }
    }
}

/// The first service that fails its health check. The runtime is checked before kubelet.
pub struct Unhealthy {
    /// This is `None` for a runtime that keelyard does not manage.
    pub service: Option<SystemService>,
    pub reason: String,
}

/// Checks a service and what it depends on.
pub struct HealthCheck {
    service: SystemService,
    runtime_socket: String,
}

impl HealthCheck {
    pub fn of(service: SystemService) -> Self {
        let configured = match service {
            SystemService::Containerd => None,
            SystemService::Kubelet => kubelets_runtime_socket(),
        };
        Self { service, runtime_socket: configured.unwrap_or_else(|| CONTAINERD_SOCKET.to_owned()) }
    }

    pub async fn run(&self) -> Result<(), Unhealthy> {
        let socket = &self.runtime_socket;
        if !runtime::is_listening(socket) {
            let service = runtime::is_system_containerd(socket).then_some(SystemService::Containerd);
            return Err(Unhealthy { service, reason: format!("the container runtime does not answer at {socket}") });
        }
        if self.service == SystemService::Containerd {
            return Ok(());
        }
        let loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let check = check_kubelet(loopback(ports::KUBELET_HEALTH.port), loopback(ports::KUBELET.port));
        let result = tokio::time::timeout(CHECK_TIMEOUT, check).await.context("the health check timed out").flatten();
        result.map_err(|error| Unhealthy {
            service: Some(SystemService::Kubelet),
            reason: format!("kubelet does not answer: {error:#}"),
        })
    }
}

/// Whether the node agent is a service on this node, and is not ready. kubelet probes an agent that is a pod.
pub async fn agent_is_unready() -> bool {
    let is_service = Path::new(&systemd::unit_path(units::AGENT)).exists();
    is_service && TcpStream::connect((Ipv4Addr::LOCALHOST, ports::BUILTIN_READY.port)).await.is_err()
}

fn kubelets_runtime_socket() -> Option<String> {
    let config = parse_yaml(&std::fs::read_to_string(paths::KUBELET_CONFIG).ok()?)?;
    let configured = config["containerRuntimeEndpoint"].as_str().filter(|socket| !socket.is_empty());
    configured.map(str::to_owned).or_else(super::kubeadm::runtime_socket)
}

async fn check_kubelet(health: SocketAddr, api: SocketAddr) -> Result<()> {
    let mut stream = match TcpStream::connect(health).await {
        // A user may move the health port or turn it off, but not the port of kubelet's API.
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
            return Ok(TcpStream::connect(api).await.map(drop)?);
        }
        connected => connected?,
    };
    stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await?;
    let mut status = String::new();
    BufReader::new(stream).read_line(&mut status).await?;
    ensure!(status.split(' ').nth(1) == Some("200"), "its health check returned `{}`", status.trim());
    Ok(())
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    async fn serve_once(response: &'static str) -> SocketAddr {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            let (mut stream, _) = listener.accept().await.unwrap();
            if stream.read(&mut [0; 64]).await.unwrap() > 0 {
                stream.write_all(response.as_bytes()).await.unwrap();
            }
        });
        address
    }

    #[tokio::test]
    async fn the_health_port_decides_unless_it_is_closed() {
        let reserved = TcpSocket::new_v4().unwrap();
        reserved.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let closed = reserved.local_addr().unwrap();
        assert!(check_kubelet(serve_once("HTTP/1.0 200 OK\r\n\r\nok").await, closed).await.is_ok());
        assert!(check_kubelet(serve_once("HTTP/1.0 500 Oops\r\n\r\n").await, serve_once("").await).await.is_err());
        assert!(check_kubelet(closed, serve_once("").await).await.is_ok());
        assert!(check_kubelet(closed, closed).await.is_err());
    }
}
