//! What NetworkPolicy costs in a real local cluster that has 1,000 Pods and 200 policies. It needs root.
//!
//! `cargo bench --bench policy`
//!
//! Three pods really run. The others are objects with an address, which is all that a node knows of other nodes' pods.
//! Every policy selects the running pods, so their node holds the rules of all 200.
#![allow(clippy::unwrap_used)]

#[path = "../tests/harness/mod.rs"]
mod harness;

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use keelyard_kube::{Api, ApiClientConfig, Kind, WriteMode};
use keelyard_pki::Kubeconfig;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use self::harness::{Cluster, NO_UPLINK, TOOLBOX, eventually};

const PODS: u32 = 1000;
const POLICIES: u32 = 200;
const ROUNDS: usize = 9;
const TRANSFER_FOR: Duration = Duration::from_secs(1);
const DATA_PORT: u16 = 5000;
/// The last policy opens and closes it.
const SWITCHED_PORT: u16 = 5001;

struct Bench {
    cluster: Cluster,
    runtime: Runtime,
    api: Api,
}

/// A running pod, whose network namespace this process can enter.
struct Pod {
    namespace: std::fs::File,
    address: Ipv4Addr,
}

fn main() {
    // `cargo test --all-targets` runs benchmarks too, but without this flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let bench = Bench::new();
    let server = bench.start_pod("server", "workers-1");
    let clients =
        [("one node", bench.start_pod("near", "workers-1")), ("two nodes", bench.start_pod("far", "workers-2"))];
    let before = memory(&bench.cluster);
    bench.add_idle_pods();
    let listeners =
        [DATA_PORT, SWITCHED_PORT].map(|port| server.enter(|| TcpListener::bind(("0.0.0.0", port)).unwrap()));
    let [data, switched] = &listeners;
    switched.set_nonblocking(true).unwrap();
    let await_port = |is_open: bool| {
        while clients[1].1.connects_to((server.address, SWITCHED_PORT).into()) != is_open {
            while switched.accept().is_ok() {}
        }
    };

    let mut ratios = [Vec::new(), Vec::new()];
    let mut changes = Vec::new();
    let mut with_policies = String::new();
    for _ in 0..ROUNDS {
        let without = clients.each_ref().map(|(_, client)| throughput(client, &server, data));
        bench.apply((0..POLICIES - 1).map(policy).chain([last_policy(DATA_PORT)]));
        bench.await_rules(true);
        await_port(false);
        for (port, is_open) in [(SWITCHED_PORT, true), (DATA_PORT, false)] {
            let began = Instant::now();
            bench.apply([last_policy(port)]);
            await_port(is_open);
            changes.push(began.elapsed().as_secs_f64());
        }
        for (index, (_, client)) in clients.iter().enumerate() {
            ratios[index].push(throughput(client, &server, data) / without[index]);
        }
        with_policies = memory(&bench.cluster);
        bench.cluster.kubectl("delete --raw /apis/networking.k8s.io/v1/namespaces/default/networkpolicies");
        bench.await_rules(false);
    }

    println!("seconds until a policy's change takes effect (target: under 1): {}", summary(changes));
    for ((name, _), ratios) in clients.iter().zip(ratios) {
        println!("throughput on {name}, against none (target: at least 0.9): {}", summary(ratios));
    }
    println!("the agent's memory with no policies: {before}");
    println!("the agent's memory with {PODS} pods and {POLICIES} policies: {with_policies}");
}

impl Bench {
    fn new() -> Self {
        let cluster = Cluster::up("policy", NO_UPLINK);
        let runtime = Runtime::new().unwrap();
        let config = Kubeconfig::parse(&fs_err::read_to_string(cluster.path("kubeconfig")).unwrap()).unwrap();
        let client = config.embedded_client().unwrap();
        let access = ApiClientConfig {
            server: &config.server,
            ca_pem: config.embedded_ca().unwrap(),
            cert_pem: &client.cert,
            key_pem: &client.key,
            tls_server_name: None,
        };
        let api = runtime.block_on(async { Api::new(access) }).unwrap();
        Self { cluster, runtime, api }
    }

    fn apply(&self, objects: impl IntoIterator<Item = Value>) {
        let apply = async |object| self.api.apply(&object, "benchmark", WriteMode::Persist).await;
        self.runtime.block_on(try_join_all(objects.into_iter().map(apply))).unwrap();
    }

    fn start_pod(&self, name: &str, node: &str) -> Pod {
        let marker = format!("{}-{name}", self.cluster.name);
        let container = json!({"name": name, "image": TOOLBOX, "command": ["sh", "-c", "sleep 3600; true", marker]});
        let metadata = json!({"name": name, "namespace": "default", "labels": {"runs": "yes"}});
        let spec = json!({"nodeName": node, "containers": [container]});
        let object = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        // The namespace's service account may not be there yet.
        eventually("the pod is made", || {
            self.runtime.block_on(self.api.create(&object)).map_err(|error| error.to_string())
        });
        self.cluster.kubectl(&format!("wait --for condition=Ready pod/{name} --timeout 2m"));
        let process = find_process(|process| file_contains(process, "cmdline", &marker));
        Pod {
            namespace: std::fs::File::open(process.join("ns/net")).unwrap(),
            address: self.cluster.kubectl(&format!("get pod {name} -o jsonpath={{.status.podIP}}")).parse().unwrap(),
        }
    }

    /// 100 to a range, at every second address, so that no set of them shrinks to a few intervals.
    fn add_idle_pods(&self) {
        let add = async |index: u32| {
            let labels = json!({"app": format!("app-{}", index % POLICIES), "tier": format!("tier-{}", index % 10)});
            let metadata = json!({"name": format!("idle-{index}"), "namespace": "default", "labels": labels});
            let ports = json!([{"name": "http", "containerPort": 8080}]);
            let spec =
                json!({"schedulerName": "none", "containers": [{"name": "a", "image": TOOLBOX, "ports": ports}]});
            let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
            let pod = self.api.create(&pod).await?;
            let address = format!("10.244.{}.{}", 100 + index / 100, 2 + 2 * (index % 100));
            let status = json!({"status": {"podIP": address, "podIPs": [{"ip": address}]}});
            self.api.merge_patch_subresource(&pod, "status", &status).await.map(drop)
        };
        self.runtime.block_on(try_join_all((0..PODS).map(add))).unwrap();
    }

    /// Waits until both workers have the rules of all policies, or no rules.
    fn await_rules(&self, wanted: bool) {
        for node in ["workers-1", "workers-2"] {
            eventually("the rules are as wanted", || {
                let rules = self.cluster.try_on(node, "nft --terse list table ip keelyard-policy").out;
                let is_complete = rules.matches("@peers_").count() >= 2 * (POLICIES as usize - 1);
                let is_as_wanted = if wanted {
                    is_complete && rules.contains(&format!("dport {DATA_PORT}"))
                } else {
                    rules.is_empty()
                };
                if is_as_wanted { Ok(()) } else { Err(rules) }
            });
        }
    }
}

fn network_policy(name: &str, ingress: Value, egress: Value) -> Value {
    let selector = json!({"matchLabels": {"runs": "yes"}});
    let spec = json!({"podSelector": selector, "ingress": [ingress], "egress": [egress]});
    let kind = Kind::NETWORK_POLICY;
    let metadata = json!({"name": name, "namespace": "default"});
    json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata, "spec": spec})
}

/// Lets one application and a tenth of all pods in, and lets the running pods reach that application's named port.
fn policy(index: u32) -> Value {
    let app = json!({"podSelector": {"matchLabels": {"app": format!("app-{index}")}}});
    let tier = json!({"matchLabels": {"tier": format!("tier-{}", (index + 1) % 10)}});
    let ingress =
        json!({"from": [app, {"namespaceSelector": {}, "podSelector": tier}], "ports": [{"port": 6000 + index}]});
    network_policy(&format!("policy-{index}"), ingress, json!({"to": [app], "ports": [{"port": "http"}]}))
}

/// Lets the running pods reach each other on the data port, and on this one.
fn last_policy(port: u16) -> Value {
    let running = json!([{"podSelector": {"matchLabels": {"runs": "yes"}}}]);
    let ports = json!([{"port": DATA_PORT}, {"port": port}]);
    network_policy("last", json!({"from": running, "ports": ports}), json!({"to": running, "ports": ports}))
}

impl Pod {
    fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            move_into_link_name_space(self.namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            work()
        };
        std::thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }

    fn connects_to(&self, address: SocketAddr) -> bool {
        std::thread::sleep(Duration::from_millis(5));
        self.enter(|| TcpStream::connect_timeout(&address, Duration::from_millis(20)).is_ok())
    }
}

/// In bytes a second.
fn throughput(client: &Pod, server: &Pod, listener: &TcpListener) -> f64 {
    let mut sender = client.enter(|| TcpStream::connect((server.address, DATA_PORT)).unwrap());
    let mut receiver = listener.accept().unwrap().0;
    let began = Instant::now();
    let sending = std::thread::spawn(move || {
        let block = vec![0; 1 << 17];
        while began.elapsed() < TRANSFER_FOR {
            sender.write_all(&block).unwrap();
        }
    });
    let mut block = vec![0; 1 << 17];
    let reads = std::iter::repeat_with(|| receiver.read(&mut block).unwrap());
    let bytes: usize = reads.take_while(|&count| count > 0).sum();
    sending.join().unwrap();
    bytes as f64 / began.elapsed().as_secs_f64()
}

fn file_contains(process: &Path, file: &str, text: &str) -> bool {
    std::fs::read_to_string(process.join(file)).is_ok_and(|content| content.contains(text))
}

fn find_process(is_wanted: impl Fn(&Path) -> bool) -> PathBuf {
    let mut all = fs_err::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    all.find(|process| is_wanted(process)).unwrap()
}

/// The memory use of the agent on the server's node.
fn memory(cluster: &Cluster) -> String {
    let id = cluster.id();
    let agent = find_process(|process| {
        let is_on_node = file_contains(process, "cgroup", &id) && file_contains(process, "cgroup", "/workers-1/");
        is_on_node && file_contains(process, "cmdline", "--network-policies")
    });
    let status = fs_err::read_to_string(agent.join("status")).unwrap();
    let megabytes = |field: &str| {
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim().trim_end_matches(" kB").parse::<f64>().unwrap() * 1024.0 / 1e6
    };
    let [own, program, peak] = ["RssAnon:", "RssFile:", "VmHWM:"].map(megabytes);
    format!("{own:.1} MB of its own and {program:.1} MB of the program's pages; {peak:.1} MB at the peak")
}

fn summary(mut figures: Vec<f64>) -> String {
    figures.sort_by(f64::total_cmp);
    format!("median {:.2}, from {:.2} to {:.2}", figures[figures.len() / 2], figures[0], figures[figures.len() - 1])
}
