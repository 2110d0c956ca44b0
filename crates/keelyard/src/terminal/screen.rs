//! The part of the screen that is redrawn in place, if standard error is a terminal.

use std::io::{self, IsTerminal};
use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressDrawTarget};

static BARS: LazyLock<Option<MultiProgress>> = LazyLock::new(|| can_redraw().then(MultiProgress::new));

/// Whether standard error can redraw its lines.
pub(super) fn can_redraw() -> bool {
    io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|name| name != "dumb")
}

pub(super) fn bars() -> Option<&'static MultiProgress> {
    BARS.as_ref()
}

/// Takes the bars off the screen while `write` runs.
pub(super) fn suspend<T>(write: impl FnOnce() -> T) -> T {
    match bars() {
        Some(bars) => bars.suspend(write),
        None => write(),
    }
}

/// Takes the bars off the screen permanently.
pub fn clear() {
    if let Some(bars) = bars() {
        let _ = bars.clear();
        bars.set_draw_target(ProgressDrawTarget::hidden());
    }
}
