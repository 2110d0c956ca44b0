//! Repeats an attempt until it succeeds.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;

/// Returns the first success, or the last error once `timeout` has passed. `on_retry` gets every earlier error.
///
/// The interval grows with the elapsed time, within `intervals`, so that a quick success is noticed at once.
pub async fn poll_until_ok<T>(
    timeout: Duration,
    intervals: Range<Duration>,
    on_retry: impl Fn(&anyhow::Error),
    mut attempt: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let started = Instant::now();
    loop {
        let error = match attempt().await {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        if started.elapsed() > timeout {
            return Err(error);
        }
        on_retry(&error);
        tokio::time::sleep((started.elapsed() / 100).clamp(intervals.start, intervals.end)).await;
    }
}
