//! Load balancers and the API's address, on three nodes and a client that share a switch.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::thread::{Scope, scope, sleep};
use std::time::{Duration, Instant};

use keelyard_kube::{Api, Kind};
use keelyard_node::services::agent::AgentPart;
use keelyard_node::services::api_vip;
use keelyard_node::services::load_balancer::LoadBalancer;
use keelyard_spec::Version;
use keelyard_testbed::StandaloneApiServer;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::sync::{oneshot, watch};

use crate::fake_api::{Behavior, FakeApi, authority};
use crate::namespace::Namespace;
use crate::support::TIMEOUT;

const NODES: [usize; 3] = [0, 1, 2];

fn address(last: usize) -> Ipv4Addr {
    Ipv4Addr::new(192, 0, 2, last as u8)
}

fn node_address(node: usize) -> Ipv4Addr {
    address(11 + node)
}

#[track_caller]
fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = attempt() {
            eprintln!("{what}: after {:.1?}", started.elapsed());
            return found;
        }
        assert!(started.elapsed() < TIMEOUT, "never saw {what}");
        sleep(Duration::from_millis(50));
    }
}

/// The client is the switch itself.
struct Lan {
    client: Namespace,
    nodes: [Namespace; 3],
}

impl Lan {
    fn new() -> Self {
        let client = Namespace::new();
        client
            .sh("ip link add switch address 02:00:00:00:01:00 up type bridge; ip address add 192.0.2.1/24 dev switch");
        let nodes = NODES.map(|node| {
            let net = Namespace::new();
            let peer = format!("eth0 address 02:00:00:00:00:0{node} netns {}", net.pid());
            client.sh(&format!("ip link add node{node} up master switch type veth peer {peer}"));
            net.sh(&format!("ip address add {}/24 dev eth0; ip link set eth0 up", node_address(node)));
            net
        });
        Self { client, nodes }
    }

    /// The node in the client's ARP cache.
    fn cached(&self, address: Ipv4Addr) -> Option<usize> {
        let entry = self.client.sh(&format!("ip neighbour show {address}"));
        entry.split_once("lladdr 02:00:00:00:00:0")?.1[..1].parse().ok()
    }

    /// The node that answers a new request.
    fn arp_lookup(&self, address: Ipv4Addr) -> Option<usize> {
        self.client.sh(&format!("ip neighbour flush to {address}"));
        self.client.enter(|| UdpSocket::bind("0.0.0.0:0").unwrap().send_to(b"", (address, 9)).unwrap());
        sleep(Duration::from_millis(100));
        self.cached(address)
    }

    /// The node keeps its carrier, as when a switch farther away fails.
    fn set_cut(&self, node: usize, is_cut: bool) {
        self.client.sh(&format!("ip link set node{node} {}", if is_cut { "nomaster" } else { "master switch" }));
    }

    /// Runs `work` on the node until it ends, or until the result is dropped, which is like a crash.
    fn spawn<'s>(
        &'s self,
        threads: &'s Scope<'s, '_>,
        node: usize,
        work: impl AsyncFnOnce() + Send + 's,
    ) -> oneshot::Sender<()> {
        let (alive, dropped) = oneshot::channel();
        threads.spawn(move || {
            self.nodes[node].block_on(async move || {
                tokio::select! {
                    () = work() => {}
                    _ = dropped => {}
                }
            });
        });
        alive
    }
}

/// A real API server, which each node reaches on its own loopback.
struct Server {
    api: Api,
    is_reachable: watch::Sender<bool>,
    processes: StandaloneApiServer,
    runtime: Runtime,
}

impl Server {
    fn start(lan: &Lan) -> Self {
        let bundle = keelyard_testbed::bundle(Version::new(1, 34, 3)).unwrap();
        let runtime = Runtime::new().unwrap();
        let processes =
            runtime.block_on(StandaloneApiServer::start(&bundle, env!("CARGO_TARGET_TMPDIR").as_ref())).unwrap();
        let api = runtime.block_on(async { processes.connect().unwrap() });
        let is_reachable = watch::Sender::new(true);
        for net in &lan.nodes {
            let listener = net.enter(|| TcpListener::bind((Ipv4Addr::LOCALHOST, processes.port())).unwrap());
            runtime.spawn(relay(listener, is_reachable.subscribe()));
        }
        let server = Self { api, is_reachable, processes, runtime };
        server.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}));
        for node in NODES {
            let addresses = json!([{"type": "InternalIP", "address": node_address(node)}]);
            let status = json!({"addresses": addresses, "conditions": [{"type": "Ready", "status": "True"}]});
            let metadata = json!({"name": format!("node-{node}")});
            server.create(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}));
        }
        server
    }

    fn create(&self, object: Value) {
        self.runtime.block_on(self.api.create(&object)).unwrap();
    }

    fn create_service(&self, name: &str, mut spec: Value) {
        spec["type"] = json!("LoadBalancer");
        spec["ports"] = json!([{"port": 80}]);
        let metadata = json!({"namespace": "shop", "name": name});
        self.create(json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}));
    }

    fn patch(&self, kind: &Kind, name: &str, patch: Value) {
        self.runtime.block_on(self.api.merge_patch(kind, "shop", name, &patch)).unwrap();
    }

    fn service(&self, name: &str) -> Value {
        self.runtime.block_on(self.api.get(&Kind::SERVICE, "shop", name)).unwrap().unwrap()
    }

    fn address_of(&self, name: &str) -> Option<Ipv4Addr> {
        self.service(name)["status"]["loadBalancer"]["ingress"][0]["ip"].as_str()?.parse().ok()
    }
}

async fn relay(listener: TcpListener, is_reachable: watch::Receiver<bool>) {
    let server = listener.local_addr().unwrap();
    listener.set_nonblocking(true).unwrap();
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    while let Ok((mut client, _)) = listener.accept().await {
        let mut is_reachable = is_reachable.clone();
        tokio::spawn(async move {
            let Ok(mut server) = tokio::net::TcpStream::connect(server).await else { return };
            tokio::select! {
                biased;
                _ = is_reachable.wait_for(|is_reachable| !is_reachable) => {}
                _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
            }
        });
    }
}

#[test]
#[ignore = "needs root, etcd and kube-apiserver"]
fn services_get_addresses_which_move_without_the_api() {
    let lan = Lan::new();
    let server = Server::start(&lan);
    // The last of the range is the network's broadcast address.
    let agents = NODES
        .map(|node| LoadBalancer::new(format!("node-{node}"), vec!["192.0.2.253-192.0.2.255".parse().unwrap()], None));
    let holders = || NODES.into_iter().filter(|node| agents[*node].metrics().contains("held_addresses 1")).count();
    let sole_holder = |address| {
        let node = lan.arp_lookup(address)?;
        (holders() == 1).then_some(node)
    };
    scope(|threads| {
        let _running = NODES.map(|node| {
            let agent = &agents[node];
            let processes = &server.processes;
            lan.spawn(threads, node, async move || agent.run(&processes.connect().unwrap()).await.unwrap())
        });

        server.create_service("foreign", json!({"loadBalancerClass": "example.com/other"}));
        server.create_service("web", json!({"loadBalancerIP": "192.0.2.254"}));
        let web = eventually("the requested address", || server.address_of("web"));
        assert_eq!(web, address(254));
        let first = eventually("one holder", || sole_holder(web));
        assert_eq!(lan.arp_lookup(address(253)), None);

        server.is_reachable.send_replace(false);
        lan.set_cut(first, true);
        eventually("an announcement of the takeover", || lan.cached(web).filter(|node| *node != first));
        lan.set_cut(first, false);
        let holder = eventually("one holder after the partition", || sole_holder(web));
        server.is_reachable.send_replace(true);

        server.patch(&Kind::NODE, &format!("node-{holder}"), json!({"spec": {"unschedulable": true}}));
        eventually("a cordoned node giving way", || lan.arp_lookup(web).filter(|node| *node != holder));

        server.create_service("local", json!({"externalTrafficPolicy": "Local"}));
        let local = eventually("the free address", || server.address_of("local"));
        assert_eq!((local, lan.arp_lookup(local)), (address(253), None));
        let metadata = json!({"namespace": "shop", "name": "pods", "labels": {"kubernetes.io/service-name": "local"}});
        let version = "discovery.k8s.io/v1";
        server.create(json!({"apiVersion": version, "kind": "EndpointSlice", "metadata": metadata, "addressType": "IPv4", "endpoints": []}));
        for node in NODES {
            let endpoints = json!([{"addresses": ["10.244.0.2"], "nodeName": format!("node-{node}")}]);
            server.patch(&Kind::ENDPOINT_SLICE, "pods", json!({"endpoints": endpoints}));
            eventually("the address following its endpoint", || lan.arp_lookup(local).filter(|holder| *holder == node));
        }

        server.create_service("late", json!({}));
        let late = server.service("late");
        let warning = eventually("an Event", || server.runtime.block_on(server.api.last_warning(&late)));
        assert!(warning.starts_with("no address is free in network.loadBalancer.addresses (192.0.2.253-"), "{warning}");
        server.patch(&Kind::SERVICE, "web", json!({"spec": {"type": "NodePort", "loadBalancerIP": null}}));
        assert_eq!(eventually("the freed address", || server.address_of("late")), web);
        assert_eq!((server.address_of("web"), server.address_of("foreign")), (None, None));
    });
}

#[test]
#[ignore = "needs root"]
fn the_apis_address_is_on_one_node_whose_server_is_ready() {
    let lan = Lan::new();
    let ca = authority();
    let directory = tempfile::tempdir().unwrap();
    let vip = address(10);
    let ca_file = directory.path().join("ca.crt");
    std::fs::write(&ca_file, &ca.cert).unwrap();
    let has_it = |node: &usize| lan.nodes[*node].sh("ip address").contains("192.0.2.10/32");
    let only_holder = || {
        let holders: Vec<_> = NODES.into_iter().filter(has_it).collect();
        lan.arp_lookup(vip).filter(|node| holders == [*node])
    };
    scope(|threads| {
        let mut servers = Vec::new();
        let mut stops = Vec::new();
        let mut alive = Vec::new();
        for node in NODES {
            let file = directory.path().join(node.to_string());
            let ca_file = ca_file.clone();
            let ca = &ca;
            let (started, server) = std::sync::mpsc::channel();
            let (stop, stopped) = oneshot::channel::<()>();
            let run = async move || {
                let server = FakeApi::start(0, ca, Behavior::Answers(200));
                let config = api_vip::Config {
                    version: api_vip::CONFIG_VERSION,
                    address: vip,
                    api_server: server.address,
                    ca_file,
                    own: node_address(node),
                    members: NODES.map(node_address).into(),
                };
                std::fs::write(&file, serde_json::to_vec(&config).unwrap()).unwrap();
                started.send(server).unwrap();
                api_vip::serve(&file, async { stopped.await.unwrap_or_default() }).await.unwrap();
            };
            alive.push(Some(lan.spawn(threads, node, run)));
            servers.push(server.recv().unwrap());
            stops.push(Some(stop));
        }
        let first = eventually("one holder", only_holder);
        servers[first].behavior.send_replace(Behavior::Answers(500));
        let second = eventually("an unready server giving way", || only_holder().filter(|node| *node != first));

        alive[second] = None;
        let third = 3 - first - second;
        eventually("the address of a crashed holder expiring", || only_holder().filter(|node| *node == third));

        stops[third] = None;
        eventually("an unready server as the last resort", || only_holder().filter(|node| *node == first));
    });
}
