//! The steps that are under way, a line each, redrawn in place.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressState, ProgressStyle};

/// A step that ends sooner would only flicker.
const SHOWN_AFTER: Duration = Duration::from_millis(200);
const MOST_LINES: usize = 12;

#[derive(Default)]
struct Board {
    /// In the order of their starts.
    steps: BTreeMap<u64, (String, Instant)>,
    begun: u64,
}

static BOARD: LazyLock<Mutex<Board>> = LazyLock::new(Mutex::default);
/// Apart from the board, which its thread locks as it draws.
static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps a step on the board.
pub struct Line(u64);

/// `None` where standard error cannot be redrawn.
pub fn show(step: &str) -> Option<Line> {
    let (bars, mut bar) = (super::progress::bars()?, lock(&BAR));
    bar.get_or_insert_with(|| {
        let draw = |_: &ProgressState, out: &mut dyn Write| {
            let _ = out.write_str(&lock(&BOARD).describe(Instant::now()));
        };
        let style = ProgressStyle::with_template("{steps}").unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = bars.add(ProgressBar::no_length().with_style(style.with_key("steps", draw)));
        bar.enable_steady_tick(Duration::from_millis(100));
        bar
    });
    Some(Line(lock(&BOARD).add(step, Instant::now())))
}

impl Drop for Line {
    fn drop(&mut self) {
        let mut bar = lock(&BAR);
        lock(&BOARD).steps.remove(&self.0);
        if lock(&BOARD).steps.is_empty()
            && let Some(bar) = bar.take()
        {
            bar.finish_and_clear();
            super::progress::bars().inspect(|bars| bars.remove(&bar));
        }
    }
}

impl Board {
    fn add(&mut self, step: &str, now: Instant) -> u64 {
        self.begun += 1;
        self.steps.insert(self.begun, (step.to_owned(), now));
        self.begun
    }

    fn describe(&self, now: Instant) -> String {
        let ages = self.steps.values().map(|(step, began)| (step, now.saturating_duration_since(*began)));
        let mut shown = ages.filter(|(_, age)| *age >= SHOWN_AFTER);
        let line = |(step, age): (&String, Duration)| format!("{:9}> {step} ({:.1} s)", "", age.as_secs_f64());
        let mut lines: Vec<_> = shown.by_ref().take(MOST_LINES).map(line).collect();
        match shown.count() {
            0 => {}
            more => lines.push(format!("{:9}  and {more} more", "")),
        }
        lines.join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_cluster_fits_the_screen_and_new_steps_do_not_flicker() {
        let (mut board, start) = (Board::default(), Instant::now());
        let now = start + Duration::from_secs(2);
        board.add("inspect control-1", now);
        assert_eq!(board.describe(now), "");
        for number in 1..=20 {
            board.add(&format!("set up workers-{number}"), start);
        }
        let text = board.describe(now);
        let lines: Vec<_> = text.lines().map(str::trim).collect();
        assert_eq!((lines[0], lines[12], lines.len()), ("> set up workers-1 (2.0 s)", "and 8 more", 13));
    }
}
