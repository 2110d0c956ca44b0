//! How slow work is reported.

use std::io::{self, Read};

/// Receives the slow tasks, several at once and from any thread. A full cache starts none.
pub trait Progress: Send + Sync {
    /// A task has started. `total` is its size in bytes, if known.
    fn start(&self, label: &str, total: Option<u64>) -> Box<dyn Task>;
}

/// One running task.
pub trait Task: Send + Sync {
    /// `bytes` more are done.
    fn advance(&self, bytes: u64);
    /// Called once, whether the task succeeded or failed.
    fn finish(&self);
}

/// Reports nothing.
pub struct NoProgress;

impl Progress for NoProgress {
    fn start(&self, _: &str, _: Option<u64>) -> Box<dyn Task> {
        Box::new(Self)
    }
}

impl Task for NoProgress {
    fn advance(&self, _: u64) {}
    fn finish(&self) {}
}

/// Finishes its task when dropped.
pub(crate) struct TaskGuard(Box<dyn Task>);

impl TaskGuard {
    pub fn start(progress: &dyn Progress, label: &str, total: Option<u64>) -> Self {
        Self(progress.start(label, total))
    }

    pub fn advance(&self, bytes: u64) {
        self.0.advance(bytes);
    }

    /// A reader that advances the task by what is read.
    pub fn count(&self, inner: impl Read) -> impl Read {
        CountingReader { inner, task: self }
    }
}

impl Drop for TaskGuard {
    fn drop(&mut self) {
        self.0.finish();
    }
}

struct CountingReader<'a, R> {
    inner: R,
    task: &'a TaskGuard,
}

impl<R: Read> Read for CountingReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.task.advance(count as u64);
        Ok(count)
    }
}
