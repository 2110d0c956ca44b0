use keelyard_model::{Blueprint, BlueprintOptions, ClusterFacts, RenderedAddon, UserObjects};
use keelyard_spec::{Cni, Spans};
use serde_json::{Value, json};

use crate::support::{blueprint, build};
use crate::{accepted, assert_contains, assert_refused, on_host};

pub fn addons(spec: &str, change: impl Fn(&mut ClusterFacts)) -> Vec<RenderedAddon> {
    let blueprint = blueprint(spec);
    let mut facts = ClusterFacts::placeholder(blueprint.spec());
    change(&mut facts);
    blueprint.addons(&facts)
}

pub fn find(addons: &[RenderedAddon], kind: &str, name: &str) -> Value {
    let mut objects = addons.iter().flat_map(|addon| &addon.objects);
    objects.find(|object| (object.kind(), object.name()) == (kind, name)).unwrap().value.clone()
}

fn proxy_file(addons: &[RenderedAddon], name: &str, file: &str) -> Value {
    serde_json::from_str(find(addons, "ConfigMap", name)["data"][file].as_str().unwrap()).unwrap()
}

#[test]
fn add_ons_come_in_order_and_say_whether_the_bundle_runs_them() {
    let spec = "addons: [{name: mine, manifest: m.yaml}, {name: metrics-server}]";
    let objects = UserObjects::from([("mine".to_owned(), Vec::new())]);
    let blueprint = Blueprint::new(blueprint(spec).spec(), &Spans::none(), objects).unwrap();
    let addons = blueprint.addons(&ClusterFacts::placeholder(blueprint.spec()));
    let summary: Vec<_> = addons.iter().map(|addon| (addon.name.as_str(), addon.runs_from_bundle)).collect();
    let expected = [
        ("kube-proxy", true),
        ("keelyard-network", true),
        ("coredns", true),
        ("metrics-server", false),
        ("mine", true),
    ];
    assert_eq!(summary, expected);
    assert_eq!(Vec::from_iter(blueprint.addon_images()), ["registry.k8s.io/metrics-server/metrics-server:v0.8.0"]);
}

#[test]
fn a_users_objects_are_passed_on_unchanged() {
    let blueprint =
        accepted("", &on_host("DaemonSet", "agent", 81, "", "").replace("localhost/keelyard", "example.com"));
    let mine = blueprint.addons(&ClusterFacts::default()).pop().unwrap();
    assert_eq!(mine.objects[0].value["metadata"], json!({"name": "agent", "namespace": "default"}));
    assert!(!mine.runs_from_bundle && blueprint.addon_images().contains("example.com/toolbox:1"));
}

#[test]
fn add_on_names_are_checked() {
    let named = |name: &str, options| build(&format!("addons: [{{name: {name}}}]"), None, options);
    let strict = BlueprintOptions::default();
    assert_refused(named("metric-server", strict), &["did you mean metrics-server"]);
    assert_refused(named("cilium", strict), &["network.cni"]);
    assert_refused(named("coredns", strict), &["already"]);
    assert_refused(named("kube-proxy, manifest: m.yaml", strict), &["another name"]);
    assert_refused(named("monitorin", strict), &["did you mean monitoring"]);
    assert_contains(named("monitorin", strict).unwrap_err(), &["cluster.yaml:2"]);
    assert!(named("monitoring, manifest: m.yaml", strict).unwrap().spec().monitoring().is_none());
}

#[test]
fn metrics_server_needs_aggregation_and_verifies_kubelets() {
    let spec = "addons: [{name: metrics-server}]\n";
    let deployment = find(&addons(spec, |_| ()), "Deployment", "metrics-server").to_string();
    assert!(deployment.contains("--kubelet-certificate-authority") && !deployment.contains("insecure"));
    let mut without = blueprint(spec).spec().clone();
    without.kubernetes.aggregation = false;
    assert_refused(Blueprint::new(&without, &Spans::none(), UserObjects::new()), &["aggregation"]);
}

#[test]
fn kube_proxy_leaves_conntrack_alone_only_in_containers_and_rolls_with_its_settings() {
    let container = addons("", |facts| facts.nodes_are_containers = true);
    let machine = addons("", |facts| facts.nodes_are_containers = false);
    let restricted = proxy_file(&container, "kube-proxy", "config.conf");
    let normal = proxy_file(&machine, "kube-proxy", "config.conf");
    assert_eq!(restricted["conntrack"]["maxPerCore"], json!(0));
    assert_eq!(normal["conntrack"], Value::Null);
    assert_eq!(normal["mode"], "nftables");
    let annotations =
        |addons| find(addons, "DaemonSet", "kube-proxy")["spec"]["template"]["metadata"]["annotations"].clone();
    assert_ne!(annotations(&container), annotations(&machine));
    assert_contains(proxy_file(&machine, "kube-proxy", "kubeconfig.conf"), &["https://127.0.0.1:6444"]);
    assert_contains(
        find(&machine, "DaemonSet", "kube-proxy"),
        &["/etc/ssl/certs", "/etc/pki/ca-trust", "/etc/pki/tls/certs"],
    );
}

#[test]
fn unmanaged_nodes_get_their_own_kube_proxy_and_the_usual_one_is_unchanged() {
    let closed = addons("", |facts| facts.allows_unmanaged_nodes = false);
    let open = addons("", |facts| facts.allows_unmanaged_nodes = true);
    assert_contains(proxy_file(&open, "kube-proxy-guests", "kubeconfig.conf"), &["https://kubernetes:6443"]);
    assert_eq!(find(&closed, "DaemonSet", "kube-proxy"), find(&open, "DaemonSet", "kube-proxy"));
    let pod = &find(&open, "DaemonSet", "kube-proxy-guests")["spec"]["template"]["spec"];
    assert_eq!(pod["hostAliases"], json!([{"ip": "198.18.0.2", "hostnames": ["kubernetes"]}]));
    assert_contains(&pod["affinity"], &["keelyard.io/pool", "DoesNotExist"]);
}

#[test]
fn dns_fits_the_cluster() {
    let replicas = |spec| find(&addons(spec, |_| ()), "Deployment", "coredns")["spec"]["replicas"].clone();
    assert_eq!([replicas(""), replicas("pools: [{name: solo, role: control-plane}]")], [2, 1]);
    let moved = addons("network: {serviceCIDR: 172.20.0.0/16}", |_| ());
    assert_eq!(find(&moved, "Service", "kube-dns")["spec"]["clusterIP"], "172.20.0.10");
    let forwards = |addons: Vec<RenderedAddon>| find(&addons, "ConfigMap", "coredns").to_string().contains("forward");
    assert!(forwards(moved) && !forwards(addons("", |facts| facts.no_resolver = true)));
    assert!(!forwards(addons("provider: {local: {uplink: false}}", |_| ())));
    let tainted = addons("pools: [{name: solo, role: control-plane, taints: ['only=me:NoExecute']}]", |_| ());
    assert_contains(&find(&tainted, "Deployment", "coredns")["spec"]["template"]["spec"]["tolerations"], &["only"]);
}

#[test]
fn calico_is_its_upstream_release_and_one_installation() {
    let calico = addons("network: {cni: calico, podCIDR: 10.32.0.0/16}", |_| ()).swap_remove(1);
    let paths: Vec<_> = calico.release_files.iter().map(|file| file.path).collect();
    assert_eq!(paths, ["manifests/operator-crds.yaml", "manifests/tigera-operator.yaml"]);
    assert_eq!(calico.objects[0].value["spec"]["calicoNetwork"]["ipPools"][0]["cidr"], "10.32.0.0/16");
    assert!(!calico.runs_from_bundle);
}

/// Reads the built-in manifests as if they were a user's, to see which ports they really take.
#[test]
fn manifests_take_only_ports_that_the_catalog_declares() {
    let mut seen = 0;
    for cni in Cni::ALL {
        let own = addons(
            &format!("nodeAgent: daemonSet\nnetwork: {{cni: {cni}}}\naddons: [{{name: metrics-server}}]"),
            |_| (),
        );
        let objects = own.iter().flat_map(|addon| &addon.objects).filter(|object| object.pod_template().is_some());
        let text: String = objects.map(|object| format!("---\n{}\n", object.value)).collect();
        assert!(!text.contains("initialDelaySeconds"));
        let as_users = accepted(
            "network: {cni: none, loadBalancer: {enabled: false}}\nstorage: {enabled: false}",
            &text.replace("kube-system", "copy"),
        );
        let declared = blueprint(&format!("network: {{cni: {cni}}}"));
        for claim in as_users.claims().iter().filter(|claim| claim.owner.contains("add-on")) {
            let place =
                |claim: &keelyard_model::PortClaim| (claim.ports, claim.protocol, claim.bind, claim.pools.clone());
            assert!(declared.claims().iter().any(|own| place(own) == place(claim)), "{claim:?}");
            seen += 1;
        }
    }
    assert_eq!(seen, 10);
}

#[test]
fn pools_carry_keelyards_labels_and_taints() {
    let default = blueprint("");
    let control = default.pool("control").unwrap();
    assert_eq!(
        json!(control.labels),
        json!({"keelyard.io/pool": "control", "node-role.kubernetes.io/control-plane": ""})
    );
    assert_eq!(json!(control.taints), json!(["node-role.kubernetes.io/control-plane:NoSchedule"]));
    assert!(
        blueprint("pools: [{name: solo, role: control-plane}, {name: idle, count: 0}]").pools()[0].taints.is_empty()
    );
}

#[test]
fn credentials_list_only_who_asks_for_them() {
    assert!(blueprint("").explain_credentials().is_empty());
    let mut spec = blueprint("addons: [{name: mine, manifest: m.yaml}]").spec().clone();
    spec.addons[0].needs_cloud_credentials = true;
    let rows = Blueprint::new(&spec, &Spans::none(), UserObjects::new()).unwrap().explain_credentials();
    assert_contains(json!(rows), &["mine", "provider local"]);
}
