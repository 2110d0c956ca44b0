//! Flags that a component does not have, and values that it cannot parse.

use keelyard_spec::{CoreComponent, quoted};

use super::findings::{UnknownName, misspelling_of};
use super::table::{FlagTable, RowKind};
use super::values::ValueType;
use super::{FlagChecker, UserFlag};
use crate::node_files::overrides::items;

/// A component never starts if one of these flags has a value that its help does not list. It validates the other flags
/// with such a list only in some configurations.
const ALWAYS_VALIDATED: &[&str] = &[
    "admission-control",
    "authorization-mode",
    "disable-admission-plugins",
    "enable-admission-plugins",
    "logging-format",
    "tls-cipher-suites",
    "tls-min-version",
    "topology-manager-policy",
    "topology-manager-scope",
];

pub(super) fn check(checker: &mut FlagChecker) {
    for (name, flag) in checker.user_flags.clone() {
        if checker.findings.is_full() || !is_valid(checker, &name, &flag) {
            checker.user_flags.remove(&name);
        }
    }
}

fn is_valid(checker: &mut FlagChecker, name: &str, flag: &UserFlag) -> bool {
    let Some(value_type) = checker.table.value_type(name) else {
        // If keelyard itself sets the flag, it exists in this version even though the nearest table lacks it.
        let is_set_by_keelyard = checker.default_values(name).is_some();
        if !is_set_by_keelyard {
            unknown_flag(checker, name, flag);
        }
        return is_set_by_keelyard;
    };
    if let Some(value) = flag.values.iter().find(|value| !value_type.accepts(value)) {
        let program = checker.program.name();
        let message = format!("the {program} flag `{name}` takes {}, not {}", value_type.description(), quoted(value));
        checker.refuse(name, message).fix(value_type.fix(value));
        return false;
    }
    let chosen: Vec<&str> = match value_type {
        ValueType::List => items(&flag.values).collect(),
        _ => flag.values.last().map(String::as_str).into_iter().filter(|value| !value.is_empty()).collect(),
    };
    let choices = checker.table.choices(name);
    // A list flag is read as CSV, in which an item may be in quotes.
    let is_unknown = |item: &&&str| !choices.is_empty() && !choices.contains(&item.trim_matches('"'));
    for item in chosen.iter().filter(is_unknown) {
        if !checker.findings.is_full() {
            unknown_choice(checker, name, item, &choices);
        }
    }
    true
}

fn unknown_flag(checker: &mut FlagChecker, name: &str, flag: &UserFlag) {
    let program = checker.program;
    let message = format!("{} {} has no flag {}", program.name(), checker.table.minor_text(), quoted(name));
    let release = checker.spec.release();
    let has_it = |other: &CoreComponent| FlagTable::flags_of(*other, &release).value_type(name).is_some();
    let owners: Vec<_> = CoreComponent::ALL.into_iter().filter(has_it).map(CoreComponent::name).collect();
    let fallback_fix = if owners.is_empty() {
        format!("remove it; `{} --help` lists the flags", program.name())
    } else {
        format!("remove it here; it is a flag of {}", owners.join(" and "))
    };
    let known: Vec<_> = checker.table.names(RowKind::Flag).collect();
    let may_come_with_a_patch = program == CoreComponent::Etcd;
    let unknown = UnknownName { kind: RowKind::Flag, name, known: &known, fallback_fix, may_come_with_a_patch };
    checker.findings.unknown(&checker.table, &flag.field, message, unknown);
}

fn unknown_choice(checker: &mut FlagChecker, name: &str, item: &str, choices: &[&'static str]) {
    let subject = format!("{} {}", checker.program.name(), checker.table.minor_text());
    let (message, fallback_fix) = if name.contains("admission") {
        let fix = "remove it; `kube-apiserver --help` lists the plugins".to_owned();
        (format!("{subject} has no admission plugin {}", quoted(item)), fix)
    } else {
        (format!("{subject} has no value {} for `{name}`", quoted(item)), format!("use one of: {}", choices.join(", ")))
    };
    if ALWAYS_VALIDATED.contains(&name) {
        let field = checker.field(name);
        if choices.contains(&item.trim()) {
            checker.refuse(name, message).fix("write no space around the commas");
        } else {
            let unknown = UnknownName {
                kind: RowKind::Choice,
                name: item,
                known: choices,
                fallback_fix,
                may_come_with_a_patch: false,
            };
            checker.findings.unknown(&checker.table, &field, message, unknown);
        }
    } else {
        let fix = misspelling_of(item, choices).map_or(fallback_fix, |meant| format!("did you mean `{meant}`?"));
        checker.warn(name, message).fix(fix);
    }
}
