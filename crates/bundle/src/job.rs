//! One run of slow work on the cache, shared by its threads.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread;

use anyhow::{Context, Result, anyhow};

use crate::net::{Downloads, Http};
use crate::progress::Running;
use crate::store::{Lock, Record, Store};
use crate::{Progress, Settings, root};

/// More at once would only share the same link and disk, and take more memory.
const THREADS: usize = 6;

pub struct Job {
    pub store: Store,
    pub settings: Settings,
    pub http: Http,
    pub downloads: Downloads,
    progress: Arc<dyn Progress>,
    root: OnceLock<Result<PathBuf, String>>,
    _writing: Lock,
}

impl Job {
    /// Runs `work` on a thread of its own, which unlike a runtime's blocking pool does not hold up the exit.
    pub async fn run<T: Send + 'static>(
        store: Store,
        settings: Settings,
        progress: Arc<dyn Progress>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, receiver) = futures::channel::oneshot::channel();
        let whole = move || {
            let _writing = store.begin_writing()?;
            let (http, downloads, root) = Default::default();
            let job = Self { store, settings, http, downloads, progress, root, _writing };
            let outcome = work(&job)?;
            // After a failure they stay, so that the next run need not fetch them again.
            job.downloads.discard(&job.store)?;
            Ok(outcome)
        };
        thread::Builder::new().name("bundle".into()).spawn(move || drop(sender.send(whole())))?;
        receiver.await.context("the cache's thread stopped unexpectedly")?
    }

    pub fn task(&self, label: &str, total: Option<u64>) -> Running {
        Running::start(&*self.progress, label, total)
    }

    /// Takes a lock, and says so if that means waiting.
    pub fn lock(&self, name: &str, subject: &str) -> Result<Lock> {
        if let Some(lock) = self.store.try_lock(name)? {
            return Ok(lock);
        }
        let _waiting = self.task(&format!("waiting for another keelyard to finish {subject}"), None);
        self.store.lock(name)
    }

    /// The record under `key`, made unless it is complete or another process makes it first.
    pub fn record(&self, key: &str, subject: &str, make: impl FnOnce() -> Result<Record>) -> Result<Record> {
        let _lock = self.lock(key, subject)?;
        if let Some(record) = self.store.complete(key) {
            return Ok(record);
        }
        let record = make()?;
        self.store.save(key, &record)?;
        Ok(record)
    }

    /// The node root. It is tried once, however many threads ask.
    pub fn root(&self) -> Result<PathBuf> {
        let outcome = self.root.get_or_init(|| root::ensure(self).map_err(|error| format!("{error:#}")));
        outcome.clone().map_err(|message| anyhow!(message))
    }
}

/// Works through `items` on several threads. After a failure no further item starts.
pub fn in_parallel<T: Sync>(items: &[T], work: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    let (queue, failure) = (Mutex::new(items.iter()), OnceLock::new());
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next().filter(|_| failure.get().is_none());
    thread::scope(|scope| {
        for _ in 0..items.len().min(THREADS) {
            scope.spawn(|| {
                while let Some(item) = next() {
                    if let Err(error) = work(item) {
                        failure.get_or_init(|| error);
                    }
                }
            });
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}
