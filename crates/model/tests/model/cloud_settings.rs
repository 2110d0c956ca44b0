//! What each cloud's controllers and drivers are told about their cloud.

use base64::prelude::{BASE64_STANDARD, Engine};
use keelyard_model::cloud::{fact, secret};
use keelyard_model::{ClusterFacts, RenderedAddon};
use serde_json::{Value, json};

use crate::addons::{addons, find};
use crate::clouds::with_user_addon;
use crate::{AWS, GCE, OPENSTACK, assert_contains, object};

const CONTROLLER: &str = "openstack-cloud-controller-manager";

fn on_openstack(fields: &str, known: &[(&str, &str)]) -> Vec<RenderedAddon> {
    let spec = OPENSTACK.replace("provider: openstack", &format!("provider: {{openstack: {{{fields}}}}}"));
    addons(&spec, |facts| {
        facts.cloud.values.insert(fact::LOAD_BALANCERS.to_owned(), "true".to_owned());
        facts.cloud.values.extend(known.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())));
    })
}

fn secret_file(all: &[RenderedAddon], name: &str, file: &str) -> String {
    let encoded = find(all, "Secret", name)["data"][file].take();
    String::from_utf8(BASE64_STANDARD.decode(encoded.as_str().unwrap()).unwrap()).unwrap()
}

fn driver(all: &[RenderedAddon], kind: &str, name: &str) -> Value {
    find(all, kind, name)["spec"]["template"]["spec"]["containers"][0].take()
}

/// Each class's name, with a star after the default.
fn classes(all: &[RenderedAddon]) -> Vec<String> {
    let classes = all.iter().flat_map(|addon| &addon.objects).filter(|object| object.kind() == "StorageClass");
    let is_default =
        |class: &Value| class["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"] == "true";
    classes.map(|class| format!("{}{}", class.name(), if is_default(&class.value) { "*" } else { "" })).collect()
}

#[test]
fn services_get_the_same_kind_of_load_balancer_as_the_api() {
    let settings = |fields, facts: &[(&str, &str)]| secret_file(&on_openstack(fields, facts), CONTROLLER, "cloud.conf");
    let ovn = settings("", &[(fact::LOAD_BALANCER_PROVIDER, "ovn")]);
    assert_contains(ovn, &[r#"enabled = "true""#, r#"lb-provider = "ovn""#, r#"lb-method = "SOURCE_IP_PORT""#]);

    let chosen = "loadBalancer: {provider: amphorav2, flavor: small, zone: east}";
    let amphora = settings(chosen, &[(fact::LOAD_BALANCER_FLAVOR, "f-1")]);
    assert_contains(
        &amphora,
        &[r#"lb-provider = "amphorav2""#, r#"flavor-id = "f-1""#, r#"availability-zone = "east""#],
    );
    assert!(!amphora.contains("lb-method"));

    let none = settings("loadBalancer: none", &[]);
    assert!(none.contains(r#"enabled = "false""#) && !none.contains("lb-provider"), "{none}");
}

#[test]
fn openstacks_add_ons_get_the_operators_tls_settings() {
    let all = addons(OPENSTACK, |facts| {
        facts.cloud.values.insert(fact::TLS_INSECURE.to_owned(), "true".to_owned());
        facts.cloud.secrets.insert(secret::CLIENT_CERT.to_owned(), "the certificate".to_owned());
        facts.cloud.secrets.insert(secret::CLIENT_KEY.to_owned(), "the key".to_owned());
    });
    for name in [CONTROLLER, "cinder-csi"] {
        let expected = [r#"tls-insecure = "true""#, r#"key-file = "/etc/cloud/client.key""#, "/etc/cloud/client.crt"];
        assert_contains(secret_file(&all, name, "cloud.conf"), &expected);
        assert_eq!(secret_file(&all, name, "client.key"), "the key");
    }
    let usual = secret_file(&addons(OPENSTACK, |_| ()), CONTROLLER, "cloud.conf");
    assert!(!usual.contains("tls-insecure") && !usual.contains("key-file"), "{usual}");
}

#[test]
fn cinder_knows_zones_where_they_match_unless_the_spec_says_otherwise() {
    let matching: &[(&str, &str)] = &[(fact::VOLUME_TOPOLOGY, "true")];
    for (fields, facts, expected) in [
        ("", &[][..], false),
        ("", matching, true),
        ("volumeTopology: false", matching, false),
        ("volumeTopology: true", &[][..], true),
    ] {
        let all = on_openstack(fields, facts);
        for (kind, name) in [("Deployment", "cinder-csi"), ("DaemonSet", "cinder-csi-node")] {
            assert_contains(&driver(&all, kind, name)["args"], &[&format!("--with-topology={expected}")]);
        }
    }
}

#[test]
fn the_default_class_on_gce_is_one_that_the_workers_can_attach() {
    let spec = |control: &str, workers: &str| {
        format!("{GCE}pools: [{{name: c, role: control-plane, machineType: {control}-standard-2}}, {workers}]\n")
    };
    let of = |control, workers| classes(&addons(&spec(control, workers), |_| ()));
    let n4 = "{name: w, machineType: n4-standard-2}";
    assert_eq!(of("e2", "{name: w}"), ["pd-balanced*"]);
    assert_eq!(of("e2", n4), ["hyperdisk-balanced*", "pd-balanced"]);
    assert_eq!(of("n4", "{name: w, count: 0}"), ["hyperdisk-balanced*", "pd-balanced"]);
    assert_eq!(of("n4", "{name: w}"), ["pd-balanced*", "hyperdisk-balanced"]);

    let beside = |name: &str, is_default| {
        let made_by_hand =
            |facts: &mut ClusterFacts| facts.unmanaged_storage_classes.extend([(name.to_owned(), is_default)]);
        classes(&addons(&spec("e2", n4), made_by_hand))
    };
    assert_eq!(beside("hyperdisk-balanced", true), ["pd-balanced*"]);
    assert_eq!(beside("mine", true), ["pd-balanced*", "hyperdisk-balanced"]);
    assert_eq!(beside("mine", false), ["hyperdisk-balanced*", "pd-balanced"]);

    let class = object("storage.k8s.io/v1", "StorageClass", "hyperdisk-balanced", "provisioner: pd.csi.storage.gke.io");
    let own = with_user_addon(&spec("e2", n4), "", &class).unwrap();
    assert_eq!(classes(&own.addons(&ClusterFacts::placeholder(own.spec()))), ["pd-balanced*", "hyperdisk-balanced"]);
}

#[test]
fn node_plugins_get_their_upstream_arguments_and_hooks() {
    let gce = driver(&addons(GCE, |_| ()), "DaemonSet", "pd-csi-node");
    assert_contains(&gce["args"], &[r#""--node-name=$(CSI_NODE_NAME)""#]);
    assert_eq!(gce["env"][0]["name"], "CSI_NODE_NAME");

    let aws = addons(AWS, |_| ());
    assert_contains(&driver(&aws, "DaemonSet", "ebs-csi-node")["lifecycle"]["preStop"], &["pre-stop-hook"]);
    let rules = find(&aws, "ClusterRole", "keelyard:ebs-csi-node")["rules"].to_string();
    assert!(rules.contains("volumeattachments") && !rules.contains("patch"), "{rules}");
}

#[test]
fn on_gce_a_services_health_check_is_served_at_the_load_balancers_address() {
    let config = |spec: &str| -> Value {
        let text = find(&addons(spec, |_| ()), "ConfigMap", "kube-proxy")["data"]["config.conf"].take();
        serde_json::from_str(text.as_str().unwrap()).unwrap()
    };
    assert_eq!(config(GCE)["nodePortAddresses"], json!(["0.0.0.0/0"]));
    assert_eq!(config(&format!("{GCE}network: {{cni: cilium}}"))["iptables"]["localhostNodePorts"], false);
    assert_eq!(config(AWS)["nodePortAddresses"], json!(["primary"]));
}
