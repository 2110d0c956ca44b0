//! A cluster's network without Kubernetes: nodes on a switch, a pod on each, VXLAN between them, and two external
//! hosts.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use keelyard_model::{Blueprint, ClusterFacts, ClusterNode, firewall};

use crate::namespace::Namespace;

pub const UNTRUSTED_ADDRESS: &str = "203.0.113.9";
pub const ALLOWED_ADDRESS: &str = "198.51.100.7";
/// The kernel answers an open port with no process involved, so only a closed one takes this long.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);

pub struct Node {
    pub facts: ClusterNode,
    pub host: Namespace,
    pub pod: Namespace,
}

impl Node {
    /// An address in the node's pod range: 0 is the tunnel's, 1 the bridge's and 2 the pod's.
    pub fn pod_range_address(&self, offset: u32) -> Ipv4Addr {
        (u32::from(self.facts.pod_range.network()) + offset).into()
    }
}

pub struct Lab {
    pub facts: ClusterFacts,
    pub nodes: Vec<Node>,
    pub untrusted: Namespace,
    pub allowed: Namespace,
    _switch: Namespace,
}

impl Lab {
    /// `devices` are the names of the pods' bridge and of the tunnel.
    pub fn new(blueprint: &Blueprint, devices: [&str; 2]) -> Self {
        let facts = ClusterFacts::placeholder(blueprint.spec());
        let switch = Namespace::new();
        switch.ip("link add switch up type bridge");
        let plug = |address: &str| {
            let host = Namespace::new();
            let pid = host.pid();
            switch.ip(&format!("link add p{pid} up master switch type veth peer name eth0 netns {pid}"));
            host.ip(&format!("link set eth0 up\naddress add {address}/32 dev eth0\nroute add default dev eth0"));
            // Reverse-path filtering is off, so that only the firewall can stop a forged source.
            for scope in ["all", "default", "eth0"] {
                host.set(&format!("ipv4/conf/{scope}/rp_filter"), "0");
            }
            host
        };
        let node = |facts: &ClusterNode| Node {
            facts: facts.clone(),
            host: plug(&facts.address.to_string()),
            pod: Namespace::new(),
        };
        let nodes: Vec<Node> = facts.nodes.iter().map(node).collect();
        for node in &nodes {
            wire(node, &nodes, blueprint, devices);
        }
        Self { facts, nodes, untrusted: plug(UNTRUSTED_ADDRESS), allowed: plug(ALLOWED_ADDRESS), _switch: switch }
    }

    pub fn node(&self, name: &str) -> &Node {
        self.nodes.iter().find(|node| node.facts.name == name).unwrap()
    }

    pub fn enforce(&self, blueprint: &Blueprint) {
        for node in &self.nodes {
            node.host.nft(&firewall::nftables(blueprint, &self.facts, &node.facts));
        }
    }
}

fn wire(node: &Node, all: &[Node], blueprint: &Blueprint, [bridge, tunnel]: [&str; 2]) {
    let mac = |node: &Node| format!("02:00:00:00:00:{:02x}", node.pod_range_address(0).octets()[2]);
    let port = blueprint.tunnel().map_or(8472, |tunnel| tunnel.port);
    let address = node.facts.address;
    let mut commands = vec![
        format!("link add {bridge} up type bridge"),
        format!("address add {}/24 dev {bridge}", node.pod_range_address(1)),
        format!("link add pod up master {bridge} type veth peer name eth0 netns {}", node.pod.pid()),
        format!("link add {tunnel} address {} up type vxlan id 1 dstport {port} local {address} nolearning", mac(node)),
        format!("address add {}/32 dev {tunnel}", node.pod_range_address(0)),
    ];
    let mut forwarding_entries = String::new();
    for other in all.iter().filter(|other| other.facts.name != node.facts.name) {
        let mac = mac(other);
        let gateway = other.pod_range_address(0);
        forwarding_entries += &format!("fdb add {mac} dev {tunnel} dst {}\n", other.facts.address);
        commands.push(format!("neighbor add {gateway} lladdr {mac} dev {tunnel}"));
        commands.push(format!("route add {} via {gateway} dev {tunnel} onlink", other.facts.pod_range));
    }
    node.host.ip(&commands.join("\n"));
    node.host.bridge(&forwarding_entries);
    node.host.set("ipv4/ip_forward", "1");
    node.host.set("ipv4/conf/all/send_redirects", "0");
    node.host.set("ipv4/conf/eth0/send_redirects", "0");
    node.pod.ip(&format!(
        "link set eth0 up\naddress add {}/24 dev eth0\nroute add default via {}",
        node.pod_range_address(2),
        node.pod_range_address(1)
    ));
    // These rules masquerade as a CNI and kube-proxy do: pods' outgoing traffic, and all that comes in by a NodePort.
    let pods = blueprint.spec().network.pod_cidr;
    node.host.nft(&format!(
        "table ip lab {{
          chain services {{ type nat hook prerouting priority dstnat; }}
          chain leaving {{
            type nat hook postrouting priority srcnat;
            ip saddr {pods} ip daddr != {pods} masquerade
            ct status dnat ct original ip daddr {address} masquerade
            ct status dnat ip saddr != {pods} masquerade
          }}
        }}\n"
    ));
}

/// Rewrites a destination on one node, as a Service or a hostPort does.
pub fn translate(node: &Node, from: (Ipv4Addr, u16), to: (Ipv4Addr, u16)) {
    let rule = format!("ip daddr {} tcp dport {} dnat to {}:{}", from.0, from.1, to.0, to.1);
    node.host.nft(&format!("add rule ip lab services {rule}\n"));
}

pub fn listen(namespace: &Namespace, ports: &[u16]) -> Vec<TcpListener> {
    namespace.enter(|| ports.iter().map(|port| TcpListener::bind(("::", *port)).unwrap()).collect())
}

/// One connection to try, and whether it should succeed.
pub struct Attempt<'a> {
    pub what: String,
    pub from: &'a Namespace,
    pub to: SocketAddr,
    pub open: bool,
}

pub fn attempt<'a>(what: &str, from: &'a Namespace, to: (impl Into<IpAddr>, u16), open: bool) -> Attempt<'a> {
    Attempt { what: what.to_owned(), from, to: to.into(), open }
}

/// Tries all the connections at once.
#[track_caller]
pub fn assert_connections(attempts: &[Attempt]) {
    let connects = |one: &Attempt| one.from.enter(|| TcpStream::connect_timeout(&one.to, CONNECT_TIMEOUT).is_ok());
    let wrong: Vec<String> = std::thread::scope(|scope| {
        let running: Vec<_> = attempts.iter().map(|one| (one, scope.spawn(move || connects(one)))).collect();
        let results = running.into_iter().map(|(one, thread)| (one, thread.join().unwrap()));
        results
            .filter(|(one, open)| one.open != *open)
            .map(|(one, open)| format!("{} to {}: open is {open}", one.what, one.to))
            .collect()
    });
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// Whether a datagram that `from` sends to `to` arrives in `receiver` on `port`. No reply is needed.
pub fn arrives(
    from: (&Namespace, Ipv4Addr),
    to: (Ipv4Addr, u16),
    payload: &[u8],
    receiver: &Namespace,
    port: u16,
) -> bool {
    let inbox = receiver.enter(|| UdpSocket::bind((Ipv4Addr::UNSPECIFIED, port)).unwrap());
    inbox.set_read_timeout(Some(CONNECT_TIMEOUT / 3)).unwrap();
    from.0.enter(|| UdpSocket::bind((from.1, 0)).unwrap().send_to(payload, to).unwrap());
    inbox.recv(&mut [0; 64]).is_ok()
}
