//! The progress of downloads and other slow tasks: bars on a terminal, and elsewhere one plain line when a task starts.

use std::time::Duration;

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use keelyard_bundle::{NoProgress, Progress, Task};

use super::output::eprint_line;
use super::screen;

pub(super) fn start(label: &str, total: Option<u64>) -> Box<dyn Task> {
    let Some(bars) = screen::bars() else {
        match total {
            Some(bytes) => eprint_line(format_args!("{label} ({})", HumanBytes(bytes))),
            None => eprint_line(label),
        }
        return NoProgress.start(label, total);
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
