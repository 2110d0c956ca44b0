//! The agent against a real API server.

use std::net::TcpStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use keelyard_kube::{Api, Kind};
use keelyard_node::services::pod_network::{self, PodNetworkOptions};
use keelyard_spec::Version;
use keelyard_testbed::StandaloneApiServer;
use serde_json::{Value, json};

use super::lab::{Pod, Sink, assert_blocked, assert_reaches, behaves, flooding, records};
use crate::pod_network::{Node, network, outside, plugins};
use crate::support::TIMEOUT;

/// One node, with an API server inside its network namespace.
struct Cluster {
    node: Node,
    server: StandaloneApiServer,
    plugins: PathBuf,
}

impl Cluster {
    fn call<T: Send>(&self, request: impl AsyncFnOnce(Api) -> anyhow::Result<T> + Send) -> T {
        self.node.net.block_on(async || request(self.server.connect().unwrap()).await.unwrap())
    }

    fn create(&self, api_version: &str, kind: &str, metadata: Value, spec: Value) -> Value {
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
        self.call(async |api| api.create(&object).await)
    }

    /// Starts a pod whose status never gets an address, as before kubelet's first report.
    fn start_pod(&self, name: &str, app: &str, host: u8) -> (Pod, Sink) {
        let metadata = json!({"name": name, "namespace": "shop", "labels": {"app": app}});
        let object = self.create("v1", "Pod", metadata, json!({"containers": [{"name": "main", "image": "none"}]}));
        let pod = Pod::attach(&self.node, &self.plugins, host);
        let sink = Sink::on(&pod.net);
        pod.belongs_to(&object);
        (pod, sink)
    }

    fn label(&self, kind: &Kind, name: &str, labels: Value) {
        let patch = json!({"metadata": {"labels": labels}});
        self.call(async |api| api.merge_patch(kind, "shop", name, &patch).await);
    }

    fn isolate_db(&self) {
        let namespaces = json!({"matchExpressions": [{"key": "banned", "operator": "DoesNotExist"}]});
        let peer = json!({"namespaceSelector": namespaces, "podSelector": {"matchLabels": {"app": "web"}}});
        let spec = json!({"podSelector": {"matchLabels": {"app": "db"}}, "ingress": [{"from": [peer]}]});
        self.create("networking.k8s.io/v1", "NetworkPolicy", json!({"name": "db", "namespace": "shop"}), spec);
    }

    fn has_rules(&self) -> bool {
        self.node.net.sh("nft list tables").contains("keelyard-policy")
    }

    /// Starts an agent, runs `work` once that is ready, and stops it.
    fn with_agent<T>(&self, policies: bool, repair_interval: Duration, work: impl FnOnce() -> T) -> T {
        let options = PodNetworkOptions {
            root: self.node.root.path().into(),
            plugins: self.plugins.clone(),
            policies,
            repair_interval,
            ..PodNetworkOptions::new("node-1".into(), network())
        };
        std::thread::scope(|scope| {
            let (_until_dropped, stop) = tokio::sync::oneshot::channel::<()>();
            let options = &options;
            scope.spawn(move || {
                self.call(async |api| {
                    tokio::select! {
                        result = pod_network::run_agent(&api, options) => result,
                        _ = stop => Ok(()),
                    }
                });
            });
            wait_until("the agent is ready", || self.node.net.enter(|| TcpStream::connect(options.ready_at).is_ok()));
            work()
        })
    }
}

#[track_caller]
fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < TIMEOUT, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
fn wait_until_blocked(from: &Pod, to: &Pod) {
    wait_until("the way is closed", || behaves(&from.net, &to.server, to.address, false));
}

#[track_caller]
fn wait_until_reaches(from: &Pod, to: &Pod) {
    let connect = || TcpStream::connect_timeout(&(to.address, 80).into(), Duration::from_millis(200));
    wait_until("the way is open", || from.net.enter(connect).is_ok());
}

#[test]
#[ignore = "needs root, nft and the bundle"]
fn policies_hold_through_changes_restarts_and_reused_addresses() {
    // This is so long that only a watch can deliver a change in time.
    const NEVER: Duration = Duration::from_secs(3600);

    let plugins = plugins();
    let outside = outside();
    let bundle = keelyard_testbed::bundle(Version::new(1, 34, 3)).unwrap();
    let node = Node::new(&outside, 1);
    node.prepare(&[]);
    records(&node);
    let server =
        node.net.block_on(async || StandaloneApiServer::start(&bundle, env!("CARGO_TARGET_TMPDIR").as_ref()).await);
    let cluster = Cluster { node, server: server.unwrap(), plugins };
    cluster.create("v1", "Node", json!({"name": "node-1"}), json!({"podCIDR": cluster.node.own.pod_cidr}));
    cluster.create("v1", "Namespace", json!({"name": "shop"}), json!({}));
    let [db, web, other, short_lived] = [("db", 2), ("web", 3), ("stranger", 4), ("short-lived", 5)]
        .map(|(name, host)| cluster.start_pod(name, name, host).0);

    cluster.with_agent(true, NEVER, || {
        assert!(!cluster.has_rules());
        cluster.isolate_db();
        wait_until_blocked(&other, &db);
        assert_reaches(&web.net, &db);
        assert_reaches(&cluster.node.net, &db);

        cluster.label(&Kind::POD, "stranger", json!({"app": "web"}));
        wait_until_reaches(&other, &db);
        cluster.label(&Kind::POD, "stranger", json!({"app": "stranger"}));
        wait_until_blocked(&other, &db);
        cluster.label(&Kind::NAMESPACE, "shop", json!({"banned": "yes"}));
        wait_until_blocked(&web, &db);
        cluster.label(&Kind::NAMESPACE, "shop", json!({"banned": null}));
        wait_until_reaches(&web, &db);

        flooding(&other.net, ([10, 244, 1, 6], Sink::PORT).into(), || {
            let (new, sink) = cluster.start_pod("new", "db", 6);
            wait_until_reaches(&web, &new);
            sink.assert_empty();
        });
    });

    // With no agent, a pod that the policy selects takes the address of one that was open to everybody.
    assert_reaches(&web.net, &db);
    assert_blocked(&other.net, &db);
    assert_reaches(&other.net, &short_lived);
    flooding(&other.net, (short_lived.address, Sink::PORT).into(), || {
        short_lived.detach(&cluster.node, &cluster.plugins);
        let (successor, sink) = cluster.start_pod("successor", "db", 5);
        other.net.sh("ip neighbour flush all");
        assert_blocked(&other.net, &successor);
        assert_blocked(&successor.net, &other);
        cluster.with_agent(true, NEVER, || assert_reaches(&web.net, &successor));
        sink.assert_empty();
    });

    cluster.with_agent(true, Duration::from_millis(200), || {
        for damage in ["nft insert rule ip keelyard-policy forward accept", "nft delete table ip keelyard-policy"] {
            cluster.node.net.sh(damage);
            wait_until_blocked(&other, &db);
        }
    });

    cluster.with_agent(false, NEVER, || assert!(!cluster.has_rules()));
    assert_reaches(&other.net, &db);

    cluster.with_agent(true, NEVER, || {
        assert_blocked(&other.net, &db);
        cluster.call(async |api| api.delete(&Kind::NETWORK_POLICY, "shop", "db").await);
        wait_until("the rules are gone", || !cluster.has_rules());
    });
}
