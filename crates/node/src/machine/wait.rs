//! The common part of all waits on a node: they publish their reason, and fail if the runtime or kubelet crash-loops.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use jiff::Timestamp;
use keelyard_poll::Poller;

use super::crash_loop::UnitRestarts;
use super::health::{HealthCheck, SystemService, Unhealthy};
use super::wait_reason::{self, WaitReason};
use super::{error_line, systemd};

/// A wait that is shorter than this does nothing extra, so that a healthy start pays nothing.
const INITIAL_DELAY: Duration = Duration::from_secs(3);
/// systemd pauses for a second before a restart, so this is often enough to find a program gone.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
const SYSTEMD_POLL_INTERVAL: Duration = Duration::from_secs(1);
const HEALTH_POLL_INTERVAL: Duration = Duration::from_millis(25);

pub struct Wait {
    started: Instant,
    /// The start by the wall clock, which journald uses.
    started_at: Timestamp,
    reason: WaitReason,
    health: HealthCheck,
    next_check: Duration,
    containerd_restarts: UnitRestarts,
    kubelet_restarts: UnitRestarts,
}

impl Wait {
    /// Starts a wait for something that needs this service and its dependencies.
    pub fn depending_on(service: SystemService) -> Self {
        Self {
            started: Instant::now(),
            started_at: Timestamp::now(),
            reason: WaitReason::new(wait_reason::DIRECTORY),
            health: HealthCheck::of(service),
            next_check: INITIAL_DELAY,
            containerd_restarts: UnitRestarts::default(),
            kubelet_restarts: UnitRestarts::default(),
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// Publishes why the wait continues. It fails if a service that the wait depends on is in a crash loop.
    pub async fn still_waiting(&mut self, reason: &str) -> Result<()> {
        if self.elapsed() < self.next_check {
            return Ok(());
        }
        match self.health.run().await {
            Ok(()) => {
                self.reason.publish(reason);
                self.next_check = self.elapsed() + CHECK_INTERVAL;
            }
            Err(unhealthy) => {
                // The unhealthy service is the root cause, so its reason replaces the caller's.
                self.reason.publish(&unhealthy.reason);
                self.fail_on_crash_loop(&unhealthy)?;
                self.next_check = self.elapsed() + SYSTEMD_POLL_INTERVAL;
            }
        }
        Ok(())
    }

    fn fail_on_crash_loop(&mut self, unhealthy: &Unhealthy) -> Result<()> {
        if unhealthy.service != Some(SystemService::Kubelet) {
            // Without a runtime kubelet exits at once, through no fault of its own.
            self.kubelet_restarts = UnitRestarts::default();
        }
        let Some(service) = unhealthy.service else { return Ok(()) };
        let name = service.name();
        let state = systemd::state(service.unit());
        if state.has_failed {
            let line = error_line::most_relevant(&systemd::log(service.unit(), 500))
                .unwrap_or_else(|| unhealthy.reason.clone());
            bail!("{name} has failed, and systemd does not start it again: {line}");
        }
        let now = self.elapsed();
        let restarts = match service {
            SystemService::Containerd => &mut self.containerd_restarts,
            SystemService::Kubelet => &mut self.kubelet_restarts,
        };
        if !restarts.observe(now, state.restarts) {
            return Ok(());
        }
        let log = systemd::log_since(service.unit(), self.started_at);
        if error_line::fatal(&log).is_some_and(|line| error_line::is_dependency_failure(&line)) {
            return Ok(());
        }
        bail!("{name} keeps exiting: {}", error_line::most_relevant(&log).unwrap_or_else(|| unhealthy.reason.clone()))
    }
}

/// Waits until the service has answered without a break for `stable_for`, which may be zero.
pub async fn until_healthy(service: SystemService, timeout: Duration, stable_for: Duration) -> Result<()> {
    let mut wait = Wait::depending_on(service);
    let mut healthy_since = None;
    let mut poller = Poller::every(HEALTH_POLL_INTERVAL).with_timeout(timeout);
    loop {
        match wait.health.run().await {
            Ok(()) if healthy_since.get_or_insert_with(Instant::now).elapsed() >= stable_for => return Ok(()),
            Ok(()) => {}
            Err(unhealthy) if poller.has_timed_out() => {
                let log = unhealthy.service.map(|service| systemd::log_since(service.unit(), wait.started_at));
                let line = log.as_deref().and_then(error_line::most_relevant).map(|line| format!("\n{line}"));
                bail!("after {} s, {}{}", wait.elapsed().as_secs(), unhealthy.reason, line.unwrap_or_default());
            }
            Err(unhealthy) => {
                healthy_since = None;
                wait.still_waiting(&unhealthy.reason).await?;
            }
        }
        poller.wait().await;
    }
}

/// Runs work that has its own timeout and needs running pods. It fails early if the runtime or kubelet crash-loops.
pub async fn during<T>(reason: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let watch = async {
        let mut wait = Wait::depending_on(SystemService::Kubelet);
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            if let Err(error) = wait.still_waiting(reason).await {
                return error;
            }
        }
    };
    tokio::select! {
        result = work => result,
        error = watch => Err(error.context(reason.to_owned())),
    }
}
