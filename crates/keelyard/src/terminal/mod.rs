//! The terminal: results go to standard output, everything else to standard error.

pub mod advice;
mod board;
mod format;
pub mod log;
mod observer;
mod output;
pub mod plan;
mod progress;
mod question;
pub mod screen;
mod table;
pub mod timings;

pub use self::board::running_steps;
pub use self::format::{count, format_time, shell_quote};
pub use self::observer::TerminalObserver;
pub use self::output::{eprint_line, error, print, print_advice, print_diagnostics, print_json, print_line, warning};
pub use self::question::{can_ask, cancel_question};
pub use self::table::Table;
