//! Formats times, counts and shell arguments for messages.

use std::time::Duration;

use jiff::Timestamp;

/// A line of progress, prefixed with the time since the command started.
pub(super) fn with_elapsed_time(elapsed: Duration, text: &str) -> String {
    format!("{:5.1} s  {text}", elapsed.as_secs_f64())
}

pub fn format_time(time: Timestamp) -> String {
    time.strftime("%F %R UTC").to_string()
}

/// The number with its noun, as in `1 node` and `2 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Quotes an argument if necessary, so that the user can paste it into a shell.
pub fn shell_quote(arg: &str) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "/._-+:@,".contains(character);
    if !arg.is_empty() && arg.chars().all(is_plain) {
        arg.to_owned()
    } else {
        format!("'{}'", arg.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_each_argument_back_as_it_was() {
        for arg in ["/var/lib/a.b", "", "two words", "it's $HOME `id` \\ *", "~"] {
            let script = format!("printf %s {}", shell_quote(arg));
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), arg);
        }
    }
}
