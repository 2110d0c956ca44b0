//! The routes, and the state that all tasks of the proxy share.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::backend::{Backend, BackendHealth};

/// The backends of one listener.
#[derive(Clone, Default)]
pub struct ProxyRoute {
    pub backends: Vec<Arc<Backend>>,
    pub preferred: Option<SocketAddr>,
}

impl ProxyRoute {
    pub fn includes(&self, address: SocketAddr) -> bool {
        self.backends.iter().any(|backend| backend.address == address)
    }

    pub fn has_ready(&self) -> bool {
        self.backends.iter().any(|backend| backend.health() == BackendHealth::Ready)
    }

    /// Returns when connections stop being held, or `None` for no limit.
    ///
    /// While a kubelet waits for a response about a mirror pod, it starts and stops no static pod. So on a
    /// control-plane node, holding connections would prolong the outage. On a worker it does no harm.
    pub fn holds_until(&self) -> Option<Instant> {
        let is_own_outage = self.preferred.is_some() && !self.has_ready();
        if !is_own_outage {
            return None;
        }
        self.backends.iter().map(|backend| backend.awaited_until()).max()
    }

    /// Returns the backends to try, best first. `rotation` spreads connections among those of equal health.
    pub fn candidates(&self, rotation: usize, allow_unready: bool) -> Vec<Arc<Backend>> {
        let mut order = vec![BackendHealth::Ready, BackendHealth::Slow];
        if allow_unready {
            order.extend([BackendHealth::NotReady, BackendHealth::Unreachable]);
        }
        let mut candidates = Vec::new();
        for health in order {
            let mut equals: Vec<_> = self.backends.iter().filter(|backend| backend.health() == health).collect();
            let first = rotation.checked_rem(equals.len()).unwrap_or(0);
            equals.rotate_left(first);
            equals.sort_by_key(|backend| Some(backend.address) != self.preferred);
            candidates.extend(equals.into_iter().cloned());
        }
        candidates
    }
}

/// The state that the health checks, the listeners and the connections share.
pub struct SharedState {
    pub started: Instant,
    pub ca_file: watch::Sender<PathBuf>,
    pub routes: watch::Sender<BTreeMap<SocketAddr, ProxyRoute>>,
    /// Signalled whenever a route or the health of a backend changes.
    pub changed: watch::Sender<()>,
    /// Signalled whenever a connection opens or closes, or the configuration changes.
    pub activity: watch::Sender<()>,
    /// Signalled with a listener's address to end the hold on the connections that it has accepted so far.
    pub released: watch::Sender<Option<SocketAddr>>,
    /// How many connections wait for a backend.
    pub held: AtomicUsize,
}

impl SharedState {
    pub fn is_only_backend_and_ready(&self, address: SocketAddr) -> bool {
        let is_it = |backend: &Arc<Backend>| backend.address == address && backend.health() == BackendHealth::Ready;
        self.routes.borrow().values().all(|route| route.backends.iter().all(is_it))
    }

    /// Returns the time between two checks of `backend`. It is shorter while clients may be waiting for it.
    pub fn check_interval(&self, backend: SocketAddr) -> Duration {
        let awaited = self.routes.borrow().values().any(|route| route.includes(backend) && !route.has_ready());
        let is_starting = self.started.elapsed() < Duration::from_secs(60);
        let has_held_connections = self.held.load(Ordering::Relaxed) > 0;
        if awaited && (is_starting || has_held_connections) {
            Duration::from_millis(100)
        } else {
            Duration::from_millis(500)
        }
    }
}
