//! What follows the versions of Kubernetes and Cilium, and the source.

use keelyard_model::ClusterFacts;

use crate::{AWS, OPENSTACK, assert_contains, support};

/// The objects of every add-on, as JSON.
fn objects(spec: &str) -> String {
    let blueprint = support::blueprint(spec);
    let addons = blueprint.addons(&ClusterFacts::placeholder(blueprint.spec()));
    addons.iter().flat_map(|addon| &addon.objects).map(|object| object.value.to_string()).collect()
}

#[test]
fn the_clouds_controllers_follow_the_minor_version_and_those_of_a_released_one_stay() {
    for (minor, autoscaler, aws, openstack) in
        [("1.36", "v1.36.0", "v1.36.1", "v1.36.0"), ("1.37", "v1.37.0", "v1.37.0", "v1.37.1")]
    {
        let kubernetes = format!("kubernetes: {{version: {minor}}}\n");
        let on_aws = objects(&format!("{AWS}{kubernetes}addons: [cluster-autoscaler]"));
        assert_contains(&on_aws, &[&format!("/cluster-autoscaler:{autoscaler}")]);
        assert_contains(&on_aws, &[&format!("/cloud-controller-manager:{aws}")]);
        assert_contains(objects(&format!("{OPENSTACK}{kubernetes}")), &[&format!("-controller-manager:{openstack}")]);
    }
}

#[test]
fn each_version_of_cilium_gets_its_images_and_only_the_permissions_that_it_needs() {
    for (minor, release, ztunnel, datapath_plugins) in
        [("1.18", "1.18.12", false, false), ("1.19", "1.19.8", true, false), ("1.20", "1.20.3", true, true)]
    {
        let objects = objects(&format!("network: {{cni: cilium, ciliumVersion: {minor}}}"));
        assert_contains(&objects, &[&format!("/cilium:v{release}"), &format!("/operator-generic:v{release}")]);
        assert_eq!(objects.matches("quay.io/cilium/").count(), objects.matches(&format!(":v{release}")).count());
        assert_eq!(objects.contains("keelyard:cilium-ztunnel"), ztunnel, "{minor}");
        assert_eq!(objects.contains("ciliumdatapathplugins.cilium.io"), datapath_plugins, "{minor}");
    }
}
