use keelyard_spec::{Cni, Os, Report, Spec, Version, parse};

use crate::{AWS, CONTROL, GCE, assert_one_error, context, file, spec, workers};

fn reapply(previous: &Spec, body: &str) -> Result<Spec, Report> {
    parse(&file(body), &context(), Some(previous)).map(|parsed| parsed.spec)
}

#[test]
fn what_is_left_out_stays_as_applied() {
    let previous = spec(
        "kubernetes: {version: 1.33.2, source: upstream}\n\
         network: {cni: flannel, podCIDR: 10.1.0.0/16, serviceCIDR: 10.2.0.0/16, nodeCIDR: 10.3.0.0/24}",
    );
    assert_eq!(reapply(&previous, "").unwrap(), previous);
    assert_eq!(reapply(&previous, "kubernetes: {version: 1.33}").unwrap(), previous);
    let upgraded = reapply(&previous, "kubernetes: {version: 1.34}").unwrap();
    assert_eq!((upgraded.kubernetes.version, upgraded.network.cni), (Version::new(1, 34, 13), Cni::Flannel));
}

#[test]
fn only_new_pools_get_new_defaults() {
    let previous = spec(&format!("{AWS}{}", workers("os: ubuntu, machineType: m5.large, disk: {sizeGB: 20}")));
    let now = reapply(&previous, &format!("{AWS}pools: [{CONTROL}, {{name: workers}}, {{name: new}}]")).unwrap();
    assert_eq!(now.pools[1], previous.pools[1]);
    assert_eq!((now.pools[2].os, now.pools[2].machine_type.as_deref()), (Os::Debian, Some("t3.medium")));
    let moved = reapply(&previous, &format!("{AWS}{}", workers("arch: arm64"))).unwrap();
    assert_eq!(moved.pools[1].machine_type.as_deref(), Some("t4g.medium"));
}

#[test]
fn a_pool_made_without_concealment_stays_so_until_it_is_asked_for() {
    let mut previous = spec(&format!("{GCE}{}", workers("metadataConcealment: false")));
    previous.pools[0].metadata_concealment = None;
    let concealed = |workers: &str| {
        let now = reapply(&previous, &format!("{GCE}pools: [{CONTROL}, {workers}, {{name: new}}]")).unwrap();
        Vec::from_iter(now.pools.iter().map(|pool| now.concealed_metadata(pool).is_some()))
    };
    assert_eq!(concealed("{name: workers}"), [false, false, true]);
    assert_eq!(concealed("{name: workers, metadataConcealment: true}"), [false, true, true]);
}

#[test]
fn a_cluster_made_without_policies_enforces_them_only_when_asked() {
    let mut previous = spec("");
    assert!(previous.network.enforces_policies());
    previous.network.policies = None;
    assert_eq!(reapply(&previous, "").unwrap(), previous);
    let switched_on = reapply(&previous, "network: {policies: true}").unwrap();
    assert!(reapply(&switched_on, "").unwrap().network.enforces_policies());
    assert!(!reapply(&switched_on, "network: {policies: false}").unwrap().network.enforces_policies());
}

#[test]
fn another_pod_network_refuses_a_policies_value_that_it_would_ignore() {
    for agreeing in ["cni: flannel", "cni: none, policies: false", "cni: cilium, policies: true"] {
        assert_eq!(spec(&format!("network: {{{agreeing}}}")).network.policies, None);
    }
    for (body, expected_text) in [
        ("network: {cni: flannel, policies: true}", "only in the builtin pod network"),
        ("network: {cni: calico, policies: false}", "calico always enforces"),
    ] {
        let report = assert_one_error(parse(&file(body), &context(), None).map(|parsed| parsed.spec), expected_text);
        assert!(report.to_string().contains("cluster.yaml:2:"), "{report}");
    }
}

#[test]
fn a_version_that_is_no_longer_offered_keeps_working() {
    let mut previous = spec("");
    previous.kubernetes.version = Version::new(1, 30, 9);
    for body in ["", "kubernetes: {version: 1.30}", "kubernetes: {version: 1.30.9}"] {
        assert_eq!(reapply(&previous, body).unwrap(), previous);
    }
}

#[test]
fn impossible_changes_are_refused_at_their_line() {
    let previous = spec("kubernetes: {version: 1.32}\nnetwork: {nodeCIDR: 10.3.0.0/24}");
    for (body, expected_text) in [
        ("network: {podCIDR: 10.1.0.0/16}", "back to 10.244.0.0/16"),
        ("network: {serviceCIDR: 10.1.0.0/16}", "back to 10.96.0.0/12"),
        ("network: {nodeCIDR: 10.1.0.0/16}", "back to 10.3.0.0/24"),
        ("network: {cni: none}", "from builtin to none"),
        ("kubernetes: {source: upstream}", "from packages to upstream"),
        ("kubernetes: {version: 1.31}", "downgrade"),
        ("kubernetes: {version: 1.34.0}", "1.33.4, then 1.34.0"),
        ("provider: hosts\npools: {name: c, role: control-plane, hosts: a}", "from local to hosts"),
        ("pools: {name: workers, role: control-plane}", "role of pool `workers`"),
    ] {
        let report = assert_one_error(reapply(&previous, body), expected_text);
        assert!(report.to_string().contains("cluster.yaml:2:"), "{report}");
    }
}

#[test]
fn a_check_added_later_only_warns_about_a_cluster_that_exists() {
    for exists in [false, true] {
        let mut report = Report::new();
        report.error("a new rule").downgrade_to_warning_if(exists);
        assert_eq!((report.has_errors(), report.warnings().count()), (!exists, usize::from(exists)));
    }
}

#[test]
fn an_extra_file_that_an_earlier_release_applied_is_only_warned_about() {
    let mut applied = crate::spec("kubernetes: {extraFiles: {path: /etc/extra/shadow, from: b}}");
    let text = crate::file("kubernetes: {extraFiles: {path: /etc/shadow, from: b}}");
    assert!(keelyard_spec::parse(&text, &crate::context(), Some(&applied)).is_err());
    applied.kubernetes.extra_files[0].path = "/etc/shadow".into();
    let parsed = keelyard_spec::parse(&text, &crate::context(), Some(&applied)).unwrap();
    assert_eq!(parsed.report.warnings().count(), 1);
}

#[test]
fn storage_is_on_for_new_clusters_only_and_never_on_a_cloud() {
    let mut stored = serde_json::to_value(spec("")).unwrap();
    stored.as_object_mut().unwrap().remove("storage").unwrap();
    let released: Spec = serde_json::from_value(stored).unwrap();
    assert!(!reapply(&released, "").unwrap().storage.enabled);

    let switched_on = reapply(&released, "storage: {enabled: true}").unwrap();
    assert!(reapply(&switched_on, "").unwrap().storage.enabled);

    let on_aws = spec(AWS);
    assert!(!on_aws.storage.enabled);
    assert_one_error(reapply(&on_aws, &format!("{AWS}storage: {{enabled: true}}")), "not offered on aws");
}
