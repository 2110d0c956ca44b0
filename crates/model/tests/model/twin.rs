use keelyard_model::{Blueprint, BlueprintOptions, ClusterFacts, UserObjects, manifest, twin};
use keelyard_spec::{Role, Spans, Version};

use crate::support::{blueprint, parsed};
use crate::{AWS, assert_contains, on_host};

const BIG: &str = "network: {cni: calico}
pools:
  - {name: control, role: control-plane, count: 3}
  - {name: web, count: 20, os: flatcar, labels: {tier: web}, taints: ['web=only:NoSchedule'], spot: true}";

fn rehearsal(text: &str) -> Blueprint {
    let spec = twin(&parsed(text).unwrap().spec).spec;
    Blueprint::with_options(&spec, &Spans::none(), UserObjects::new(), BlueprintOptions::REHEARSAL).unwrap()
}

#[test]
fn a_twin_is_a_valid_local_spec_with_the_same_pools_and_firewall() {
    let original = blueprint(&format!("{AWS}{BIG}"));
    let twin = twin(original.spec());
    let mut written = serde_json::json!(twin.spec);
    written.as_object_mut().unwrap().remove("name");
    let text = keelyard_spec::yaml::to_string(&written).unwrap();
    assert_eq!(parsed(&text).unwrap_or_else(|report| panic!("{report}")).spec.pools, twin.spec.pools);
    assert_eq!((twin.spec.name.as_str(), twin.spec.nodes().len()), ("demo-twin", 2));
    assert_eq!(twin.spec.firewall, original.spec().firewall);
    assert_eq!(rehearsal(&format!("{AWS}{BIG}")).pools(), original.pools());
    assert_contains(twin.notes.join("\n"), &["aws", "1.37.3", "1.34.3", "1 of its 20", "flatcar", "replaces calico"]);
}

#[test]
fn the_version_is_the_nearest_that_packages_have() {
    for (asked, expected) in [("1.32.13", "1.32.3"), ("1.34.0", "1.34.0"), ("1.34.10", "1.34.3"), ("1.35.0", "1.34.3")]
    {
        let spec = parsed(&format!("kubernetes: {{source: upstream, version: {asked}}}")).unwrap().spec;
        assert_eq!(twin(&spec).spec.kubernetes.version, expected.parse::<Version>().unwrap());
    }
}

#[test]
fn two_control_plane_pools_keep_a_quorum() {
    let pools = "pools: [{name: a, role: control-plane, count: 4}, {name: b, role: control-plane, count: 1}]";
    assert_eq!(rehearsal(pools).spec().node_count(Role::ControlPlane), 3);
}

#[test]
fn builtin_replaces_the_cni_on_its_port_and_with_its_flows() {
    let blueprint = rehearsal("nodeAgent: daemonSet\nnetwork: {cni: calico}");
    let facts = ClusterFacts::placeholder(blueprint.spec());
    let network = blueprint.addons(&facts).swap_remove(1);
    assert_contains(&network.objects.last().unwrap().value, &["keelyard-network", "--port=4789"]);
    assert_eq!(blueprint.flows(), crate::support::blueprint("network: {cni: calico}").flows());
    assert_eq!(blueprint.replaced_cni(&facts).unwrap().name, "calico");
    assert!(blueprint.release_files().is_empty() && rehearsal("").replaced_cni(&facts).is_none());
}

#[test]
fn workloads_are_scaled_down_to_fit_the_twin() {
    let spec =
        parsed("pools: [{name: c, role: control-plane}, {name: w, count: 5}]\naddons: [{name: a, manifest: a.yaml}]");
    let gateway = on_host("Deployment", "gateway", 8443, "replicas: 3", "");
    let mut objects = UserObjects::from([("a".to_owned(), manifest::parse("a.yaml", gateway.as_bytes()).unwrap())]);
    let mut twin = twin(&spec.unwrap().spec);
    assert!(Blueprint::new(&twin.spec, &Spans::none(), objects.clone()).is_err());
    twin.fit(&mut objects);
    Blueprint::new(&twin.spec, &Spans::none(), objects).unwrap();
    assert_contains(twin.notes.join("\n"), &["gateway"]);
}
