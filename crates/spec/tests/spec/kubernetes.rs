//! `clusterDomain`, `featureGates`, `mergeListFlags` and the registry `*`.

use keelyard_spec::{Report, Spec, parse};

use crate::{assert_one_error, context, file, spec};

fn after(previous: Option<&Spec>, kubernetes: &str) -> Result<Spec, Report> {
    parse(&file(&format!("kubernetes: {{{kubernetes}}}")), &context(), previous).map(|parsed| parsed.spec)
}

#[test]
fn a_cluster_keeps_the_domain_that_it_was_made_with() {
    let created = after(None, "clusterDomain: Corp.Example.").unwrap();
    assert_eq!(created.kubernetes.default_issuer(), "https://kubernetes.default.svc.corp.example");
    assert_eq!(after(Some(&created), "").unwrap(), created);
    assert_one_error(after(Some(&created), "clusterDomain: cluster.local"), "cannot change from corp.example");
    assert_one_error(after(Some(&spec("")), "clusterDomain: corp.example"), "cannot change from cluster.local");
    for wrong in ["'a {'", ".local", "10.0.0.1"] {
        assert_one_error(after(None, &format!("clusterDomain: {wrong}")), "not a valid domain");
    }
}

#[test]
fn a_feature_gate_is_a_name_and_a_boolean() {
    assert_eq!(after(None, "featureGates: {A: yes}").unwrap().kubernetes.feature_gates.get("A"), Some(&true));
    assert_one_error(after(None, "featureGates: {'A=true,B': true}"), "feature gate's name");
    assert_one_error(after(None, "featureGates: {A: }"), "no value");
    assert_one_error(after(None, "featureGates: {A: maybe}"), "neither true nor false");
}

#[test]
fn list_flags_merge_unless_the_first_release_applied_some() {
    const LIST: &str = "extraArgs: {apiServer: {enable-admission-plugins: AlwaysPullImages}}";
    let merges = |previous, fields: &str| after(previous, fields).unwrap().kubernetes.merge_list_flags;
    let without_lists = spec("");
    let merged = after(None, LIST).unwrap();
    let mut released = merged.clone();
    released.kubernetes.merge_list_flags = None;
    for previous in [None, Some(&without_lists), Some(&merged)] {
        assert_eq!(merges(previous, LIST), Some(true));
    }
    assert_eq!(merges(Some(&released), LIST), None);
    assert_eq!(merges(Some(&released), &format!("{LIST}, mergeListFlags: true")), Some(true));
}

#[test]
fn one_mirror_may_serve_every_registry() {
    let any = after(None, "registries: {'*': {mirror: cache.example, credentialsFile: login}}").unwrap();
    assert_eq!(after(None, "registries: {_default: {mirror: cache.example, credentialsFile: login}}").unwrap(), any);
    assert_one_error(after(None, "registries: {'*': {credentialsFile: login}}"), "no mirror");
    assert_one_error(after(None, "registries: {'*.example': {}}"), "host");
}
