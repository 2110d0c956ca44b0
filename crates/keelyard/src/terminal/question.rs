//! Asks the person at the terminal.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

static IS_GIVEN_UP: AtomicBool = AtomicBool::new(false);

/// Whether there is a person to ask.
pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Makes a question fail, so that its command ends as after any failure, and releases its lock.
pub fn give_up_asking() {
    IS_GIVEN_UP.store(true, Ordering::Relaxed);
}

/// Anything but a yes is a no.
pub(super) fn ask(question: &str) -> Result<bool> {
    super::progress::suspend(|| {
        write!(io::stderr(), "{question} [y/N] ")?;
        let answer = read_answer();
        if !answer.as_ref().is_ok_and(|line| line.ends_with('\n')) {
            writeln!(io::stderr())?;
        }
        let answer = answer?;
        Ok(["y", "yes"].iter().any(|yes| answer.trim().eq_ignore_ascii_case(yes)))
    })
}

/// A read cannot be broken off, so another thread does it.
fn read_answer() -> Result<String> {
    let (tell, told) = mpsc::channel();
    std::thread::spawn(move || {
        let mut line = String::new();
        tell.send(io::stdin().read_line(&mut line).map(|_| line))
    });
    loop {
        match told.recv_timeout(Duration::from_millis(50)) {
            Err(RecvTimeoutError::Timeout) => ensure!(!IS_GIVEN_UP.load(Ordering::Relaxed), "there was no answer"),
            read => return read?.context("cannot read the answer"),
        }
    }
}
