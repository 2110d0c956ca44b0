//! Takes the secret values that this process has seen out of free text.
//!
//! An API server's error, a container's log and kubelet's journal can all quote a value, and they reach the user by
//! many ways. So each value is remembered here, and the text is redacted where it leaves the program.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};

/// The text that replaces a secret value.
pub const HIDDEN: &str = "(hidden)";
/// Anything shorter would match a message's own words.
const MIN_LENGTH: usize = 4;
/// A message may cut a value short. This much of its beginning is enough to recognise it.
const MIN_PREFIX_LENGTH: usize = 12;

#[derive(Default)]
struct Redactor(BTreeSet<String>);

static REDACTOR: Mutex<Redactor> = Mutex::new(Redactor(BTreeSet::new()));

fn global_redactor() -> MutexGuard<'static, Redactor> {
    REDACTOR.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The text without any secret value that has been read so far.
pub fn redact(text: &str) -> String {
    global_redactor().redact(text)
}

/// Registers a value from a variable or a file.
pub(crate) fn remember_value(value: &str) {
    global_redactor().add_value(value);
}

/// Registers a field that a chart has derived from such a value. Its lines are not registered one by one, since they
/// may not be secret.
pub(crate) fn remember_field(text: &str) {
    global_redactor().add(text);
}

impl Redactor {
    fn add_value(&mut self, value: &str) {
        self.add(value);
        if value.len() >= MIN_LENGTH {
            self.add(&BASE64_STANDARD.encode(value));
        }
        for line in value.lines().map(str::trim) {
            if line.len() >= MIN_PREFIX_LENGTH {
                self.add(line);
            }
        }
    }

    fn add(&mut self, text: &str) {
        let text = text.trim();
        if text.len() >= MIN_LENGTH {
            let quoted = serde_json::Value::from(text).to_string();
            self.0.extend([text.to_owned(), quoted[1..quoted.len() - 1].to_owned()]);
        }
    }

    fn redact(&self, text: &str) -> String {
        let mut found: Vec<(usize, usize)> = Vec::new();
        for secret in &self.0 {
            let prefix = &secret[..secret.ceil_char_boundary(MIN_PREFIX_LENGTH.min(secret.len()))];
            for (start, _) in text.match_indices(prefix) {
                let common = text[start..].chars().zip(secret.chars()).take_while(|(a, b)| a == b);
                found.push((start, start + common.map(|(character, _)| character.len_utf8()).sum::<usize>()));
            }
        }
        found.sort_unstable();
        let mut redacted = String::new();
        let mut done = 0;
        for (start, end) in found {
            if start >= done {
                redacted.extend([&text[done..start], HIDDEN]);
            }
            done = done.max(end);
        }
        redacted + &text[done..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_found_when_it_is_quoted_encoded_or_cut_short() {
        let mut redactor = Redactor::default();
        for value in ["hun\"ter2", "ter2-and-more", "a", "première ligne de la clé\nsecond line of the key\n"] {
            redactor.add_value(value);
        }
        for (text, expected) in [
            ("a hun\"ter2.", "a (hidden)."),
            (r#"value: "hun\"ter2""#, r#"value: "(hidden)""#),
            ("aHVuInRlcjI=", "(hidden)"),
            ("hun\"ter2-and-more!", "(hidden)!"),
            ("`première ligne d...`", "`(hidden)...`"),
            ("log: second line of the key", "log: (hidden)"),
            ("a second line", "a second line"),
        ] {
            assert_eq!(redactor.redact(text), expected);
        }
    }
}
