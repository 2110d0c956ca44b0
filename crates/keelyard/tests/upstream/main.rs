//! Source `upstream` with real binaries, from a mirror on loopback to a cluster that passes `verify`.
#![allow(clippy::unwrap_used)]

#[path = "../harness/mod.rs"]
mod harness;
mod mirror;

use harness::images::docker_archive;
use harness::registry::private_mirror;
use harness::{Cluster, NO_UPLINK, pools};
use keelyard_testbed::Testbed;
use mirror::{Mirror, VERSION};

#[test]
#[ignore = "needs root, docker-registry, skopeo and Debian unstable's runtime"]
fn hosts_run_pods_with_containerd_2_and_a_second_apply_needs_no_mirror() {
    let mirror = Mirror::start();
    let bed = Testbed::new(2).unwrap();
    let cluster = with_own_cache("upstream-hosts", &format!("{}{}", bed.spec(&[0], &[1]), mirror.kubernetes("")));
    cluster.apply();
    drop(mirror);

    assert_runs_the_mirrors_programs(&cluster, 2);
    cluster.keelyard("verify").ok().says("0 failed");
    assert_runs_a_loaded_image(&cluster);
    cluster.apply().says("No changes");
}

/// Local nodes get their images from a containerd root that is filled once, and not by an import on each.
#[test]
#[ignore = "needs root, docker-registry, skopeo and Debian unstable's runtime"]
fn a_local_node_runs_pods_with_containerd_2_and_pulls_with_a_password() {
    let mirror = Mirror::start();
    let spec = |more: &str| format!("{NO_UPLINK}{}{}", pools(1, 0), mirror.kubernetes(more));
    let cluster = with_own_cache("upstream-local", &spec(""));
    cluster.apply();

    assert_runs_the_mirrors_programs(&cluster, 1);
    assert_runs_a_loaded_image(&cluster);

    // containerd 2 keeps these settings in another plugin, and has a second way to pull.
    let (_registry, entry) = private_mirror(&cluster, "control-1");
    cluster.change_to(&spec(&format!("registries: {{images.invalid: {entry}}}")));
    cluster.kubectl("run pulled --image images.invalid/tools/box:1 --image-pull-policy Always -- sleep 600");
    cluster.kubectl("wait --for condition=Ready pod/pulled --timeout 2m");
    assert!(cluster.plan().is_empty());
}

/// The mirror's files have the official names but other content, so they must stay out of the user's cache.
/// Only the node root is shared with that.
fn with_own_cache(name: &str, spec: &str) -> Cluster {
    let mut cluster = Cluster::new(name, spec);
    let cache = cluster.path("cache");
    fs_err::create_dir(&cache).unwrap();
    let shared = keelyard_testbed::cache().unwrap();
    std::os::unix::fs::symlink(shared.dir().join("roots"), cache.join("roots")).unwrap();
    cluster.env.push(("KEELYARD_CACHE".to_owned(), cache.display().to_string()));
    cluster
}

fn assert_runs_the_mirrors_programs(cluster: &Cluster, count: usize) {
    let nodes = cluster.get("nodes")["items"].take();
    let nodes = nodes.as_array().unwrap();
    assert_eq!(nodes.len(), count);
    for node in nodes {
        let name = node["metadata"]["name"].as_str().unwrap();
        let runtime = node["status"]["nodeInfo"]["containerRuntimeVersion"].as_str().unwrap();
        assert!(runtime.starts_with("containerd://2."), "{name} runs {runtime}");
        cluster.on(name, "grep -qx 'version = 3' /etc/containerd/config.toml");
    }
    let images = cluster.kubectl("get pods -n kube-system -o jsonpath={..image}");
    assert!(images.contains(&format!("registry.k8s.io/kube-apiserver:v{VERSION}")), "{images}");
}

fn assert_runs_a_loaded_image(cluster: &Cluster) {
    fs_err::write(cluster.path("shop.tar"), docker_archive("shop:1", "open")).unwrap();
    cluster.keelyard("image load shop.tar").ok();
    cluster.kubectl("run shop --image shop:1 -- /bin/busybox sleep 600");
    cluster.kubectl("wait --for condition=Ready pod/shop --timeout 2m");
    assert_eq!(cluster.kubectl("exec shop -- /bin/busybox cat /www/index.html"), "open");
}
