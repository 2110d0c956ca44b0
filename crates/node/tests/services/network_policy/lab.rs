//! Pods on nodes that are network namespaces, and connections between them.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use keelyard_node::services::pod_network::Peer;
use keelyard_node::services::pod_network::policy::{ClusterObjects, Enforcer};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::namespace::Namespace;
use crate::pod_network::Node;
use crate::support::TIMEOUT;

pub const PORTS: [u16; 3] = [80, 81, 82];
pub const OUTSIDE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 254);
/// How long a packet that should be dropped gets to arrive, after all others have.
const GRACE: Duration = Duration::from_millis(50);

/// Listens on all of [`PORTS`], with TCP and UDP.
pub struct Server {
    tcp: Vec<TcpListener>,
    udp: Vec<UdpSocket>,
}

impl Server {
    pub fn on(net: &Namespace, address: Ipv4Addr) -> Self {
        let server = net.enter(|| Self {
            tcp: PORTS.map(|port| TcpListener::bind((address, port)).unwrap()).into(),
            udp: PORTS.map(|port| UdpSocket::bind((address, port)).unwrap()).into(),
        });
        server.tcp.iter().for_each(|listener| listener.set_nonblocking(true).unwrap());
        server.udp.iter().for_each(|socket| socket.set_nonblocking(true).unwrap());
        server
    }

    /// Takes the connections and echoes the datagrams that wait. Returns the datagrams.
    pub fn serve(&self) -> Vec<String> {
        for listener in &self.tcp {
            while listener.accept().is_ok() {}
        }
        let mut datagrams = Vec::new();
        let mut buffer = [0; 256];
        for socket in &self.udp {
            while let Ok((length, sender)) = socket.recv_from(&mut buffer) {
                // The sender may be gone.
                let _ = socket.send_to(&buffer[..length], sender);
                datagrams.push(String::from_utf8_lossy(&buffer[..length]).into_owned());
            }
        }
        datagrams
    }
}

pub struct Pod {
    pub net: Namespace,
    pub server: Server,
    pub address: Ipv4Addr,
    result: Value,
    record: PathBuf,
}

impl Pod {
    /// Gets this host number in the node's range. It listens from before it is attached.
    pub fn attach(node: &Node, plugins: &Path, host: u8) -> Self {
        let net = Namespace::new();
        // Without this, a link-local address cannot be used in its first seconds.
        net.sh("echo 0 > /proc/sys/net/ipv6/conf/default/accept_dad");
        let server = Server::on(&net, Ipv4Addr::UNSPECIFIED);
        let address = Ipv4Addr::from(u32::from(node.own.pod_cidr.network()) + u32::from(host));
        let variables = format!("CNI_COMMAND=ADD CNI_ARGS='IgnoreUnknown=1;IP={address}'");
        let result = serde_json::from_str(&node.run_bridge_plugin(plugins, &net, &variables)).unwrap();
        let record = records(node).join(format!("keelyard-{}-eth0", net.pid()));
        Self { net, server, address, result, record }
    }

    /// Records, as a container runtime does, that this is the sandbox of a Pod.
    pub fn belongs_to(&self, object: &Value) {
        let metadata = &object["metadata"];
        let arguments = json!([["K8S_POD_NAMESPACE", metadata["namespace"]], ["K8S_POD_UID", metadata["uid"]]]);
        let record = json!({"kind": "cniCacheV1", "cniArgs": arguments, "result": self.result});
        fs_err::write(&self.record, record.to_string()).unwrap();
    }

    pub fn detach(self, node: &Node, plugins: &Path) {
        node.run_bridge_plugin(plugins, &self.net, "CNI_COMMAND=DEL");
        fs_err::remove_file(&self.record).unwrap();
    }

    /// Returns the ClusterIP of the pod's Service.
    pub fn service(&self) -> Ipv4Addr {
        let [_, _, node, host] = self.address.octets();
        Ipv4Addr::new(10, 96, node, host)
    }

    /// Returns the address of the pod's LoadBalancer Service, whose `externalTrafficPolicy` is `Cluster`.
    pub fn load_balancer(&self) -> Ipv4Addr {
        let [_, _, node, host] = self.address.octets();
        Ipv4Addr::new(198, 18, node, host)
    }
}

/// The directory of the runtime's records.
pub fn records(node: &Node) -> PathBuf {
    let directory = node.root.path().join("var/lib/cni/results");
    fs_err::create_dir_all(&directory).unwrap();
    directory
}

/// Two nodes, of which the second behaves as if it lacked br_netfilter. The outside has routes to their pods.
pub fn two_nodes(outside: &Namespace) -> [Node; 2] {
    let nodes = [Node::new(outside, 1), Node::new(outside, 2)];
    for node in &nodes {
        node.prepare(&[nodes[0].own, nodes[1].own]);
        outside.sh(&format!("ip route add {} via {}", node.own.pod_cidr, node.own.address));
    }
    nodes[1].net.sh("cd /proc/sys/net/bridge; echo 0 > bridge-nf-call-iptables; echo 0 > bridge-nf-call-ip6tables");
    nodes
}

/// Does for each pod's two Services what kube-proxy does.
pub fn add_services(node: &Node, pods: &[&Pod]) {
    let masquerade = "meta mark set meta mark | 0x4000";
    let mut rewrites = String::new();
    for pod in pods {
        let address = pod.address;
        let service = pod.service();
        let load_balancer = pod.load_balancer();
        rewrites += &format!(
            "ip daddr {service} ip saddr {address} {masquerade}
             ip daddr {service} dnat to {address}
             ip daddr {load_balancer} {masquerade} dnat to {address}\n"
        );
    }
    node.net.sh(&format!(
        "echo 'table ip proxy {{
            chain prerouting {{ type nat hook prerouting priority -100;\n{rewrites}}}
            chain output {{ type nat hook output priority -100;\n{rewrites}}}
            chain postrouting {{ type nat hook postrouting priority 100;
                meta mark & 0x4000 != 0 meta mark set meta mark ^ 0x4000 masquerade fully-random
            }}
        }}' | nft -f -"
    ));
}

/// The objects of a cluster, as the API would send them.
#[derive(Default)]
pub struct Objects {
    pub namespaces: Vec<Value>,
    pub pods: Vec<Value>,
    pub policies: Vec<Value>,
}

impl Objects {
    /// Does on each node what its agent does.
    pub fn enforce(&self, nodes: &[Node]) {
        fn read<T: DeserializeOwned>(objects: &[Value]) -> Vec<T> {
            serde_json::from_value(json!(objects)).unwrap()
        }
        for node in nodes {
            let others: Vec<Peer> = nodes.iter().map(|other| other.own).filter(|other| *other != node.own).collect();
            let cluster = ClusterObjects {
                policies: &read(&self.policies),
                pods: &read(&self.pods),
                namespaces: &read(&self.namespaces),
                other_nodes: &others,
                own_range: node.own.pod_cidr,
            };
            node.net.block_on(async || Enforcer::new(node.root.path()).unwrap().enforce(cluster).await.unwrap());
        }
    }
}

pub struct Probe<'a> {
    pub from: &'a Namespace,
    pub to: &'a Server,
    pub address: SocketAddr,
    pub is_udp: bool,
    pub should_pass: bool,
}

enum Attempt {
    Tcp(TcpStream),
    Udp(UdpSocket),
}

impl Attempt {
    fn start(probe: &Probe, name: &str) -> Self {
        let kind = if probe.is_udp { SocketType::DGRAM } else { SocketType::STREAM };
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket = probe.from.enter(|| rustix::net::socket_with(AddressFamily::INET, kind, flags, None).unwrap());
        let connected = rustix::net::connect(&socket, &probe.address);
        assert!(matches!(connected, Ok(()) | Err(rustix::io::Errno::INPROGRESS)), "{}: {connected:?}", probe.address);
        if !probe.is_udp {
            return Self::Tcp(socket.into());
        }
        let socket = UdpSocket::from(socket);
        socket.send(name.as_bytes()).unwrap();
        Self::Udp(socket)
    }

    fn is_answered(&self) -> bool {
        match self {
            Self::Tcp(stream) => stream.peer_addr().is_ok(),
            Self::Udp(socket) => socket.peek(&mut [0]).is_ok(),
        }
    }
}

/// Tries all probes at once, and returns the indexes of those that did not end as they should.
///
/// One that should pass must be answered. A datagram that should not pass must not even arrive.
pub fn failures(probes: &[Probe]) -> Vec<usize> {
    let began = Instant::now();
    let name = |index: usize| format!("{began:?} {index}");
    let attempts: Vec<_> =
        probes.iter().enumerate().map(|(index, probe)| Attempt::start(probe, &name(index))).collect();
    let mut servers: Vec<&Server> = probes.iter().map(|probe| probe.to).collect();
    servers.sort_by_key(|server| std::ptr::from_ref(*server));
    servers.dedup_by_key(|server| std::ptr::from_ref(*server));
    let mut arrived = BTreeSet::new();
    let mut serve_after = |pause| {
        std::thread::sleep(pause);
        arrived.extend(servers.iter().flat_map(|server| server.serve()));
    };

    let is_waiting =
        || probes.iter().zip(&attempts).any(|(probe, attempt)| probe.should_pass && !attempt.is_answered());
    while is_waiting() && began.elapsed() < TIMEOUT {
        serve_after(Duration::from_millis(2));
    }
    serve_after(GRACE);
    let has_failed = |&index: &usize| {
        let is_answered = attempts[index].is_answered();
        if probes[index].should_pass { !is_answered } else { is_answered || arrived.contains(&name(index)) }
    };
    (0..probes.len()).filter(has_failed).collect()
}

/// Whether TCP and UDP to port 80 both pass, or are both dropped, as `should_pass` says.
pub fn behaves(from: &Namespace, to: &Server, address: Ipv4Addr, should_pass: bool) -> bool {
    let address = (address, PORTS[0]).into();
    failures(&[false, true].map(|is_udp| Probe { from, to, address, is_udp, should_pass })).is_empty()
}

#[track_caller]
pub fn assert_reaches(from: &Namespace, to: &Pod) {
    assert!(behaves(from, &to.server, to.address, true), "{} is not reached", to.address);
}

#[track_caller]
pub fn assert_blocked(from: &Namespace, to: &Pod) {
    assert!(behaves(from, &to.server, to.address, false), "{} is reached", to.address);
}

/// Sends datagrams to an address all the while that `work` runs.
pub fn flooding<T>(from: &Namespace, address: SocketAddr, work: impl FnOnce() -> T) -> T {
    let socket = from.enter(|| UdpSocket::bind("0.0.0.0:0").unwrap());
    socket.set_nonblocking(true).unwrap();
    std::thread::scope(|scope| {
        let (_until_dropped, stop) = mpsc::channel::<()>();
        scope.spawn(move || {
            while stop.recv_timeout(Duration::from_micros(200)) == Err(RecvTimeoutError::Timeout) {
                // Sending fails while no pod has the address.
                let _ = socket.send_to(b"flood", address);
            }
        });
        work()
    })
}

/// A socket that tells whether any datagram has come.
pub struct Sink(UdpSocket);

impl Sink {
    pub const PORT: u16 = 9000;

    pub fn on(net: &Namespace) -> Self {
        let socket = net.enter(|| UdpSocket::bind(("::", Self::PORT)).unwrap());
        Self(socket)
    }

    #[track_caller]
    pub fn assert_empty(&self) {
        self.0.set_read_timeout(Some(GRACE)).unwrap();
        let caught = self.0.recv_from(&mut [0; 64]);
        assert!(caught.is_err(), "a datagram came: {caught:?}");
    }

    /// Asserts that a datagram has come, and drains the socket.
    #[track_caller]
    pub fn assert_received(&self) {
        self.0.set_read_timeout(Some(TIMEOUT)).unwrap();
        self.0.recv(&mut [0; 64]).expect("no datagram came");
        self.0.set_read_timeout(Some(GRACE)).unwrap();
        while self.0.recv(&mut [0; 64]).is_ok() {}
    }
}
