//! The warning that a version of Kubernetes is past its end of life.
//!
//! It depends on the date, so it goes to standard error only. A script that reads an exit code or the `warnings` of a
//! JSON result must not begin to fail one morning.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use keelyard_lifecycle::LoadedSpec;
use keelyard_spec::{BundleSource, ProviderKind, Spec, Version, release};

use crate::terminal;

/// For a command that checks a spec, or that reads or changes an existing cluster.
pub fn warn(spec: &Spec) {
    if !is_the_local_default(spec) {
        show(spec);
    }
}

/// For `apply` and `up`. A new cluster always gets the warning, since its source cannot be changed later.
pub fn warn_before_apply(loaded: &LoadedSpec) {
    let spec = loaded.blueprint.spec();
    if loaded.cluster_facts.is_some() { warn(spec) } else { show(spec) }
}

/// The default local cluster has no version to upgrade to, so a warning from every command would only be noise.
fn is_the_local_default(spec: &Spec) -> bool {
    spec.provider.kind() == ProviderKind::Local
        && spec.kubernetes.source == BundleSource::Packages
        && spec.kubernetes.version == release::newest(BundleSource::Packages)
}

fn show(spec: &Spec) {
    let today = Timestamp::now().to_zoned(TimeZone::UTC).date();
    if let Some(text) = warning(spec.kubernetes.source, spec.kubernetes.version, today) {
        terminal::warning(text);
    }
}

/// The version's last day of support, if that is before today.
fn passed_end_of_life(version: Version, today: Date) -> Option<Date> {
    let (year, month, day) = release::end_of_life(version.minor)?;
    Date::new(year, month, day).ok().filter(|last_day| *last_day < today)
}

fn oldest_supported(source: BundleSource, today: Date) -> Option<Version> {
    release::known(source).iter().copied().find(|version| passed_end_of_life(*version, today).is_none())
}

fn warning(source: BundleSource, version: Version, today: Date) -> Option<String> {
    let last_day = passed_end_of_life(version, today)?;
    let advice = match (oldest_supported(source, today), oldest_supported(BundleSource::Upstream, today)) {
        (Some(Version { minor, .. }), _) => {
            format!("set kubernetes.version to 1.{minor} or later; an existing cluster goes one minor at a time")
        }
        (None, Some(_)) => "a new cluster with `kubernetes.source: upstream` gets a supported version".to_owned(),
        (None, None) => "this keelyard knows no supported version, so install a newer one".to_owned(),
    };
    let minor = version.minor;
    Some(format!("Kubernetes 1.{minor} reached its end of life on {last_day} and gets no security fixes; {advice}"))
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    #[test]
    fn the_warning_begins_the_day_after_the_last_and_names_a_way_out() {
        let on = |source, minor, today| warning(source, Version::new(1, minor, 0), today).unwrap_or_default();
        assert_eq!(on(BundleSource::Upstream, 35, date(2027, 2, 28)), "");
        let ended = on(BundleSource::Upstream, 35, date(2027, 3, 1));
        assert!(ended.contains("1.35 reached its end of life on 2027-02-28"), "{ended}");
        assert!(ended.contains("to 1.36 or later"), "{ended}");
        assert!(on(BundleSource::Packages, 33, date(2026, 7, 1)).contains("to 1.34 or later"));
        assert!(on(BundleSource::Packages, 33, date(2026, 12, 1)).contains("`kubernetes.source: upstream`"));
        assert!(on(BundleSource::Upstream, 37, date(2040, 1, 1)).contains("install a newer one"));
    }
}
