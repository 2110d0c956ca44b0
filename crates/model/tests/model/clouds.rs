//! The clouds' add-ons, and where the rule for credentials puts workloads.

use base64::prelude::{BASE64_STANDARD, Engine};
use keelyard_model::cloud::{fact, secret};
use keelyard_model::{Blueprint, BlueprintOptions, ClusterFacts, PortClaim, UserObjects, manifest};
use keelyard_spec::Report;
use serde_json::{Value, json};

use crate::addons::{addons, find};
use crate::support::{blueprint, build, parsed};
use crate::{
    AWS, EVERY_AWS_ADDON, GCE, IRSA, OPENSTACK, accepted, assert_contains, assert_refused, check, on_host, workload,
};

/// Builds a blueprint with the add-on `mine`, which has these objects and more `fields`.
pub fn with_user_addon(spec: &str, fields: &str, objects: &str) -> Result<Blueprint, Report> {
    let parsed = parsed(&format!("{spec}addons: [{{name: mine, manifest: m.yaml, {fields}}}]"))?;
    let objects = UserObjects::from([("mine".to_owned(), manifest::parse("m.yaml", objects.as_bytes())?)]);
    Blueprint::new(&parsed.spec, &parsed.spans, objects)
}

fn controllers(spec: &str) -> Vec<Value> {
    let all = addons(spec, |_| ()).into_iter().filter(|addon| addon.calls_cloud).flat_map(|addon| addon.objects);
    all.filter(|object| object.kind() == "Deployment").map(|object| object.value).collect()
}

fn first_of_mine(blueprint: &Blueprint) -> Value {
    blueprint.addons(&ClusterFacts::placeholder(blueprint.spec())).pop().unwrap().objects.swap_remove(0).value
}

#[test]
fn without_irsa_every_controller_is_in_the_control_planes_host_network() {
    for (spec, count) in [(format!("{AWS}{EVERY_AWS_ADDON}"), 5), (GCE.to_owned(), 2), (OPENSTACK.to_owned(), 2)] {
        let controllers = controllers(&spec);
        assert_eq!(controllers.len(), count);
        for controller in controllers {
            let pod = &controller["spec"]["template"]["spec"];
            assert_eq!((&pod["hostNetwork"], &pod["dnsPolicy"]), (&json!(true), &json!("Default")));
            assert_eq!(pod["nodeSelector"]["node-role.kubernetes.io/control-plane"], "");
            assert_eq!(controller["spec"]["strategy"]["rollingUpdate"], json!({"maxSurge": 0, "maxUnavailable": 1}));
            assert!(!controller.to_string().contains("AWS_ROLE_ARN"));
        }
    }
}

#[test]
fn with_irsa_they_take_no_host_port_and_each_has_a_role() {
    let spec = format!("{IRSA}{EVERY_AWS_ADDON}");
    for controller in controllers(&spec) {
        let pod = &controller["spec"]["template"]["spec"];
        assert!(pod["hostNetwork"].is_null());
        assert_contains(&pod["volumes"], &["serviceAccountToken", "sts.amazonaws.com"]);
        let role = format!(":role/demo-irsa-{}-000000000000", controller["metadata"]["name"].as_str().unwrap());
        assert_contains(&pod["containers"][0]["env"], &[&role, "AWS_WEB_IDENTITY_TOKEN_FILE", "eu-west-1"]);
    }
    let takes = |spec: &str, port| blueprint(spec).explain_ports().iter().any(|row| row.port == port);
    for port in [8085, 8086, 9443, 9810, 10258] {
        assert!(takes(&format!("{AWS}{EVERY_AWS_ADDON}"), port) && !takes(&spec, port), "{port}");
    }
    assert!(takes(&spec, 9808) && takes(&spec, 6447) && !takes(OPENSTACK, 6447));
}

/// Reads the built-in manifests as if they were a user's, to see which ports they really take and that they can roll.
#[test]
fn manifests_take_only_ports_that_the_catalog_declares() {
    let specs = [format!("{AWS}{EVERY_AWS_ADDON}"), format!("{GCE}addons: [cluster-autoscaler]"), OPENSTACK.to_owned()];
    for (spec, count) in specs.iter().zip([8, 4, 3]) {
        let own = addons(spec, |_| ()).into_iter().filter(|addon| addon.calls_cloud).flat_map(|addon| addon.objects);
        let text: String = own.map(|object| format!("---\n{}\n", object.value)).collect();
        let copy = accepted("", &text.replace("kube-system", "copy"));
        let taken: Vec<_> = copy.claims().iter().filter(|claim| claim.owner.contains("add-on")).collect();
        let declared = blueprint(spec);
        let place = |claim: &PortClaim| (claim.ports, claim.bind, claim.pools.iter().all(|pool| *pool == 0));
        for claim in &taken {
            let is_same =
                |own: &PortClaim| place(own) == place(claim) || (spec == OPENSTACK && own.ports == claim.ports);
            assert!(declared.claims().iter().any(is_same), "{claim:?}");
        }
        assert_eq!(taken.len(), count, "{spec}");
    }
    assert_refused(check(AWS, &on_host("DaemonSet", "files", 9808, "", "")), &["9808", "ebs-csi-node", "files"]);
}

#[test]
fn a_users_workload_follows_the_same_rule_and_enters_the_ledger() {
    let needs = "needsCloudCredentials: true";
    let with_port = |port| {
        let pod = "serviceAccountName: dns, tolerations: [{key: mine}]";
        workload("Deployment", "dns", "", pod, &format!("ports: [{{containerPort: {port}}}]"))
    };
    let placed = with_user_addon(AWS, needs, &with_port(7979)).unwrap();
    let rows = placed.explain_ports();
    assert_eq!(Vec::from_iter(rows.iter().filter(|row| row.port == 7979).map(|row| &row.pool)), ["control"]);
    let pod = first_of_mine(&placed)["spec"]["template"]["spec"].take();
    assert_eq!((&pod["hostNetwork"], &pod["dnsPolicy"]), (&json!(true), &json!("ClusterFirstWithHostNet")));
    assert_contains(&pod["tolerations"], &["mine", "control-plane"]);
    assert_refused(with_user_addon(AWS, needs, &with_port(10258)), &["10258", "aws-cloud-controller-manager"]);

    let pod =
        first_of_mine(&with_user_addon(IRSA, needs, &with_port(10258)).unwrap())["spec"]["template"]["spec"].take();
    assert!(pod["hostNetwork"].is_null() && pod["nodeSelector"].is_null());
    assert_contains(&pod["containers"][0], &["demo-irsa-mine-", "keelyard-aws-token"]);
    assert_refused(
        with_user_addon(IRSA, needs, &workload("Job", "j", "", "", "").replace("apps/", "batch/")),
        &["`default`"],
    );

    for (spec, fields) in [("", needs), (AWS, "needsCloudCredentials: false")] {
        let left = first_of_mine(&with_user_addon(spec, fields, &with_port(10258)).unwrap());
        assert_eq!(left, manifest::parse("m.yaml", with_port(10258).as_bytes()).unwrap()[0].value);
    }
}

#[test]
fn an_add_on_is_refused_where_it_cannot_work() {
    let named = |spec: &str, name: &str| build(&format!("{spec}addons: [{name}]"), None, BlueprintOptions::default());
    assert_refused(named(OPENSTACK, "cluster-autoscaler"), &["scaling groups"]);
    assert_refused(named(GCE, "node-termination-handler"), &["only on aws"]);
    assert_refused(named("", "aws-load-balancer-controller"), &["only on aws"]);
    assert_refused(named(AWS, "ebs-csi"), &["already"]);
    assert_contains(named(AWS, "cluster-autoscaler").unwrap().warnings(), &["no pool to scale"]);
}

#[test]
fn on_gce_the_proxy_follows_the_label_and_the_autoscaler_gets_each_zones_share() {
    let spec = format!(
        "{GCE}addons: [cluster-autoscaler]\npools: [{{name: c, role: control-plane}}, \
         {{name: w, minCount: 1, maxCount: 5, metadataConcealment: false}}]"
    );
    let label = "cloud.google.com/metadata-proxy-ready";
    assert_eq!(
        Vec::from_iter(blueprint(&spec).pools().iter().map(|pool| pool.labels.contains_key(label))),
        [true, false]
    );
    let all = addons(&spec, |_| ());
    assert_eq!(find(&all, "DaemonSet", "metadata-proxy")["spec"]["template"]["spec"]["nodeSelector"][label], "true");
    let groups = "https://www.googleapis.com/compute/v1/projects/p/zones";
    let [first, second] = [("1:3", "b"), ("0:2", "c")]
        .map(|(sizes, zone)| format!("--nodes={sizes}:{groups}/us-east1-{zone}/instanceGroups/demo-w-000000000000"));
    assert_contains(find(&all, "Deployment", "cluster-autoscaler"), &[&first, &second]);
}

#[test]
fn openstacks_credential_stays_text_and_in_secrets_that_no_worker_mounts() {
    let all = addons(OPENSTACK, |facts| {
        facts.cloud.secrets.insert(secret::CREDENTIAL_SECRET.to_owned(), "hush\"\n[x]".to_owned());
    });
    let file = find(&all, "Secret", "cinder-csi")["data"]["cloud.conf"].take();
    let file = String::from_utf8(BASE64_STANDARD.decode(file.as_str().unwrap()).unwrap()).unwrap();
    assert_contains(file, &[r#"application-credential-secret = "hush\"\n[x]""#]);
    assert!(all.iter().flat_map(|addon| &addon.objects).all(|object| !object.value.to_string().contains("hush")));
    assert!(!find(&all, "DaemonSet", "cinder-csi-node").to_string().contains("secret"));

    let without =
        addons(OPENSTACK, |facts| drop(facts.cloud.values.insert(fact::VOLUMES.to_owned(), "false".to_owned())));
    assert!(without.iter().flat_map(|addon| &addon.objects).all(|object| object.kind() != "StorageClass"));
}
