//! `extraArgs`, `featureGates` and the audit policy: each mistake, and its right value.

use keelyard_model::{audit_policy, flags};
use keelyard_spec::{Parsed, Report, Severity, SourceFile};

use crate::{assert_contains, support};

fn findings(kubernetes: &str) -> Report {
    let Parsed { spec, spans, mut report } = support::parsed(&format!("kubernetes: {{{kubernetes}}}")).unwrap();
    flags::check(&spec, false, &spans, &mut report);
    report
}

fn args(program: &str, flags: &str) -> String {
    format!("extraArgs: {{{program}: {{{flags}}}}}")
}

#[track_caller]
fn assert_only(report: &Report, severity: Severity, fragments: &str) {
    let [finding] = report.findings.as_slice() else { panic!("not one finding with {fragments:?}:\n{report}") };
    assert!(finding.severity == severity && !finding.labels.is_empty(), "{report}");
    assert_contains(format!("{} {}", finding.message, finding.fix.as_ref().unwrap()), &[fragments]);
}

#[track_caller]
fn assert_clean(kubernetes: &str) {
    let report = findings(kubernetes);
    assert!(report.is_empty(), "{report}");
}

/// Each row has a component, its wrong flags, a fragment of the finding, and the right flags.
#[track_caller]
fn assert_rows(severity: Severity, rows: &[(&str, &str, &str, &str)]) {
    for (program, wrong, fragments, right) in rows {
        assert_only(&findings(&args(program, wrong)), severity, fragments);
        assert_clean(&args(program, right));
    }
}

#[test]
fn names_and_values_that_a_component_refuses() {
    let metrics = "listen-metrics-urls: 'http://0.0.0.0:2381'";
    assert_rows(
        Severity::Error,
        &[
            ("etcd", "listen-metrics-url: x", "did you mean `listen-metrics-urls`", metrics),
            ("etcd", "quota_backend_bytes: 1", "`quota-backend-bytes`", "v: 2"),
            ("kubelet", "--max-pod: 50", "did you mean `max-pods`", "max_pods: 50"),
            ("kubelet", "container-runtime: remote", "--help", "runtime-request-timeout: 5m"),
            ("scheduler", "max-pods: 50", "it is a flag of kubelet", "v: 2"),
            ("apiServer", "cloud-provider: external", "1.33 removed it", "apiserver-count: 3"),
            ("etcd", "quota-backend-bytes: 8G", "whole number", "quota-backend-bytes: 8589934592"),
            ("kubelet", "max-pods: 3000000000", "to 2147483647", "max-pods: 0x20"),
            ("kubelet", "serialize-image-pulls: no", "write `false`", "serialize-image-pulls: false"),
            ("kubelet", "seccomp-default: on", "write `true`", "seccomp-default: true"),
            ("apiServer", "event-ttl: 1d", "a duration", "event-ttl: 24h"),
            ("apiServer", "v: [2, high]", "not `high`", "v: [2, 4]"),
            ("scheduler", "tls-min-version: TLS1.3", "VersionTLS13", "tls-min-version: VersionTLS13"),
            ("apiServer", "authorization-mode: rbac", "did you mean `RBAC`", "authorization-mode: RBAC"),
        ],
    );
}

#[test]
fn admission_plugins_and_feature_gates_are_those_of_the_version() {
    let plugins = |names: &str| format!("enable-admission-plugins: '{names}'");
    let right = plugins("NodeRestriction,AlwaysPullImages");
    assert_rows(
        Severity::Error,
        &[
            ("apiServer", &plugins("PodSecurityPolicy"), "1.34 has no admission plugin", &right),
            ("apiServer", &plugins("NodeRestriction, AlwaysPullImages"), "no space", &right),
            ("kubelet", "feature-gates: ExpandPersistentVolumes=true", "1.34 has no", "feature-gates: AllAlpha=true"),
            ("kubelet", "feature-gates: ImageVolume=yes", "true or false", "feature-gates: ' ImageVolume = true,'"),
            ("scheduler", "feature-gates: AppArmor=true", "1.33 removed it", "feature-gates: 'kube:ImageVolume=true'"),
            ("kubelet", "feature-gates: SidecarContainers=false", "locked", "feature-gates: SidecarContainers=true"),
        ],
    );
    assert_only(&findings("featureGates: {ImageVolumes: true}"), Severity::Error, "did you mean `ImageVolume`");
    assert_only(&findings("featureGates: {SidecarContainers: no}"), Severity::Error, "locked");
    assert_clean("version: 1.32, featureGates: {SidecarContainers: no, ImageVolume: yes}");
    assert_clean(&args("apiServer", "emulated-version: '1.32', feature-gates: SidecarContainers=false"));
    assert_only(&findings("version: 1.31, featureGates: {PodLevelResources: true}"), Severity::Error, "new in");
}

#[test]
fn a_flag_that_the_next_version_removes_passes_until_the_upgrade() {
    let at = |version: &str| format!("version: {version}, {}", args("apiServer", "cloud-provider: external"));
    assert_clean(&at("1.32"));
    assert_only(&findings(&at("1.33")), Severity::Error, "1.33 removed it");
}

#[test]
fn a_flag_that_was_removed_after_the_newest_table_is_refused_from_that_version_on() {
    for (program, flag, last, first_without, fragments) in [
        ("kubelet", "storage_driver_db: metrics", "1.36", "1.37", "kubelet 1.37 removed"),
        ("etcd", "enable-v2: false", "1.33", "1.34", "etcd 3.6 removed"),
        ("etcd", "experimental-compaction-batch-limit: 500", "1.36", "1.37", "etcd 3.7 removed"),
    ] {
        let at = |version: &str| format!("source: upstream, version: {version}, {}", args(program, flag));
        assert_clean(&at(last));
        assert_only(&findings(&at(first_without)), Severity::Error, fragments);
    }
    assert_clean(&format!("source: upstream, version: 1.37, {}", args("kubelet", "housekeeping-interval: 20s")));
}

#[test]
fn a_version_with_no_table_gets_only_warnings() {
    let upstream = |version: &str, fields: &str| findings(&format!("source: upstream, version: {version}, {fields}"));
    for fields in [args("kubelet", "max-pod: 5"), args("apiServer", "v: x"), "featureGates: {Novel: true}".into()] {
        assert_only(&upstream("1.36", &fields), Severity::Warning, "nearest table is of 1.34.3");
    }
    assert_only(&upstream("1.34", &args("etcd", "max-learners: 2")), Severity::Warning, "nearest table is of 3.5");
    assert!(upstream("1.34", &args("etcd", "feature-gates: CompactHashCheck=true")).is_empty());
    // A later patch of Kubernetes may add a gate, but never a flag.
    assert_only(&upstream("1.33", "featureGates: {Novel: true}"), Severity::Warning, "may differ");
    assert_only(&upstream("1.33", &args("kubelet", "novel: 5")), Severity::Error, "has no flag");
}

#[test]
fn flags_that_exclude_or_need_each_other() {
    let with_file = |flags: &str| format!("extraFiles: {{path: /etc/x/a, from: a}}, {}", args("apiServer", flags));
    let oidc = "oidc: {issuer: 'https://id.example', clientId: k}";
    let authentication = with_file("authentication-config: /etc/x/a");
    assert_only(&findings(&format!("{oidc}, {authentication}")), Severity::Error, "which kubernetes.oidc sets");
    assert_clean(&authentication);
    let modes = with_file("authorization-config: /etc/x/a, authorization-mode: RBAC");
    assert_only(&findings(&modes), Severity::Error, "together with `authorization-mode`");
    assert_clean(&with_file("authorization-config: /etc/x/a"));
    assert_only(&findings(&with_file("authorization-mode: Webhook")), Severity::Error, "needs the flag");
    assert_clean(&with_file("authorization-mode: Webhook, authorization-webhook-config-file: /etc/x/a"));
    assert_only(&findings(&args("apiServer", "oidc-groups-prefix: x")), Severity::Error, "without `oidc-issuer-url`");
    assert_clean(&format!("{oidc}, {}", args("apiServer", "oidc-groups-prefix: x")));
    let both = "enable-admission-plugins: Priority, disable-admission-plugins: Priority";
    assert_rows(
        Severity::Error,
        &[
            ("apiServer", both, "both enabled and disabled", "disable-admission-plugins: Priority"),
            ("kubelet", "reserved-cpus: 0, kube-reserved-cgroup: /k", "together with", "reserved-cpus: 0"),
        ],
    );
}

#[test]
fn a_file_must_be_mounted() {
    let flag = args("apiServer", "admission-control-config-file: /etc/kubernetes/admission.yaml");
    let file = "extraFiles: {path: /etc/kubernetes/admission.yaml, from: a}";
    assert_only(&findings(&flag), Severity::Error, "kubernetes.extraFiles");
    assert_clean(&format!("{file}, {flag}"));
    let of_kubelet = args("kubelet", "image-credential-provider-config: /etc/kubernetes/admission.yaml");
    assert_only(&findings(&format!("{file}, {of_kubelet}")), Severity::Warning, "only to the control plane");
    let log = |path: &str| format!("audit: true, {}", args("apiServer", &format!("audit-log-path: '{path}'")));
    assert_only(&findings(&log("/var/log/audit.log")), Severity::Warning, "cannot write");
    assert_clean(&log("-"));
    assert_clean(&log("/var/log/kubernetes/audit/mine.log"));
    let outside = "tls-sni-cert-key: '/a.crt,/a.key:a'";
    let inside = "tls-sni-cert-key: '/etc/pki/a.crt,/etc/pki/a.key:a'";
    assert_rows(
        Severity::Warning,
        &[
            ("apiServer", outside, "/a.crt", inside),
            ("etcd", "peer-crl-file: /etc/crl", "/pki/etcd", "peer-crl-file: /etc/kubernetes/pki/etcd/crl"),
        ],
    );
}

#[test]
fn flags_that_break_probes_undo_a_setting_or_do_nothing() {
    assert_rows(
        Severity::Warning,
        &[
            ("apiServer", "anonymous-auth: false", "probes", "anonymous-auth: true"),
            ("apiServer", "authorization-mode: AlwaysAllow", "probes", "authorization-mode: 'Node,RBAC'"),
            ("scheduler", "bind-address: 192.0.2.1", "probes", "bind-address: 127.0.0.1"),
            ("etcd", "listen-metrics-urls: 'http://0.0.0.0:2382'", "probes", "metrics: extensive"),
            ("kubelet", "healthz-port: 0", "10248", "healthz-port: 10248"),
            ("kubelet", "node-labels: a=b", "`labels` under pools[]", "root-dir: /var/lib/kubelet"),
            ("kubelet", "register-with-taints: 'a:NoSchedule'", "`taints` under pools[]", "cluster-dns: 10.96.0.10"),
            ("kubelet", "cluster-domain: a.example", "kubernetes.clusterDomain", "cluster-domain: cluster.local."),
            ("kubelet", "max-pods: 500", "/24", "max-pods: 250"),
            ("kubelet", "cpu-manager-policy: Static", "did you mean `static`", "cpu-manager-policy: static"),
            ("controllerManager", "node-cidr-mask-size: 23", "network.podCIDR", "allocate-node-cidrs: true"),
            ("apiServer", "audit-log-maxage: 3", "kubernetes.audit", "profiling: true"),
            (
                "apiServer",
                "client-ca-file: /etc/pki/ca",
                "keelyard writes",
                "client-ca-file: /etc/kubernetes/pki/ca.crt",
            ),
            ("apiServer", "disable-admission-plugins: NodeRestriction", "every Node", "event-ttl: 2h"),
        ],
    );
}

#[test]
fn a_list_that_the_first_release_replaced_is_pointed_out() {
    let warnings = |plugins: &str| {
        let text = format!("kubernetes: {{{}}}", args("apiServer", &format!("enable-admission-plugins: '{plugins}'")));
        let Parsed { mut spec, spans, mut report } = support::parsed(&text).unwrap();
        spec.kubernetes.merge_list_flags = None;
        flags::check(&spec, true, &spans, &mut report);
        report
    };
    assert_only(&warnings("AlwaysPullImages"), Severity::Warning, "drops NodeRestriction");
    assert!(warnings("AlwaysPullImages,NodeRestriction").is_empty());
}

#[test]
fn an_audit_policy_is_read_as_the_api_server_reads_it() {
    let check = |text: String| audit_policy::check(&SourceFile::new("policy.yaml", text)).unwrap();
    let policy = |rule: &str| check(format!("{{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{rule}]}}"));
    let old = "{apiVersion: audit.k8s.io/v1beta1, kind: Policy, rules: [{level: None}]}";
    assert_only(&check(old.into()), Severity::Error, "apiVersion: audit.k8s.io/v1");
    for (rule, fragments) in [
        ("", "no rules"),
        ("{level: metadata}", "did you mean `Metadata`"),
        ("{verbs: [get]}", "no `level`"),
        ("{level: None, verbs: get}", "not a list"),
        ("{level: None, omitStages: [Received]}", "stage"),
        ("{level: None, nonResourceURLs: ['/a*/b']}", "only at its end"),
        ("{level: None, nonResourceURLs: [/a], namespaces: [b]}", "two rules"),
        ("{level: None, resources: [{group: apps/v1}]}", "without its version"),
        ("{level: None, resources: [{resourceNames: [a]}]}", "need `resources`"),
    ] {
        assert_only(&policy(rule), Severity::Error, fragments);
    }
    assert_only(&policy("{level: None, user: [a]}"), Severity::Warning, "did you mean `users`");
    assert!(policy("{level: None, nonResourceURLs: ['*', '/a*'], omitManagedFields: yes, users: ~}").is_empty());
    assert!(check(keelyard_model::node_files::DEFAULT_AUDIT_POLICY.into()).is_empty());
}
