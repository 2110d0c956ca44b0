//! The board of running steps, which shows what each step is waiting for.
//!
//! On a terminal, each step has a line that is redrawn in place. Elsewhere, a plain line is printed when a step's
//! reason for waiting changes.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::{LazyLock, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressState, ProgressStyle};
use keelyard_lifecycle::Activity;

use super::format::with_elapsed_time;
use super::output::eprint_line;
use super::screen;

/// A step that finishes sooner is not shown, since it would only flicker.
const SHOWN_AFTER: Duration = Duration::from_millis(200);
/// Most waits are shorter than this, and their reasons would be noise.
const REASON_AFTER: Duration = Duration::from_secs(5);
/// The minimum time between two plain lines about one step.
const PLAIN_INTERVAL: Duration = Duration::from_secs(5);
const MAX_STEPS: usize = 12;
/// A reason takes several rows of the screen, so only the oldest steps show theirs.
const MAX_REASONS: usize = 3;
const MAX_LIVE_REASON_CHARS: usize = 400;

struct RunningStep {
    title: String,
    started: Instant,
    /// What the step is waiting for. Empty if it has not reported that.
    reason: String,
    /// The last reason that got a plain line, and when.
    printed: Option<(String, Instant)>,
}

#[derive(Default)]
struct Board {
    /// By id, and so in the order in which they started.
    steps: BTreeMap<u64, RunningStep>,
    last_id: u64,
}

static BOARD: LazyLock<Mutex<Board>> = LazyLock::new(Mutex::default);
/// It has its own lock, because the bar's thread locks the board while it draws.
static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps a step on the board until it is dropped.
pub struct StepHandle(u64);

pub fn show(title: &str, command_started: Instant) -> StepHandle {
    let mut bar = lock(&BAR);
    match screen::bars() {
        Some(bars) if bar.is_none() => {
            let added = bars.add(ProgressBar::no_length().with_style(board_style()));
            added.enable_steady_tick(Duration::from_millis(100));
            *bar = Some(added);
        }
        Some(_) => {}
        None => start_printing_reasons(command_started),
    }
    StepHandle(lock(&BOARD).add(title, Instant::now()))
}

fn board_style() -> ProgressStyle {
    let draw = |_: &ProgressState, out: &mut dyn Write| {
        let _ = out.write_str(&lock(&BOARD).describe(Instant::now()));
    };
    let style = ProgressStyle::with_template("{steps}").unwrap_or_else(|_| ProgressStyle::default_spinner());
    style.with_key("steps", draw)
}

/// A reason becomes due as time passes, without any call, so a thread polls for the due ones.
fn start_printing_reasons(command_started: Instant) {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(Duration::from_millis(500));
                let lines = lock(&BOARD).take_plain_lines(Instant::now());
                for line in lines {
                    eprint_line(with_elapsed_time(command_started.elapsed(), &line));
                }
            }
        });
    });
}

/// A line for each running step, with its reason for waiting.
pub fn running_steps() -> Vec<String> {
    lock(&BOARD).running_steps(Instant::now())
}

impl Activity for StepHandle {
    fn waiting_for(&self, reason: &str) {
        if let Some(step) = lock(&BOARD).steps.get_mut(&self.0) {
            step.reason = one_line(&keelyard_addons::secrets::redact(reason));
        }
    }
}

impl Drop for StepHandle {
    fn drop(&mut self) {
        let mut bar = lock(&BAR);
        lock(&BOARD).steps.remove(&self.0);
        if lock(&BOARD).steps.is_empty()
            && let Some(bar) = bar.take()
        {
            bar.finish_and_clear();
            if let Some(bars) = screen::bars() {
                bars.remove(&bar);
            }
        }
    }
}

/// Removes line breaks and control characters, since a reason may quote a command's output.
fn one_line(reason: &str) -> String {
    let words = reason.split(|character: char| character.is_whitespace() || character.is_control());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

fn shortened(reason: &str) -> String {
    match reason.char_indices().nth(MAX_LIVE_REASON_CHARS) {
        Some((end, _)) => format!("{}…", &reason[..end]),
        None => reason.to_owned(),
    }
}

impl RunningStep {
    fn age(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.started)
    }

    fn headline(&self, now: Instant) -> String {
        format!("{} ({:.1} s)", self.title, self.age(now).as_secs_f64())
    }

    fn shows_reason(&self, now: Instant) -> bool {
        !self.reason.is_empty() && self.age(now) >= REASON_AFTER
    }

    fn is_plain_line_due(&self, now: Instant) -> bool {
        let is_due = |(reason, at): &(String, Instant)| *reason != self.reason && now >= *at + PLAIN_INTERVAL;
        self.shows_reason(now) && self.printed.as_ref().is_none_or(is_due)
    }
}

impl Board {
    fn add(&mut self, title: &str, now: Instant) -> u64 {
        self.last_id += 1;
        self.steps.insert(
            self.last_id,
            RunningStep { title: title.to_owned(), started: now, reason: String::new(), printed: None },
        );
        self.last_id
    }

    fn describe(&self, now: Instant) -> String {
        let mut shown = self.steps.values().filter(|step| step.age(now) >= SHOWN_AFTER);
        let mut lines = Vec::new();
        let mut reasons = 0;
        for step in shown.by_ref().take(MAX_STEPS) {
            lines.push(format!("{:9}> {}", "", step.headline(now)));
            if step.shows_reason(now) && reasons < MAX_REASONS {
                lines.push(format!("{:13}{}", "", shortened(&step.reason)));
                reasons += 1;
            }
        }
        match shown.count() {
            0 => {}
            more => lines.push(format!("{:9}  and {more} more", "")),
        }
        lines.join("\n")
    }

    fn take_plain_lines(&mut self, now: Instant) -> Vec<String> {
        let mut lines = Vec::new();
        for step in self.steps.values_mut().filter(|step| step.is_plain_line_due(now)) {
            lines.push(format!("{}: {}", step.title, step.reason));
            step.printed = Some((step.reason.clone(), now));
        }
        truncate_to_screen(lines)
    }

    fn running_steps(&self, now: Instant) -> Vec<String> {
        let mut steps: Vec<_> = self.steps.values().collect();
        steps.sort_by_key(|step| step.reason.is_empty());
        let line = |step: &RunningStep| match step.reason.as_str() {
            "" => step.headline(now),
            reason => format!("{}: {reason}", step.headline(now)),
        };
        truncate_to_screen(steps.into_iter().map(line).collect())
    }
}

fn truncate_to_screen(mut lines: Vec<String>) -> Vec<String> {
    if lines.len() > MAX_STEPS {
        let more = lines.split_off(MAX_STEPS).len();
        lines.push(format!("and {more} more"));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waiting(board: &mut Board, id: u64, reason: &str) {
        board.steps.get_mut(&id).unwrap().reason = one_line(reason);
    }

    #[test]
    fn a_large_cluster_fits_the_screen_and_new_steps_do_not_flicker() {
        let mut board = Board::default();
        let start = Instant::now();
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

    #[test]
    fn a_reason_is_drawn_once_the_work_has_lasted_but_ctrl_c_always_gives_it() {
        let mut board = Board::default();
        let start = Instant::now();
        let after = |seconds| start + Duration::from_secs(seconds);
        board.add("inspect", start);
        let id = board.add("drain", start);
        waiting(&mut board, id, "a budget\n\x1b blocks it");
        assert!(!board.describe(after(4)).contains("budget"));
        assert_eq!(board.describe(after(5)).lines().last().unwrap().trim(), "a budget blocks it");
        assert_eq!(board.running_steps(after(1)), ["drain (1.0 s): a budget blocks it", "inspect (1.0 s)"]);
    }

    #[test]
    fn a_plain_line_is_printed_for_a_new_reason_but_not_too_often() {
        let mut board = Board::default();
        let start = Instant::now();
        let after = |seconds| start + Duration::from_secs(seconds);
        let id = board.add("wait", start);
        waiting(&mut board, id, "first");
        assert!(board.take_plain_lines(after(4)).is_empty());
        assert_eq!(board.take_plain_lines(after(5)), ["wait: first"]);
        waiting(&mut board, id, "second");
        assert!(board.take_plain_lines(after(6)).is_empty());
        assert_eq!(board.take_plain_lines(after(10)), ["wait: second"]);
        assert!(board.take_plain_lines(after(60)).is_empty());
    }
}
