//! The node agent: one process that runs several parts, which share its connection to the API and its metrics page.

mod access;
mod errors;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use futures::future::try_join_all;
use keelyard_kube::Api;
use keelyard_model::ports;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

pub use access::ApiAccess;
pub use errors::{ErrorLog, WatchErrors};

use super::metrics;

/// The address that accepts connections once the agent is ready.
pub const READY_AT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), ports::BUILTIN_READY.port);

/// One job of the agent. All parts share one thread, so work that blocks belongs in `spawn_blocking`.
#[async_trait(?Send)]
pub trait AgentPart: Send + Sync {
    /// Runs until the agent is stopped. An error stops the whole agent, and kubelet or systemd restarts it.
    async fn run(&self, api: &Api) -> Result<()>;

    /// Returns this part's metrics, in Prometheus's text format.
    fn metrics(&self) -> String;

    /// Returns whether the part listens on [`READY_AT`] itself once it is ready. If no part does, the agent is ready at
    /// once.
    fn reports_readiness(&self) -> bool {
        false
    }
}

/// Runs the parts until SIGTERM. They leave the node as it is, so a restart disturbs no pod.
pub async fn run(parts: Vec<Arc<dyn AgentPart>>, access: ApiAccess, metrics_at: Option<SocketAddr>) -> Result<()> {
    ensure!(!parts.is_empty(), "no part of the agent is enabled; see `keelyard-node agent --help`");
    if let Some(address) = metrics_at {
        let parts = parts.clone();
        let served = metrics::serve(address, move || parts.iter().map(|part| part.metrics()).collect());
        // A failure to serve metrics is only logged, because the parts must keep running.
        tokio::spawn(async { served.await.map_err(|error| eprintln!("{error:#}")) });
    }
    // PID 1 of a container ignores SIGTERM unless it handles the signal.
    let mut terminated = signal(SignalKind::terminate())?;
    tokio::select! {
        result = run_parts(&parts, &access) => result,
        _ = terminated.recv() => Ok(()),
    }
}

async fn run_parts(parts: &[Arc<dyn AgentPart>], access: &ApiAccess) -> Result<()> {
    let api = access.connect().await?;
    if !parts.iter().any(|part| part.reports_readiness()) {
        let listener = TcpListener::bind(READY_AT).await.with_context(|| format!("cannot listen on {READY_AT}"))?;
        tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    }
    try_join_all(parts.iter().map(|part| part.run(&api))).await.map(drop)
}
