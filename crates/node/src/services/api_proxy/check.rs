//! Checks the readiness of API servers.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::Path;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::{Certificate, Client, StatusCode};
use rustix::io::Errno;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::backend::{Backend, BackendHealth};
use super::state::SharedState;

/// Every API server's certificate holds this name, whatever its address.
const SERVER_NAME: &str = "kubernetes";
/// After this long without a response, the check tests whether the machine is still reachable.
const OVERDUE_AFTER: Duration = Duration::from_millis(500);
const CONNECT_TIMEOUT: Duration = Duration::from_millis(700);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(3);
/// How much longer a cluster's only API server goes unchecked while it is ready, and no connection opens or closes.
const QUIET_INTERVAL: Duration = Duration::from_secs(10);

/// Keeps the backend's health up to date for as long as anything uses it.
pub async fn keep_checking(backend: Weak<Backend>, shared: Arc<SharedState>) {
    let mut checker = Checker { shared, readiness: Readiness::default(), logged: String::new() };
    let mut activity = checker.shared.activity.subscribe();
    while let Some(backend) = backend.upgrade() {
        activity.mark_unchanged();
        checker.check(&backend).await;
        sleep(checker.shared.check_interval(backend.address)).await;
        if checker.shared.is_only_backend_and_ready(backend.address) {
            // There is no other server to move clients to, so this one's health matters only to a new connection.
            let _ = timeout(QUIET_INTERVAL, activity.changed()).await;
        }
    }
}

struct Checker {
    shared: Arc<SharedState>,
    readiness: Readiness,
    logged: String,
}

impl Checker {
    async fn check(&mut self, backend: &Backend) {
        let ca_file = self.shared.ca_file.borrow().clone();
        let client = match self.readiness.client(&ca_file, backend.address) {
            Ok(client) => client,
            Err(error) => return self.report(backend, BackendHealth::NotReady, &format!("not checked: {error:#}")),
        };
        let mut request = pin!(get_readyz(&client, backend.address));
        let response = tokio::select! {
            biased;
            response = &mut request => response,
            is_up = async { sleep(OVERDUE_AFTER).await; is_reachable(backend.address).await } => {
                if !is_up {
                    return self.report(backend, BackendHealth::Unreachable, "not answering");
                }
                match timeout(OVERDUE_AFTER, &mut request).await {
                    Ok(response) => response,
                    Err(_) => {
                        if backend.health() == BackendHealth::Ready {
                            self.report(backend, BackendHealth::Slow, "slow");
                        }
                        request.await
                    }
                }
            }
        };
        match response {
            Ok(status) if means_ready(status) => self.report(backend, BackendHealth::Ready, "ready"),
            Ok(status) => {
                self.report(backend, BackendHealth::NotReady, &format!("not ready: /readyz returned {status}"))
            }
            Err(error) if error.is_timeout() && backend.health() == BackendHealth::Slow => {}
            Err(error) => {
                let error = anyhow::Error::from(error);
                let health = match error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()) {
                    Some(cause) if is_out_of_descriptors(cause) => return,
                    Some(cause) if is_unreachable(cause) => BackendHealth::Unreachable,
                    _ => BackendHealth::NotReady,
                };
                self.report(backend, health, &format!("not ready: {}", error.root_cause()));
            }
        }
    }

    fn report(&mut self, backend: &Backend, health: BackendHealth, message: &str) {
        if backend.set_health(health) {
            self.shared.changed.send_replace(());
        }
        // TLS errors quote the time, so only the start of a message tells whether it has changed.
        let prefix: String = message.chars().take(48).collect();
        if self.logged != prefix {
            eprintln!("{} is {message}", backend.address);
            self.logged = prefix;
        }
    }
}

/// Checks `/readyz` of one API server.
#[derive(Default)]
pub struct Readiness {
    /// The content of the CA file, and a client that trusts it.
    trusted: Option<(Vec<u8>, Client)>,
}

impl Readiness {
    /// Fails unless the server is ready.
    pub async fn check(&mut self, address: SocketAddr, ca_file: &Path) -> Result<()> {
        let status = get_readyz(&self.client(ca_file, address)?, address).await?;
        ensure!(means_ready(status), "/readyz returned {status}");
        Ok(())
    }

    /// Returns a client that trusts the current CA file. While the file is unreadable or half written, its last good
    /// content is used.
    fn client(&mut self, ca_file: &Path, address: SocketAddr) -> Result<Client> {
        match (self.reload(ca_file, address), &self.trusted) {
            (Err(_), Some((_, last_good))) => Ok(last_good.clone()),
            (reloaded, _) => reloaded,
        }
    }

    fn reload(&mut self, ca_file: &Path, address: SocketAddr) -> Result<Client> {
        let pem = fs_err::read(ca_file)?;
        if let Some((known, client)) = &self.trusted
            && *known == pem
        {
            return Ok(client.clone());
        }
        let client = client_trusting(&pem, address).with_context(|| format!("cannot use {}", ca_file.display()))?;
        self.trusted = Some((pem, client.clone()));
        Ok(client)
    }
}

/// 401 counts as ready, because a server with anonymous authentication disabled reveals nothing more.
fn means_ready(status: StatusCode) -> bool {
    matches!(status, StatusCode::OK | StatusCode::UNAUTHORIZED)
}

fn client_trusting(pem: &[u8], address: SocketAddr) -> Result<Client> {
    let authorities = Certificate::from_pem_bundle(pem)?;
    ensure!(!authorities.is_empty(), "it holds no certificate");
    let builder = Client::builder().no_proxy().http1_only().redirect(reqwest::redirect::Policy::none());
    Ok(builder.tls_certs_only(authorities).resolve(SERVER_NAME, address).timeout(RESPONSE_TIMEOUT).build()?)
}

async fn get_readyz(client: &Client, address: SocketAddr) -> reqwest::Result<StatusCode> {
    let response = client.get(format!("https://{SERVER_NAME}:{}/readyz", address.port())).send().await?;
    let status = response.status();
    // Reading to the end lets the next check reuse the connection.
    response.bytes().await?;
    Ok(status)
}

/// The kernel completes a handshake however busy the server is, which tells a slow machine from a dead one.
async fn is_reachable(address: SocketAddr) -> bool {
    match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
        Ok(Ok(_)) => true,
        Ok(Err(error)) => !is_unreachable(&error),
        Err(_) => false,
    }
}

fn is_unreachable(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable | ErrorKind::TimedOut)
}

/// Running out of descriptors says nothing about the backend.
pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}
