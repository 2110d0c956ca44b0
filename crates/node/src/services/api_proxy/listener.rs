//! Accepts connections, and forwards each to a backend.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rustix::net::sockopt;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::backend::Backend;
use super::check::is_out_of_descriptors;
use super::state::{ProxyRoute, SharedState};

/// How long a connection waits for a ready backend. Kubernetes' clients give a TLS handshake ten seconds.
const MAX_HOLD: Duration = Duration::from_secs(8);
/// After this long the client has certainly given up.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);
/// This allows for one lost SYN.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);
const RETRY_DELAY: Duration = Duration::from_millis(100);
/// A fatal TLS alert, "internal error". Kubernetes' clients give up on it at once, while after a close or a reset they
/// try again for ten seconds.
const TLS_ALERT: [u8; 7] = [21, 3, 3, 0, 2, 2, 80];

pub async fn serve(socket: TcpListener, address: SocketAddr, shared: Arc<SharedState>) {
    // A kubelet opens one connection, so nodes must not all start with the same backend.
    let mut rotation = jiff::Timestamp::now().subsec_microsecond().unsigned_abs() as usize;
    let mut failing = false;
    loop {
        match socket.accept().await {
            Ok((client, _)) => {
                failing = false;
                rotation = rotation.wrapping_add(1);
                let connection = Connection { shared: shared.clone(), listener: address, rotation };
                tokio::spawn(async move {
                    connection.shared.activity.send_replace(());
                    let result = connection.proxy_connection(client).await;
                    connection.shared.activity.send_replace(());
                    result
                });
            }
            // The likely cause is a lack of file descriptors. Clients wait in the kernel's queue until some are free.
            Err(error) => {
                if !failing {
                    eprintln!("cannot accept on {address}: {error}");
                }
                failing = true;
                sleep(RETRY_DELAY).await;
            }
        }
    }
}

struct Connection {
    shared: Arc<SharedState>,
    listener: SocketAddr,
    rotation: usize,
}

impl Connection {
    async fn proxy_connection(&self, mut client: TcpStream) -> io::Result<()> {
        self.shared.held.fetch_add(1, Ordering::Relaxed);
        let connected = timeout(CLIENT_TIMEOUT, self.find_backend()).await;
        self.shared.held.fetch_sub(1, Ordering::Relaxed);
        let Some((backend, mut server)) = connected?? else { return refuse(client).await };
        for stream in [&client, &server] {
            stream.set_nodelay(true)?;
            // Keepalives close connections to a dead machine when there is no other backend to move to.
            sockopt::set_socket_keepalive(stream, true)?;
            sockopt::set_tcp_keepidle(stream, Duration::from_secs(30))?;
            sockopt::set_tcp_keepintvl(stream, Duration::from_secs(10))?;
        }
        let finished = tokio::select! {
            copied = tokio::io::copy_bidirectional(&mut client, &mut server) => copied.is_ok(),
            () = self.until_disconnect(&backend) => false,
        };
        if !finished {
            // A reset cannot be mistaken for the end of a response.
            sockopt::set_socket_linger(&client, Some(Duration::ZERO))?;
            sockopt::set_socket_linger(&server, Some(Duration::ZERO))?;
        }
        Ok(())
    }

    fn route(&self) -> ProxyRoute {
        self.shared.routes.borrow().get(&self.listener).cloned().unwrap_or_default()
    }

    /// Returns `None` if no backend accepts the connection, and none is worth waiting for.
    async fn find_backend(&self) -> io::Result<Option<(Arc<Backend>, TcpStream)>> {
        let longest_hold = Instant::now() + MAX_HOLD;
        let mut changed = self.shared.changed.subscribe();
        let released = self.shared.released.subscribe();
        loop {
            let route = self.route();
            let now = Instant::now();
            let last_hold = route.holds_until();
            let hold_until = last_hold.map_or(longest_hold, |last| last.min(longest_hold));
            let is_released = released.has_changed().unwrap_or(false) && *released.borrow() == Some(self.listener);
            let allow_unready = now >= hold_until || is_released;
            let candidates = route.candidates(self.rotation, allow_unready);
            let holding = candidates.is_empty() && !allow_unready;
            for backend in candidates {
                tokio::select! {
                    biased;
                    connected = timeout(CONNECT_TIMEOUT, TcpStream::connect(backend.address)) => match connected {
                        Ok(Ok(server)) => return Ok(Some((backend, server))),
                        // If waiting clients hold every descriptor, none can go on until one is dropped.
                        Ok(Err(error)) if is_out_of_descriptors(&error) => return Err(error),
                        _ => {}
                    },
                    () = self.until_disconnect(&backend) => {}
                }
            }
            if last_hold.is_some_and(|last| now >= last) {
                return Ok(None);
            }
            tokio::select! {
                _ = changed.changed() => {}
                () = sleep_until(if holding { hold_until } else { Instant::now() + RETRY_DELAY }) => {}
            }
        }
    }

    /// Returns once the client is better off reconnecting, which it never is while no other backend is ready.
    async fn until_disconnect(&self, backend: &Backend) {
        let opened = Instant::now();
        let mut changed = self.shared.changed.subscribe();
        loop {
            let disconnect_at = if self.route().has_ready() { backend.disconnect_at(opened) } else { None };
            tokio::select! {
                biased;
                _ = changed.changed() => {}
                () = sleep_until(disconnect_at.unwrap_or(opened)), if disconnect_at.is_some() => return,
            }
        }
    }
}

async fn refuse(mut client: TcpStream) -> io::Result<()> {
    client.write_all(&TLS_ALERT).await?;
    client.shutdown().await?;
    // Closing with the ClientHello unread would send a reset, which may overtake the alert.
    timeout(CONNECT_TIMEOUT, tokio::io::copy(&mut client, &mut tokio::io::sink())).await?.map(drop)
}
