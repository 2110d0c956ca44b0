//! Repeating a call for as long as its failure and the deadline allow.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep, timeout};

use crate::{Failure, Observed, Provider};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How many calls to the provider run at once.
    pub concurrency: usize,
    /// How long one creation, update or deletion may take, with all its repeats.
    pub deadline: Duration,
    /// The pause before the first repeat. It doubles up to `longest_pause`.
    pub first_pause: Duration,
    pub longest_pause: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            concurrency: 8,
            deadline: Duration::from_secs(600),
            first_pause: Duration::from_millis(100),
            longest_pause: Duration::from_secs(10),
        }
    }
}

/// [`Provider::observe`], repeated while it fails in a way that may pass.
pub async fn observe<P: Provider + ?Sized>(provider: &P, limits: &Limits) -> Result<Vec<Observed<P::Outputs>>> {
    retrying(limits, || provider.observe()).await
}

/// Repeats a call that is safe to repeat, while it fails in a way that may pass.
pub async fn retrying<T, F: Future<Output = Result<T, Failure>>>(limits: &Limits, call: impl Fn() -> F) -> Result<T> {
    let mut retry = Retry::new(limits);
    loop {
        match retry.in_time(call()).await? {
            Ok(value) => return Ok(value),
            Err(failure) => sleep(retry.pause_after(failure)?).await,
        }
    }
}

pub(crate) struct Retry {
    limits: Limits,
    started: Instant,
    pause: Duration,
    pub last_seen: String,
}

impl Retry {
    pub fn new(limits: &Limits) -> Self {
        Self { limits: *limits, started: Instant::now(), pause: limits.first_pause, last_seen: "no answer".into() }
    }

    /// Gives up on `call` at the deadline.
    pub async fn in_time<T>(&self, call: impl Future<Output = T>) -> Result<T> {
        timeout(self.left(), call).await.map_err(|_| self.overdue())
    }

    /// How long to wait before the next try, if there is to be one.
    pub fn pause_after(&mut self, failure: Failure) -> Result<Duration> {
        let mut pause = self.pause;
        self.pause = pause.saturating_mul(2).min(self.limits.longest_pause);
        self.last_seen = match failure {
            Failure::Fatal(error) => return Err(error),
            Failure::NotYet { last_seen } => last_seen,
            Failure::Uncertain(error) => format!("{error:#}"),
            Failure::Throttled(asked) => {
                pause = pause.max(asked);
                "too many requests".into()
            }
        };
        if pause < self.left() { Ok(pause) } else { Err(self.overdue()) }
    }

    fn left(&self) -> Duration {
        self.limits.deadline.saturating_sub(self.started.elapsed())
    }

    fn overdue(&self) -> anyhow::Error {
        anyhow!("not done within {:?}; last seen: {}", self.limits.deadline, self.last_seen)
    }
}
