//! Reports errors and warnings about objects, and leaves out the warnings that the user has silenced.

mod locate;

use std::collections::HashMap;
use std::fmt::Display;
use std::hash::Hash;

use keelyard_spec::{IgnoredWarning, ObjectWarning, Report, Spans, Spec};

use self::locate::Locator;
use crate::object::text;
use crate::object_index::AddonObject;
use crate::{IGNORE_WARNINGS_ANNOTATION, Origin};

pub(crate) struct ObjectFindings<'a> {
    pub report: &'a mut Report,
    spec: &'a Spec,
    spans: &'a Spans,
    /// The `ignoreWarnings` entries, by the add-on and by the object's name if the entry gives one.
    ignored: HashMap<(&'a str, Option<&'a str>), Vec<&'a IgnoredWarning>>,
    locator: Locator,
}

impl<'a> ObjectFindings<'a> {
    pub fn new(spec: &'a Spec, spans: &'a Spans, report: &'a mut Report) -> Self {
        let mut ignored: HashMap<_, Vec<_>> = HashMap::new();
        for addon in &spec.addons {
            for entry in &addon.ignore_warnings {
                ignored.entry((addon.name.as_str(), entry.name.as_deref())).or_default().push(entry);
            }
        }
        Self { report, spec, spans, ignored, locator: Locator::default() }
    }

    /// Refuses the field of an object at a JSON pointer.
    pub fn refuse(&mut self, item: &AddonObject, pointer: &str, cause: impl Display, fix: &str) {
        // A report that is full of warnings must still take one error, or an invalid spec would pass.
        if self.report.is_full() && self.report.has_errors() {
            return;
        }
        let origin = self.locator.find(item.object, pointer);
        let finding = self.report.error(format!("{item}: {cause}")).fix(fix);
        if let Some(origin) = origin {
            origin.mark(finding, "");
        }
    }

    /// Warns about the field of an object at a JSON pointer.
    pub fn warn_at(
        &mut self,
        item: &AddonObject,
        warning: ObjectWarning,
        pointer: &str,
        cause: impl Display,
        fix: &str,
    ) {
        if self.wants(item, warning) {
            let origin = self.locator.find(item.object, pointer);
            self.add_warning(item, warning, origin.as_ref(), format!("{item}: {cause}"), fix);
        }
    }

    /// Warns about a whole object. The message is its name, followed by `predicate`.
    pub fn warn(&mut self, item: &AddonObject, warning: ObjectWarning, predicate: impl Display, fix: &str) {
        if self.wants(item, warning) {
            self.add_warning(item, warning, item.object.origin.as_ref(), format!("{item} {predicate}"), fix);
        }
    }

    /// Warns once for all of an add-on's objects that lack the same thing. `describe` returns the predicate and the
    /// fix.
    pub fn warn_once_each<'i, 'o: 'i, Missing: Copy + Eq + Hash>(
        &mut self,
        warning: ObjectWarning,
        cases: impl IntoIterator<Item = (&'i AddonObject<'o>, Missing)>,
        describe: impl Fn(Missing) -> (String, String),
    ) {
        let mut firsts = Vec::new();
        let mut counts: HashMap<_, usize> = HashMap::new();
        for (item, missing) in cases.into_iter().filter(|(item, _)| !self.is_silenced(item, warning)) {
            let count = counts.entry((item.addon, missing)).or_default();
            if *count == 0 {
                firsts.push((item, missing));
            }
            *count += 1;
        }
        for (item, missing) in firsts {
            if self.report.is_full() {
                return;
            }
            let (predicate, fix) = describe(missing);
            match counts[&(item.addon, missing)] {
                1 => self.warn(item, warning, predicate, &fix),
                count => self.warn(item, warning, format!("{predicate}; this holds for {count} of its objects"), &fix),
            }
        }
    }

    fn wants(&self, item: &AddonObject, warning: ObjectWarning) -> bool {
        !self.report.is_full() && !self.is_silenced(item, warning)
    }

    fn is_silenced(&self, item: &AddonObject, warning: ObjectWarning) -> bool {
        let annotation = text(&item.object.value["metadata"]["annotations"][IGNORE_WARNINGS_ANNOTATION]);
        let is_annotated = annotation.split(',').any(|name| name.trim() == warning.as_str());
        let names = [None, Some(item.object.name())];
        let mut entries = names.into_iter().filter_map(|name| self.ignored.get(&(item.addon, name))).flatten();
        is_annotated
            || entries.any(|entry| {
                entry.warning == warning
                    && entry.kind.as_ref().is_none_or(|kind| kind.eq_ignore_ascii_case(item.object.kind()))
                    && entry.namespace.as_ref().is_none_or(|namespace| namespace == item.namespace)
            })
    }

    fn add_warning(
        &mut self,
        item: &AddonObject,
        warning: ObjectWarning,
        origin: Option<&Origin>,
        message: String,
        fix: &str,
    ) {
        let object = item.object;
        let is_plain = object.name().chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
        let name = if is_plain { object.name().to_owned() } else { format!("{:?}", object.name()) };
        let entry = format!("{{warning: {warning}, kind: {}, name: {name}}}", object.kind().escape_debug());
        let finding = self.report.warning(message);
        finding.fix(format!("{fix}\nif it is meant, add `{entry}` to the add-on's `ignoreWarnings`"));
        if let Some(origin) = origin {
            origin.mark(finding, "");
        } else if let Some(index) = self.spec.addons.iter().position(|addon| addon.name == item.addon) {
            finding.field(self.spans, &format!("addons[{index}].name"), "");
        }
    }
}
