//! What the libraries log to standard error: their warnings always, and the rest with `-v` and `-vv`.

use std::fmt::{self, Write};
use std::time::Instant;

use anyhow::{Context as _, Result};
use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::output::{eprint_line, warning};

/// `verbosity` is how often `-v` was given.
pub fn start(verbosity: u8) -> Result<()> {
    let level = match verbosity {
        0 => Level::WARN,
        1 => Level::INFO,
        _ => Level::DEBUG,
    };
    let log = Log { level, started: Instant::now(), write: |line| eprint_line(line), warn: |text: &str| warning(text) };
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(log)).context("cannot start the log")
}

struct Log<W, V> {
    level: Level,
    started: Instant,
    write: W,
    warn: V,
}

impl<S: Subscriber, W: Fn(String) + 'static, V: Fn(&str) + 'static> Layer<S> for Log<W, V> {
    /// Other libraries log headers and bodies, which may hold secrets, so only keelyard's own events are enabled.
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        is_own(metadata.target()) && *metadata.level() <= self.level
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(text, " {value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        let text = text.replace(char::is_control, " ");
        if *event.metadata().level() == Level::WARN {
            return (self.warn)(text.trim_start());
        }
        let level = event.metadata().level().as_str().to_lowercase();
        (self.write)(format!("{:7.3} s  {level}:{text}", self.started.elapsed().as_secs_f64()));
    }
}

fn is_own(target: &str) -> bool {
    let name = target.split("::").next().unwrap_or_default();
    name == "keelyard" || name.starts_with("keelyard_")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn logged_at(level: Level) -> Vec<String> {
        let (sender, lines) = std::sync::mpsc::channel();
        let warnings = sender.clone();
        let warn = move |text: &str| warnings.send(format!("warning: {text}")).unwrap();
        let write = move |line: String| sender.send(line.split_once(" s  ").unwrap().1.to_owned()).unwrap();
        let log = Log { level, started: Instant::now(), write, warn };
        tracing::subscriber::with_default(tracing_subscriber::registry().with(log), || {
            tracing::info!(target: "keelyard_lifecycle::remote", nodes = 2, "a\nstep");
            tracing::debug!(target: "keelyard_kube", "a request");
            tracing::warn!(target: "kube_client::client", "a Secret's body");
            tracing::warn!(target: "keelyard_engine::retry", "still trying");
        });
        lines.try_iter().collect()
    }

    #[test]
    fn only_keelyards_own_events_are_logged_a_line_each() {
        assert_eq!(logged_at(Level::WARN), ["warning: still trying"]);
        assert_eq!(logged_at(Level::INFO), ["info: a step nodes=2", "warning: still trying"]);
        assert_eq!(logged_at(Level::DEBUG), ["info: a step nodes=2", "debug: a request", "warning: still trying"]);
    }
}
