//! Collects the errors and warnings of one add-on while it is read.

use keelyard_model::{Object, UserObjects};
use keelyard_spec::{Finding, Report, Spans, Spec};

use crate::role::ObjectRole;

/// What is wrong with one add-on.
pub(super) struct AddonFindings<'a> {
    pub addon: &'a str,
    /// The add-on's position in the spec.
    pub index: usize,
    pub spans: &'a Spans,
    pub report: Report,
    /// Whether the add-on could not be read, although it has only warnings.
    pub is_left_out: bool,
}

impl<'a> AddonFindings<'a> {
    pub fn new(spec: &'a Spec, index: usize, spans: &'a Spans) -> Self {
        Self { addon: &spec.addons[index].name, index, spans, report: Report::new(), is_left_out: false }
    }

    /// Adds the findings to `report`, and the objects to `all` unless there are errors.
    pub fn finish(self, objects: Option<Vec<Object>>, all: &mut UserObjects, report: &mut Report) {
        let is_usable = !self.report.has_errors() && !self.is_left_out;
        if is_usable && let Some(objects) = objects {
            all.insert(self.addon.to_owned(), objects);
        }
        report.extend(self.report);
    }

    /// Adds an error that points at one of the add-on's fields in the spec.
    pub fn error(&mut self, field: &str, message: impl std::fmt::Display) -> &mut Finding {
        let finding = self.report.error(format!("add-on {}: {message}", self.addon));
        finding.field(self.spans, &format!("addons[{}].{field}", self.index), "")
    }

    pub fn warning(&mut self, field: &str, message: impl std::fmt::Display) -> &mut Finding {
        let finding = self.error(field, message);
        finding.severity = keelyard_spec::Severity::Warning;
        finding
    }

    /// Returns what was read. If reading failed, it reports the errors and returns an empty value.
    pub fn value_or_report<T: Default>(&mut self, read: Result<T, Report>) -> T {
        read.map_err(|errors| self.report.extend(errors)).unwrap_or_default()
    }

    /// keelyard neither tests nor rolls back a release, so the hooks for those are left out.
    pub fn is_installed(&mut self, field: &str, object: &Object) -> bool {
        match ObjectRole::of(&object.value) {
            ObjectRole::Ordinary | ObjectRole::Hook(_) => true,
            ObjectRole::Unused => false,
            ObjectRole::Unknown(event) => {
                self.warning(field, format!("{object} is left out, since Helm has no hook named {event:?}"))
                    .fix("name pre-install, post-install, pre-upgrade, post-upgrade, pre-delete or post-delete");
                false
            }
        }
    }
}
