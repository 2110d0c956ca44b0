//! Describes a change to a unit by the flags of its command, since the whole line is too long to read.

use std::collections::BTreeMap;

use keelyard_engine::{FieldChange, diff};
use serde_json::json;

use super::run::{changed_lines, redact_secrets};

const COMMAND: &str = "ExecStart=";

/// Returns one field for each flag that differs, and one for all other lines that differ.
pub fn by_flags(old: &str, new: &str) -> Vec<FieldChange> {
    let mut fields = diff(&json!(flags(old)), &json!(flags(new)));
    redact_secrets(&mut fields);
    let other_lines = changed_lines(&without_command(old), &without_command(new));
    if other_lines.from != other_lines.to {
        fields.push(other_lines);
    }
    fields
}

fn without_command(unit: &str) -> String {
    let lines: Vec<_> = unit.lines().filter(|line| !line.starts_with(COMMAND)).collect();
    lines.join("\n")
}

/// The values of a flag that is repeated are joined by spaces.
fn flags(unit: &str) -> BTreeMap<String, String> {
    let command = unit.lines().find_map(|line| line.strip_prefix(COMMAND)).unwrap_or_default();
    let mut flags = BTreeMap::<String, String>::new();
    for argument in arguments(command).iter().filter(|argument| argument.starts_with("--")) {
        let (name, value) = argument.split_once('=').unwrap_or((argument, "true"));
        let values = flags.entry(name.to_owned()).or_default();
        if !values.is_empty() {
            values.push(' ');
        }
        values.push_str(value);
    }
    flags
}

/// Splits a command line as systemd does. An escaped control character stays escaped.
fn arguments(command: &str) -> Vec<String> {
    let mut arguments = Vec::new();
    let mut current = String::new();
    let mut is_quoted = false;
    let mut characters = command.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '"' => is_quoted = !is_quoted,
            ' ' if !is_quoted => arguments.push(std::mem::take(&mut current)),
            '\\' => current.push(characters.next_if(|next| matches!(next, '"' | '\\')).unwrap_or('\\')),
            '$' | '%' => current.push(characters.next_if_eq(&character).unwrap_or(character)),
            _ => current.push(character),
        }
    }
    arguments.push(current);
    arguments
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn unit(flags: &str) -> String {
        format!("[Service]\nExecStartPre=prepare --x=1\nExecStart=/bin/kubelet {flags} $KUBELET_EXTRA_ARGS\n")
    }

    #[test]
    fn each_flag_that_comes_goes_or_changes_is_a_field() {
        let old = unit(r#""--config=/c" "--max-pods=50" "--v=2""#);
        let new = unit(r#""--config=/c" "--feature-gates=A=true" "--max-pods=60""#);
        let expected = [
            FieldChange::new("--feature-gates", Value::Null, "A=true"),
            FieldChange::new("--max-pods", "50", "60"),
            FieldChange::new("--v", "2", Value::Null),
        ];
        assert_eq!(by_flags(&old, &new), expected);
    }

    #[test]
    fn values_are_shown_as_the_user_wrote_them() {
        let found = flags(&unit(r#""--hard=nodefs<5%% \"a\" \\ $$X" "--label=a" "--label=b" --by-hand"#));
        assert_eq!(json!(found), json!({"--hard": r#"nodefs<5% "a" \ $X"#, "--label": "a b", "--by-hand": "true"}));
    }

    #[test]
    fn secrets_are_hidden_and_other_lines_are_still_shown() {
        let new = unit(r#""--password=hunter2""#) + "Nice=1\n";
        let expected = [
            FieldChange::new("--password", Value::Null, "(secret)"),
            FieldChange::new("lines", json!([]), json!(["Nice=1"])),
        ];
        assert_eq!(by_flags(&unit(""), &new), expected);
    }
}
