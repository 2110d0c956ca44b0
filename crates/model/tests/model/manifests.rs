use keelyard_model::manifest::{parse, parse_rendered};
use serde_json::json;

use crate::{assert_contains, assert_refused, check, workload};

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
    let unended = format!("{text}data:\r\n  a: |\r\n    one\r\n    two");
    assert_eq!(parse("m.yaml", unended.as_bytes()).unwrap()[0].value["data"]["a"], "one\ntwo\n");
}

#[test]
fn what_jq_kubectl_and_the_api_server_print_is_read() {
    let map = |name| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
    let stream = format!("{}\n{:#}{}\n", map("a"), map("b"), map("c"));
    assert_eq!(
        names(stream.as_bytes()),
        ["ConfigMap a at m.yaml:1", "ConfigMap b at m.yaml:6", "ConfigMap c at m.yaml:8"]
    );
    assert_contains(
        parse("m.yaml", format!("{stream}{{\"kind\": ]").as_bytes()).unwrap_err(),
        &["m.yaml:9", "not valid"],
    );
    let typed = br#"{"apiVersion": "v1", "kind": "ConfigMapList", "items": [{"metadata": {"name": "a"}}]}"#;
    assert_eq!(parse("m.yaml", typed).unwrap()[0].value, map("a"));
}

#[test]
fn files_that_were_joined_are_read_or_asked_for_their_separator() {
    let other = MAP.replace("one", "two");
    let marked = format!("\u{feff}{MAP}\u{feff}---\n\u{feff}{other}");
    assert_eq!(names(marked.as_bytes()), ["ConfigMap one at m.yaml:3", "ConfigMap two at m.yaml:7"]);
    let joined = format!("{MAP}{other}{MAP}");
    assert_refused(parse("m.yaml", joined.as_bytes()), &["a second object", "`---`"]);
    assert_contains(parse_rendered("m.yaml", joined.as_bytes()).unwrap_err(), &["m.yaml:4"]);
}

#[test]
fn a_key_may_be_repeated_with_the_same_value_and_in_a_chart_with_any() {
    let data = |pairs: &str| format!("{MAP}data: {{{pairs}}}").into_bytes();
    assert_eq!(parse("m.yaml", &data("a: b, a: 'b'")).unwrap()[0].value["data"], json!({"a": "b"}));
    assert_refused(parse("m.yaml", &data("a: b, a: c")), &["`a` is given twice"]);
    let (objects, warnings) = parse_rendered("m.yaml", &data(&"a: b, a: c, ".repeat(1000))).unwrap();
    assert_eq!(objects[0].value["data"], json!({"a": "c"}));
    assert_contains(warnings, &["warning: duplicate key", "the last value counts"]);
}

#[test]
fn a_file_that_is_not_a_manifest_is_identified() {
    for (text, fragments) in [
        ("\n\n<!DOCTYPE html>\n<html lang=\"en\">".to_owned(), "web page"),
        ("404: Not Found".to_owned(), "web server's error"),
        ("PK\x03\x04".to_owned(), "archive"),
        ("resources:\n- a.yaml".to_owned(), "kustomization"),
        (format!("Pulled: registry.test/a:1\nDigest: sha256:0\n---\n{MAP}"), "from Helm"),
        (format!("{{{{- if .Values.on }}}}\n{MAP}{{{{- end }}}}"), "template"),
        (format!("kubectl apply -f - <<EOF\n{MAP}EOF"), "shell command"),
        ("  ---\n  # Source: a.yaml\n  kind: Pod".to_owned(), "must not be indented"),
        (format!("{MAP}```\n"), "Markdown"),
        ("  kind: Pod\n  ---\n  kind: Pod".to_owned(), "must not be indented"),
    ] {
        assert_refused(parse("m.yaml", text.as_bytes()), &[fragments]);
    }
    let script = format!("{MAP}data:\n  a: |\n    ```\n    $ ls\n    {{{{ x }}}}\n");
    assert_eq!(parse("m.yaml", script.as_bytes()).unwrap()[0].value["data"]["a"], "```\n$ ls\n{{ x }}\n");
}

#[test]
fn no_typo_hides_a_workload_from_the_ledger() {
    let good = workload("DaemonSet", "agent", "", "hostNetwork: true", "");
    for (from, to, fragments) in [
        ("hostNetwork", "\u{A0}hostNetwork", "U+00A0"),
        ("hostNetwork", "\u{200B}hostNetwork", "U+200B"),
        ("hostNetwork", "// on the node\n      \"hostNetwork\"", "comment"),
        ("DaemonSet", "Daemonset", "`kind: DaemonSet`"),
        ("DaemonSet", "DaemonSet.", "kind is not"),
        ("apps/v1", "extensions/v1beta1", "`apiVersion: apps/v1`"),
        ("apps/v1", "v1", "`apiVersion: apps/v1`"),
        ("name: agent", "name: '${NAME}'", "metadata.name is not"),
        ("namespace: default", "namespace: “default”", "metadata.namespace is not"),
    ] {
        assert_refused(check("", &good.replace(from, to)), &[fragments]);
    }
    let others = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: 'system:My Role'}}\n---\n\
                  {apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: a}}";
    assert_eq!(names(others.as_bytes()).len(), 2);
}

#[test]
fn a_workload_may_have_thousands_of_ports() {
    let ports: Vec<_> = (40_000..43_000).map(|port| format!("{{hostPort: {port}}}")).collect();
    let report =
        check("", &workload("Deployment", "media", "replicas: 3", "", &format!("ports: [{}]", ports.join(","))));
    assert_refused(report, &["each takes 40000/tcp, 40001/tcp, 40002/tcp, 40003/tcp, 40004/tcp and 2995 more on"]);
}

#[test]
fn a_malformed_manifest_is_refused_by_file_and_line() {
    let daemon = |pod, container| workload("DaemonSet", "agent", "", pod, container);
    for (text, place, cause) in [
        (format!("{MAP}data: [1"), "extra.yaml:4", "not valid YAML"),
        (format!("{MAP}---\njust words"), "extra.yaml:5", "not a Kubernetes object"),
        (format!("{MAP}---\nkind: Pod"), "extra.yaml:5", "no apiVersion"),
        ("apiVersion: v1\nkind: Pod\nmetadata: {generateName: a}".to_owned(), "extra.yaml:3", "no metadata.name"),
        ("apiVersion: v1\nkind: Namespace\nmetadata: {name: 7}".to_owned(), "extra.yaml:3", "not text"),
        ("kind: List\nitems: 3".to_owned(), "extra.yaml:2", "not a list"),
        (
            "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization".to_owned(),
            "extra.yaml:1",
            "as `kustomize`",
        ),
        ("apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: a}".to_owned(), "extra.yaml:1", "no containers"),
        (daemon("", "ports: [{hostPort: 70000}]"), "extra.yaml:7", "hostPort is not a port"),
        (daemon("", "ports: [{containerPort: '80'}]"), "extra.yaml:7", "containerPort is not a port"),
        (daemon("", "ports: [{hostPort: 80}, {hostPort: 80}]"), "extra.yaml:7", "has already"),
        (daemon("", "ports: [{hostPort: 80, protocol: tcp}]"), "extra.yaml:7", "not a protocol"),
        (daemon("hostNetwork: 'true'", ""), "extra.yaml:7", "not true or false"),
        (daemon("", "env: [{name: PORT, value: 80}]"), "extra.yaml:7", "env.0.value is not text"),
        (daemon("", "args: [--port, 80]"), "extra.yaml:7", "args.1 is not text"),
        (format!("{MAP}data:\n  a: b\n  debug: on"), "extra.yaml:6", "data.debug is not text"),
        (
            MAP.replace("one}", "one, annotations: {\n  a: b,\n  prometheus.io/scrape: true}}"),
            "extra.yaml:5",
            "annotations.prometheus.io/scrape is not text",
        ),
        (daemon("nodeSelector: {gpu: yes}", ""), "extra.yaml:7", "nodeSelector.gpu is not text"),
    ] {
        assert_contains(check("", &text).unwrap_err(), &[place, cause]);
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
    // kubectl writes the kind after the data.
    for value in [&b"hunter2\xE9"[..], b"hunter2\x07", b"!hunter2"] {
        let text = [b"data:\n  key: ", value, b"\nkind: Secret\n"].concat();
        let shown = parse("m.yaml", &text).unwrap_err().to_string();
        assert!(shown.contains("m.yaml:2") && !shown.contains("hunter2"), "{shown}");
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
