//! Registry mirrors, and the manual's local registry.

use std::net::{IpAddr, TcpStream};
use std::process::{Command, Stdio};

use crate::harness::images::docker_archive;
use crate::harness::registry::{Registry, private_mirror, this_machine};
use crate::harness::{Cluster, NO_UPLINK, eventually, run};

#[test]
#[ignore = "needs root, docker-registry and skopeo"]
fn a_node_pulls_through_a_mirror_with_its_own_ca_and_a_password() {
    let base = format!("{NO_UPLINK}pools: [{{name: all, role: control-plane}}]\n");
    let cluster = Cluster::up("mirror", &base);
    let (_registry, mirror) = private_mirror(&cluster, "all-1");
    cluster.write_spec(&format!("{base}kubernetes: {{registries: {{images.invalid: {mirror}}}}}"));
    assert!(!cluster.keelyard("plan").ok().out.contains("pass:word"));
    cluster.apply();
    cluster.kubectl("run pulled --image images.invalid/tools/box:1 --image-pull-policy Always -- sleep 600");
    cluster.kubectl("wait --for condition=Ready pod/pulled --timeout 1m");

    cluster.write_spec(&format!("{base}kubernetes: {{registries: {{'*': {mirror}}}}}"));
    cluster.apply();
    cluster.kubectl("run any --image other.invalid/tools/box:1 --image-pull-policy Always -- sleep 600");
    cluster.kubectl("wait --for condition=Ready pod/any --timeout 1m");

    the_manuals_recipe_works(&cluster, &base, this_machine(&cluster, "all-1"));
}

/// Runs the code blocks of the recipe as they stand, but for the range, which is this cluster's own.
fn the_manuals_recipe_works(cluster: &Cluster, base: &str, this_machine: IpAddr) {
    let manual = include_str!("../../../../docs/local.md");
    let recipe = manual.split_once("### A local registry").unwrap().1.split("\n## ").next().unwrap();
    let range = this_machine.to_string();
    let recipe = recipe.replace("172.29.0.", range.strip_suffix('1').unwrap());
    let blocks: Vec<_> =
        recipe.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap().1).collect();
    let [spec, settings, serve, push, use_it] = blocks[..] else { panic!("the recipe has other blocks: {blocks:?}") };
    let shell = |script: &str| {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(cluster.directory.path()).env("NO_PROXY", "*").env("no_proxy", "*");
        command
    };

    cluster.change_to(&format!("{base}{spec}"));
    cluster.write("registry.yaml", settings);
    let _registry =
        Registry(shell(&format!("exec {serve}")).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    eventually("the registry listens", || TcpStream::connect((this_machine, 5000)).map_err(|error| error.to_string()));
    std::fs::write(cluster.path("shop.tar"), docker_archive("shop:1", "")).unwrap();
    run(&mut shell(push), "").ok();
    let arguments = use_it.strip_prefix("kubectl ").unwrap();
    cluster.kubectl(&format!("{arguments} -- /bin/busybox sleep 600"));
    cluster.kubectl("wait --for condition=Ready pod/shop --timeout 1m");
}
