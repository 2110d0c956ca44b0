//! What a spec can describe, but keelyard cannot do yet.

use crate::{ProviderKind, Report, Spans, Spec};

impl ProviderKind {
    /// Whether keelyard can make clusters with this provider.
    pub fn is_built(self) -> bool {
        !self.is_cloud()
    }
}

/// Adds an error if the spec's provider is not built yet.
pub fn refuse_unbuilt(spec: &Spec, spans: &Spans, report: &mut Report) {
    let provider = spec.provider.kind();
    if !provider.is_built() {
        report
            .error(format!("the provider `{provider}` is not built yet"))
            .field(spans, &format!("provider.{provider}"), "")
            .fix("use `local` or `hosts`; `rehearse`, `explain` and `render` do work with this spec");
    }
}
