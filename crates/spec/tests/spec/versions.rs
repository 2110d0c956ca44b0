//! The versions that a spec resolves to, and that a newer keelyard leaves those of an existing cluster alone.

use keelyard_spec::release::{self, CoreImage, Release};
use keelyard_spec::{Arch, BundleSource, CiliumVersion, Parsed, Report, Spec, SpecContext, Version, parse};

use crate::{assert_one_error, context, file, spec};

fn reapply(previous: &Spec, body: &str) -> Result<Parsed, Report> {
    parse(&file(body), &context(), Some(previous))
}

fn with_cilium(kubernetes: &str, more: &str) -> String {
    format!("kubernetes: {{source: upstream, version: {kubernetes}}}\nnetwork: {{cni: cilium, {more}}}")
}

fn parts(version: Version) -> String {
    let release = Release::new(BundleSource::Upstream, version);
    let tags = [CoreImage::Etcd, CoreImage::CoreDns, CoreImage::Pause]
        .map(|part| release.image(part).replace("registry.k8s.io/", ""));
    format!("{} {} {} {}", tags.join(" "), release.containerd, release.runc, release.cni_plugins)
}

/// Add a row for a new minor, and never change one: clusters run these.
#[test]
fn the_components_of_a_released_minor_never_change() {
    let released = [
        (31, "etcd:v3.5.31 coredns/coredns:v1.14.2 pause:3.10.1 2.3.4 1.4.3 1.7.1"),
        (32, "etcd:v3.5.31 coredns/coredns:v1.14.2 pause:3.10.1 2.3.4 1.4.3 1.7.1"),
        (33, "etcd:v3.5.31 coredns/coredns:v1.14.2 pause:3.10.1 2.3.4 1.4.3 1.7.1"),
        (34, "etcd:v3.6.12 coredns/coredns:v1.14.2 pause:3.10.1 2.3.4 1.4.3 1.7.1"),
        (35, "etcd:v3.6.12 coredns/coredns:v1.14.2 pause:3.10.1 2.3.4 1.4.3 1.8.0"),
        (36, "etcd:v3.6.12 coredns/coredns:v1.14.2 pause:3.10.1 2.3.4 1.4.3 1.9.1"),
        (37, "etcd:v3.7.3 coredns/coredns:v1.14.6 pause:3.10.2 2.3.6 1.4.3 1.9.1"),
    ];
    assert_eq!(released.len(), release::known(BundleSource::Upstream).len());
    for (minor, expected) in released {
        assert_eq!(parts(Version::new(1, minor, 0)), expected);
        assert_eq!(parts(release::newest_patch(BundleSource::Upstream, minor).unwrap()), expected);
    }
}

#[test]
fn a_cluster_keeps_its_patch_until_the_spec_names_another() {
    let previous = spec("kubernetes: {source: upstream, version: 1.36.3}");
    let version = |body| reapply(&previous, body).unwrap().spec.kubernetes.version.to_string();
    assert_eq!(version(""), "1.36.3");
    assert_eq!(version("kubernetes: {version: 1.36}"), "1.36.3");
    assert_eq!(version("kubernetes: {version: 1.36.7}"), "1.36.7");
    assert_eq!(version("kubernetes: {version: 1.37}"), "1.37.3");
}

#[test]
fn every_known_minor_has_an_end_of_life_after_that_of_the_one_before() {
    let dates =
        release::known(BundleSource::Upstream).iter().map(|version| release::end_of_life(version.minor).unwrap());
    assert!(dates.is_sorted_by(|earlier, later| earlier < later));
}

#[test]
fn a_local_cluster_on_arm64_takes_the_only_source_that_is_built_for_it() {
    let arm64 = SpecContext { arch: Arch::Arm64, ..context() };
    let kubernetes = parse(&file(""), &arm64, None).unwrap().spec.kubernetes;
    assert_eq!(
        (kubernetes.source, kubernetes.version),
        (BundleSource::Upstream, release::newest(BundleSource::Upstream))
    );
    assert_eq!(spec("").kubernetes.source, BundleSource::Packages);
}

#[test]
fn a_new_cluster_gets_the_newest_cilium_that_fits_its_kubernetes() {
    for (kubernetes, expected) in [("1.31", "1.19"), ("1.32", "1.19"), ("1.33", "1.20"), ("1.37", "1.20")] {
        let parsed = parse(&file(&with_cilium(kubernetes, "")), &context(), None).unwrap();
        assert_eq!(parsed.spec.network.cilium().as_str(), expected);
        assert!(parsed.report.is_empty(), "{}", parsed.report);
    }
    assert_eq!(spec("").network.cilium_version, None);
}

#[test]
fn an_existing_cluster_keeps_its_cilium_and_changes_it_one_minor_at_a_time() {
    let mut previous = spec(&with_cilium("1.36.3", ""));
    previous.network.cilium_version = None;

    let unchanged = reapply(&previous, &with_cilium("1.36.3", "")).unwrap();
    assert_eq!(unchanged.spec, previous);
    assert_eq!(unchanged.spec.network.cilium().release(), Version::new(1, 18, 12));
    let warning = unchanged.report.to_string();
    assert!(warning.contains("1.30 to 1.33") && warning.contains("to 1.19 and apply, then to 1.20"), "{warning}");

    assert_one_error(reapply(&previous, &with_cilium("1.36.3", "ciliumVersion: 1.20")), "`ciliumVersion: 1.19` first");
    let raised = reapply(&previous, &with_cilium("1.36.3", "ciliumVersion: 1.19")).unwrap().spec;
    let upgraded = reapply(&raised, &with_cilium("1.37", "")).unwrap().spec;
    assert_eq!(upgraded.network.cilium(), CiliumVersion::V1_19);
}
