//! Access to this machine's files, commands, processes and cgroups. All of these functions block.

pub mod bridge_filter;
pub mod cgroups;
pub mod files;
pub mod inotify;
pub mod lock;
pub mod mounts;
pub mod processes;
pub mod tool;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// Polls until `condition` is true. `what` completes the sentence "timed out waiting for".
pub fn wait_until(what: &str, seconds: u64, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !condition()? {
        ensure!(started.elapsed().as_secs() < seconds, "timed out after {seconds} s waiting for {what}");
        std::thread::sleep((started.elapsed() / 20).clamp(Duration::from_millis(2), Duration::from_millis(100)));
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
