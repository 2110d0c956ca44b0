//! A TCP proxy on every node that forwards to a ready API server, so that no external load balancer is needed.

mod backend;
mod check;
mod config;
mod listener;
mod state;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep};

use self::backend::Backend;
pub(super) use self::check::Readiness;
pub use self::config::{CONFIG_VERSION, Config, Listener};
use self::state::{ProxyRoute, SharedState};
use crate::machine::files::has_etcd_data;

const RELOAD_INTERVAL: Duration = Duration::from_millis(500);

/// Serves the listeners of the [`Config`] in `config_file`, and follows changes to that file.
///
/// SIGUSR1 forwards the connections that the first listener holds, even though no backend is ready. keelyard sends it
/// to a new cluster's nodes, since the Node authorizer admits kubelets before the API server has made its default roles.
///
/// Returns only if the file cannot be used at the start. Later, a bad file is logged and the last good one is used.
pub async fn run(config_file: &Path) -> Result<()> {
    let mut release_requests = signal(SignalKind::user_defined1())?;
    let mut applied = Config::read(config_file)?;
    let first_wait = if has_etcd_data() { backend::REBOOT_WAIT } else { backend::FIRST_START_WAIT };
    let mut proxy = Proxy::new(first_wait);
    proxy.apply(&applied).await?;
    let mut last_error = None;
    loop {
        tokio::select! {
            () = sleep(RELOAD_INTERVAL) => {}
            _ = release_requests.recv() => {
                proxy.shared.released.send_replace(applied.listeners.first().map(|listener| listener.address));
                proxy.shared.changed.send_replace(());
            }
        }
        let outcome = match Config::read(config_file) {
            Ok(config) if config == applied && last_error.is_none() => continue,
            Ok(config) => proxy.apply(&config).await.map(|()| applied = config),
            Err(error) => Err(error),
        };
        let latest = outcome.err().map(|error| format!("{error:#}"));
        match &latest {
            None => eprintln!("applied {}", config_file.display()),
            Some(message) if latest != last_error => eprintln!("{message}"),
            Some(_) => {}
        }
        last_error = latest;
    }
}

struct Proxy {
    shared: Arc<SharedState>,
    /// Routes and connections own the backends, so one that left the file is checked until its last connection ends.
    backends: BTreeMap<SocketAddr, Weak<Backend>>,
    listening: BTreeMap<SocketAddr, AbortHandle>,
    tasks: JoinSet<()>,
    first_wait: Duration,
}

impl Proxy {
    fn new(first_wait: Duration) -> Self {
        let shared = SharedState {
            started: Instant::now(),
            ca_file: watch::Sender::default(),
            routes: watch::Sender::default(),
            changed: watch::Sender::default(),
            activity: watch::Sender::default(),
            released: watch::Sender::default(),
            held: AtomicUsize::new(0),
        };
        Self {
            shared: Arc::new(shared),
            backends: BTreeMap::new(),
            listening: BTreeMap::new(),
            tasks: JoinSet::new(),
            first_wait,
        }
    }

    async fn apply(&mut self, config: &Config) -> Result<()> {
        while self.tasks.try_join_next().is_some() {}
        self.backends.retain(|_, backend| backend.strong_count() > 0);
        self.shared.ca_file.send_replace(config.ca_file.clone());
        let mut routes = BTreeMap::new();
        for listener in &config.listeners {
            let backends = listener.all_backends().into_iter().map(|address| self.backend(address)).collect();
            routes.insert(listener.address, ProxyRoute { backends, preferred: listener.preferred });
        }
        for (_, task) in self.listening.extract_if(.., |address, _| !routes.contains_key(address)) {
            task.abort();
        }
        self.shared.routes.send_replace(routes);
        self.shared.activity.send_replace(());
        self.shared.changed.send_replace(());

        for &Listener { address, .. } in &config.listeners {
            if !self.listening.contains_key(&address) {
                let socket = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
                let task = self.tasks.spawn(listener::serve(socket, address, self.shared.clone()));
                self.listening.insert(address, task);
            }
        }
        Ok(())
    }

    fn backend(&mut self, address: SocketAddr) -> Arc<Backend> {
        if let Some(backend) = self.backends.get(&address).and_then(Weak::upgrade) {
            return backend;
        }
        let backend = Arc::new(Backend::new(address, self.first_wait));
        self.backends.insert(address, Arc::downgrade(&backend));
        self.tasks.spawn(check::keep_checking(Arc::downgrade(&backend), self.shared.clone()));
        backend
    }
}
