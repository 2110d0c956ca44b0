//! Asks the user for confirmation.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

static IS_CANCELLED: AtomicBool = AtomicBool::new(false);

/// Whether there is a terminal to ask on.
pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Creates a pending question fail, so that its command exits as after any error, and releases its lock.
pub fn cancel_question() {
    IS_CANCELLED.store(true, Ordering::Relaxed);
}

/// Returns whether the user answered yes. Any other answer counts as no.
pub(super) fn ask(question: &str) -> Result<bool> {
    super::screen::suspend(|| {
        write!(io::stderr(), "{question} [y/N] ")?;
        let answer = read_answer();
        if !answer.as_ref().is_ok_and(|line| line.ends_with('\n')) {
            writeln!(io::stderr())?;
        }
        let answer = answer?;
        Ok(["y", "yes"].iter().any(|yes| answer.trim().eq_ignore_ascii_case(yes)))
    })
}

/// A read from standard input cannot be cancelled, so it runs on another thread.
fn read_answer() -> Result<String> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let mut line = String::new();
        sender.send(io::stdin().read_line(&mut line).map(|_| line))
    });
    loop {
        match receiver.recv_timeout(Duration::from_millis(50)) {
            Err(RecvTimeoutError::Timeout) => ensure!(!IS_CANCELLED.load(Ordering::Relaxed), "there was no answer"),
            read => return read?.context("cannot read the answer"),
        }
    }
}
