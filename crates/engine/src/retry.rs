//! Retries calls that fail transiently, with exponential backoff, until a timeout.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep, timeout};

use crate::{ObservedResource, ProviderError, ResourceProvider};

#[derive(Clone, Copy, Debug)]
pub struct CallLimits {
    /// How many calls to the provider run at once.
    pub concurrency: usize,
    /// The timeout of one creation, update or deletion, including its retries.
    pub timeout: Duration,
    /// The delay before the first retry. It doubles up to `max_backoff`.
    pub initial_backoff: Duration,
    pub max_backoff: Duration,
}

impl Default for CallLimits {
    fn default() -> Self {
        Self {
            concurrency: 8,
            timeout: Duration::from_secs(600),
            initial_backoff: Duration::from_millis(100),
            max_backoff: Duration::from_secs(10),
        }
    }
}

/// Calls [`ResourceProvider::observe`], and retries transient failures.
pub async fn observe<P: ResourceProvider + ?Sized>(
    provider: &P,
    limits: &CallLimits,
) -> Result<Vec<ObservedResource<P::Outputs>>> {
    retrying(limits, || provider.observe()).await
}

/// Makes an idempotent call, and retries transient failures.
pub async fn retrying<T, F: Future<Output = Result<T, ProviderError>>>(
    limits: &CallLimits,
    call: impl Fn() -> F,
) -> Result<T> {
    let mut retry = Retry::new(limits);
    let mut warning = RetryWarning::default();
    loop {
        let delay = match retry.with_timeout(call()).await? {
            Ok(value) => return Ok(value),
            Err(failure) => retry.delay_after(failure)?,
        };
        warning.show_if_due("call the cloud", retry.elapsed(), &retry.last_seen);
        sleep(delay).await;
    }
}

/// Tells the user why something is still being retried: after half a minute, and then every two minutes.
#[derive(Default)]
pub struct RetryWarning {
    last_shown: Option<Instant>,
}

impl RetryWarning {
    const FIRST_AFTER: Duration = Duration::from_secs(30);
    const INTERVAL: Duration = Duration::from_secs(120);

    /// Call this after each failed attempt. `action` follows "still trying to", and `elapsed` counts from the first
    /// attempt.
    pub fn show_if_due(&mut self, action: &str, elapsed: Duration, reason: &str) {
        let was_just_shown = self.last_shown.is_some_and(|shown| shown.elapsed() < Self::INTERVAL);
        if elapsed >= Self::FIRST_AFTER && !was_just_shown {
            self.last_shown = Some(Instant::now());
            tracing::warn!("still trying to {action} after {} s: {reason}", elapsed.as_secs());
        }
    }
}

pub(crate) struct Retry {
    limits: CallLimits,
    started: Instant,
    backoff: Duration,
    pub last_seen: String,
}

impl Retry {
    pub fn new(limits: &CallLimits) -> Self {
        Self {
            limits: *limits,
            started: Instant::now(),
            backoff: limits.initial_backoff,
            last_seen: "no answer".into(),
        }
    }

    /// Fails if `call` has not finished when the timeout expires.
    pub async fn with_timeout<T>(&self, call: impl Future<Output = T>) -> Result<T> {
        timeout(self.remaining(), call).await.map_err(|_| self.timeout_error())
    }

    /// The delay before the next attempt. Fails if the failure is fatal, or if the timeout would expire first.
    pub fn delay_after(&mut self, failure: ProviderError) -> Result<Duration> {
        let mut delay = self.backoff;
        self.backoff = delay.saturating_mul(2).min(self.limits.max_backoff);
        self.last_seen = match failure {
            ProviderError::Fatal(error) => return Err(error),
            ProviderError::NotYet { last_seen } => last_seen,
            ProviderError::Uncertain(error) => format!("{error:#}"),
            ProviderError::Throttled { retry_after, reason } => {
                delay = delay.max(retry_after);
                reason
            }
        };
        if delay < self.remaining() { Ok(delay) } else { Err(self.timeout_error()) }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    fn remaining(&self) -> Duration {
        self.limits.timeout.saturating_sub(self.started.elapsed())
    }

    fn timeout_error(&self) -> anyhow::Error {
        anyhow!("timed out after {:?}; last seen: {}", self.limits.timeout, self.last_seen)
    }
}
