//! A plan, for a person to read.

use std::collections::BTreeSet;

use keelyard_engine::{Action, Change, FieldChange, Plan};
use serde_json::Value;

/// Longer values are cut; the JSON form has them whole.
const LONGEST: usize = 160;

pub fn describe(plan: &Plan) -> String {
    if plan.is_empty() {
        return "No changes.".to_owned();
    }
    let tally = |action: Action| {
        let count = plan.changes.iter().filter(|change| change.action == action).count();
        (count > 0).then(|| format!("{count} to {action}"))
    };
    let tallies = [Action::Create, Action::Update, Action::Replace, Action::Delete].map(tally);
    let disturbed: BTreeSet<_> = plan.changes.iter().flat_map(|change| &change.disturbs).map(String::as_str).collect();
    let removes = plan.changes.iter().any(|change| matches!(change.action, Action::Replace | Action::Delete));
    let effect = match disturbed.is_empty() {
        true if removes => String::new(),
        true => " It disturbs no node.".to_owned(),
        false => format!(" It disturbs {}.", Vec::from_iter(disturbed).join(", ")),
    };
    let tallies: Vec<_> = tallies.into_iter().flatten().collect();
    format!("{}\n{}.{effect}", list(&plan.changes), tallies.join(", "))
}

/// A line for each change, and one below it for each of its fields.
pub fn list(changes: &[Change]) -> String {
    let mut text = String::new();
    for Change { action, kind, name, fields, disturbs } in changes {
        text += &format!("{action:7} {kind} {name}");
        if !disturbs.is_empty() {
            text += &format!(" (disturbs {})", disturbs.join(", "));
        }
        text.push('\n');
        text.extend(fields.iter().flat_map(|one| field(*action, one)).map(|line| format!("          {line}\n")));
    }
    text
}

fn field(action: Action, FieldChange { path, from, to }: &FieldChange) -> Vec<String> {
    if action == Action::Create && from.is_null() {
        return vec![format!("{path}: {}", show(to))];
    }
    // Of a long list, what matters is which items go and come.
    if let (Value::Array(old), Value::Array(new)) = (from, to) {
        let only_in = |sign: char, one: &[Value], other: &[Value]| -> Vec<String> {
            one.iter()
                .filter(|item| !other.contains(item))
                .map(|item| format!("{path}: {sign} {}", show(item)))
                .collect()
        };
        let lines = [only_in('-', old, new), only_in('+', new, old)].concat();
        if !lines.is_empty() {
            return lines;
        }
    }
    vec![format!("{path}: {} -> {}", show(from), show(to))]
}

/// As JSON, which keeps it on one line and tells `"1"` from `1`.
fn show(value: &Value) -> String {
    let text = if value.is_null() { "(none)".to_owned() } else { value.to_string() };
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_plan_shows_its_fields_and_whom_it_disturbs() {
        let fields = vec![
            FieldChange::new("flags.v", Value::Null, "2\n"),
            FieldChange::new("names", json!(["a", "b"]), json!(["b", "c"])),
            FieldChange::new("order", json!([1, 2]), json!([2, 1])),
        ];
        let update = Change { fields, disturbs: vec!["control-1".into()], ..Change::new(Action::Update, "pod", "api") };
        let fields = vec![FieldChange::new("mtu", Value::Null, 1500)];
        let plan =
            Plan { changes: vec![Change { fields, ..Change::new(Action::Create, "node", "workers-3") }, update] };
        let expected = r#"create  node workers-3
          mtu: 1500
update  pod api (disturbs control-1)
          flags.v: (none) -> "2\n"
          names: - "a"
          names: + "c"
          order: [1,2] -> [2,1]

1 to create, 1 to update. It disturbs control-1."#;
        assert_eq!(describe(&plan), expected);
    }

    #[test]
    fn a_removal_is_never_called_harmless() {
        let summary = |action| describe(&Plan { changes: vec![Change::new(action, "node", "a")] });
        assert!(summary(Action::Create).ends_with("It disturbs no node."));
        assert!(summary(Action::Delete).ends_with("1 to delete."));
    }

    #[test]
    fn a_long_value_is_cut_between_characters() {
        assert_eq!(show(&json!("ä".repeat(500))).chars().count(), LONGEST + 3);
    }
}
