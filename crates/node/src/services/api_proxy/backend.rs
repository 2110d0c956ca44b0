//! What is known about one API server.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

/// How long a backend that is there, but not ready, may finish its requests.
const DRAIN: Duration = Duration::from_secs(4);
/// How long a backend may be away before nobody waits for it.
const RESTART: Duration = Duration::from_secs(10);
/// The same for one that has never been ready. A client that is turned away backs off, which would slow a first start.
pub const FIRST_START: Duration = Duration::from_secs(30);
/// The same after a reboot, when kubelet starts the API server again only once its own requests have failed.
pub const AFTER_REBOOT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Ready,
    /// It was ready and its machine answers, but the latest check is overdue.
    Slow,
    /// It says so, refuses connections or fails TLS.
    NotReady,
    /// Its machine does not answer, so nothing will ever close its connections.
    Silent,
}

pub struct Backend {
    pub address: SocketAddr,
    /// The health, and since when it is or is not `Ready`.
    state: watch::Sender<(Health, Instant)>,
    was_ready: AtomicBool,
    /// How long it is awaited if it has never been ready.
    first_wait: Duration,
}

impl Backend {
    pub fn new(address: SocketAddr, first_wait: Duration) -> Self {
        let state = watch::Sender::new((Health::NotReady, Instant::now()));
        Self { address, state, was_ready: false.into(), first_wait }
    }

    pub fn health(&self) -> Health {
        self.state.borrow().0
    }

    /// Says whether that was news.
    pub fn set_health(&self, latest: Health) -> bool {
        self.was_ready.fetch_or(latest == Health::Ready, Ordering::Relaxed);
        self.state.send_if_modified(|(health, since)| {
            if (*health == Health::Ready) != (latest == Health::Ready) {
                *since = Instant::now();
            }
            std::mem::replace(health, latest) != latest
        })
    }

    /// Until when it may be expected back at any moment, given that it is not ready.
    pub fn awaited_until(&self) -> Instant {
        self.state.borrow().1 + if self.was_ready.load(Ordering::Relaxed) { RESTART } else { self.first_wait }
    }

    /// When a connection made at `opened` is to be cut, given that another backend is ready.
    pub fn cut_at(&self, opened: Instant) -> Option<Instant> {
        match *self.state.borrow() {
            (Health::Ready, _) => None,
            (Health::Silent, since) => Some(since),
            (Health::Slow | Health::NotReady, since) => Some(since.max(opened) + DRAIN),
        }
    }
}
