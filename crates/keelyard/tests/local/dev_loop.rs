//! A developer's day on one cluster: mounts, images, `open`, a reboot, `stop` and `start`.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::images::{docker_archive, gzip, zstd};
use crate::harness::{Cluster, CommandOutput, eventually, eventually_ok, http_get, leftovers, pools};

const NODES: [&str; 2] = ["control-1", "workers-1"];
const IMAGE: &str = "shop/web:dev";
const MOUNTS: &str = "{from: src, path: /src, readOnly: true}, {from: data, path: /mnt/data}";
/// Prints the start time of PID 1, which differs for each boot of a node.
const BOOT: &str = "cut -d' ' -f22 /proc/1/stat";

/// A fake of Podman. It has one image, whose archive is beside the script.
const PODMAN: &str = r#"#!/bin/sh
case "$*" in
"image inspect built:latest") echo '[{}]' ;;
"save built:latest") cat "$0.tar" ;;
*) echo "image not known" >&2; exit 125 ;;
esac
"#;
const DOCKER: &str = "#!/bin/sh\necho 'no daemon runs' >&2\nexit 1\n";

fn spec(mounts: &str, workers: u32) -> String {
    format!(
        "provider: {{local: {{uplink: false, mounts: [{mounts}]}}}}\nimages: [shop.tar.gz]\n\
         addons: [{{name: shop, manifest: shop.json}}]\n{}",
        pools(1, workers)
    )
}

/// A server behind a headless Service, which writes a line on this machine each time that it shuts down gracefully.
fn shop() -> Value {
    let metadata = json!({"namespace": "shop", "name": "web"});
    let labels = json!({"app": "web"});
    let script = "trap 'echo graceful >> /data/endings; exit' INT; /bin/busybox httpd -p 8080 -h /www
        while true; do /bin/busybox sleep 600 & wait; done";
    let pod = json!({
        "containers": [{
            "name": "web", "image": IMAGE, "imagePullPolicy": "Never", "command": ["/bin/busybox", "sh", "-c", script],
            "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 5},
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        }],
        "volumes": [{"name": "data", "hostPath": {"path": "/mnt/data", "type": "Directory"}}],
    });
    let deployment =
        json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let service =
        json!({"clusterIP": "None", "selector": labels, "ports": [{"name": "page", "port": 80, "targetPort": 8080}]});
    json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}},
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
    ]})
}

#[test]
#[ignore = "needs root"]
fn a_developers_loop() {
    let cluster = Cluster::new("loop", &spec(MOUNTS, 1));
    for directory in ["src", "data"] {
        std::fs::create_dir(cluster.path(directory)).unwrap();
    }
    cluster.write("shop.json", &shop().to_string());
    save_shop(&cluster, "one");
    // `apply` returns only once the add-on's pod is ready, and that pod cannot pull its image.
    cluster.apply();

    cluster.chapter("mounts", || mounts_are_shared(&cluster));
    cluster.chapter("changed archive", || a_changed_archive_is_loaded_once_and_open_follows_the_rollout(&cluster));
    cluster.chapter("image load", || image_load_takes_every_kind_of_source(&cluster));
    cluster.chapter("stop and start", || stop_and_start_keep_the_data_and_apply_no_edit(&cluster));
    cluster.chapter("reboot", || a_node_that_reboots_comes_back(&cluster));
    cluster.chapter("new mount", || a_new_mount_restarts_the_nodes_and_new_nodes_get_the_images(&cluster));

    let id = cluster.id();
    let before = graceful_shutdowns(&cluster);
    cluster.keelyard("delete --yes").ok();
    assert_eq!(leftovers(&id), "");
    assert_eq!(std::fs::read_to_string(cluster.path("src/main.c")).unwrap(), "edited");
    assert_eq!(graceful_shutdowns(&cluster), before);
}

fn save_shop(cluster: &Cluster, page: &str) {
    std::fs::write(cluster.path("shop.tar.gz"), gzip(&docker_archive(IMAGE, page))).unwrap();
}

fn graceful_shutdowns(cluster: &Cluster) -> usize {
    std::fs::read_to_string(cluster.path("data/endings")).unwrap().lines().count()
}

fn images_on(cluster: &Cluster, node: &str) -> String {
    cluster.on(node, "/opt/keelyard/bin/ctr -n k8s.io images list --quiet")
}

fn mounts_are_shared(cluster: &Cluster) {
    cluster.write("src/main.c", "edited");
    for node in NODES {
        assert_eq!(cluster.on(node, "cat /src/main.c"), "edited");
        cluster.try_on(node, "touch /src/other").exits(1).says("Read-only");
    }
}

struct Open {
    process: Child,
    address: SocketAddr,
}

impl Open {
    fn new(cluster: &Cluster, service: &str) -> Self {
        let mut process = cluster.command(&format!("open {service}")).stdout(Stdio::piped()).spawn().unwrap();
        let mut url = String::new();
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut url).unwrap();
        Self { address: url.trim().strip_prefix("http://").expect(&url).parse().unwrap(), process }
    }

    #[track_caller]
    fn shows(&self, expected: &str) {
        eventually("the page is the expected one", || {
            let page = http_get(self.address, Duration::from_secs(10))?;
            if page == expected { Ok(()) } else { Err(page) }
        });
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn a_changed_archive_is_loaded_once_and_open_follows_the_rollout(cluster: &Cluster) {
    cluster.keelyard("open shop/web:81").exits(2).says("choose one of shop/web:80");
    cluster.keelyard("open default/web").exits(2).says("has no Service default/web");
    cluster.keelyard("open prometheus").exits(2).says("has no Prometheus");
    let open = Open::new(cluster, "web");
    open.shows("one");

    assert_eq!(cluster.plan(), [] as [Value; 0]);
    save_shop(cluster, "two");
    let plan = cluster.plan();
    let changes: Vec<_> = plan.iter().map(|change| format!("{} {}", change["action"], change["name"])).collect();
    assert_eq!(changes, NODES.map(|node| format!(r#""update" "{node}:shop.tar.gz""#)));
    cluster.apply();
    cluster.kubectl("-n shop rollout restart deployment/web");
    open.shows("two");

    // If `apply` loaded the spec's archive again, the tag would point to the older image.
    std::fs::write(cluster.path("newer.tar"), docker_archive(IMAGE, "three")).unwrap();
    cluster.keelyard("image load newer.tar").ok();
    cluster.apply().says("No changes");
    cluster.kubectl("-n shop rollout restart deployment/web");
    open.shows("three");
}

fn image_load_takes_every_kind_of_source(cluster: &Cluster) {
    let write = |file: &str, content: &[u8]| {
        std::fs::write(cluster.path(file), content).unwrap();
        std::fs::set_permissions(cluster.path(file), std::fs::Permissions::from_mode(0o755)).unwrap();
    };
    std::fs::create_dir(cluster.path("bin")).unwrap();
    write("bin/docker", DOCKER.as_bytes());
    write("bin/podman", PODMAN.as_bytes());
    write("bin/podman.tar", &docker_archive("localhost/built:latest", ""));
    write("first.tar.zst", &zstd(&docker_archive("first:1", "")));
    write("piped", &gzip(&docker_archive("piped:1", "")));
    write("cut.tar", &docker_archive("cut:1", "")[..100_000]);
    let load = |sources: &str| -> CommandOutput {
        let path = format!("{}:{}", cluster.path("bin").display(), std::env::var("PATH").unwrap());
        let input = std::fs::File::open(cluster.path("piped")).unwrap();
        cluster.command(&format!("image load {sources}")).env("PATH", path).stdin(input).output().unwrap().into()
    };

    load("first.tar.zst cut.tar").exits(2).says("cut.tar is damaged or cut short");
    load("first.tar.zst unknown").exits(2).says("docker: no daemon runs").says("podman: image not known");
    assert!(!images_on(cluster, "workers-1").contains("first"));
    load("first.tar.zst - built").ok().says("localhost/built:latest");
    for node in NODES {
        let images = images_on(cluster, node);
        let names = ["docker.io/library/first:1", "docker.io/library/piped:1", "localhost/built:latest"];
        assert!(names.iter().all(|name| images.contains(name)), "{images}");
    }
}

fn stop_and_start_keep_the_data_and_apply_no_edit(cluster: &Cluster) {
    cluster.kubectl("create configmap kept --from-literal key=value");
    eventually("only the newest pod is left", || {
        let pods = cluster.kubectl("-n shop get pods -o name");
        if pods.lines().count() == 1 { Ok(()) } else { Err(pods) }
    });
    let before = graceful_shutdowns(cluster);
    let stopped = cluster.keelyard("stop").ok();
    assert!(!stopped.err.contains("warning"), "{}", stopped.err);
    assert_eq!(graceful_shutdowns(cluster), before + 1);
    let left = leftovers(&cluster.id());
    let is_file = |line: &str| line.starts_with("/run/keelyard/") || line.contains("/clusters/");
    assert!(left.lines().all(is_file), "{left}");
    let sentence = format!("Cluster {} is stopped; `keelyard start` brings it back.\n", cluster.name);
    assert_eq!(cluster.keelyard("status").ok().out, sentence);
    assert_eq!([&cluster.status()["ready"], &cluster.status()["stopped"]], [false, true]);
    cluster.keelyard("stop").ok().says("No changes");

    std::fs::rename(cluster.path("src"), cluster.path("moved")).unwrap();
    cluster.keelyard("start").exits(1).says("cannot mount");
    assert_eq!(cluster.status()["stopped"], true);
    std::fs::rename(cluster.path("moved"), cluster.path("src")).unwrap();

    cluster.write_spec(&spec("", 2));
    cluster.keelyard("start").ok().says("is Ready");
    cluster.assert_ready(&NODES);
    // This does not wait, because Ready must mean that the pods of this boot are ready.
    cluster.in_pod_of_shop("wget -T 10 -qO- 127.0.0.1:8080").ok().says("three");
    assert_eq!(cluster.kubectl("get configmap kept -o jsonpath={.data.key}"), "value");
    cluster.on("workers-1", "test -e /src/main.c");
    cluster.on("control-1", "grep -q 'closed etcd server' /var/log/pods/kube-system_etcd-*/etcd/0.log");
    cluster.write_spec(&spec(MOUNTS, 1));
    assert_eq!(cluster.plan(), [] as [Value; 0]);
    cluster.keelyard("start").ok().says("No changes");
}

fn a_node_that_reboots_comes_back(cluster: &Cluster) {
    let before = cluster.on("workers-1", BOOT);
    let asked = cluster.try_on("workers-1", "systemctl reboot");
    assert!(!asked.err.contains("failed"), "{}", asked.err);
    eventually_ok("it has booted again", || cluster.try_on("workers-1", &format!("test $({BOOT}) != {before}")));
    eventually_ok("its pod serves again", || cluster.in_pod_of_shop("wget -T 3 -qO- 127.0.0.1:8080"));
}

fn a_new_mount_restarts_the_nodes_and_new_nodes_get_the_images(cluster: &Cluster) {
    cluster.write_spec(&spec(&format!("{MOUNTS}, {{from: src, path: /again}}"), 2));
    cluster.keelyard("plan").ok().says("mounts: + ").says("/again").says("Restarted: control-1, workers-1\n");
    let before = graceful_shutdowns(cluster);
    cluster.apply();
    assert_eq!(graceful_shutdowns(cluster), before + 1);
    assert_eq!(cluster.on("control-1", "cat /again/main.c"), "edited");
    assert!(images_on(cluster, "workers-2").contains(IMAGE));

    cluster.keelyard("replace workers-2 --yes").ok();
    assert!(images_on(cluster, "workers-2").contains(IMAGE));
    assert_eq!(cluster.plan(), [] as [Value; 0]);
}

impl Cluster {
    fn in_pod_of_shop(&self, args: &str) -> CommandOutput {
        self.try_kubectl(&format!("-n shop exec deployment/web -- /bin/busybox {args}"))
    }
}
