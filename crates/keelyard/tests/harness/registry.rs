//! Registries on this machine, for the nodes of a local cluster.

use std::io::{BufRead, BufReader};
use std::net::{IpAddr, UdpSocket};
use std::process::{Child, Command, Stdio};

use keelyard_pki::{Authority, CertificateProfile};

use super::{Cluster, TOOLBOX};

/// The user `puller` with the password `pass:word`.
const HTPASSWD: &str = "puller:$2b$04$iRVRJQhdZIER5zNlOm/o0OudswMG3r8ts6OjPW1d62NCLammfQIDq";

/// A running docker-registry. Dropping it kills the process.
pub struct Registry(pub Child);

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The address at which the node reaches this machine.
pub fn this_machine(cluster: &Cluster, node: &str) -> IpAddr {
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    socket.connect((cluster.address(node), 1)).unwrap();
    socket.local_addr().unwrap().ip()
}

/// Starts a registry with its own CA and a password, to which the node pushes the toolbox as `tools/box:1`.
/// Returns the registry, and the entry of `kubernetes.registries` that makes it a mirror.
pub fn private_mirror(cluster: &Cluster, node: &str) -> (Registry, String) {
    let this_machine = this_machine(cluster, node);
    let now = jiff::Timestamp::now();
    let authority = Authority::generate("mirror", now).unwrap();
    let served = authority.issue(&CertificateProfile::server("mirror", Vec::new(), vec![this_machine]), now).unwrap();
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
        .current_dir(cluster.directory.path())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    let mut registry = Registry(serve.spawn().expect("install the package docker-registry"));
    let mut log = BufReader::new(registry.0.stderr.take().unwrap()).lines().map_while(Result::ok);
    let address =
        log.find_map(|line| Some(line.split_once("listening on ")?.1.split(['"', ',']).next()?.to_owned())).unwrap();
    std::thread::spawn(move || log.count());
    let push = format!("push --local --skip-verify --user puller:pass:word {address}/tools/box:1 {TOOLBOX}");
    cluster.on(node, &format!("/opt/keelyard/bin/ctr -n k8s.io images {push}"));

    (registry, format!("{{mirror: '{address}', caFile: ca.pem, credentialsFile: login}}"))
}
