//! A cluster's network without Kubernetes: nodes on a switch, a pod on each, VXLAN between them, and outsiders.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use keelyard_model::{Blueprint, Site, SiteNode, firewall};

use crate::namespace::Namespace;

pub const STRANGER: &str = "203.0.113.9";
pub const FRIEND: &str = "198.51.100.7";
/// The kernel answers an open port with no process involved, so only a closed one takes this long.
const PATIENCE: Duration = Duration::from_millis(1500);

pub struct Node {
    pub site: SiteNode,
    pub host: Namespace,
    pub pod: Namespace,
}

impl Node {
    /// An address in its pod range: 0 is the tunnel's, 1 the bridge's and 2 the pod's.
    pub fn inner(&self, offset: u32) -> Ipv4Addr {
        (u32::from(self.site.pod_range.network()) + offset).into()
    }
}

pub struct Lab {
    pub site: Site,
    pub nodes: Vec<Node>,
    pub stranger: Namespace,
    pub friend: Namespace,
    _switch: Namespace,
}

impl Lab {
    /// `devices` are the names of the pods' bridge and of the tunnel.
    pub fn new(blueprint: &Blueprint, devices: [&str; 2]) -> Self {
        let site = Site::placeholder(blueprint.spec());
        let switch = Namespace::new();
        switch.ip("link add switch up type bridge");
        let plug = |address: &str| {
            let host = Namespace::new();
            let pid = host.pid();
            switch.ip(&format!("link add p{pid} up master switch type veth peer name eth0 netns {pid}"));
            host.ip(&format!("link set eth0 up\naddress add {address}/32 dev eth0\nroute add default dev eth0"));
            // Only the firewall may be what stops a forged source.
            for scope in ["all", "default", "eth0"] {
                host.set(&format!("ipv4/conf/{scope}/rp_filter"), "0");
            }
            host
        };
        let node =
            |site: &SiteNode| Node { site: site.clone(), host: plug(&site.address.to_string()), pod: Namespace::new() };
        let nodes: Vec<Node> = site.nodes.iter().map(node).collect();
        nodes.iter().for_each(|node| wire(node, &nodes, blueprint, devices));
        Self { site, nodes, stranger: plug(STRANGER), friend: plug(FRIEND), _switch: switch }
    }

    pub fn node(&self, name: &str) -> &Node {
        self.nodes.iter().find(|node| node.site.name == name).unwrap()
    }

    pub fn enforce(&self, blueprint: &Blueprint) {
        for node in &self.nodes {
            node.host.nft(&firewall::nftables(blueprint, &self.site, &node.site));
        }
    }
}

fn wire(node: &Node, all: &[Node], blueprint: &Blueprint, [bridge, tunnel]: [&str; 2]) {
    let mac = |node: &Node| format!("02:00:00:00:00:{:02x}", node.inner(0).octets()[2]);
    let (port, address) = (blueprint.tunnel().map_or(8472, |tunnel| tunnel.port), node.site.address);
    let mut commands = vec![
        format!("link add {bridge} up type bridge"),
        format!("address add {}/24 dev {bridge}", node.inner(1)),
        format!("link add pod up master {bridge} type veth peer name eth0 netns {}", node.pod.pid()),
        format!("link add {tunnel} address {} up type vxlan id 1 dstport {port} local {address} nolearning", mac(node)),
        format!("address add {}/32 dev {tunnel}", node.inner(0)),
    ];
    for other in all.iter().filter(|other| other.site.name != node.site.name) {
        let (mac, gateway) = (mac(other), other.inner(0));
        commands.push(format!("neighbor add {gateway} lladdr {mac} dev {tunnel}"));
        commands.push(format!("route add {} via {gateway} dev {tunnel} onlink", other.site.pod_range));
    }
    node.host.ip(&commands.join("\n"));
    let others = all.iter().filter(|other| other.site.name != node.site.name);
    node.host.bridge(
        &others
            .map(|other| format!("fdb add {} dev {tunnel} dst {}\n", mac(other), other.site.address))
            .collect::<String>(),
    );
    node.host.set("ipv4/ip_forward", "1");
    node.host.set("ipv4/conf/all/send_redirects", "0");
    node.host.set("ipv4/conf/eth0/send_redirects", "0");
    node.pod.ip(&format!(
        "link set eth0 up\naddress add {}/24 dev eth0\nroute add default via {}",
        node.inner(2),
        node.inner(1)
    ));
    // As a CNI and kube-proxy do: pods are masqueraded on their way out, and so is all that comes by a NodePort.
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
pub struct Try<'a> {
    pub what: String,
    pub from: &'a Namespace,
    pub to: SocketAddr,
    pub open: bool,
}

pub fn attempt<'a>(what: &str, from: &'a Namespace, to: (impl Into<IpAddr>, u16), open: bool) -> Try<'a> {
    Try { what: what.to_owned(), from, to: to.into(), open }
}

/// Makes all the connections at once.
#[track_caller]
pub fn assert_connections(tries: &[Try]) {
    let connects = |one: &Try| one.from.enter(|| TcpStream::connect_timeout(&one.to, PATIENCE).is_ok());
    let wrong: Vec<String> = std::thread::scope(|scope| {
        let running: Vec<_> = tries.iter().map(|one| (one, scope.spawn(move || connects(one)))).collect();
        let results = running.into_iter().map(|(one, thread)| (one, thread.join().unwrap()));
        results
            .filter(|(one, open)| one.open != *open)
            .map(|(one, open)| format!("{} to {}: open is {open}", one.what, one.to))
            .collect()
    });
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// Whether a datagram that `from` sends to `to` comes out in `receiver` on `port`. No answer is needed.
pub fn arrives(
    from: (&Namespace, Ipv4Addr),
    to: (Ipv4Addr, u16),
    payload: &[u8],
    receiver: &Namespace,
    port: u16,
) -> bool {
    let inbox = receiver.enter(|| UdpSocket::bind((Ipv4Addr::UNSPECIFIED, port)).unwrap());
    inbox.set_read_timeout(Some(PATIENCE / 3)).unwrap();
    from.0.enter(|| UdpSocket::bind((from.1, 0)).unwrap().send_to(payload, to).unwrap());
    inbox.recv(&mut [0; 64]).is_ok()
}
