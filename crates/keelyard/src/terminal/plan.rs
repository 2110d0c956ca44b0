//! Formats a plan as text.

use std::collections::{BTreeMap, BTreeSet};

use keelyard_engine::{Action, Change, FieldChange};
use keelyard_lifecycle::{PlanSummary, PlannedChange, RollBatch, StepSummary, abbreviate_list};
use serde_json::Value;

/// Longer values are truncated. The JSON output has them in full.
const MAX_VALUE_CHARS: usize = 160;

/// The changes, the steps that carry them out, their effects on nodes, and a summary line.
pub fn describe(plan: &PlanSummary) -> String {
    if plan.is_empty() {
        return "No changes.".to_owned();
    }
    let parts = [
        list_by_addon(&plan.changes),
        list_steps(&plan.steps),
        list_batches(&plan.batches),
        effects(&plan.steps) + &totals(&plan.changes),
    ];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

/// A line for each change, and one below it for each of its fields.
pub fn list<'a>(changes: impl IntoIterator<Item = &'a Change>) -> String {
    let mut text = String::new();
    for Change { action, kind, name, fields, disrupted_nodes } in changes {
        text += &format!("{action:7} {kind} {name}");
        if !disrupted_nodes.is_empty() {
            text += &format!(" (disrupts {})", disrupted_nodes.join(", "));
        }
        text.push('\n');
        for line in fields.iter().flat_map(|change| field(*action, change)) {
            text += &format!("          {line}\n");
        }
    }
    text
}

/// Groups the changes by add-on. Those that belong to no add-on come first.
fn list_by_addon(changes: &[PlannedChange]) -> String {
    let mut groups: BTreeMap<Option<&str>, Vec<&Change>> = BTreeMap::new();
    for planned in changes {
        groups.entry(planned.addon.as_deref()).or_default().push(&planned.change);
    }
    let group = |(addon, changes)| match addon {
        Some(name) => format!("Add-on {name}:\n{}", list(changes)),
        None => list(changes),
    };
    groups.into_iter().map(group).collect::<Vec<_>>().join("\n")
}

/// A line for each stage.
fn list_steps(steps: &[StepSummary]) -> String {
    if steps.is_empty() {
        return String::new();
    }
    let mut text = "Steps:\n".to_owned();
    let first_forecast = steps.iter().find(|step| step.forecast).map(|step| step.stage);
    for stage in steps.chunk_by(|one, next| one.stage == next.stage) {
        let number = stage[0].stage;
        if first_forecast == Some(number) {
            text += "     keelyard then observes the cluster again, and expects to:\n";
        }
        text += &format!("{number:3}. {}\n", describe_stage(stage));
    }
    text
}

/// A line for each batch, with all its nodes.
fn list_batches(batches: &[RollBatch]) -> String {
    if batches.is_empty() {
        return String::new();
    }
    let mut text = "Batches:\n".to_owned();
    for (RollBatch { pool, nodes }, number) in batches.iter().zip(1..) {
        text += &format!("{number:3}. pool {pool}: {}\n", nodes.join(", "));
    }
    text
}

/// The same step on several nodes is named once.
fn describe_stage(steps: &[StepSummary]) -> String {
    let mut merged: Vec<(&str, Vec<&str>)> = Vec::new();
    for step in steps {
        let nodes = step.nodes.iter().map(String::as_str);
        match merged.iter_mut().find(|(phrase, _)| *phrase == step.phrase) {
            Some((_, known)) => known.extend(nodes),
            None => merged.push((&step.phrase, nodes.collect())),
        }
    }
    // Two steps on one node may read the same, as the two waits for its kubelet do.
    for (_, nodes) in &mut merged {
        nodes.dedup();
    }
    let describe_step =
        |(phrase, nodes): &(&str, Vec<&str>)| format!("{phrase} {}", abbreviate_list(nodes)).trim_end().to_owned();
    merged.iter().map(describe_step).collect::<Vec<_>>().join("; ")
}

/// Names every node that is drained, restarted or wiped, however many there are.
fn effects(steps: &[StepSummary]) -> String {
    let kinds: [(&str, &[&str]); 5] = [
        ("Drained", &["drain"]),
        ("Restarted", &["roll", "restart-kubelet", "stop-control-plane", "set-etcd-data-aside", "power-off"]),
        ("Rebooted", &["reboot"]),
        ("Wiped", &["wipe"]),
        ("Terminated", &["terminate"]),
    ];
    let mut text = String::new();
    for (heading, actions) in kinds {
        let matching = steps.iter().filter(|step| actions.contains(&step.action));
        let nodes: BTreeSet<_> = matching.flat_map(|step| &step.nodes).map(String::as_str).collect();
        if !nodes.is_empty() {
            text += &format!("{heading}: {}\n", Vec::from_iter(nodes).join(", "));
        }
    }
    text
}

fn totals(changes: &[PlannedChange]) -> String {
    let changes = || changes.iter().map(|planned| &planned.change);
    let describe_count = |action: Action| {
        let count = changes().filter(|change| change.action == action).count();
        (count > 0).then(|| format!("{count} to {action}"))
    };
    let actions = [Action::Create, Action::Update, Action::Replace, Action::Delete];
    let counts = actions.into_iter().filter_map(describe_count).collect::<Vec<_>>().join(", ");
    let disrupted: BTreeSet<_> = changes().flat_map(|change| &change.disrupted_nodes).map(String::as_str).collect();
    let removes = changes().any(|change| matches!(change.action, Action::Replace | Action::Delete));
    if !disrupted.is_empty() {
        format!("{counts}. It disrupts {}.", Vec::from_iter(disrupted).join(", "))
    } else if removes {
        format!("{counts}.")
    } else {
        format!("{counts}. It disrupts no node.")
    }
}

fn field(action: Action, FieldChange { path, from, to }: &FieldChange) -> Vec<String> {
    if action == Action::Create && from.is_null() {
        return vec![format!("{path}: {}", show(to))];
    }
    // For a list, show only the items that are removed and added, since the list may be long.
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

/// Formats the value as JSON, which keeps it on one line and distinguishes `"1"` from `1`.
fn show(value: &Value) -> String {
    let text = if value.is_null() { "(none)".to_owned() } else { value.to_string() };
    match text.char_indices().nth(MAX_VALUE_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn plan_of(changes: Vec<Change>) -> PlanSummary {
        PlanSummary { changes: changes.into_iter().map(PlannedChange::from).collect(), ..PlanSummary::default() }
    }

    #[test]
    fn a_plan_groups_objects_by_add_on_and_names_what_its_steps_do_to_nodes() {
        let object = |addon: &str, name| PlannedChange {
            change: Change::new(Action::Create, "Service", name),
            addon: Some(addon.to_owned()),
        };
        let step = |stage, action, phrase: &str, node: &str| StepSummary {
            stage,
            action,
            condition: None,
            phrase: phrase.to_owned(),
            description: format!("{phrase} {node}"),
            nodes: vec![node.to_owned()],
            destructive: matches!(action, "drain" | "wipe"),
            forecast: stage > 1,
        };
        let removal = Change::new(Action::Delete, "Node", "c").into();
        let changes = vec![object("web", "front"), object("db", "sql"), removal, object("web", "back")];
        let steps = vec![
            step(1, "roll", "update kubelet on", "a"),
            step(1, "roll", "update kubelet on", "b"),
            step(2, "drain", "drain", "c"),
            step(2, "wipe", "wipe", "c"),
        ];
        let expected = "delete  Node c

Add-on db:
create  Service sql

Add-on web:
create  Service front
create  Service back

Steps:
  1. update kubelet on a, b
     keelyard then observes the cluster again, and expects to:
  2. drain c; wipe c

Batches:
  1. pool workers: a, b

Drained: c
Restarted: a, b
Wiped: c
3 to create, 1 to delete.";
        let batches = vec![RollBatch { pool: "workers".into(), nodes: vec!["a".into(), "b".into()] }];
        assert_eq!(describe(&PlanSummary { changes, steps, batches }), expected);
    }

    #[test]
    fn a_plan_shows_its_fields_and_the_nodes_that_it_disrupts() {
        let fields = vec![
            FieldChange::new("flags.v", Value::Null, "2\n"),
            FieldChange::new("names", json!(["a", "b"]), json!(["b", "c"])),
            FieldChange::new("order", json!([1, 2]), json!([2, 1])),
        ];
        let update =
            Change { fields, disrupted_nodes: vec!["control-1".into()], ..Change::new(Action::Update, "pod", "api") };
        let fields = vec![FieldChange::new("mtu", Value::Null, 1500)];
        let plan = plan_of(vec![Change { fields, ..Change::new(Action::Create, "node", "workers-3") }, update]);
        let expected = r#"create  node workers-3
          mtu: 1500
update  pod api (disrupts control-1)
          flags.v: (none) -> "2\n"
          names: - "a"
          names: + "c"
          order: [1,2] -> [2,1]

1 to create, 1 to update. It disrupts control-1."#;
        assert_eq!(describe(&plan), expected);
    }

    #[test]
    fn a_removal_is_never_called_harmless() {
        let summary = |action| describe(&plan_of(vec![Change::new(action, "node", "a")]));
        assert!(summary(Action::Create).ends_with("It disrupts no node."));
        assert!(summary(Action::Delete).ends_with("1 to delete."));
    }

    #[test]
    fn a_long_value_is_cut_between_characters() {
        assert_eq!(show(&json!("ä".repeat(500))).chars().count(), MAX_VALUE_CHARS + 3);
    }
}
