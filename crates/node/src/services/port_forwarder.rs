//! Forwards loopback ports of a local cluster's machine to its load balancers. It runs on the machine, not on a node.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use keelyard_model::node_files::paths;
use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::agent::ErrorLog;
use super::load_balancer::ServiceTable;

/// This is longer than a failover of the address takes.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// Written as `HOST:TO`, or `HOST:TO:NAMESPACE/NAME`.
#[derive(Clone, Debug)]
pub struct PortMapping {
    host: u16,
    to: u16,
    service: Option<String>,
}

impl FromStr for PortMapping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.splitn(3, ':');
        let mut port = || parts.next().and_then(|port| port.parse().ok()).ok_or("write two ports, as in 8080:80");
        let host = port()?;
        let to = port()?;
        Ok(Self { host, to, service: parts.next().map(str::to_owned) })
    }
}

/// `nodes` has a directory for each node's disk. Returns only if a port cannot be opened.
pub async fn run(forwards: Vec<PortMapping>, nodes: &Path) -> Result<()> {
    let mut servers = Vec::new();
    for forward in forwards {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, forward.host));
        let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        let forwarder = Forwarder { forward, nodes: nodes.to_owned(), errors: Mutex::default() };
        servers.push(serve(listener, Arc::new(forwarder)));
    }
    // keelyard waits for this line.
    eprintln!("listening");
    join_all(servers).await;
    Ok(())
}

async fn serve(listener: TcpListener, forwarder: Arc<Forwarder>) -> Infallible {
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::spawn(forwarder.clone().proxy_connection(client))),
            // The likely cause is a lack of file descriptors. Clients wait in the kernel's queue until some are free.
            Err(_) => sleep(RETRY_DELAY).await,
        }
    }
}

struct Forwarder {
    forward: PortMapping,
    nodes: PathBuf,
    errors: Mutex<ErrorLog>,
}

impl Forwarder {
    async fn proxy_connection(self: Arc<Self>, mut client: TcpStream) -> std::io::Result<()> {
        let connected = self.connect().await.with_context(|| format!("port {}", self.forward.host));
        let server = self.errors.lock().unwrap_or_else(PoisonError::into_inner).record(connected);
        let Some(mut server) = server else { return reset(&client) };
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        // Keepalives close an idle connection whose node has gone.
        sockopt::set_socket_keepalive(&server, true)?;
        sockopt::set_tcp_keepidle(&server, Duration::from_secs(30))?;
        match tokio::io::copy_bidirectional(&mut client, &mut server).await {
            Ok(_) => Ok(()),
            Err(_) => reset(&client).and(reset(&server)),
        }
    }

    async fn connect(&self) -> Result<TcpStream> {
        let target = self.target()?;
        let connected = timeout(CONNECT_TIMEOUT, TcpStream::connect(target)).await;
        connected
            .with_context(|| format!("{target} does not answer"))?
            .with_context(|| format!("cannot reach {target}"))
    }

    /// The target is looked up for each connection, because Services come and go.
    fn target(&self) -> Result<SocketAddr> {
        let PortMapping { to, service, .. } = &self.forward;
        let table = ServiceTable::read(&newest_table(&self.nodes)?)?;
        table.find(*to, service.as_deref()).with_context(|| match service {
            Some(name) => format!("there is no LoadBalancer Service {name} with an address and the TCP port {to}"),
            None => format!("no LoadBalancer Service with an address has the TCP port {to}"),
        })
    }
}

/// Makes closing send a reset, which cannot be mistaken for the end of a response.
fn reset(stream: &TcpStream) -> std::io::Result<()> {
    Ok(sockopt::set_socket_linger(stream, Some(Duration::ZERO))?)
}

/// Every node keeps a table, and that of a stopped node falls behind.
fn newest_table(nodes: &Path) -> Result<PathBuf> {
    let on_disk = paths::LOAD_BALANCER_TABLE.trim_start_matches('/');
    let tables = fs_err::read_dir(nodes)?.flatten().map(|disk| disk.path().join(on_disk));
    let dated = tables.filter_map(|path| Some((path.metadata().ok()?.modified().ok()?, path)));
    dated.max().map(|(_, path)| path).context("no node has listed the load balancers yet")
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use serde_json::json;

    use super::*;

    #[test]
    fn a_port_leads_to_the_oldest_or_the_named_service_of_the_newest_table() {
        let nodes = tempfile::tempdir().unwrap();
        let row = |name, last: u8| json!({"name": name, "address": format!("192.0.2.{last}"), "tcpPorts": [80]});
        let tables = [("running", 2, vec![row("a/old", 1), row("a/new", 2)]), ("stopped", 1, vec![row("a/gone", 3)])];
        for (node, second, rows) in tables {
            let path = nodes.path().join(node).join(&paths::LOAD_BALANCER_TABLE[1..]);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(&path, json!({"version": 1, "services": rows}).to_string()).unwrap();
            let written = SystemTime::UNIX_EPOCH + Duration::from_secs(second);
            std::fs::File::open(path).unwrap().set_modified(written).unwrap();
        }
        let target = |text: &str| {
            let forwarder =
                Forwarder { forward: text.parse().unwrap(), nodes: nodes.path().into(), errors: Mutex::default() };
            forwarder.target().map_or_else(|error| error.to_string(), |target| target.to_string())
        };
        assert_eq!(target("8080:80"), "192.0.2.1:80");
        assert_eq!(target("8080:80:a/new"), "192.0.2.2:80");
        assert!(target("8080:80:a/gone").starts_with("there is no LoadBalancer Service a/gone"));
        assert!(target("8080:81").ends_with("has the TCP port 81"));
    }
}
