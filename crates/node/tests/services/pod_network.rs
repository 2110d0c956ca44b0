use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::path::{Path, PathBuf};
use std::time::Duration;

use keelyard_kube::{Api, ApiClientConfig};
use keelyard_node::services::pod_network::{self, Peer, PodNetworkConfig, PodNetworkOptions};
use keelyard_pki::CertificateProfile;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fake_api::{Behavior, FakeApi, authority};
use crate::namespace::Namespace;
use crate::support::{TIMEOUT, eventually, node_root};

const CONFLIST: &str = "etc/cni/net.d/10-keelyard.conflist";

pub fn network() -> PodNetworkConfig {
    PodNetworkConfig {
        pod_cidr: "10.244.0.0/16".parse().unwrap(),
        service_cidr: "10.96.0.0/12".parse().unwrap(),
        port: 8472,
    }
}

pub fn peer(number: u8) -> Peer {
    Peer { address: Ipv4Addr::new(192, 0, 2, number), pod_cidr: format!("10.244.{number}.0/24").parse().unwrap() }
}

pub fn plugins() -> PathBuf {
    tokio::runtime::Runtime::new().unwrap().block_on(node_root()).join("usr/lib/cni")
}

/// The nodes' switch and default gateway, 192.0.2.254. It also answers for a Service's address and an unrouted pod's.
pub fn outside() -> Namespace {
    let outside = Namespace::new();
    outside.sh("ip link add switch up type bridge; ip address add 192.0.2.254/24 dev switch
                ip address add 10.96.0.99 dev lo; ip address add 10.244.99.2 dev lo");
    outside
}

pub struct Node {
    pub net: Namespace,
    pub root: TempDir,
    pub own: Peer,
}

impl Node {
    pub fn new(outside: &Namespace, number: u8) -> Self {
        let net = Namespace::new();
        let pid = net.pid();
        outside.sh(&format!(
            "ip link add node{number} mtu 1460 type veth peer eth0 mtu 1460 netns {pid}
             ip link set node{number} master switch up"
        ));
        net.sh(&format!(
            "ip address add 192.0.2.{number}/24 dev eth0; ip link set eth0 up; ip route add default via 192.0.2.254
             cd /proc/sys/net/ipv4; echo 0 > ip_forward; for link in conf/*; do echo 1 > $link/rp_filter; done"
        ));
        Self { net, root: TempDir::new().unwrap(), own: peer(number) }
    }

    pub fn prepare(&self, peers: &[Peer]) -> Vec<String> {
        self.net.block_on(async || pod_network::prepare(self.own, peers, &network(), self.root.path()).await.unwrap())
    }

    pub fn add_pod(&self, plugins: &Path) -> Namespace {
        let pod = Namespace::new();
        self.run_bridge_plugin(plugins, &pod, "CNI_COMMAND=ADD");
        pod
    }

    /// Runs the real bridge plugin with the configuration that was written, as a runtime would, and returns its result.
    pub fn run_bridge_plugin(&self, plugins: &Path, pod: &Namespace, variables: &str) -> String {
        let list: Value = serde_json::from_slice(&fs_err::read(self.root.path().join(CONFLIST)).unwrap()).unwrap();
        let mut config = list["plugins"][0].clone();
        config["name"] = list["name"].clone();
        config["cniVersion"] = list["cniVersion"].clone();
        config["ipam"]["dataDir"] = json!(self.root.path().join("leases"));
        self.net.sh(&format!(
            "export {variables} CNI_CONTAINERID={} CNI_NETNS={} CNI_IFNAME=eth0 CNI_PATH='{}'
             echo '{config}' | \"$CNI_PATH/bridge\"",
            pod.pid(),
            pod.path(),
            plugins.display()
        ))
    }

    fn state(&self) -> String {
        self.net.sh(
            "ip -4 route; ip -4 neighbour show nud permanent; bridge fdb | grep keelyard || true; nft -a list ruleset",
        )
    }
}

/// Both ends of a connection to `address`, which should lead to `to`. `None` if it does not come about.
pub fn connection(from: &Namespace, to: &Namespace, address: &str, wait: Duration) -> Option<(TcpStream, TcpStream)> {
    let listener = to.enter(|| TcpListener::bind("0.0.0.0:0").unwrap());
    let target = SocketAddr::new(address.parse().unwrap(), listener.local_addr().unwrap().port());
    let client = from.enter(|| TcpStream::connect_timeout(&target, wait)).ok()?;
    Some((client, listener.accept().unwrap().0))
}

pub fn source_seen(from: &Namespace, to: &Namespace, address: &str) -> String {
    let (_, server) = connection(from, to, address, TIMEOUT).unwrap_or_else(|| panic!("{address} is unreachable"));
    server.peer_addr().unwrap().ip().to_string()
}

#[test]
#[ignore = "needs root, nft and the bundle's CNI plugins"]
fn pods_reach_each_other_and_the_outside() {
    let plugins = plugins();
    let outside = outside();
    let a = Node::new(&outside, 1);
    let b = Node::new(&outside, 2);
    for node in [&a, &b] {
        assert!(!node.prepare(&[a.own, b.own]).is_empty());
        assert_eq!(node.prepare(&[a.own, b.own]), [""; 0]);
    }
    let a2 = a.add_pod(&plugins);
    let a3 = a.add_pod(&plugins);
    let b2 = b.add_pod(&plugins);

    assert_eq!(source_seen(&a2, &a3, "10.244.1.3"), "10.244.1.2");
    assert_eq!(source_seen(&a2, &b2, "10.244.2.2"), "10.244.1.2");
    assert_eq!(source_seen(&a2, &a.net, "192.0.2.1"), "10.244.1.2");
    assert_eq!(source_seen(&a2, &b.net, "192.0.2.2"), "192.0.2.1");
    assert_eq!(source_seen(&a2, &outside, "192.0.2.254"), "192.0.2.1");
    assert_eq!(source_seen(&a.net, &b2, "10.244.2.2"), "10.244.1.0");
    for unrouted in ["10.96.0.99", "10.244.99.2"] {
        assert!(connection(&a2, &outside, unrouted, Duration::from_millis(300)).is_none(), "{unrouted} leaked");
    }

    // What kube-proxy does for two Services.
    let rewrite = "ip daddr 10.96.0.3 dnat to 10.244.1.3; ip daddr 10.96.0.4 dnat to 10.244.2.2;";
    a.net.sh(&format!(
        "nft 'table ip proxy {{ chain in {{ type nat hook prerouting priority -100; {rewrite} }};
                                chain out {{ type nat hook output priority -100; {rewrite} }}; }}'"
    ));
    assert!(source_seen(&a2, &a3, "10.96.0.3").starts_with("10.244.1."));
    assert_eq!(source_seen(&a2, &b2, "10.96.0.4"), "10.244.1.2");
    assert_eq!(source_seen(&a.net, &b2, "10.96.0.4"), "10.244.1.0");

    assert!(a2.sh("ip link show eth0").contains("mtu 1410"));
    let (mut client, mut server) = connection(&a2, &b2, "10.244.2.2", TIMEOUT).unwrap();
    let sent: Vec<u8> = (0..=250).collect::<Vec<_>>().repeat(100_000);
    let mut received = vec![0; sent.len()];
    server.set_read_timeout(Some(TIMEOUT)).unwrap();
    client.set_write_timeout(Some(TIMEOUT)).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| client.write_all(&sent).unwrap());
        server.read_exact(&mut received).unwrap();
    });
    assert!(received == sent);
    let counters = a.net.sh("nstat --ignore --noupdate --zeros IpFragCreates");
    assert!(counters.split_whitespace().skip_while(|word| *word != "IpFragCreates").nth(1) == Some("0"), "{counters}");

    for _ in 0..2 {
        a.net.block_on(async || pod_network::remove(a.root.path()).await.unwrap());
    }
    let left = a.net.sh("ip link; nft list tables");
    assert!(!left.contains("keelyard") && !left.contains("cni0") && left.contains("table ip proxy"), "{left}");
    assert!(!a.root.path().join(CONFLIST).exists());
}

#[test]
#[ignore = "needs root, nft and the bundle's CNI plugins"]
fn the_tunnel_takes_packets_from_peers_only() {
    let plugins = plugins();
    let outside = outside();
    let [a, b, non_peer] = [1, 2, 3].map(|number| Node::new(&outside, number));
    a.prepare(&[b.own]);
    b.prepare(&[a.own]);
    non_peer.prepare(&[a.own]);
    let pod_on_b = b.add_pod(&plugins);

    // This counts what has passed keelyard's filter.
    a.net.sh("nft 'table ip test { chain input { type filter hook input priority 10; udp sport 9 counter; }; }'");
    let send = |from: &Namespace| {
        let socket = from.enter(|| UdpSocket::bind("0.0.0.0:9").unwrap());
        socket.send_to(b"hello", (a.own.address, network().port)).unwrap();
    };
    let counted = |node: &Node, chain: &str, packets: u8| {
        let deadline = std::time::Instant::now() + TIMEOUT;
        while !node.net.sh(&format!("nft list chain ip {chain}")).contains(&format!("packets {packets} ")) {
            assert!(std::time::Instant::now() < deadline, "{}", node.net.sh("nft list ruleset"));
        }
    };
    send(&non_peer.net);
    counted(&a, "keelyard-tunnel input", 1);
    send(&pod_on_b);
    counted(&b, "keelyard-tunnel forward", 1);
    send(&b.net);
    counted(&a, "test input", 1);
    assert_eq!(source_seen(&pod_on_b, &a.net, "10.244.1.0"), "10.244.2.2");

    a.prepare(&[b.own, non_peer.own]);
    assert_eq!(source_seen(&non_peer.net, &a.net, "10.244.1.0"), "10.244.3.0");
}

#[test]
#[ignore = "needs root and nft"]
fn drift_and_changed_settings_are_repaired() {
    let outside = outside();
    let a = Node::new(&outside, 1);
    let b = Node::new(&outside, 2);
    b.prepare(&[a.own]);
    a.prepare(&[b.own]);
    for damage in [
        "ip route del 10.244.2.0/24",
        "ip neighbour replace 10.244.2.0 lladdr 02:00:00:00:00:01 dev keelyard.vx",
        "bridge fdb replace 02:6b:0a:f4:02:00 dev keelyard.vx dst 192.0.2.77",
        "ip link set keelyard.vx down",
        "ip link set keelyard.vx address 02:00:00:00:00:02",
        "ip address add 10.244.9.0/32 dev keelyard.vx",
        "ip link del keelyard.vx; ip link add keelyard.vx type vxlan id 7 dstport 4789",
        "ip link set eth0 mtu 1400",
        "nft flush chain ip keelyard-network postrouting",
        "nft insert rule ip keelyard-network forward drop",
        "nft flush chain ip keelyard-tunnel input",
        "echo 0 > /proc/sys/net/ipv4/ip_forward",
    ] {
        a.net.sh(damage);
        assert!(!a.prepare(&[b.own]).is_empty(), "{damage}");
        assert_eq!(a.prepare(&[b.own]), [""; 0], "{damage}");
        assert_eq!(source_seen(&a.net, &b.net, "10.244.2.0"), "10.244.1.0", "{damage}");
    }
    let result = a.net.block_on(async || pod_network::prepare(peer(3), &[], &network(), a.root.path()).await);
    assert_eq!(result.unwrap_err().to_string(), "no network interface has the node's address 192.0.2.3");
}

#[test]
#[ignore = "needs root, nft and the bundle's CNI plugins"]
fn the_agent_takes_over_and_follows_the_nodes() {
    let plugins = plugins();
    let outside = outside();
    let a = Node::new(&outside, 1);
    a.prepare(&[peer(2), peer(3)]);
    let prepared = a.state();
    let object = |number: u8, host: Option<u8>| {
        let addresses: Vec<_> =
            host.iter().map(|&host| json!({"type": "InternalIP", "address": peer(host).address})).collect();
        let metadata = json!({"name": format!("node-{number}")});
        json!({"metadata": metadata, "spec": {"podCIDR": peer(number).pod_cidr}, "status": {"addresses": addresses}})
    };
    let options = PodNetworkOptions {
        root: a.root.path().into(),
        plugins,
        repair_interval: Duration::from_millis(200),
        ..PodNetworkOptions::new("node-1".into(), network())
    };
    a.net.block_on(async || {
        let ca = authority();
        let server = FakeApi::start(b'a', &ca, Behavior::Answers(200));
        let client = ca.issue(&CertificateProfile::client("agent", &[]), jiff::Timestamp::now()).unwrap();
        let access = ApiClientConfig {
            server: &format!("https://{}", server.address),
            ca_pem: &ca.certificate().unwrap().to_pem(),
            cert_pem: &client.cert,
            key_pem: &client.key,
            tls_server_name: Some("kubernetes"),
        };
        let api = Api::new(access).unwrap();
        // No kubelet has reported an address, and the third has not even registered.
        server.nodes.send_replace(vec![object(1, None), object(2, None)]);
        let scenario = async {
            eventually("readiness", async || std::net::TcpStream::connect(options.ready_at).is_ok()).await;
            assert_eq!(a.state(), prepared);
            assert!(a.root.path().join("opt/cni/bin/portmap").exists());

            server.nodes.send_replace(vec![object(1, Some(1)), object(2, Some(22)), object(4, Some(4))]);
            eventually("the new node", async || a.state().contains("10.244.4.0/24 via")).await;
            assert!(a.state().contains("dst 192.0.2.22 ") && !a.state().contains("dst 192.0.2.2 "));

            server.nodes.send_replace(vec![object(1, Some(1)), object(4, Some(4))]);
            let traces = ["10.244.2.0", "192.0.2.22"];
            eventually("the old node gone", async || traces.iter().all(|trace| !a.state().contains(trace))).await;

            a.net.sh("ip route del 10.244.4.0/24");
            eventually("the repair", async || a.state().contains("10.244.4.0/24 via")).await;
        };
        tokio::select! {
            result = pod_network::run_agent(&api, &options) => panic!("{result:?}"),
            () = scenario => {}
        }
    });
}
