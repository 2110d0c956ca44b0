//! Slow work: bars on a terminal, and otherwise one plain line when a task starts.

use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{HumanBytes, MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use keelyard_bundle::{Progress, Silent, Task};

use super::say;

static BARS: LazyLock<Option<MultiProgress>> = LazyLock::new(|| super::is_live().then(MultiProgress::new));

pub(super) fn bars() -> Option<&'static MultiProgress> {
    BARS.as_ref()
}

/// Takes the bars off the screen while `write` runs.
pub(super) fn suspend<T>(write: impl FnOnce() -> T) -> T {
    match &*BARS {
        Some(bars) => bars.suspend(write),
        None => write(),
    }
}

/// Takes the bars off the screen for good.
pub fn clear() {
    if let Some(bars) = &*BARS {
        let _ = bars.clear();
        bars.set_draw_target(ProgressDrawTarget::hidden());
    }
}

pub(super) fn start(label: &str, total: Option<u64>) -> Box<dyn Task> {
    let Some(bars) = &*BARS else {
        match total {
            Some(bytes) => say(format_args!("{label} ({})", HumanBytes(bytes))),
            None => say(label),
        }
        return Silent.start(label, total);
    };
    let (bar, template) = match total {
        Some(bytes) => (ProgressBar::new(bytes), "{spinner} {msg:28} [{bar:20}] {bytes} of {total_bytes}"),
        None => (ProgressBar::no_length(), "{spinner} {msg} ({elapsed})"),
    };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar = bars.add(bar.with_style(style.progress_chars("=> ")).with_message(label.to_owned()));
    bar.enable_steady_tick(Duration::from_millis(120));
    Box::new(Bar(bar))
}

struct Bar(ProgressBar);

impl Task for Bar {
    fn advance(&self, bytes: u64) {
        self.0.inc(bytes);
    }

    fn finish(&self) {
        self.0.finish_and_clear();
    }
}
