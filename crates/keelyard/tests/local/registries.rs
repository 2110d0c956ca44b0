use std::io::{BufRead, BufReader};
use std::net::{IpAddr, TcpStream, UdpSocket};
use std::process::{Child, Command, Stdio};

use keelyard_pki::{Authority, Profile};

use crate::harness::images::docker_archive;
use crate::harness::{Cluster, SEALED, TOOLBOX, eventually, run};

/// The user `puller` with the password `pass:word`.
const HTPASSWD: &str = "puller:$2b$04$iRVRJQhdZIER5zNlOm/o0OudswMG3r8ts6OjPW1d62NCLammfQIDq";

struct Registry(Child);

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
#[ignore = "needs root, docker-registry and skopeo"]
fn a_node_pulls_through_a_mirror_with_its_own_ca_and_a_password() {
    let base = format!("{SEALED}pools: [{{name: all, role: control-plane}}]\n");
    let cluster = Cluster::up("mirror", &base);
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    socket.connect((cluster.address("all-1"), 1)).unwrap();
    let (this_machine, now) = (socket.local_addr().unwrap().ip(), jiff::Timestamp::now());
    let authority = Authority::generate("mirror", now).unwrap();
    let served = authority.issue(&Profile::server("mirror", Vec::new(), vec![this_machine]), now).unwrap();
    let config = format!(
        "version: 0.1\nstorage: {{inmemory: {{}}}}\nauth: {{htpasswd: {{realm: test, path: htpasswd}}}}\n\
         http: {{addr: '{this_machine}:0', tls: {{certificate: tls.pem, key: tls.pem}}}}"
    );
    let files = [("registry.yaml", &*config), ("tls.pem", &served.combined()), ("ca.pem", &authority.cert)];
    for (name, text) in files.into_iter().chain([("htpasswd", HTPASSWD), ("login", "puller:pass:word\n")]) {
        cluster.write(name, text);
    }
    let mut serve = Command::new("docker-registry");
    serve
        .args(["serve", "registry.yaml"])
        .current_dir(cluster.folder.path())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    let mut registry = Registry(serve.spawn().expect("install the package docker-registry"));
    let mut log = BufReader::new(registry.0.stderr.take().unwrap()).lines().map_while(Result::ok);
    let address =
        log.find_map(|line| Some(line.split_once("listening on ")?.1.split(['"', ',']).next()?.to_owned())).unwrap();
    std::thread::spawn(move || log.count());
    let push = format!("push --skip-verify --user puller:pass:word {address}/tools/box:1 {TOOLBOX}");
    cluster.on("all-1", &format!("/opt/keelyard/bin/ctr -n k8s.io images {push}"));

    let mirror = format!("{{mirror: '{address}', caFile: ca.pem, credentialsFile: login}}");
    cluster.write_spec(&format!("{base}kubernetes: {{registries: {{images.invalid: {mirror}}}}}"));
    assert!(!cluster.keelyard("plan").ok().out.contains("pass:word"));
    cluster.apply();
    cluster.kubectl("run pulled --image images.invalid/tools/box:1 --image-pull-policy Always -- sleep 600");
    cluster.kubectl("wait --for condition=Ready pod/pulled --timeout 1m");

    cluster.write_spec(&format!("{base}kubernetes: {{registries: {{'*': {mirror}}}}}"));
    cluster.apply();
    cluster.kubectl("run any --image other.invalid/tools/box:1 --image-pull-policy Always -- sleep 600");
    cluster.kubectl("wait --for condition=Ready pod/any --timeout 1m");

    the_manuals_recipe_works(&cluster, &base, this_machine);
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
        command.args(["-ec", script]).current_dir(cluster.folder.path()).env("NO_PROXY", "*").env("no_proxy", "*");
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
