//! One etcd and one kube-apiserver for each test.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use keelyard_addons::Manager;
use keelyard_kube::{Access, Api, Kind, Scope};
use keelyard_pki::{Authority, KeyPair, Profile, ServiceAccountKey};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::LONG;
use crate::programs::program;

/// The only name in the server's certificate, so every test also connects as through a tunnel.
const SERVER_NAME: &str = "kubernetes";

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Server {
    pub api: Api,
    pub manager: Manager,
    port: u16,
    ca: String,
    admin: KeyPair,
    api_server: Option<Process>,
    _etcd: Process,
    folder: TempDir,
}

async fn spawn(folder: &Path, name: &str, arguments: &str) -> Process {
    let log = fs_err::File::create(folder.join(format!("{name}.log"))).unwrap().into_file();
    let mut command = Command::new(program(name).await);
    Process(command.args(arguments.split_whitespace()).current_dir(folder).stderr(log).spawn().unwrap())
}

fn connect(port: u16, ca_pem: &str, client: &KeyPair, tls_server_name: Option<&str>) -> Api {
    let server = &format!("https://127.0.0.1:{port}");
    Api::new(Access { server, ca_pem, cert_pem: &client.cert, key_pem: &client.key, tls_server_name }).unwrap()
}

impl Server {
    pub async fn start() -> Self {
        let (folder, now) = (TempDir::new().unwrap(), Timestamp::now());
        let authority = Authority::generate("test", now).unwrap();
        let ca = authority.certificate().unwrap().to_pem();
        let serving = authority.issue(&Profile::server("server", vec![SERVER_NAME.into()], vec![]), now).unwrap();
        let admin = authority.issue(&Profile::client("admin", &["system:masters"]), now).unwrap();
        let signer = ServiceAccountKey::generate().unwrap();
        for (name, text) in
            [("ca.crt", &ca), ("sa.key", &signer.key), ("server.crt", &serving.cert), ("server.key", &serving.key)]
        {
            fs_err::write(folder.path().join(name), text).unwrap();
        }

        let etcd = "--unsafe-no-fsync --listen-client-urls=unix://etcd:0 --advertise-client-urls=unix://etcd:0 \
                    --listen-peer-urls=unix://peer:0";
        let _etcd = spawn(folder.path(), "etcd", etcd).await;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port();
        let api = connect(port, &ca, &admin, Some(SERVER_NAME));
        let mut server =
            Self { manager: Manager::new(api.clone()), api, port, ca, admin, api_server: None, _etcd, folder };
        server.restart().await;
        server
    }

    pub async fn restart(&mut self) {
        self.api_server = None;
        let arguments = format!(
            "--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --secure-port={} \
             --etcd-servers=unix://etcd:0 --client-ca-file=ca.crt --tls-cert-file=server.crt \
             --tls-private-key-file=server.key --service-account-issuer=https://kubernetes \
             --service-account-key-file=sa.key --service-account-signing-key-file=sa.key \
             --service-cluster-ip-range=10.96.0.0/12 --authorization-mode=RBAC --allow-privileged \
             --disable-admission-plugins=ServiceAccount",
            self.port
        );
        let process = self.api_server.insert(spawn(self.folder.path(), "kube-apiserver", &arguments).await);
        let (api, started) = (self.api.with_patience(Duration::ZERO), Instant::now());
        while let Err(error) = api.get_raw("/readyz").await {
            if process.0.try_wait().unwrap().is_some() || started.elapsed() > LONG {
                let log = fs_err::read_to_string(self.folder.path().join("kube-apiserver.log")).unwrap();
                panic!("{error:#}\n{log}");
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let all_four = |found: &[Value]| if found.len() >= 4 { Ok(()) } else { Err(format!("{} exist", found.len())) };
        self.api.wait_for(&Kind::NAMESPACE, &Scope::all(), LONG, "the system namespaces", all_four).await.unwrap();
    }

    pub fn connect_as_to(&self, server_name: &str) -> Api {
        connect(self.port, &self.ca, &self.admin, Some(server_name))
    }

    pub async fn read(&self, object: &Value) -> Option<Value> {
        let id = keelyard_addons::ObjectRef::of(object);
        let kind = self.api.find_kind(&id.api_version, &id.kind).await.unwrap()?;
        self.api.get(&kind, &id.namespace, &id.name).await.unwrap()
    }

    pub async fn set_status(&self, object: &Value, status: Value) {
        self.api.merge_patch_subresource(object, "status", &json!({"status": status})).await.unwrap();
    }
}
