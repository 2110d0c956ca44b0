use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use keelyard_node::services::etcd::{Access, Change, Client, quorum};
use keelyard_pki::Profile;
use tempfile::TempDir;

use crate::fake_api::authority;
use crate::support::{PATIENCE, Process, eventually, free_address, node_root};

/// The certificates and data of a real etcd cluster on loopback.
pub struct Etcd {
    pub folder: TempDir,
    programs: PathBuf,
}

pub struct Server {
    pub name: &'static str,
    pub client_url: String,
    pub peer_url: String,
    process: Option<Process>,
}

impl Server {
    pub fn new(name: &'static str) -> Self {
        let url = || format!("https://{}", free_address());
        Self { name, client_url: url(), peer_url: url(), process: None }
    }
}

impl Etcd {
    /// With one member, which is healthy.
    pub async fn start() -> (Self, Server) {
        let etcd = Self { folder: TempDir::new().unwrap(), programs: node_root().await.join("usr/bin") };
        let (ca, folder) = (authority(), etcd.folder.path());
        fs_err::write(folder.join("ca.crt"), ca.certificate().unwrap().to_pem()).unwrap();
        let member = Profile::peer("member", vec![], vec![[127, 0, 0, 1].into()]);
        for (name, profile) in [("member", member), ("healthcheck-client", Profile::client("client", &[]))] {
            let pair = ca.issue(&profile, jiff::Timestamp::now()).unwrap();
            fs_err::write(folder.join(format!("{name}.crt")), pair.cert).unwrap();
            fs_err::write(folder.join(format!("{name}.key")), pair.key).unwrap();
        }
        let mut first = Server::new("first");
        let alone = format!("first={}", first.peer_url);
        etcd.launch(&mut first, &alone, "new");
        let client = etcd.client(&[&first]);
        eventually("a healthy etcd", async || client.health(&first.client_url).await.is_ok()).await;
        (etcd, first)
    }

    fn launch(&self, server: &mut Server, cluster: &str, state: &str) {
        let mut command = Command::new(self.programs.join("etcd"));
        command.current_dir(&self.folder).args(["--name", server.name, "--log-level=fatal", "--unsafe-no-fsync"]);
        command.args(["--initial-cluster", cluster, "--initial-cluster-state", state]);
        command.args(["--listen-client-urls", &server.client_url, "--advertise-client-urls", &server.client_url]);
        command.args(["--listen-peer-urls", &server.peer_url, "--initial-advertise-peer-urls", &server.peer_url]);
        for flag in ["cert-file=member.crt", "key-file=member.key", "trusted-ca-file=ca.crt", "client-cert-auth"] {
            command.args([format!("--{flag}"), format!("--peer-{flag}")]);
        }
        server.process = Some(Process(command.spawn().unwrap()));
    }

    pub async fn join(&self, client: &Client, name: &'static str) -> Server {
        let mut server = Server::new(name);
        let joined = client.add_learner(&server.peer_url, PATIENCE).await.unwrap();
        assert!(joined.member.is_learner);
        assert_eq!(client.add_learner(&server.peer_url, PATIENCE).await.unwrap().member, joined.member);
        self.launch(&mut server, &joined.initial_cluster(name), "existing");
        for _ in 0..2 {
            client.promote(joined.member.id, PATIENCE).await.unwrap();
        }
        eventually("a healthy member", async || client.health(&server.client_url).await.is_ok()).await;
        server
    }

    pub fn access(&self, servers: &[&Server]) -> Access {
        Access::from_pki(servers.iter().map(|server| server.client_url.clone()).collect(), self.folder.path())
    }

    pub fn client(&self, servers: &[&Server]) -> Client {
        Client::new(&self.access(servers)).unwrap()
    }

    pub async fn put(&self, server: &Server, key: &str, value: &[u8]) {
        use base64::prelude::{BASE64_STANDARD, Engine};
        let read = |name: &str| fs_err::read(self.folder.path().join(name)).unwrap();
        let identity = reqwest::Identity::from_pem(&[read("member.crt"), read("member.key")].concat()).unwrap();
        let ca = reqwest::Certificate::from_pem(&read("ca.crt")).unwrap();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([ca]).identity(identity).build().unwrap();
        let body =
            format!(r#"{{"key": "{}", "value": "{}"}}"#, BASE64_STANDARD.encode(key), BASE64_STANDARD.encode(value));
        let response = http.post(format!("{}/v3/kv/put", server.client_url)).body(body).send().await.unwrap();
        response.error_for_status().unwrap();
    }

    /// Has etcd's own tool, which checks the hash, restore a snapshot. Gives the database that it made.
    pub fn restore(&self, snapshot: &Path) -> Vec<u8> {
        let data = self.folder.path().join("restored");
        let mut command = Command::new(self.programs.join("etcdutl"));
        let output = command.args(["snapshot", "restore"]).arg(snapshot).arg("--data-dir").arg(&data).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        fs_err::read(data.join("member/snap/db")).unwrap()
    }
}

#[tokio::test]
#[ignore = "needs the bundle's etcd"]
async fn a_cluster_grows_to_three_loses_a_member_and_shrinks() {
    let (etcd, mut first) = Etcd::start().await;
    let client = etcd.client(&[&first]);

    let absent = client.add_learner(&Server::new("absent").peer_url, PATIENCE).await.unwrap().member.id;
    let error = client.promote(absent, Duration::from_secs(2)).await.unwrap_err().to_string();
    assert!(error.contains("in sync with leader"), "{error}");
    client.remove(absent, PATIENCE).await.unwrap();
    assert!(format!("{:#}", client.promote(absent, PATIENCE).await.unwrap_err()).contains("no such member"));

    let (second, third) = (etcd.join(&client, "second").await, etcd.join(&client, "third").await);
    let members = client.members().await.unwrap();
    let id = |name: &str| members.iter().find(|member| member.name == name).unwrap().id;
    assert!(members.iter().all(|member| !member.is_learner));
    assert_eq!(client.healthy(&members).await.len(), 3);

    for leader in [&third, &second, &second] {
        client.move_leader(id(leader.name), PATIENCE).await.unwrap();
        assert!(client.status(&leader.client_url).await.unwrap().is_leader());
    }

    first.process = None;
    let client = etcd.client(&[&first, &second, &third]);
    let healthy = client.healthy(&members).await;
    assert!(quorum(&members, &healthy, id("third"), Change::Stop).unwrap_err().0.contains("replace first"));
    quorum(&members, &healthy, id("first"), Change::Remove).unwrap();
    for name in ["first", "first", "second"] {
        client.remove(id(name), PATIENCE).await.unwrap();
    }
    let left = etcd.client(&[&third]).members().await.unwrap();
    assert_eq!(left.iter().map(|member| &member.name).collect::<Vec<_>>(), ["third"]);
}
