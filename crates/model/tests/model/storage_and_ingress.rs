use keelyard_model::{ClassKind, ClusterFacts, RenderedAddon};
use keelyard_spec::release::REDIS_IMAGE;
use serde_json::Value;

use crate::addons::{addons, find};
use crate::support::blueprint;
use crate::{accepted, assert_contains, on_host};

/// On hosts the agent's load balancer is off, so storage is its only feature.
const FLANNEL: &str = "provider: hosts
pools: [{name: control, role: control-plane, hosts: [192.0.2.1]}]
network: {cni: flannel}
";

fn names(addons: &[RenderedAddon]) -> Vec<&str> {
    addons.iter().map(|addon| addon.name.as_str()).collect()
}

fn is_default(class: &Value) -> bool {
    let mut annotations = class["metadata"]["annotations"].as_object().unwrap().iter();
    annotations.any(|(key, value)| key.ends_with("/is-default-class") && value == "true")
}

#[test]
fn storage_adds_no_pod_to_builtin_and_leaves_no_permission_or_mount_when_it_is_off() {
    let on = addons("nodeAgent: daemonSet", |_| ());
    let off = addons("nodeAgent: daemonSet\nstorage: {enabled: false}", |_| ());
    assert_eq!(names(&on), names(&off));
    assert_contains(
        find(&on, "DaemonSet", "keelyard-network"),
        &["--pod-cidr=", "--volumes=/host/var/lib/keelyard-volumes"],
    );
    assert_contains(find(&on, "StorageClass", "local"), &["keelyard.io/local", "WaitForFirstConsumer"]);
    for object in off.iter().flat_map(|addon| &addon.objects) {
        let text = object.value.to_string();
        assert!(!text.contains("keelyard-volumes") && !text.contains("persistentvolume"), "{text}");
    }
}

#[test]
fn with_another_cni_the_agent_runs_alone_and_only_while_a_feature_is_enabled() {
    let on = addons(FLANNEL, |_| ());
    assert_eq!(names(&on), ["kube-proxy", "flannel", "keelyard-agent", "coredns"]);
    let agent = find(&on, "DaemonSet", "keelyard-agent").to_string();
    assert!(agent.contains("--volumes=") && !agent.contains("--pod-cidr") && !agent.contains("/etc/cni"), "{agent}");
    assert!(blueprint(FLANNEL).claims().iter().any(|claim| claim.owner.contains("keelyard-agent")));

    let off = addons(&format!("{FLANNEL}storage: {{enabled: false}}"), |_| ());
    assert_eq!(names(&off), ["kube-proxy", "flannel", "coredns"]);
}

#[test]
fn the_builtin_class_is_not_the_default_if_the_cluster_or_an_add_on_has_one() {
    let defaults = |addons: &[RenderedAddon]| {
        [find(addons, "StorageClass", "local"), find(addons, "IngressClass", "traefik")].map(|class| is_default(&class))
    };
    let beside = |kind| addons("addons: [ingress]", |facts| facts.other_default_classes.extend([kind]));
    assert_eq!(defaults(&addons("addons: [ingress]", |_| ())), [true, true]);
    assert_eq!(defaults(&beside(ClassKind::StorageClass)), [false, true]);
    assert_eq!(defaults(&beside(ClassKind::IngressClass)), [true, false]);

    for (marked, expected) in [("true", false), ("false", true)] {
        let class = format!(
            "{{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: example.com/nfs, metadata: \
             {{name: nfs, annotations: {{storageclass.kubernetes.io/is-default-class: '{marked}'}}}}}}"
        );
        let addons = accepted("", &class).addons(&ClusterFacts::default());
        assert_eq!(is_default(&find(&addons, "StorageClass", "local")), expected);
    }
}

#[test]
fn the_ingress_is_built_for_packages_pulled_for_upstream_and_scraped() {
    let packages = blueprint("addons: [ingress]");
    assert_eq!(packages.built_images(), ["localhost/keelyard/traefik:v3.7.1"]);
    assert!(packages.addon_images().is_empty());

    let upstream = blueprint("kubernetes: {source: upstream}\naddons: [ingress]");
    assert_eq!(Vec::from_iter(upstream.addon_images()), ["docker.io/library/traefik:v3.7.1"]);
    assert!(upstream.built_images().is_empty());

    assert!(blueprint("addons: [ingress, monitoring]").scraped().any(|(component, _)| component.name == "ingress"));
}

#[test]
fn the_ingress_runs_on_the_control_plane_only_if_no_worker_takes_it() {
    let placement = |pools: &str| {
        let addons = addons(&format!("addons: [ingress]\npools: [{{name: c, role: control-plane}}, {pools}]"), |_| ());
        let spec = find(&addons, "Deployment", "ingress")["spec"].take();
        (spec["replicas"].as_u64().unwrap(), spec["template"]["spec"]["tolerations"].is_array())
    };
    assert_eq!(placement("{name: w, count: 5}"), (2, false));
    assert_eq!(placement("{name: w, count: 1}"), (1, false));
    assert_eq!(placement("{name: w, count: 5, taints: ['a=b:NoSchedule']}"), (1, true));
}

#[test]
fn an_ingress_without_load_balancers_gets_a_warning() {
    assert!(blueprint("addons: [ingress]").warnings().is_empty());
    assert_contains(blueprint(&format!("{FLANNEL}addons: [ingress]")).warnings(), &["the ingress gets no address"]);
}

#[test]
fn redis_is_built_only_for_an_add_on_that_names_it() {
    let toolbox = on_host("DaemonSet", "cache", 6379, "", "");
    assert!(accepted("", &toolbox).built_images().is_empty());
    let blueprint = accepted("", &toolbox.replace("localhost/keelyard/toolbox:1", REDIS_IMAGE));
    assert_eq!(blueprint.built_images(), [REDIS_IMAGE]);
    assert!(blueprint.addon_images().is_empty());
}

#[test]
fn an_add_ons_own_class_named_local_takes_the_place_of_keelyards() {
    let class =
        "{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: example.com/nfs, metadata: {name: local}}";
    let addons = accepted("", class).addons(&ClusterFacts::default());
    assert_eq!(find(&addons, "StorageClass", "local")["provisioner"], "example.com/nfs");
}
