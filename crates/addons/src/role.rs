//! Reads the `helm.sh/hook` annotation, which says whether an object is a hook, and for which events.

use std::fmt;

use keelyard_kube::object::text;
use serde_json::Value;

const EVENTS_ANNOTATION: &str = "helm.sh/hook";

/// A moment at which hooks run. It displays as Helm spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookEvent {
    PreInstall,
    PostInstall,
    PreUpgrade,
    PostUpgrade,
    PreDelete,
    PostDelete,
}

impl HookEvent {
    const ALL: [Self; 6] =
        [Self::PreInstall, Self::PostInstall, Self::PreUpgrade, Self::PostUpgrade, Self::PreDelete, Self::PostDelete];

    fn name(self) -> &'static str {
        match self {
            Self::PreInstall => "pre-install",
            Self::PostInstall => "post-install",
            Self::PreUpgrade => "pre-upgrade",
            Self::PostUpgrade => "post-upgrade",
            Self::PreDelete => "pre-delete",
            Self::PostDelete => "post-delete",
        }
    }

    pub(crate) fn is_delete_event(self) -> bool {
        matches!(self, Self::PreDelete | Self::PostDelete)
    }
}

impl fmt::Display for HookEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// What an object of a chart is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ObjectRole {
    Ordinary,
    /// A hook for these events, of which there is at least one.
    Hook(Vec<HookEvent>),
    /// A hook for tests or rollbacks, which keelyard does not have.
    Unused,
    /// A hook for this event, which Helm does not know either.
    Unknown(String),
}

impl ObjectRole {
    pub(crate) fn of(object: &Value) -> Self {
        let names = annotation_list(object, EVENTS_ANNOTATION);
        let is_named = |name: &str| names.iter().any(|listed| listed == name);
        let events: Vec<_> = HookEvent::ALL.into_iter().filter(|event| is_named(event.name())).collect();
        if !events.is_empty() {
            return Self::Hook(events);
        }
        // Charts from the time of Helm 2 still have this annotation on the files in their `crds` directory.
        if names.is_empty() || is_named("crd-install") {
            return Self::Ordinary;
        }
        let is_unused = |name: &String| name.starts_with("test") || name.ends_with("-rollback");
        names.into_iter().find(|name| !is_unused(name)).map_or(Self::Unused, Self::Unknown)
    }

    pub(crate) fn is_hook(&self) -> bool {
        matches!(self, Self::Hook(_))
    }
}

/// The entries of an annotation that is a list, as Helm reads them.
pub(crate) fn annotation_list(object: &Value, annotation: &str) -> Vec<String> {
    let entries = text(&object["metadata"]["annotations"][annotation]).split(',');
    entries.map(|entry| entry.trim().to_lowercase()).filter(|entry| !entry.is_empty()).collect()
}
