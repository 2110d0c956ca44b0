//! Splits a long test into chapters, so that one failure does not hide the rest.
//!
//! A cluster takes too long to create for each check to have its own. So one test runs many checks on it, each as a
//! chapter. A step that all later ones depend on, such as the first `apply`, belongs outside any chapter.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::Instant;

/// Dropping this fails the test if any chapter has failed.
#[derive(Default)]
pub struct Chapters {
    failed: Mutex<Vec<String>>,
}

impl Chapters {
    /// Runs and reports one chapter, and returns whether it passed.
    pub fn run(&self, title: &str, checks: impl FnOnce()) -> bool {
        let started = Instant::now();
        let passed = catch_unwind(AssertUnwindSafe(checks)).is_ok();
        let result = if passed { "ok" } else { "FAILED" };
        eprintln!("chapter `{title}`: {result} after {:.1?}", started.elapsed());
        if !passed {
            self.failed.lock().unwrap().push(title.to_owned());
        }
        passed
    }
}

impl Drop for Chapters {
    fn drop(&mut self) {
        let failed = self.failed.get_mut().unwrap();
        // A second panic would abort the process before the test has cleaned up.
        if !std::thread::panicking() {
            assert!(failed.is_empty(), "these chapters failed: {}", failed.join(", "));
        }
    }
}
