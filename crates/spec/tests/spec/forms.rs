use crate::{assert_one_error, read, spec, workers};

const CLEAN: &str = "name: demo\n# café\nkubernetes:\n  version: 1.33.4\n";

#[test]
fn encodings_and_markers_do_not_matter() {
    let windows = format!("\u{FEFF}{}", CLEAN.replace('\n', "\r\n"));
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    for bytes in [
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        utf16(CLEAN, u16::to_le_bytes),
        utf16(CLEAN, u16::to_be_bytes),
        format!("\u{FEFF}{windows}").into(),
        windows.into(),
        CLEAN.replace('\n', "\r").into(),
        format!("---\n{CLEAN}---\n# the end\n").into(),
        format!("# joined\n---\n\u{FEFF}{}", CLEAN.replace("kubernetes", "\u{FEFF}kubernetes")).into(),
        r#"{"$schema": "./schema.json", "name": "demo", "kubernetes": {"version": "1.33.4"}}"#.into(),
        format!("%YAML 1.1\n---\n{CLEAN}...\n").into(),
        "{\n\t\"name\": \"demo\",\n\t\"kubernetes\": {\"version\": \"v1.33.4\"}\n}".into(),
    ] {
        assert_eq!(read(&bytes).unwrap().spec, read(CLEAN).unwrap().spec);
    }
}

#[test]
fn invalid_text_is_refused_at_its_line_and_never_replaced() {
    let utf16 = |units: &[u16]| units.iter().copied().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    let two_lines: Vec<u16> = "\u{FEFF}name: a\n# ".encode_utf16().collect();
    let unpaired_surrogate = [utf16(&two_lines), utf16(&[0xD800, 0x61])].concat();
    let odd_length = [utf16(&two_lines), vec![0x61]].concat();
    let after_a_replacement_character = ["name: a # \u{FFFD}\n# ".as_bytes(), b"\xE9\n"].concat();
    for (bytes, expected_text) in [
        (unpaired_surrogate, "not valid UTF-16"),
        (odd_length, "not valid UTF-16"),
        (after_a_replacement_character, "not valid UTF-8"),
    ] {
        let report = assert_one_error(read(bytes), expected_text);
        assert!(report.to_string().contains("cluster.yaml:2:"), "{report}");
    }
}

#[test]
fn an_archive_is_refused() {
    assert_one_error(read(b"\x1F\x8B\x08\0"), "archive");
    assert_one_error(read(b"PK\x03\x04\x14\0"), "archive");
}

#[test]
fn other_spellings_mean_the_same() {
    for (loose, clean) in [
        ("deletionProtection: Yes", "deletionProtection: true"),
        ("network:\nfirewall: ~\nprovider: local", ""),
        ("kubernetes: {version: V1.33, apiSANs: A.b}", "kubernetes: {version: 1.33.4, apiSANs: [a.b]}"),
        ("kubernetes: {extraArgs: {etcd: {--a: 1}}}", "kubernetes: {extraArgs: {etcd: {a: ['1']}}}"),
        ("backups: {keep: 48.0}", "backups: {keep: 48}"),
        (
            "provider: {hosts: {port: 2222.0}}\npools: [{name: c, role: control-plane, hosts: c}]",
            "provider: {hosts: {port: 2222}}\npools: [{name: c, role: control-plane, hosts: c}]",
        ),
        ("addons: monitoring", "addons: [{name: monitoring}]"),
        (
            "firewall: {rules: {from: workers, to: control, protocol: TCP, ports: 80-80}}",
            "firewall: {rules: [{from: workers, to: control, ports: 80}]}",
        ),
        (
            "x-base: &b {count: 3, role: worker}\npools: [{<<: *b, name: c, role: control-plane}]",
            "pools: [{name: c, role: control-plane, count: '3'}]",
        ),
    ] {
        assert_eq!(spec(loose), spec(clean), "{loose}");
    }
}

#[test]
fn labels_keep_their_text() {
    let spec = spec(&workers("labels: {a: 1.30, b: no, c: 0644, d: null, e: , f: 1e3}"));
    assert_eq!(spec.pools[1].labels.values().collect::<Vec<_>>(), ["1.30", "no", "0644", "null", "", "1e3"]);
}

#[test]
fn text_that_a_paste_has_changed_is_refused() {
    let flag = |value| format!("name: a\nkubernetes:\n  extraArgs:\n    etcd:\n      log-level: {value}");
    for (text, line, expected_text) in [
        (flag("“debug”"), 5, "curly quotes"),
        (flag("debug\u{200B}"), 5, "invisible"),
        (flag("\"C:\\keys\""), 5, "backslash"),
        (flag("{{ level }}"), 5, "template"),
        ("name: a\nbackups: {keep: 1.000}".into(), 2, "not a number"),
        ("name: a\naddons:\n  - a\n  – b\n".into(), 4, "plain `- `"),
        ("name: a\n<<<<<<< HEAD\nstate: a\n=======\nstate: b\n>>>>>>> theirs\n".into(), 2, "merge conflict"),
        ("$ cat cluster.yaml\nname: a\n".into(), 1, "shell command"),
        ("{\\rtf1\\ansi\n\\f0 name: a}".into(), 1, "rich text"),
        ("{\n  // the cluster\n  \"name\": \"a\"\n}".into(), 2, "comment"),
    ] {
        let report = read(&text).unwrap_err();
        let first = report.errors().next().unwrap();
        let output = format!("{} {}", first.message, first.fix.as_ref().unwrap());
        assert!(output.contains(expected_text) && first.labels[0].file.line(first.labels[0].span) == line, "{report}");
    }
    let quoted = read(flag("'“debug”'")).unwrap().spec;
    assert_eq!(quoted.kubernetes.extra_args.etcd.to_args(), ["--log-level=“debug”"]);
}

#[test]
fn hundreds_of_hosts_may_merge_one_anchor() {
    let hosts: String = (0..250).map(|n| format!("  - {{<<: *ssh, address: h{n}}}\n")).collect();
    let head = "x-ssh: &ssh {user: ada}\nprovider: hosts\npools:\n- {name: c, role: control-plane, hosts: c}";
    let spec = spec(&format!("{head}\n- name: w\n  hosts:\n{hosts}"));
    assert_eq!(spec.pools[1].hosts[249].user.as_deref(), Some("ada"));
}

#[test]
fn a_file_that_is_not_a_spec_is_identified() {
    for (text, expected_text) in [
        ("apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\n---\nkind: InstanceGroup", "kOps"),
        ("apiVersion: kubelet.config.k8s.io/v1beta1\n---\napiVersion: kubeadm.k8s.io/v1beta4", "kubeadm"),
        ("apiVersion: v1\nkind: Pod\nmetadata: {}", "Kubernetes manifest"),
        ("apiVersion: keelyard/v2\nnew: field", "newer keelyard"),
        ("# nothing\n", "empty"),
        ("name:demo", "space after the colon"),
        ("name: a\n---\nname: b", "one YAML document"),
        ("name: demo\nkubernetes:\n\tversion: 1.34.3\n", "indented with a tab"),
        ("name: demo\nkubernetes:\n\u{A0}\u{A0}version: 1.34.3\n", "plain spaces"),
        ("kind: Cluster\nname:\u{A0}a\n\nstate: b", "no-break space"),
        ("```yaml\nname: a\n```", "Markdown"),
        ("name: a\nname: a", "twice"),
        ("name: [a", "not valid YAML"),
        ("name: *a", "anchor"),
        ("name: a\0", "U+0000"),
    ] {
        assert_one_error(read(text), expected_text);
    }
    assert!(assert_one_error(read(b"name: a\n# caf\xE9\n"), "UTF-8").to_string().contains("cluster.yaml:2:"));
}
