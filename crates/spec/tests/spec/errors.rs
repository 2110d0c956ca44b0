use keelyard_spec::{Report, SourceFile, Span, parse};

use crate::{AWS, GCE, assert_one_error, context, file, read, workers};

/// The one mistake in `body` gives one error, with a source line, and no others follow from it.
#[track_caller]
fn refused(body: &str, expected_text: &str) {
    let report = assert_one_error(parse(&file(body), &context(), None), expected_text);
    assert!(report.render(false).contains("cluster.yaml:"), "{report}");
}

#[test]
fn all_errors_come_at_once() {
    let text = "name: demo\nnetwork:\n  podCIDR: 10.96.0.0/16\n  cnii: none\npools:\n  - {name: control, \
                role: control-plane, count: 4}\n  - {name: w, count: many}\nname: again\n";
    let report = read(text).unwrap_err();
    let line = |error: &keelyard_spec::Finding| error.labels[0].file.line(error.labels[0].span);
    assert_eq!(report.errors().map(line).collect::<Vec<_>>(), [8, 4, 7, 3, 6], "{report}");
}

#[test]
fn an_error_shows_line_cause_and_fix() {
    let report = read("name: demo\nnetwork:\n  podCidr: 10.200.0.0/16\n").unwrap_err();
    let expected = "error: unknown field `podCidr` in `network`
 --> cluster.yaml:3:3
  |
3 |   podCidr: 10.200.0.0/16
  |   ^^^^^^^
  |
  = fix: did you mean `podCIDR`?";
    assert_eq!(report.to_string(), expected);
    assert!(report.render(true).contains('\u{1b}'));
}

#[test]
fn an_error_stays_short_in_a_large_file() {
    let pools: String = (0..500).map(|n| format!("- {{name: p{n}, count: 0}}\n")).collect();
    let rule = "firewall: {rules: {from: nobody, to: c, ports: 80}}";
    let text = format!("name: a\npools:\n- {{name: c, role: control-plane}}\n{pools}- name: c\n{rule}");
    let shown = read(text).unwrap_err().to_string();
    assert!(["3 | - {name: c,", "504 | - name: c", "p18, ..."].iter().all(|part| shown.contains(part)), "{shown}");
    assert!(shown.len() < 1000, "{shown}");
}

#[test]
fn other_crates_can_mark_fields_and_other_files() {
    let parsed = read("name: demo\naddons:\n- a\n- name: b\n  manifest: b.yaml\n").unwrap();
    let manifest = SourceFile::new("b.yaml", "é: 1\nport: 80");
    let mut report = Report::new();
    report
        .error("clash")
        .field(&parsed.spans, "addons[1].manifest", "named here")
        .label(&manifest, Span { start: 12, end: 999 }, "port")
        .label(&manifest, Span { start: 1, end: 0 }, "");
    let text = report.to_string();
    assert!(text.contains("cluster.yaml:5:13") && text.contains("2 | port: 80"), "{text}");
}

#[test]
fn a_flood_of_errors_is_cut_short() {
    let fields: String = (0..3000).map(|n| format!("k{n}: 1, ")).collect();
    let report = read(format!("{{name: a, {fields}}}")).unwrap_err();
    let text = report.to_string();
    assert!(text.contains("cluster.yaml:1") && text.ends_with("at least 900 more") && text.len() < 50_000, "{text}");
}

#[test]
fn fields_and_types() {
    assert_one_error(read("nmae: demo"), "did you mean `name`");
    assert_one_error(read("kind: Cluster"), "has no `name`");
    assert_one_error(read("name: Demo_1"), "lower-case");
    refused("podCIDR: 10.1.0.0/16", "belongs under `network`");
    refused("network: [a]", "expected a mapping, found a list");
    refused("network: {cni: flanel}", "did you mean `flannel`");
    refused("deletionProtection: maybe", "`true` or `false`");
    refused("provider: {local: {}, hosts: {}}\npools: {name: c, role: control-plane, hosts: a}", "one provider");
    refused("provider: {hots: {}}\npools: {name: c, role: control-plane, hosts: a}", "did you mean `hosts`");
    refused("provider: {local: {mtu: 100}}", "1280");
    refused("state: $HOME/state", "variable");
    refused("backups: {every: 15}", "unit");
    refused("backups: {to: ./here}", "on the nodes");
    refused("addons: [a, a]", "twice");
    refused("addons: {name: a, manifest: m, helm: {chart: c}}", "both");
}

#[test]
fn kubernetes_settings() {
    refused("kubernetes: {version: 1.30}", "1.31.4, 1.32.3");
    refused("kubernetes: {version: 1.35.1}", "`source: upstream` has this");
    refused("kubernetes: {version: latest, source: upstream}", "1.31 to 1.37");
    refused("kubernetes: {apiSANs: 'https://a'}", "no scheme");
    refused("kubernetes: {extraArgs: {etcd: {a=b: c}}}", "flag's name");
    refused("kubernetes: {extraArgs: {etcd: {a: }}}", "no value");
    refused("kubernetes: {extraArgs: {etcd: {a: \"b\\nc\"}}}", "one line");
    refused("kubernetes: {extraArgs: {etcd: {a: 1, --a: 2}}}", "twice");
    refused("kubernetes: {extraArgs: {scheduler: {--port: 0}}}", "no longer exists");
    refused("kubernetes: {extraArgs: {controllerManager: {cluster-cidr: x}}}", "network.podCIDR");
    refused("kubernetes: {extraFiles: {path: /a/../b, from: b}}", "absolute");
    refused("kubernetes: {extraFiles: {path: /etc/kubernetes/manifests/a, from: b}}", "manages");
    refused("kubernetes: {oidc: {issuer: 'http://a', clientId: b}}", "https");
    refused("kubernetes: {registries: {../a: {}}}", "host");
}

fn extra_file(path: &str) -> String {
    format!("kubernetes: {{extraFiles: {{path: {path}, from: b}}}}")
}

#[test]
fn an_extra_file_cannot_replace_what_keelyard_or_the_system_needs() {
    for path in [
        "/etc/kubernetes",
        "/etc/kubernetes/admin.conf",
        "/etc/kubernetes/admin.conf/below",
        "/etc/kubernetes/encryption.yaml",
        "/etc/kubernetes/pki/ca.key",
        "/etc//kubernetes/./pki/ca.key",
        "/etc/kubernetes/pki/etcd",
        "/etc/kubernetes/pki/etcd/peer.crt",
        "/etc/systemd/system/kubelet.service",
        "/opt/keelyard/bin/kubelet",
        "/var/lib/kubelet/config.yaml",
    ] {
        refused(&extra_file(path), "keelyard manages");
    }
    for path in ["/etc/passwd", "/etc/shadow", "/proc/sys/vm/swappiness", "/usr/bin/sh", "/dev/null"] {
        refused(&extra_file(path), "operating system");
    }
    refused(&extra_file("/etc/ssl/certs"), "is a directory");
    refused("kubernetes: {audit: true, extraFiles: {path: /etc/kubernetes/audit-policy.yaml, from: b}}", "manages");
    refused("kubernetes: {extraFiles: [{path: /srv/a, from: b}, {path: /srv/a/b, from: b}]}", "both a file and");
}

#[test]
fn an_extra_file_may_lie_beside_those_files() {
    let warnings = |path| parse(&file(&extra_file(path)), &context(), None).unwrap().report.warnings().count();
    for path in [
        "/etc/keelyard/backup.env",
        "/etc/kubernetes/audit-policy.yaml",
        "/etc/kubernetes/kubelet.conf.d/10-own.conf",
        "/etc/kubernetes/pki/oidc-ca.crt",
        "/etc/kubernetes/webhook.conf",
        "/etc/ssl/certs/company.pem",
        "/var/lib/kubelet/seccomp/audit.json",
    ] {
        assert_eq!(warnings(path), 0, "{path}");
    }
    assert_eq!(warnings("/etc/hosts"), 1);
}

#[test]
fn a_password_in_a_url_is_not_shown() {
    let report =
        assert_one_error(read("name: a\nkubernetes: {mirrors: {files: 'https://u:hunter2@b'}}"), "cluster.yaml:2");
    assert!(!format!("{report} {report:?}").contains("hunter2"));
}

#[test]
fn ranges() {
    refused("network: {podCIDR: 10.96.0.0/12}", "serviceCIDR 10.96.0.0/12 (not set here) overlap");
    refused("network: {podCIDR: 10.244.0.0/24}", "podCIDR 10.244.0.0/24 is too small for 3 nodes");
    refused("network: {podCIDR: 10.244.1.0/16}", "write 10.244.0.0/16");
    refused("network: {podCIDR: 'fd00::/48'}", "IPv4 only");
    refused("network: {podCIDR: 127.0.0.0/16}", "loopback");
    refused("network: {podCIDR: nonsense, serviceCIDR: 10.244.0.0/16}", "not an address range");
    refused("network: {serviceCIDR: 10.96.0.0/29}", "too small");
    refused("network: {nodeCIDR: 10.1.0.0/30}", "/29");
    crate::spec(&format!("network: {{podCIDR: 10.244.0.0/22}}\n{}", workers("count: 3")));
}

#[test]
fn firewall_rules() {
    let rule = |fields| format!("firewall: {{rules: [{{{fields}}}]}}");
    refused(&rule("from: wokers, to: control, ports: 1"), "did you mean `workers`");
    refused(&rule("from: workers, to: 10.0.0.0/8, ports: 1"), "a pool or a role");
    refused(&rule("from: workers, to: control"), "no `ports`");
    refused(&rule("from: workers, to: control, ports: 9-1"), "1-9");
    refused(&rule("from: workers, to: control, ports: 65536"), "65535");
    refused(&rule("from: workers, to: control, ports: 1, protocol: icmp"), "remove `ports`");
    let pools = "pools: [{name: c, role: control-plane}, {name: worker}, {name: db}]";
    refused(&format!("{pools}\n{}", rule("from: worker, to: c, ports: 1")), "both a role and a pool");
    refused("firewall:\n  apiAccess:\n  # - 192.0.2.0/24", "nobody or everybody");
}

#[test]
fn pools() {
    refused("pools: {name: c, role: control-plane, count: 2}", "quorum needs an odd number");
    refused("pools: {name: c, role: control-plane, count: 7}", "1, 3 or 5");
    refused("pools: {name: c}", "no control-plane node");
    refused("pools: {name: c, role: master}", "control-plane");
    refused("pools: [{name: c, role: control-plane}, {name: c}]", "twice");
    for (fields, expected_text) in [
        ("count: -1", "whole number"),
        ("count: 010", "octal"),
        ("labels: {a b: c}", "key"),
        ("labels: {a: b c}", "value"),
        ("labels: {keelyard.io/pool: a}", "set by keelyard"),
        ("taints: a=b", "no effect"),
        ("taints: [a=b:NoSchedule, a=c:NoSchedule]", "twice"),
        ("os: ubuntu", "Debian"),
        ("arch: arm64", "this machine"),
        ("machineType: big", "for clouds"),
        ("hosts: a", "for provider `hosts`"),
    ] {
        refused(&workers(fields), expected_text);
    }
}

#[test]
fn hosts() {
    let pools = |fields| {
        format!("provider: hosts\npools:\n- {{name: c, role: control-plane, hosts: vm}}\n- {{name: w, {fields}}}")
    };
    refused("provider: hosts", "needs pools");
    for (fields, expected_text) in [
        ("hosts: {address: 192.0.2.12, name: VM}", "same node name"),
        ("hosts: VM", "listed twice"),
        ("hosts: 10.244.3.7", "podCIDR"),
        ("hosts: {address: a, internalAddress: 10.96.0.5}", "serviceCIDR"),
        ("hosts: root@a", "`user`"),
        ("hosts: 192.0.2.256", "not an IP address"),
        ("hosts: {address: -v}", "not an IP address"),
        ("hosts: {address: a, jump: -v}", "jump host"),
        ("hosts: a, count: 2", "remove `count`"),
        ("count: 2", "in place of `count`"),
    ] {
        refused(&pools(fields), expected_text);
    }
    assert_eq!(crate::spec(&pools("hosts: {address: vm, port: 2222, name: other}")).nodes().len(), 2);
}

#[test]
fn clouds() {
    refused("provider: {aws: {region: eu-west-1, zones: eu-west-1a}}", "sshAccess is required");
    refused(&AWS.replace("eu-west-1a", "us-east-1a"), "not a zone of the region");
    refused(&AWS.replace("region: eu-west-1,", ""), "no `region`");
    refused(&format!("{AWS}network: {{cni: calico}}\n{}", workers("arch: arm64")), "flannel or cilium");
    refused(&format!("{GCE}cloudLabels: {{Team: a}}"), "lower-case");
    for (fields, expected_text) in [
        ("disk: {iops: 100}", "from 3000 to 15000"),
        ("disk: {iops: 16000}", "from 3000 to 15000"),
        ("disk: {type: gp2, iops: 3000}", "no IOPS"),
        ("count: 5, maxCount: 3", "outside"),
        ("maxCount: 300", "too small for 301 nodes"),
        ("zones: eu-west-1c", "lacks"),
        ("metadataConcealment: true", "`gce`"),
    ] {
        refused(&format!("{AWS}{}", workers(fields)), expected_text);
    }
}
