use keelyard_spec::{fields, parse};

use crate::{context, file, workers};

/// The advice for the one unknown field in `body`.
#[track_caller]
fn advice(body: &str) -> String {
    let report = parse(&file(body), &context(), None).unwrap_err();
    let unknown: Vec<_> = report.errors().filter(|error| error.message.starts_with("unknown field")).collect();
    assert_eq!(unknown.len(), 1, "{report}");
    unknown[0].fix.clone().unwrap()
}

#[test]
fn a_misspelt_field_is_named() {
    for (body, meant) in [
        ("netwrok: {}", "network"),
        ("addon: []", "addons"),
        ("deletion_protection: true", "deletionProtection"),
        ("network: {servicesCidr: a}", "serviceCIDR"),
        ("provider: {local: {port: []}}", "ports"),
        (workers("taint: a").as_str(), "taints"),
    ] {
        assert_eq!(advice(body), format!("did you mean `{meant}`?"));
    }
}

#[test]
fn the_fix_for_a_misplaced_field_names_its_section() {
    for (body, expected_text) in [
        ("version: 1.34", "under `kubernetes`"),
        ("kubernetes: {podCIDR: a}", "under `network`"),
        ("kubernetes: {kubelet: {v: 2}}", "under `kubernetes.extraArgs`"),
        ("network: {firewall: {enabled: true}}", "at the top level"),
        ("provider: {local: {machineType: a}}", "under `pools[]`"),
        ("addons: [{name: a, helm: {chart: c}, values: {}}]", "under `addons[].helm`"),
        ("addons: [{name: a, helm: {chart: c, cloudPermissions: a}}]", "under `addons[]`"),
        (workers("sizeGB: 50").as_str(), "under `pools[].disk`"),
        (workers("addons: [ingress]").as_str(), "at the top level"),
    ] {
        let advice = advice(body);
        assert!(advice.contains(expected_text), "{body}: {advice}");
    }
}

#[test]
fn the_fix_for_an_unsupported_field_names_no_other_section() {
    for body in [
        "addons: [{name: ingress, version: 3}]",
        "addons: [{name: a, manifest: m, storage: {enabled: true}}]",
        "addons: [{name: a, helm: {chart: c, source: upstream}}]",
        "addons: [{name: a, helm: {chart: c, images: [a]}}]",
        "backups: {credentialsFile: a}",
        "backups: {provider: aws}",
        "firewall: {ports: [80]}",
        "kubernetes: {oidc: {issuer: 'https://a', clientId: b, caFile: c}}",
        "network: {name: a}",
        "provider: {local: {sshConfig: a}}",
        "provider: {local: {network: a}}",
        "storage: {class: a}",
        workers("firewall: {enabled: true}").as_str(),
        workers("ports: [80]").as_str(),
        workers("rollover: a").as_str(),
    ] {
        let advice = advice(body);
        assert!(advice.contains("the fields here are: ") && !advice.contains("belongs"), "{body}: {advice}");
    }
    assert!(advice(&workers("extraArgs: {}")).starts_with("flags cannot be set for one pool"));
    assert!(advice(&workers("version: 1.33")).starts_with("a pool cannot have a Kubernetes version"));
}

#[test]
fn another_tools_field_leads_to_its_equivalent() {
    for (body, expected_text) in [
        ("workers: 3", "`pools`"),
        ("extends: base.yaml", "-f base.yaml -f prod.yaml"),
        ("network: {podSubnet: a}", "`podCIDR`"),
        ("addons: [{name: ingress, enabled: false}]", "`$patch: delete`"),
        (workers("replicas: 3").as_str(), "`count`"),
    ] {
        let advice = advice(body);
        assert!(advice.contains(expected_text), "{body}: {advice}");
    }
}

#[test]
fn the_fix_for_a_pool_or_add_on_field_never_names_a_cluster_wide_setting() {
    let names = fields().iter().filter_map(|field| field.path.rsplit('.').next());
    for name in names.filter(|name| !["pools", "addons"].contains(name)) {
        for (list, item) in [("pools", "{name: a, KEY: b}"), ("addons", "{name: a, helm: {chart: c, KEY: b}}")] {
            let body = format!("{list}: [{}]", item.replace("KEY", name));
            let report = parse(&file(&body), &context(), None).err().unwrap_or_default();
            for fix in report.errors().filter_map(|error| error.fix.as_ref()).filter(|fix| fix.contains(" belongs ")) {
                assert!(fix.contains(&format!("under `{list}[]")), "{body}: {fix}");
            }
        }
    }
}
