//! Reports a problem with a flag as an error or a warning, depending on how well the table fits the cluster's version.

use keelyard_spec::{CoreComponent, Finding, Label, Report, Spans};

use super::table::{Fit, FlagTable, RowKind};

pub(super) struct FlagFindings<'r> {
    pub spans: &'r Spans,
    report: &'r mut Report,
    /// The locations of the errors that the report had before these checks.
    earlier_errors: Vec<Label>,
}

impl<'r> FlagFindings<'r> {
    pub fn new(spans: &'r Spans, report: &'r mut Report) -> Self {
        let earlier_errors = report.errors().filter_map(|error| error.labels.first().cloned()).collect();
        Self { spans, report, earlier_errors }
    }

    pub fn is_full(&self) -> bool {
        self.report.is_full()
    }

    /// Whether the spec's reader has refused this field.
    pub fn has_error_at(&self, field: &str) -> bool {
        if self.earlier_errors.is_empty() || self.spans.get(field).is_none() {
            return false;
        }
        let mut scratch = Report::new();
        let labels = &scratch.error("").field(self.spans, field, "").labels;
        labels.first().is_some_and(|label| self.earlier_errors.contains(label))
    }

    /// A flag's path in the spec, where its name may have been written with dashes before it.
    pub fn flag_field(&self, program: CoreComponent, name: &str) -> String {
        let field = |dashes: &str| format!("kubernetes.extraArgs.{}.{dashes}{name}", program.key());
        ["--", "-"].into_iter().map(field).find(|field| self.spans.get(field).is_some()).unwrap_or_else(|| field(""))
    }

    pub fn warn(&mut self, field: &str, message: String) -> &mut Finding {
        self.report.warning(message).field(self.spans, field, "")
    }

    pub fn error(&mut self, field: &str, message: String) -> &mut Finding {
        self.report.error(message).field(self.spans, field, "")
    }

    /// Reports an error, or only a warning if the table is of another minor version.
    pub fn refuse(&mut self, table: &FlagTable, field: &str, message: String) -> &mut Finding {
        if table.fit() == Fit::OtherMinor {
            self.warn_as_uncertain(table, field, message)
        } else {
            self.error(field, message)
        }
    }

    fn warn_as_uncertain(&mut self, table: &FlagTable, field: &str, message: String) -> &mut Finding {
        let wanted = table.wanted;
        let known = table.version;
        self.warn(field, format!("{message}; {wanted} may differ, since keelyard's nearest table is of {known}"))
    }

    /// Reports a name that the table lacks, with the likeliest cause as its fix.
    pub fn unknown(&mut self, table: &FlagTable, field: &str, message: String, unknown: UnknownName) {
        let UnknownName { kind, name, known, fallback_fix, may_come_with_a_patch } = unknown;
        let minors = table.minors_with(kind, name);
        let current = table.version.minor;
        let fix = if let Some(last) = minors.iter().filter(|minor| **minor < current).max() {
            Some(format!("Kubernetes 1.{} removed it; take it out of the spec", last + 1))
        } else {
            misspelling_of(name, known).map(|meant| format!("did you mean `{meant}`?"))
        };
        let may_exist = fix.is_none() && may_come_with_a_patch && table.fit() == Fit::OlderPatch;
        let added = minors.iter().filter(|minor| **minor > current).min();
        let fix = fix.or(added.map(|first| format!("it is new in Kubernetes 1.{first}; set it once you run that")));
        let finding =
            if may_exist { self.warn_as_uncertain(table, field, message) } else { self.refuse(table, field, message) };
        finding.fix(fix.unwrap_or(fallback_fix));
    }
}

pub(super) struct UnknownName<'a> {
    pub kind: RowKind,
    pub name: &'a str,
    /// The names of the same kind that the table has.
    pub known: &'a [&'static str],
    /// The fix if the name is neither misspelt nor known to another version.
    pub fallback_fix: String,
    /// Patch releases of Kubernetes may add feature gates, and those of etcd may add flags.
    pub may_come_with_a_patch: bool,
}

/// This is stricter than the spec's own suggestions, because many flags begin alike and mean different things.
pub(super) fn misspelling_of(text: &str, names: &[&'static str]) -> Option<&'static str> {
    let max_edits = (text.len() / 6).clamp(1, 3);
    let similar = names.iter().filter(|name| name.len().abs_diff(text.len()) <= max_edits);
    let distance = |name: &str| strsim::osa_distance(&text.to_lowercase(), &name.to_lowercase());
    let (edits, nearest) = similar.map(|name| (distance(name), *name)).min()?;
    (edits <= max_edits).then_some(nearest)
}
