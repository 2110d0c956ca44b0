use keelyard_addons::Addon;
use keelyard_kube::{WriteMode, unreachable_webhook};
use keelyard_model::{Blueprint, ClusterFacts, UserObjects};
use keelyard_spec::{SourceFile, SpecContext};
use serde_json::{Value, json};

use crate::server::Server;
use crate::{LONG, core};

fn built_in(cni: &str) -> Vec<Addon> {
    of_spec(&format!("network: {{cni: {cni}}}, addons: [metrics-server, ingress]"))
}

/// Release files come from upstream and need a download, so only keelyard's own objects are taken.
fn of_spec(fields: &str) -> Vec<Addon> {
    let text = format!("{{name: demo, {fields}}}");
    let parsed =
        keelyard_spec::parse(&SourceFile::new("spec", text), &SpecContext::new("/srv", "/home/ada"), None).unwrap();
    let blueprint = Blueprint::new(&parsed.spec, &parsed.spans, UserObjects::new()).unwrap();
    let addons = blueprint.addons(&ClusterFacts::placeholder(&parsed.spec)).into_iter();
    addons
        .map(|addon| Addon::from_model(&keelyard_model::RenderedAddon { release_files: &[], ..addon }, &[]).unwrap())
        .collect()
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn every_built_in_manifest_passes_strict_validation() {
    let server = Server::start().await;
    let mut unchecked = Vec::new();
    for addon in
        ["builtin", "flannel", "cilium", "cilium, ciliumVersion: 1.18", "calico"].into_iter().flat_map(built_in)
    {
        let result = server.manager.dry_run(&addon).await.unwrap();
        assert_eq!(result.accepted + result.unchecked.len(), addon.objects.len());
        unchecked.extend(result.unchecked.into_iter().map(|(object, reason)| format!("{}: {reason}", object.kind)));
    }
    assert_eq!(unchecked, ["Installation: its CustomResourceDefinition is not installed"]);
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn built_in_add_ons_converge_in_one_apply() {
    let server = Server::start().await;
    for cni in ["builtin", "flannel", "cilium"] {
        let addons = built_in(cni);
        assert_ne!(server.manager.apply(&addons, LONG).await.unwrap(), []);
        assert_eq!(server.manager.apply(&addons, LONG).await.unwrap(), [], "{cni}");
    }
    let last = built_in("cilium");
    server.manager.prune(&last, LONG).await.unwrap();
    assert_eq!(server.manager.plan(&last).await.unwrap().changes, []);
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn every_clouds_add_ons_converge_and_their_pods_are_admitted() {
    let aws = |irsa| {
        format!(
            "provider: {{aws: {{region: eu-west-1, zones: [eu-west-1a], irsa: {irsa}}}}}, cloudLabels: {{team: a}}, \
             addons: [cluster-autoscaler, aws-load-balancer-controller, node-termination-handler]"
        )
    };
    let gce = "provider: {gce: {project: p, region: us-east1, zones: [us-east1-b]}}, addons: [cluster-autoscaler], \
               pools: [{name: c, role: control-plane}, {name: w, machineType: n4-standard-2}]";
    let openstack = "provider: openstack, pools: [{name: c, role: control-plane, machineType: m, image: i}]";
    let server = Server::start().await;
    // On one server, so that IRSA is switched on and off again on objects that exist.
    for provider in [&aws(false), &aws(true), &aws(false), gce, openstack] {
        let addons = of_spec(&format!("{provider}, firewall: {{sshAccess: [198.51.100.0/24]}}"));
        assert_ne!(server.manager.apply(&addons, LONG).await.unwrap(), []);
        server.manager.prune(&addons, LONG).await.unwrap();
        assert_eq!(server.manager.plan(&addons).await.unwrap().changes, [], "{provider}");

        let workloads =
            addons.iter().flat_map(|addon| &addon.objects).filter(|one| one["spec"]["template"].is_object());
        let pod = |workload: &Value| {
            let mut pod = core("Pod", "kube-system", workload["metadata"]["name"].as_str().unwrap());
            pod["spec"] = workload["spec"]["template"]["spec"].clone();
            pod
        };
        let pods = Addon::new("pods", workloads.map(pod).collect());
        assert_eq!(server.manager.dry_run(&pods).await.unwrap().accepted, pods.objects.len());
    }
}

/// The webhook has no backend here, so a pod that is sent to it is refused.
#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn only_pods_that_have_a_role_depend_on_the_pod_identity_webhook() {
    let addons = of_spec(
        "firewall: {sshAccess: [198.51.100.0/24]}, provider: {aws: {region: eu-west-1, zones: [eu-west-1a], irsa: true, \
         serviceAccountRoles: [{namespace: default, name: uploader, policyARNs: 'arn:aws:iam::aws:policy/a'}]}}",
    );
    let server = Server::start().await;
    let accounts = [("default", "uploader"), ("default", "other"), ("kube-system", "uploader"), ("default", "default")];
    for (namespace, name) in accounts {
        server.api.apply(&core("ServiceAccount", namespace, name), "test", WriteMode::Persist).await.unwrap();
    }
    server.manager.apply(&addons, LONG).await.unwrap();
    assert_eq!(server.manager.plan(&addons).await.unwrap().changes, []);

    let api = server.api.without_webhook_retries();
    let is_sent = async |(namespace, account): (&str, &str)| {
        let mut pod = core("Pod", namespace, "app");
        pod["spec"] = json!({"containers": [{"name": "app", "image": "app"}]});
        if !account.is_empty() {
            pod["spec"]["serviceAccountName"] = json!(account);
        }
        let Err(error) = api.apply(&pod, "test", WriteMode::DryRun).await else { return false };
        assert_eq!(unreachable_webhook(&error), Some("pod-identity.keelyard.io"), "{error:#}");
        true
    };
    // The API server takes a moment to notice a new configuration.
    tokio::time::timeout(LONG, async { while !is_sent(accounts[0]).await {} }).await.unwrap();
    for account in [accounts[1], accounts[2], ("default", "")] {
        assert!(!is_sent(account).await, "{account:?}");
    }
}
