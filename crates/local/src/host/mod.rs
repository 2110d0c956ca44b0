//! Access to this machine's files, commands, processes and cgroups. All of these functions block.

pub mod bridge_filter;
pub mod cgroups;
pub mod files;
pub mod inotify;
pub mod lock;
pub mod mounts;
pub mod processes;
pub mod tool;

use std::time::Duration;

use anyhow::{Result, ensure};
use keelyard_poll::Poller;

/// Polls until `condition` is true. `what` completes the sentence "timed out waiting for".
pub fn wait_until(what: &str, seconds: u64, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    let mut poller = Poller::proportional(20, Duration::from_millis(2), Duration::from_millis(100))
        .with_timeout(Duration::from_secs(seconds));
    while !condition()? {
        ensure!(!poller.has_timed_out(), "timed out after {seconds} s waiting for {what}");
        poller.wait_blocking();
    }
    Ok(())
}

/// Runs blocking work on another thread. The work continues if the future is dropped.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Runs `work` on all items at once, and returns the first error after all have finished.
pub fn in_parallel<I: Sync>(items: &[I], work: impl Fn(&I) -> Result<()> + Sync) -> Result<()> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap_or_else(|_| anyhow::bail!("a thread panicked")))
    })
}
