//! Handles the requests that start kubelet or wait for it.

use std::time::Duration;

use anyhow::Result;
use keelyard_protocol::request::{self, Handler};

use super::this_node::ThisNode;
use crate::machine::gate::Permit;
use crate::machine::health::{HealthCheck, SystemService};
use crate::machine::{node_lock, systemd, wait};

impl Handler<request::AwaitKubelet> for ThisNode {
    async fn handle(&self, request: request::AwaitKubelet) -> Result<()> {
        wait::until_healthy(SystemService::Kubelet, request.timeout, Duration::ZERO).await
    }
}

impl Handler<request::RestartKubelet> for ThisNode {
    /// Restarts containerd and then kubelet, but only a service that fails its health check.
    async fn handle(&self, _: request::RestartKubelet) -> Result<()> {
        let _lock = node_lock::acquire()?;
        let health = HealthCheck::of(SystemService::Kubelet);
        for service in SystemService::ALL {
            if health.run().await.is_err_and(|unhealthy| unhealthy.service == Some(service)) {
                start(Permit::for_task(), service.unit())?;
            }
        }
        Ok(())
    }
}

fn start(permit: Permit, unit: &str) -> Result<()> {
    // During a boot, `start` joins the job that systemd has queued. A service that hangs needs `restart`.
    let verb = if systemd::is_active(unit) { "restart" } else { "start" };
    systemd::launch(permit, verb, unit)
}
