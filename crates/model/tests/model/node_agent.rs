use keelyard_model::catalog::AgentService;
use keelyard_model::{ClusterFacts, RenderedAddon};

use crate::addons::{addons, find};
use crate::assert_contains;
use crate::support::blueprint;

fn service(spec: &str) -> Option<AgentService> {
    let blueprint = blueprint(spec);
    AgentService::of(&blueprint, &ClusterFacts::placeholder(blueprint.spec()), "workers-1")
}

fn daemon_sets(addons: &[RenderedAddon]) -> Vec<&str> {
    let objects = addons.iter().flat_map(|addon| &addon.objects);
    objects.filter(|object| object.kind() == "DaemonSet").map(|object| object.name()).collect()
}

#[test]
fn the_service_has_the_daemon_sets_permissions_and_the_nodes_own_paths() {
    let with_service = addons("", |_| ());
    let with_daemon_set = addons("nodeAgent: daemonSet", |_| ());
    assert_eq!(daemon_sets(&with_service), ["kube-proxy"]);
    assert_eq!(service("nodeAgent: daemonSet"), None);
    let role = |addons| find(addons, "ClusterRole", "keelyard:keelyard-network");
    assert_eq!(role(&with_service), role(&with_daemon_set));

    let AgentService { args, directories } = service("addons: [monitoring]").unwrap();
    let expected = [
        "--network-policies",
        "--load-balancer ",
        "--volumes=/var/lib/keelyard-volumes",
        "--node-name=workers-1",
        "--as=system:serviceaccount:kube-system:keelyard-network",
        "--metrics=",
    ];
    assert_contains(args.join(" "), &expected);
    assert_contains(directories.join(" "), &["/var/lib/cni/results", "/var/lib/keelyard-volumes"]);
}

#[test]
fn with_another_cni_the_service_has_its_own_account_and_runs_only_while_a_feature_is_enabled() {
    let args = service("network: {cni: none}").unwrap().args.join(" ");
    assert!(args.contains("kube-system:keelyard-agent") && !args.contains("--pod-cidr"), "{args}");
    let role = find(&addons("network: {cni: none}", |_| ()), "Role", "keelyard:keelyard-agent:impersonator");
    assert_eq!(role["rules"][0]["resourceNames"], serde_json::json!(["keelyard-agent"]));
    assert_eq!(service("network: {cni: none, loadBalancer: {enabled: false}}\nstorage: {enabled: false}"), None);
}

#[test]
fn nodes_that_kubeadm_joins_get_a_daemon_set_beside_the_service() {
    let addons = addons("", |facts| facts.allows_unmanaged_nodes = true);
    let daemon_set = find(&addons, "DaemonSet", "keelyard-network");
    assert_contains(&daemon_set["spec"]["template"]["spec"]["affinity"], &["keelyard.io/pool", "DoesNotExist"]);
    assert_contains(daemon_set, &["--volumes=/host/var/lib/keelyard-volumes"]);
}
