use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use keelyard_node::services::etcd::{Client, EtcdAccess, LockAttempt, MemberChange, Wal, check_quorum};
use keelyard_pki::CertificateProfile;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fake_api::authority;
use crate::support::{Process, TIMEOUT, eventually, free_address, node_root};

/// The certificates and data of a real etcd cluster on loopback.
pub struct Etcd {
    pub directory: TempDir,
    programs: PathBuf,
}

pub struct Server {
    pub name: &'static str,
    pub client_url: String,
    pub peer_url: String,
    /// Further flags for its next start.
    flags: Vec<String>,
    process: Option<Process>,
}

impl Server {
    pub fn new(name: &'static str) -> Self {
        let url = || format!("https://{}", free_address());
        Self { name, client_url: url(), peer_url: url(), flags: Vec::new(), process: None }
    }
}

impl Etcd {
    /// Starts a cluster with one healthy member.
    pub async fn start() -> (Self, Server) {
        let etcd = Self { directory: TempDir::new().unwrap(), programs: node_root().await.join("usr/bin") };
        let ca = authority();
        let directory = etcd.directory.path();
        fs_err::write(directory.join("ca.crt"), ca.certificate().unwrap().to_pem()).unwrap();
        let member = CertificateProfile::peer("member", vec![], vec![[127, 0, 0, 1].into()]);
        for (name, profile) in [("member", member), ("healthcheck-client", CertificateProfile::client("client", &[]))] {
            let pair = ca.issue(&profile, jiff::Timestamp::now()).unwrap();
            fs_err::write(directory.join(format!("{name}.crt")), pair.cert).unwrap();
            fs_err::write(directory.join(format!("{name}.key")), pair.key).unwrap();
        }
        let mut first = Server::new("first");
        let alone = format!("first={}", first.peer_url);
        etcd.launch(&mut first, &alone, "new");
        let client = etcd.client(&[&first]);
        eventually("a healthy etcd", async || client.read_with_quorum(&first.client_url).await.is_ok()).await;
        (etcd, first)
    }

    fn launch(&self, server: &mut Server, cluster: &str, state: &str) {
        let mut command = Command::new(self.programs.join("etcd"));
        command.current_dir(&self.directory).args(["--name", server.name, "--log-level=fatal"]);
        command.args(["--initial-cluster", cluster, "--initial-cluster-state", state]);
        command.args(["--listen-client-urls", &server.client_url, "--advertise-client-urls", &server.client_url]);
        command.args(["--listen-peer-urls", &server.peer_url, "--initial-advertise-peer-urls", &server.peer_url]);
        for flag in ["cert-file=member.crt", "key-file=member.key", "trusted-ca-file=ca.crt", "client-cert-auth"] {
            command.args([format!("--{flag}"), format!("--peer-{flag}")]);
        }
        server.process = Some(Process(command.args(&server.flags).spawn().unwrap()));
    }

    pub async fn join(&self, client: &Client, name: &'static str) -> Server {
        let mut server = Server::new(name);
        let joined = client.add_learner(&server.peer_url, TIMEOUT).await.unwrap();
        assert!(joined.member.is_learner);
        assert_eq!(client.add_learner(&server.peer_url, TIMEOUT).await.unwrap().member, joined.member);
        self.launch(&mut server, &joined.initial_cluster(name), "existing");
        for _ in 0..2 {
            client.promote(joined.member.id, TIMEOUT).await.unwrap();
        }
        eventually("a healthy member", async || client.read_with_quorum(&server.client_url).await.is_ok()).await;
        server
    }

    pub fn access(&self, servers: &[&Server]) -> EtcdAccess {
        EtcdAccess::from_pki(servers.iter().map(|server| server.client_url.clone()).collect(), self.directory.path())
    }

    pub fn client(&self, servers: &[&Server]) -> Client {
        Client::new(&self.access(servers)).unwrap()
    }

    pub async fn put(&self, server: &Server, key: &str, value: &[u8]) {
        self.try_put(server, key, value).await.unwrap();
    }

    async fn try_put(&self, server: &Server, key: &str, value: &[u8]) -> Result<Value, String> {
        let request = json!({"key": BASE64_STANDARD.encode(key), "value": BASE64_STANDARD.encode(value)});
        self.post(server, "kv/put", request).await
    }

    async fn has(&self, server: &Server, key: &str) -> bool {
        self.post(server, "kv/range", json!({"key": BASE64_STANDARD.encode(key)})).await.unwrap()["count"] == "1"
    }

    /// Starts a member again with the data that it has.
    fn restart(&self, server: &mut Server) {
        server.process = None;
        let alone = format!("{}={}", server.name, server.peer_url);
        self.launch(server, &alone, "existing");
    }

    async fn await_quorum(&self, server: &Server) {
        let client = self.client(&[server]);
        eventually("a quorum", async || client.read_with_quorum(&server.client_url).await.is_ok()).await;
    }

    fn log(&self, server: &Server) -> Wal {
        Wal::read(&self.directory.path().join(format!("{}.etcd/member/wal", server.name))).unwrap().unwrap()
    }

    /// Makes a member the only one, and checks that it stays so when it is killed and started again.
    async fn force_new_cluster(&self, server: &mut Server) {
        server.process = None;
        let log = self.log(server);
        let plan = log.plan_new_cluster().unwrap().unwrap();
        log.append(plan).unwrap();
        assert!(self.log(server).plan_new_cluster().unwrap().is_none());
        for _ in 0..2 {
            self.restart(server);
            self.await_quorum(server).await;
            let members = self.client(&[server]).members().await.unwrap();
            let members: Vec<_> = members.iter().map(|member| (member.name.as_str(), member.is_learner)).collect();
            assert_eq!(members, [(server.name, false)]);
        }
    }

    async fn post(&self, server: &Server, method: &str, request: Value) -> Result<Value, String> {
        let read = |name: &str| fs_err::read(self.directory.path().join(name)).unwrap();
        let identity = reqwest::Identity::from_pem(&[read("member.crt"), read("member.key")].concat()).unwrap();
        let ca = reqwest::Certificate::from_pem(&read("ca.crt")).unwrap();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([ca]).identity(identity).build().unwrap();
        let response = http.post(format!("{}/v3/{method}", server.client_url)).json(&request).send().await.unwrap();
        if response.status().is_success() {
            Ok(response.json().await.unwrap())
        } else {
            Err(response.text().await.unwrap())
        }
    }

    /// Restores a snapshot with `etcdutl`, which checks the hash, and returns the resulting database.
    pub fn restore(&self, snapshot: &Path) -> Vec<u8> {
        let data = self.directory.path().join("restored");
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

    let absent = client.add_learner(&Server::new("absent").peer_url, TIMEOUT).await.unwrap().member.id;
    let error = client.promote(absent, Duration::from_secs(2)).await.unwrap_err().to_string();
    assert!(error.contains("in sync with leader"), "{error}");
    client.remove(absent, TIMEOUT).await.unwrap();
    assert!(format!("{:#}", client.promote(absent, TIMEOUT).await.unwrap_err()).contains("no such member"));

    let second = etcd.join(&client, "second").await;
    let third = etcd.join(&client, "third").await;
    let members = client.members().await.unwrap();
    let id = |name: &str| members.iter().find(|member| member.name == name).unwrap().id;
    assert!(members.iter().all(|member| !member.is_learner));
    assert_eq!(client.healthy(&members).await.len(), 3);

    for leader in [&third, &second, &second] {
        client.move_leader(id(leader.name), TIMEOUT).await.unwrap();
        assert!(client.status(&leader.client_url).await.unwrap().is_leader());
    }

    first.process = None;
    let client = etcd.client(&[&first, &second, &third]);
    let healthy = client.healthy(&members).await;
    assert!(check_quorum(&members, &healthy, id("third"), MemberChange::Stop).unwrap_err().0.contains("replace first"));
    check_quorum(&members, &healthy, id("first"), MemberChange::Remove).unwrap();
    for name in ["first", "first", "second"] {
        client.remove(id(name), TIMEOUT).await.unwrap();
    }
    let left = etcd.client(&[&third]).members().await.unwrap();
    assert_eq!(left.iter().map(|member| &member.name).collect::<Vec<_>>(), ["third"]);
}

#[tokio::test]
#[ignore = "needs the bundle's etcd"]
async fn a_survivor_keeps_the_entries_that_it_did_not_know_to_be_committed() {
    let (etcd, mut first) = Etcd::start().await;
    // Frequent snapshots put the membership, with its learner, into the log's snapshot records.
    first.flags.push("--snapshot-count=5".into());
    etcd.restart(&mut first);
    let client = etcd.client(&[&first]);
    let second = etcd.join(&client, "second").await;
    client.add_learner(&Server::new("absent").peer_url, TIMEOUT).await.unwrap();
    for number in 0..12 {
        etcd.put(&first, &format!("early-{number}"), b"value").await;
    }
    let health = client.health().await.unwrap();
    assert!(health.has_quorum && !health.is_out_of_space && health.db_size >= health.db_size_in_use);
    assert_eq!((health.membership.members.len(), health.membership.healthy.len()), (3, 2));
    assert_eq!(health.quota, 2 << 30);

    // The leader logs this write and can never commit it, which is how a follower holds one that was acknowledged.
    client.move_leader(client.status(&first.client_url).await.unwrap().id, TIMEOUT).await.unwrap();
    let before = etcd.log(&first).position();
    drop(second);
    tokio::select! {
        answer = etcd.try_put(&first, "in the log only", b"value") => panic!("the write was not logged: {answer:?}"),
        () = eventually("the entry", async || etcd.log(&first).position() > before) => {}
    }

    let started = Instant::now();
    let health = client.health().await.unwrap();
    assert!(!health.has_quorum && health.membership.healthy.is_empty());
    assert!(started.elapsed() < Duration::from_secs(5), "{:?}", started.elapsed());
    let (freshness, caught_up) = tokio::join!(client.freshness(), client.await_up_to_date());
    assert!(!freshness.unwrap().has_quorum);
    assert!(caught_up.unwrap_err().to_string().contains("`keelyard recover`"));

    etcd.force_new_cluster(&mut first).await;
    assert!(etcd.has(&first, "early-11").await && etcd.has(&first, "in the log only").await);
    let third = etcd.join(&client, "third").await;
    assert!(etcd.has(&third, "in the log only").await);
}

#[tokio::test]
#[ignore = "needs the bundle's etcd"]
async fn a_learner_can_be_the_survivor() {
    let (etcd, first) = Etcd::start().await;
    let mut learner = Server::new("learner");
    let joined = etcd.client(&[&first]).add_learner(&learner.peer_url, TIMEOUT).await.unwrap();
    etcd.launch(&mut learner, &joined.initial_cluster("learner"), "existing");
    let client = etcd.client(&[&learner]);
    eventually("the learner", async || client.status(&learner.client_url).await.is_ok()).await;
    etcd.put(&first, "key", b"value").await;
    eventually("the write", async || etcd.log(&learner).position() == etcd.log(&first).position()).await;

    drop(first);
    etcd.force_new_cluster(&mut learner).await;
    assert!(etcd.has(&learner, "key").await);
}

#[tokio::test]
#[ignore = "needs the bundle's etcd"]
async fn nospace_is_disarmed_only_once_there_is_room() {
    let (etcd, mut server) = Etcd::start().await;
    server.flags.push("--quota-backend-bytes=4000000".into());
    etcd.restart(&mut server);
    etcd.await_quorum(&server).await;
    let client = etcd.client(&[&server]);
    eventually("a full database", async || etcd.try_put(&server, "key", &vec![1; 300_000]).await.is_err()).await;
    // A restored database has alarms of members that are gone.
    let former = json!({"action": "ACTIVATE", "alarm": "NOSPACE", "memberID": "7"});
    etcd.post(&server, "maintenance/alarm", former).await.unwrap();

    let health = client.health().await.unwrap();
    assert!(health.has_quorum && health.is_out_of_space && health.other_alarms.is_empty(), "{health:?}");
    assert_eq!((health.quota, health.membership.healthy.len()), (4_000_000, 1));
    let error = format!("{:#}", client.disarm_nospace(TIMEOUT).await.unwrap_err());
    assert!(error.contains("of 3.8 MiB") && error.contains("quota-backend-bytes"), "{error}");

    for _ in 0..2 {
        client.compact(TIMEOUT).await.unwrap();
        client.defragment().await.unwrap();
        client.disarm_nospace(TIMEOUT).await.unwrap();
    }
    assert!(!client.health().await.unwrap().is_out_of_space);
    etcd.put(&server, "key", b"value").await;
}

#[tokio::test]
#[ignore = "needs the bundle's etcd"]
async fn the_maintenance_lock_has_one_holder_and_outlasts_no_dead_one() {
    let (etcd, server) = Etcd::start().await;
    let client = etcd.client(&[&server]);
    let take = async |holder: &str, expiry| match client.try_lock(holder, expiry).await.unwrap() {
        LockAttempt::Taken(lock) => Ok(lock),
        LockAttempt::HeldBy(other) => Err(other),
    };
    let attempts = futures::future::join_all(["a", "b", "c"].map(|holder| take(holder, TIMEOUT))).await;
    let (mut taken, refused): (Vec<_>, Vec<_>) = attempts.into_iter().partition(Result::is_ok);
    assert_eq!((taken.len(), refused.len()), (1, 2));

    // The holder has restarted. Its previous lease no longer keeps the lock.
    let holder = take("d", TIMEOUT).await.unwrap_err();
    let again = take(&holder, TIMEOUT).await.unwrap();
    client.unlock(taken.remove(0).unwrap()).await.unwrap();
    assert_eq!(take("d", TIMEOUT).await.unwrap_err(), holder);
    client.unlock(again).await.unwrap();

    let abandoned = take("d", Duration::from_secs(2)).await.unwrap();
    eventually("the lock's expiry", async || take("e", TIMEOUT).await.is_ok()).await;
    client.unlock(abandoned).await.unwrap();
    assert_eq!(take("d", TIMEOUT).await.unwrap_err(), "e");
}
