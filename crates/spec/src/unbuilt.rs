//! What a spec can describe, but keelyard cannot do yet.

use crate::{Location, ProviderKind, Report, Spans, Spec};

impl ProviderKind {
    /// Whether keelyard can make clusters with this provider.
    pub fn is_built(self) -> bool {
        !self.is_cloud()
    }
}

/// Adds an error for each provider or store in the spec that is not built yet.
pub fn refuse_unbuilt(spec: &Spec, spans: &Spans, report: &mut Report) {
    let provider = spec.provider.kind();
    if !provider.is_built() {
        report
            .error(format!("the provider `{provider}` is not built yet"))
            .field(spans, &format!("provider.{provider}"), "")
            .fix("use `local` or `hosts`; `rehearse`, `explain` and `render` do work with this spec");
    }
    let is_bucket = |location: &Location| !matches!(location, Location::Folder(_));
    if is_bucket(&spec.state) {
        report
            .error(format!("state in a bucket ({}) is not built yet", spec.state))
            .field(spans, "state", "")
            .fix("set `state` or KEELYARD_STATE to a folder");
    }
    if is_bucket(&spec.backups.to) && spans.get("backups.to").is_some() {
        report
            .error(format!("backups to a bucket ({}) are not built yet", spec.backups.to))
            .field(spans, "backups.to", "")
            .fix("set it to a folder on the nodes");
    }
}
