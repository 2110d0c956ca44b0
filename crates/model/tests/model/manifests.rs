use keelyard_model::manifest::parse;

use crate::{assert_holds, assert_refused, check, workload};

const MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: one}\n";

fn names(bytes: &[u8]) -> Vec<String> {
    let objects = parse("m.yaml", bytes).unwrap();
    objects.iter().map(|object| format!("{object} at {}", object.origin.as_ref().unwrap())).collect()
}

#[test]
fn documents_lists_and_json_are_read_with_their_lines() {
    let list = "apiVersion: v1\nkind: List\nitems:\n- {apiVersion: v1, kind: Namespace, metadata: {name: two}}\n";
    let text = format!("---\n# Source: chart/empty.yaml\n---\n{MAP}---\n{list}---\n");
    assert_eq!(names(text.as_bytes()), ["ConfigMap one at m.yaml:6", "Namespace two at m.yaml:11"]);
    let json = "{\n\t\"apiVersion\": \"v1\",\n\t\"kind\": \"ConfigMap\",\n\t\"metadata\": {\"name\": \"one\"}\n}";
    assert_eq!(names(json.as_bytes()), ["ConfigMap one at m.yaml:4"]);
    assert_eq!(
        names(b"{apiVersion: x.io/v1, kind: AllowList, metadata: {name: a}, items: [1]}"),
        ["AllowList a at m.yaml:1"]
    );
    assert!(names(b"").is_empty());
}

#[test]
fn files_saved_on_windows_are_read() {
    let text = format!("\u{feff}{}", MAP.replace('\n', "\r\n"));
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(names(text.as_bytes()), ["ConfigMap one at m.yaml:3"]);
    assert_eq!(names(&utf16), ["ConfigMap one at m.yaml:3"]);
}

#[test]
fn a_malformed_manifest_is_refused_by_file_and_line() {
    let daemon = |pod, container| workload("DaemonSet", "agent", "", pod, container);
    for (text, place, cause) in [
        (format!("{MAP}data: [1"), "m.yaml:4", "not valid YAML"),
        (format!("{MAP}---\njust words"), "m.yaml:5", "not a Kubernetes object"),
        (format!("{MAP}---\nkind: Pod"), "m.yaml:5", "no apiVersion"),
        ("apiVersion: v1\nkind: Pod\nmetadata: {generateName: a}".to_owned(), "m.yaml:3", "no metadata.name"),
        ("apiVersion: v1\nkind: Namespace\nmetadata: {name: 7}".to_owned(), "m.yaml:3", "not text"),
        ("kind: List\nitems: 3".to_owned(), "m.yaml:2", "not a list"),
        (
            "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization".to_owned(),
            "m.yaml:1",
            "kubectl kustomize",
        ),
        ("apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: a}".to_owned(), "m.yaml:1", "no containers"),
        (daemon("", "ports: [{hostPort: 70000}]"), "m.yaml:7", "hostPort is not a port"),
        (daemon("", "ports: [{containerPort: '80'}]"), "m.yaml:7", "containerPort is not a port"),
        (daemon("", "ports: [{hostPort: 80}, {hostPort: 80}]"), "m.yaml:7", "has already"),
        (daemon("", "ports: [{hostPort: 80, protocol: tcp}]"), "m.yaml:7", "not a protocol"),
        (daemon("hostNetwork: 'true'", ""), "m.yaml:7", "not true or false"),
        (daemon("nodeSelector: {gpu: yes}", ""), "m.yaml:7", "nodeSelector.gpu is not text"),
    ] {
        assert_holds(parse("m.yaml", text.as_bytes()).unwrap_err(), &[place, cause]);
    }
}

#[test]
fn every_malformed_object_is_reported_at_once() {
    assert_eq!(parse("m.yaml", b"kind: Pod\n---\napiVersion: v1\n---\n[]").unwrap_err().errors().count(), 3);
}

#[test]
fn nesting_past_the_limit_is_refused() {
    assert_refused(parse("m.yaml", "[".repeat(100_000).as_bytes()), &["limit"]);
}

#[test]
fn no_message_quotes_a_secret() {
    let secret = |more| format!("{{apiVersion: v1, kind: Secret, stringData: {{key: hunter2}}, {more}}}\n");
    let named = secret("metadata: {name: a}");
    let twice = format!("{named}---\n{}", secret("metadata: {name: a}, type: other"));
    for text in [secret("metadata: {}"), secret("metadata: ["), twice] {
        let report = check("", &text).unwrap_err();
        let shown = format!("{report} {report:?}");
        assert!(shown.contains("extra.yaml:1") && !shown.contains("hunter2"), "{shown}");
    }
    assert!(!format!("{:?}", check("", &named).unwrap()).contains("hunter2"));
}

#[test]
fn an_object_has_one_definition() {
    check("", &format!("{MAP}---\n{MAP}")).unwrap();
    assert_refused(check("", &format!("{MAP}---\n{MAP}data: {{a: b}}")), &["ConfigMap one twice"]);
    let corefile = "{apiVersion: v1, kind: ConfigMap, metadata: {name: coredns, namespace: kube-system}}";
    assert_refused(check("", corefile), &["coredns and extra"]);
}
