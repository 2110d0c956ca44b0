//! The steps that are under way, and why they wait.
//!
//! A terminal gets a line for each, redrawn in place. Anything else gets a plain line when a reason changes.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::{LazyLock, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressState, ProgressStyle};
use keelyard_lifecycle::Activity;

use super::{progress, say, timed};

/// A step that ends sooner would only flicker.
const SHOWN_AFTER: Duration = Duration::from_millis(200);
/// Most waits end sooner, and their reasons would be noise.
const REASON_AFTER: Duration = Duration::from_secs(5);
/// The least time between two plain lines about one step.
const PLAIN_INTERVAL: Duration = Duration::from_secs(5);
const MOST_STEPS: usize = 12;
/// A reason takes several rows of the screen, so only the oldest steps show theirs.
const MOST_REASONS: usize = 3;
const LONGEST_LIVE_REASON: usize = 400;

struct Step {
    work: String,
    began: Instant,
    /// Empty if the step has given none.
    reason: String,
    /// The last reason that got a plain line, and when.
    printed: Option<(String, Instant)>,
}

#[derive(Default)]
struct Board {
    /// In the order of their starts.
    steps: BTreeMap<u64, Step>,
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

pub fn show(work: &str, command_started: Instant) -> Line {
    let mut bar = lock(&BAR);
    match progress::bars() {
        Some(bars) if bar.is_none() => {
            let added = bars.add(ProgressBar::no_length().with_style(board_style()));
            added.enable_steady_tick(Duration::from_millis(100));
            *bar = Some(added);
        }
        Some(_) => {}
        None => start_printing_reasons(command_started),
    }
    Line(lock(&BOARD).add(work, Instant::now()))
}

fn board_style() -> ProgressStyle {
    let draw = |_: &ProgressState, out: &mut dyn Write| {
        let _ = out.write_str(&lock(&BOARD).describe(Instant::now()));
    };
    let style = ProgressStyle::with_template("{steps}").unwrap_or_else(|_| ProgressStyle::default_spinner());
    style.with_key("steps", draw)
}

/// A reason falls due by the clock and not by a call, so a thread looks for those that have.
fn start_printing_reasons(command_started: Instant) {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(Duration::from_millis(500));
                let lines = lock(&BOARD).take_plain_lines(Instant::now());
                for line in lines {
                    say(timed(command_started.elapsed(), &line));
                }
            }
        });
    });
}

/// A line for each step that is under way, with its reason.
pub fn awaited() -> Vec<String> {
    lock(&BOARD).awaited(Instant::now())
}

impl Activity for Line {
    fn waiting_for(&self, reason: &str) {
        if let Some(step) = lock(&BOARD).steps.get_mut(&self.0) {
            step.reason = one_line(&keelyard_addons::secrets::redact(reason));
        }
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let mut bar = lock(&BAR);
        lock(&BOARD).steps.remove(&self.0);
        if lock(&BOARD).steps.is_empty()
            && let Some(bar) = bar.take()
        {
            bar.finish_and_clear();
            progress::bars().inspect(|bars| bars.remove(&bar));
        }
    }
}

/// A reason may quote a program's output, which must not steer the terminal.
fn one_line(reason: &str) -> String {
    let words = reason.split(|character: char| character.is_whitespace() || character.is_control());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

fn shortened(reason: &str) -> String {
    match reason.char_indices().nth(LONGEST_LIVE_REASON) {
        Some((end, _)) => format!("{}…", &reason[..end]),
        None => reason.to_owned(),
    }
}

impl Step {
    fn age(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.began)
    }

    fn headline(&self, now: Instant) -> String {
        format!("{} ({:.1} s)", self.work, self.age(now).as_secs_f64())
    }

    fn shows_reason(&self, now: Instant) -> bool {
        !self.reason.is_empty() && self.age(now) >= REASON_AFTER
    }

    fn has_news(&self, now: Instant) -> bool {
        let is_due = |(reason, at): &(String, Instant)| *reason != self.reason && now >= *at + PLAIN_INTERVAL;
        self.shows_reason(now) && self.printed.as_ref().is_none_or(is_due)
    }
}

impl Board {
    fn add(&mut self, work: &str, now: Instant) -> u64 {
        self.begun += 1;
        self.steps.insert(self.begun, Step { work: work.to_owned(), began: now, reason: String::new(), printed: None });
        self.begun
    }

    fn describe(&self, now: Instant) -> String {
        let mut shown = self.steps.values().filter(|step| step.age(now) >= SHOWN_AFTER);
        let mut lines = Vec::new();
        let mut reasons = 0;
        for step in shown.by_ref().take(MOST_STEPS) {
            lines.push(format!("{:9}> {}", "", step.headline(now)));
            if step.shows_reason(now) && reasons < MOST_REASONS {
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
        for step in self.steps.values_mut().filter(|step| step.has_news(now)) {
            lines.push(format!("{}: {}", step.work, step.reason));
            step.printed = Some((step.reason.clone(), now));
        }
        at_most_a_screen(lines)
    }

    fn awaited(&self, now: Instant) -> Vec<String> {
        let mut steps: Vec<_> = self.steps.values().collect();
        steps.sort_by_key(|step| step.reason.is_empty());
        let line = |step: &Step| match step.reason.as_str() {
            "" => step.headline(now),
            reason => format!("{}: {reason}", step.headline(now)),
        };
        at_most_a_screen(steps.into_iter().map(line).collect())
    }
}

fn at_most_a_screen(mut lines: Vec<String>) -> Vec<String> {
    if lines.len() > MOST_STEPS {
        let more = lines.split_off(MOST_STEPS).len();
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
        assert_eq!(board.awaited(after(1)), ["drain (1.0 s): a budget blocks it", "inspect (1.0 s)"]);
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
