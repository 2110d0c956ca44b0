//! The health of one API server.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

/// How long a backend that is reachable, but not ready, has to finish its requests.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(4);
/// How long connections wait for a backend that was ready before.
const RESTART_WAIT: Duration = Duration::from_secs(10);
/// How long they wait for a backend that has never been ready. A refused client backs off, which would slow a
/// bootstrap.
pub const FIRST_START_WAIT: Duration = Duration::from_secs(30);
/// How long they wait after a reboot, when kubelet starts the API server only once its own requests have failed.
pub const REBOOT_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackendHealth {
    Ready,
    /// The backend was ready and its machine is reachable, but the latest check is overdue.
    Slow,
    /// The backend reports that it is not ready, refuses connections or fails the TLS handshake.
    NotReady,
    /// The backend's machine does not respond, so nothing will ever close its connections.
    Unreachable,
}

pub struct Backend {
    pub address: SocketAddr,
    /// The health, and when it last changed to or from `Ready`.
    state: watch::Sender<(BackendHealth, Instant)>,
    was_ready: AtomicBool,
    /// How long connections wait for the backend if it has never been ready.
    first_wait: Duration,
}

impl Backend {
    pub fn new(address: SocketAddr, first_wait: Duration) -> Self {
        let state = watch::Sender::new((BackendHealth::NotReady, Instant::now()));
        Self { address, state, was_ready: false.into(), first_wait }
    }

    pub fn health(&self) -> BackendHealth {
        self.state.borrow().0
    }

    /// Returns whether the health has changed.
    pub fn set_health(&self, latest: BackendHealth) -> bool {
        self.was_ready.fetch_or(latest == BackendHealth::Ready, Ordering::Relaxed);
        self.state.send_if_modified(|(health, since)| {
            if (*health == BackendHealth::Ready) != (latest == BackendHealth::Ready) {
                *since = Instant::now();
            }
            std::mem::replace(health, latest) != latest
        })
    }

    /// Returns until when connections should wait for this backend, given that it is not ready.
    pub fn awaited_until(&self) -> Instant {
        let (_, since) = *self.state.borrow();
        let wait = if self.was_ready.load(Ordering::Relaxed) { RESTART_WAIT } else { self.first_wait };
        since + wait
    }

    /// Returns when to close a connection that was opened at `opened`, given that another backend is ready.
    pub fn disconnect_at(&self, opened: Instant) -> Option<Instant> {
        match *self.state.borrow() {
            (BackendHealth::Ready, _) => None,
            (BackendHealth::Unreachable, since) => Some(since),
            (BackendHealth::Slow | BackendHealth::NotReady, since) => Some(since.max(opened) + DRAIN_TIMEOUT),
        }
    }
}
