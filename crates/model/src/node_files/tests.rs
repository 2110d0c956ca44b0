use keelyard_spec::{SourceFile, SpecContext, parse};

use super::*;

fn node(spec: &str) -> NodeSettings {
    let file = SourceFile::new("cluster.yaml", format!("name: demo\n{spec}"));
    let spec = parse(&file, &SpecContext::new("/srv", "/root"), None).unwrap().spec;
    NodeSettings {
        name: "control-1".into(),
        role: Role::ControlPlane,
        address: Ipv4Addr::new(192, 0, 2, 11),
        pod_range: "10.244.0.0/24".parse().unwrap(),
        kubernetes: spec.kubernetes,
        network: spec.network,
        cloud: None,
        exposes_metrics: false,
    }
}

fn upstream(minor: u32) -> NodeSettings {
    node(&format!("kubernetes: {{source: upstream, version: 1.{minor}.1}}"))
}

fn has(pod: &StaticPod, flag: &str) -> bool {
    pod.command().iter().any(|argument| argument.starts_with(flag))
}

#[test]
fn every_version_serves_only_https_and_mounts_both_trust_stores() {
    for node in (31..=37).map(upstream) {
        for pod in [api_server(&node), controller_manager(&node), scheduler(&node)] {
            assert!(has(&pod, "--secure-port=") && !has(&pod, "--port") && !has(&pod, "--insecure"));
            let volumes = pod.manifest("")["spec"]["volumes"].to_string();
            assert!(volumes.contains("\"/etc/ssl/certs\"") && volumes.contains("\"/etc/pki/ca-trust\""));
        }
    }
}

#[test]
fn the_api_server_waits_for_load_balancers_as_long_as_the_spec_says() {
    assert!(has(&api_server(&node("")), "--shutdown-delay-duration=2s"));
    assert!(has(&api_server(&node("kubernetes: {apiShutdownSeconds: 20}")), "--shutdown-delay-duration=20s"));
}

#[test]
fn etcd_flags_follow_its_version() {
    let pod = |minor| etcd(&upstream(minor), &EtcdStart::alone(&upstream(minor)));
    assert!(has(&pod(33), "--experimental-initial-corrupt-check") && !has(&pod(33), "--feature-gates"));
    assert!(has(&pod(34), "--feature-gates=InitialCorruptCheck=true") && !has(&pod(34), "--experimental"));
}

#[test]
fn kubelet_is_told_to_accept_cgroup_v1_only_where_it_would_refuse() {
    let v1 = MachineTraits { cgroup_v1: true, ..MachineTraits::default() };
    let config = |minor, conditions| kubelet_config(&upstream(minor), conditions, "unix:///s", "/r");
    assert_eq!(config(35, &v1)["failCgroupV1"], false);
    assert!(config(34, &v1)["failCgroupV1"].is_null());
    let ordinary = MachineTraits::default();
    assert!(config(35, &ordinary)["failCgroupV1"].is_null());
}

#[test]
fn only_a_container_on_cgroup_v1_leaves_the_systemd_driver() {
    for (in_container, cgroup_v1, driver) in
        [(false, false, "systemd"), (false, true, "systemd"), (true, false, "systemd"), (true, true, "cgroupfs")]
    {
        let conditions = MachineTraits { in_container, cgroup_v1, ..MachineTraits::default() };
        let config = kubelet_config(&node(""), &conditions, "unix:///s", "/r");
        assert_eq!(config["cgroupDriver"], driver);
        assert_eq!(config["evictionHard"].is_null(), !in_container);
    }
}

#[test]
fn audit_oidc_and_aggregation_follow_the_spec() {
    let plain = api_server(&node(""));
    assert!(has(&plain, "--requestheader-client-ca-file") && !has(&plain, "--audit") && !has(&plain, "--oidc"));
    let asked = api_server(&node(
        "kubernetes: {aggregation: false, audit: true, oidc: {issuer: 'https://id.example', clientId: k}}",
    ));
    assert!(!has(&asked, "--requestheader") && has(&asked, "--audit-policy-file"));
    assert!(has(&asked, "--oidc-issuer-url=https://id.example") && has(&asked, "--oidc-client-id=k"));
}

#[test]
fn extra_arguments_replace_defaults_and_stay_text() {
    let node = node(
        "kubernetes: {extraArgs: {scheduler: {profiling: 'true', vmodule: '$(HOME)'}, kubelet: {v: '\"$A %n\\'}}}",
    );
    assert!(has(&scheduler(&node), "--profiling=true") && !has(&scheduler(&node), "--profiling=false"));
    assert!(has(&scheduler(&node), "--vmodule=$$(HOME)"));
    assert!(units::kubelet(&node, &MachineTraits::default()).contains(r#" "--v=\"$$A %%n\\" "#));
}

#[test]
fn on_a_cloud_every_issuer_is_accepted_and_the_audience_stays() {
    let issuers = vec!["https://first.example".to_owned(), node("").kubernetes.default_issuer()];
    let cloud =
        CloudNode { provider_id: "aws:///eu-west-1a/i-1".into(), issuers, concealed_metadata: None, registry: None };
    let plain = node("");
    let node = NodeSettings { cloud: Some(cloud), ..node("") };
    let mut flags = api_server(&node).command();
    flags.retain(|flag| flag.contains("issuer") || flag.contains("audiences"));
    let expected = [
        "--api-audiences=https://kubernetes.default.svc.cluster.local",
        "--service-account-issuer=https://first.example",
        "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
    ];
    assert_eq!(flags, expected);
    let conditions = MachineTraits::default();
    assert_eq!(kubelet_config(&node, &conditions, "unix:///s", "/r")["providerID"], "aws:///eu-west-1a/i-1");
    let is_external = |node| units::kubelet(node, &conditions).contains("--cloud-provider=external");
    assert!(is_external(&node) && !is_external(&plain));
}

/// The values that the pod's component gets for a flag.
fn values(pod: &StaticPod, name: &str) -> String {
    pod.flags.get(name).map(|values| values.join(" ")).unwrap_or_default()
}

#[test]
fn list_flags_add_to_keelyards_own() {
    let with = |flags: &str| node(&format!("kubernetes: {{extraArgs: {{apiServer: {{{flags}}}}}}}"));
    for (name, given, expected) in [
        ("enable-admission-plugins", "AlwaysPullImages", "NodeRestriction,AlwaysPullImages"),
        ("enable-admission-plugins", "Priority,NodeRestriction", "Priority,NodeRestriction"),
        ("enable-admission-plugins", "", "NodeRestriction"),
        ("authorization-mode", "Webhook,RBAC", "Node,Webhook,RBAC"),
        ("service-account-issuer", "https://a", "https://a https://kubernetes.default.svc.cluster.local"),
        ("kubelet-preferred-address-types", "Hostname", "Hostname"),
    ] {
        assert_eq!(values(&api_server(&with(&format!("{name}: '{given}'"))), name), expected);
    }
    assert!(!has(&api_server(&with("authorization-config: /a")), "--authorization-mode"));
    assert!(!has(&api_server(&with("disable-admission-plugins: NodeRestriction")), "--enable-admission-plugins"));

    let mut node = node("kubernetes: {extraArgs: {controllerManager: {controllers: '-ttl,-tokencleaner'}}}");
    assert_eq!(values(&controller_manager(&node), "controllers"), "-ttl,-tokencleaner,*,bootstrapsigner");
    for replaces in [None, Some(false)] {
        node.kubernetes.merge_list_flags = replaces;
        assert_eq!(values(&controller_manager(&node), "controllers"), "-ttl,-tokencleaner");
    }
}

#[test]
fn feature_gates_reach_every_component_but_etcd_and_a_flag_overrides_them_by_name() {
    let node =
        node("kubernetes: {featureGates: {A: true, B: true}, extraArgs: {scheduler: {feature-gates: 'kube:B=false'}}}");
    for pod in [api_server(&node), controller_manager(&node)] {
        assert_eq!(values(&pod, "feature-gates"), "A=true,B=true");
    }
    assert_eq!(values(&scheduler(&node), "feature-gates"), "kube:A=true,kube:B=false");
    assert!(!has(&etcd(&node, &EtcdStart::alone(&node)), "--feature-gates"));
    let config = kubelet_config(&node, &MachineTraits::default(), "unix:///s", "/r");
    assert_eq!(config["featureGates"], serde_json::json!({"A": true, "B": true}));
}

#[test]
fn only_a_node_that_has_gogc_keeps_it() {
    let unit = |has_gc_percent| {
        units::kubelet(&node(""), &MachineTraits { in_container: true, has_gc_percent, ..MachineTraits::default() })
    };
    assert!(unit(true).contains("\nEnvironment=GOGC=300\n") && units::sets_gc_percent(&unit(true)));
    assert!(!unit(false).contains("GOGC") && !units::sets_gc_percent(&unit(false)));
}
