//! One run of slow work on the cache, shared by its threads.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread;

use anyhow::{Context, Result};

use crate::net::Http;
use crate::progress::{Progress, TaskGuard};
use crate::settings::SourceSettings;
use crate::store::{CacheLock, CacheRecord, Store};
use crate::used_downloads::UsedDownloads;

/// More threads would only share the same link and disk, and take more memory.
const THREADS: usize = 6;

pub struct Job {
    pub store: Store,
    pub settings: SourceSettings,
    pub http: Http,
    pub downloads: UsedDownloads,
    progress: Arc<dyn Progress>,
    /// The result of building the node root, which a job attempts only once.
    pub node_root: OnceLock<Result<PathBuf, String>>,
    _writing: CacheLock,
}

impl Job {
    /// Runs `work` on a thread of its own, which unlike a runtime's blocking pool does not hold up the exit.
    pub async fn run<T: Send + 'static>(
        store: Store,
        settings: SourceSettings,
        progress: Arc<dyn Progress>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, receiver) = futures::channel::oneshot::channel();
        let run_job = move || {
            let _writing = store.begin_writing()?;
            let job = Self {
                store,
                settings,
                http: Http::default(),
                downloads: UsedDownloads::default(),
                progress,
                node_root: OnceLock::new(),
                _writing,
            };
            let result = work(&job)?;
            // After a failure the downloads stay, so that the next run need not fetch them again.
            job.downloads.discard(&job.store)?;
            Ok(result)
        };
        thread::Builder::new().name("bundle".into()).spawn(move || drop(sender.send(run_job())))?;
        receiver.await.context("the cache's thread stopped unexpectedly")?
    }

    pub fn task(&self, label: &str, total: Option<u64>) -> TaskGuard {
        TaskGuard::start(&*self.progress, label, total)
    }

    /// Takes a lock, and reports a task if it has to wait.
    pub fn lock(&self, name: &str, subject: &str) -> Result<CacheLock> {
        if let Some(lock) = self.store.try_lock(name)? {
            return Ok(lock);
        }
        let _waiting = self.task(&format!("waiting for another keelyard to finish {subject}"), None);
        self.store.lock(name)
    }

    /// Returns the record under `key`. It is created with `create`, unless it is complete or another process creates it
    /// first.
    pub fn record(
        &self,
        key: &str,
        subject: &str,
        create: impl FnOnce() -> Result<CacheRecord>,
    ) -> Result<CacheRecord> {
        let _lock = self.lock(key, subject)?;
        if let Some(record) = self.store.complete(key) {
            return Ok(record);
        }
        let record = create()?;
        self.store.save(key, &record)?;
        Ok(record)
    }
}

/// Works through `items` on several threads. After a failure no further item starts.
pub fn in_parallel<T: Sync>(items: &[T], work: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    let queue = Mutex::new(items.iter());
    let first_error = OnceLock::new();
    let next = || {
        let item = queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        if first_error.get().is_some() { None } else { item }
    };
    thread::scope(|scope| {
        for _ in 0..items.len().min(THREADS) {
            scope.spawn(|| {
                while let Some(item) = next() {
                    if let Err(error) = work(item) {
                        first_error.get_or_init(|| error);
                    }
                }
            });
        }
    });
    first_error.into_inner().map_or(Ok(()), Err)
}
