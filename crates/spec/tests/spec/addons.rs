use keelyard_spec::{Addon, AddonLocation, RemoteSource, parse};

use crate::{assert_one_error, context, file, spec};

fn addon(fields: &str) -> Addon {
    spec(&format!("addons: [{{name: shop, {fields}}}]")).addons.remove(0)
}

#[track_caller]
fn refused(addons: &str, expected_text: &str) -> String {
    assert_one_error(parse(&file(&format!("addons: {addons}")), &context(), None), expected_text).to_string()
}

#[test]
fn a_chart_is_named_in_any_of_helms_ways() {
    let remote = |helm: &str| addon(&format!("helm: {{{helm}}}")).helm.unwrap().remote();
    let in_registry =
        Some(RemoteSource::Oci { address: "oci://r.test:5000/charts/shop".into(), version: "1.2.0".into() });
    assert_eq!(remote("chart: 'oci://r.test:5000/charts/shop', version: 1.2.0"), in_registry);
    assert_eq!(remote("chart: 'oci://r.test:5000/charts/shop:1.2.0'"), in_registry);
    assert_eq!(remote("repository: 'oci://r.test:5000/charts/', chart: shop, version: 1.2.0"), in_registry);
    assert_eq!(
        remote("repository: 'https://r.test/', chart: shop, version: 1.10"),
        Some(RemoteSource::Chart { repository: "https://r.test".into(), name: "shop".into(), version: "1.10".into() })
    );
    assert_eq!(
        remote("chart: 'https://r.test/a.tgz'"),
        Some(RemoteSource::File { url: "https://r.test/a.tgz".into() })
    );
    assert_eq!(remote("chart: charts/shop"), None);
}

#[test]
fn a_manifest_is_a_path_or_a_url_and_has_a_namespace() {
    let url = "https://cdn.test/project@v1/install.yaml?ref=main";
    let remote = addon(&format!("manifest: '{url}', namespace: gitops"));
    assert_eq!(remote.target_namespace(), Some("gitops"));
    assert_eq!(remote.manifest, Some(AddonLocation::Remote(url.into())));
    assert_eq!(addon("manifest: a.yaml").manifest, Some(AddonLocation::Path("/specs/a.yaml".into())));
    assert_eq!(addon("helm: {chart: c}, namespace: web"), addon("helm: {chart: c, namespace: web}"));
}

#[test]
fn a_wrong_source_gets_one_error() {
    for (fields, expected_text) in [
        ("helm: {chart: myrepo/mini, version: 1.0.0}", "write `repository: URL` and `chart: mini`"),
        ("helm: {repository: 'https://r.test', chart: myrepo/mini}", "write `chart: mini`"),
        ("helm: {repository: myrepo, chart: mini, version: 1.0.0}", "helm repo list"),
        ("helm: {repository: 'https://r.test', chart: mini, version: latest}", "leave `version` out"),
        ("helm: {chart: 'git+ssh://r.test/chart', version: 1.0.0}", "clone a chart that is in Git"),
        ("helm: {chart: 'oci://r.test'}", "no chart in it"),
        ("helm: {chart: 'oci://r.test/a@sha256:00'}", "keelyard.lock pins the digest"),
        ("helm: {chart: 'oci://r.test/a:1.0.0', version: 2.0.0}", "has the tag 1.0.0"),
        ("helm: {chart: c, namespace: a}, namespace: b", "remove one of the two"),
        ("manifest: 'oci://r.test/a', namespace: b", "a chart goes under `helm"),
        ("manifest: a, kustomize: b", "both a manifest and a kustomize directory"),
        ("namespace: b", "a built-in add-on has its own namespace"),
        ("manifest: a, pins: [{source: a, digest: '12'}]", "is not a digest"),
    ] {
        refused(&format!("[{{name: shop, {fields}}}]"), expected_text);
    }
    for fields in ["manifest: 'https://ada:hunter2@r.test/a'", "manifest: 'https://ada:x/hunter2@r.test/a'"] {
        assert!(!refused(&format!("[{{name: shop, {fields}}}]"), "password").contains("hunter2"));
    }
}

#[test]
fn dependencies_must_exist_and_form_no_cycle() {
    let diamond = "addons: [{name: a, dependsOn: [b, c]}, {name: b, dependsOn: d}, {name: c, dependsOn: d}, d]";
    assert_eq!(spec(diamond).addons[1].depends_on, ["d"]);
    refused("[ingress, {name: shop, dependsOn: [ingres]}]", "did you mean `ingress`?");
    refused("[{name: a, dependsOn: a}]", "a -> a");
    refused("[{name: a, dependsOn: b}, {name: b, dependsOn: c}, {name: c, dependsOn: [b]}]", "cycle: b -> c -> b");
}
