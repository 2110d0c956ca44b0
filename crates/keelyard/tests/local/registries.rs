use std::io::{BufRead, BufReader};
use std::net::UdpSocket;
use std::process::{Child, Command, Stdio};

use keelyard_pki::{Authority, Profile};

use crate::harness::{Cluster, SEALED, TOOLBOX};

/// The user `puller` with the password `pass:word`.
const HTPASSWD: &str = "puller:$2b$04$iRVRJQhdZIER5zNlOm/o0OudswMG3r8ts6OjPW1d62NCLammfQIDq";

struct Registry(Child);

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
#[ignore = "needs root and docker-registry"]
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
}
