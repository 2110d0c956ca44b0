//! Flags that the program does not have, and values that it does not read.

use keelyard_spec::{Program, quoted};

use super::findings::{Unknown, misspelling_of};
use super::table::{Kind, Table};
use super::values::ValueType;
use super::{Checker, Given};
use crate::node_files::overrides::items;

/// The program never starts with a value of these that its help does not list. It reads the other flags with such a list
/// only in some configurations.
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

pub(super) fn check(checker: &mut Checker) {
    for (name, given) in checker.given.clone() {
        if checker.findings.is_full() || !is_readable(checker, &name, &given) {
            checker.given.remove(&name);
        }
    }
}

fn is_readable(checker: &mut Checker, name: &str, given: &Given) -> bool {
    let Some(value_type) = checker.table.value_type(name) else {
        // A flag that keelyard itself gives to a version with no table exists there.
        if checker.own(name).is_none() {
            unknown_flag(checker, name, given);
        }
        return checker.own(name).is_some();
    };
    if let Some(value) = given.values.iter().find(|value| !value_type.accepts(value)) {
        let program = checker.program.name();
        let message = format!("the {program} flag `{name}` takes {}, not {}", value_type.description(), quoted(value));
        checker.refuse(name, message).fix(value_type.fix(value));
        return false;
    }
    let chosen: Vec<&str> = match value_type {
        ValueType::List => items(&given.values).collect(),
        _ => given.values.last().map(String::as_str).into_iter().filter(|value| !value.is_empty()).collect(),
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

fn unknown_flag(checker: &mut Checker, name: &str, given: &Given) {
    let program = checker.program;
    let message = format!("{} {} has no flag {}", program.name(), checker.table.minor_text(), quoted(name));
    let release = checker.spec.release();
    let has_it = |other: &Program| Table::flags_of(*other, &release).value_type(name).is_some();
    let owners: Vec<_> = Program::ALL.into_iter().filter(has_it).map(Program::name).collect();
    let mut otherwise = format!("remove it; `{} --help` lists the flags", program.name());
    if !owners.is_empty() {
        otherwise = format!("remove it here; it is a flag of {}", owners.join(" and "));
    }
    let known: Vec<_> = checker.table.names(Kind::Flag).collect();
    let may_come_with_a_patch = program == Program::Etcd;
    let unknown = Unknown { kind: Kind::Flag, name, known: &known, otherwise, may_come_with_a_patch };
    checker.findings.unknown(&checker.table, &given.field, message, unknown);
}

fn unknown_choice(checker: &mut Checker, name: &str, item: &str, choices: &[&'static str]) {
    let subject = format!("{} {}", checker.program.name(), checker.table.minor_text());
    let (message, otherwise) = if name.contains("admission") {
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
            let unknown =
                Unknown { kind: Kind::Choice, name: item, known: choices, otherwise, may_come_with_a_patch: false };
            checker.findings.unknown(&checker.table, &field, message, unknown);
        }
    } else {
        let fix = misspelling_of(item, choices).map_or(otherwise, |meant| format!("did you mean `{meant}`?"));
        checker.warn(name, message).fix(fix);
    }
}
