//! The less usual ways into a pod, and the moments at which its rules are missing or changing.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, TcpListener, TcpStream, UdpSocket};

use keelyard_node::services::pod_network::{self, policy};
use rustix::net::{AddressFamily, SocketType, ipproto, netdevice};
use serde_json::{Value, json};

use super::lab::{
    OUTSIDE, Objects, Pod, Sink, add_services, assert_blocked, assert_reaches, behaves, flooding, two_nodes,
};
use crate::namespace::Namespace;
use crate::pod_network::{Node, network, outside, plugins};
use crate::support::TIMEOUT;

/// Returns each pod an object with this label, and isolates those that are `db` with one rule.
fn objects(pods: &[(&Pod, &str)], rule: Value) -> Objects {
    let mut objects = Objects::default();
    for (pod, app) in pods {
        let metadata = json!({"uid": pod.net.pid().to_string(), "namespace": "shop", "labels": {"app": app}});
        let object = json!({"metadata": metadata, "status": {"podIP": pod.address}});
        pod.belongs_to(&object);
        objects.pods.push(object);
    }
    let spec = json!({"podSelector": {"matchLabels": {"app": "db"}}, "ingress": [rule]});
    objects.policies.push(json!({"metadata": {"namespace": "shop"}, "spec": spec}));
    objects
}

fn from_web() -> Value {
    json!({"from": [{"podSelector": {"matchLabels": {"app": "web"}}}]})
}

fn send(from: &Namespace, source: &str, to: impl Into<SocketAddr>) {
    let socket = from.enter(|| UdpSocket::bind((source, 0)).unwrap());
    socket.set_broadcast(true).unwrap();
    socket.send_to(b"hello", to.into()).unwrap();
}

fn send_over_ipv6(from: &Pod, to: &Pod) {
    let listed = to.net.sh("ip -6 -brief address show eth0");
    let address = listed.split_whitespace().find_map(|word| word.strip_suffix("/64")?.parse::<Ipv6Addr>().ok());
    let socket = from.net.enter(|| UdpSocket::bind("[::]:0").unwrap());
    let link = netdevice::name_to_index(&socket, "eth0").unwrap();
    socket.send_to(b"hello", SocketAddrV6::new(address.expect(&listed), Sink::PORT, 0, link)).unwrap();
}

#[test]
#[ignore = "needs root, nft and the bundle's CNI plugins"]
fn a_neighbour_gets_in_neither_by_broadcast_nor_by_ipv6_nor_with_an_allowed_address() {
    let plugins = plugins();
    let outside = outside();
    let nodes = two_nodes(&outside);
    for node in &nodes {
        let [db, web, other] = [2, 3, 4].map(|host| Pod::attach(node, &plugins, host));
        let sink = Sink::on(&db.net);
        let webs_address = web.address.to_string();
        let attempts: [&dyn Fn(); 4] = [
            &|| send(&other.net, "0.0.0.0", (Ipv4Addr::BROADCAST, Sink::PORT)),
            &|| send(&other.net, "0.0.0.0", (node.own.pod_cidr.broadcast(), Sink::PORT)),
            &|| send_over_ipv6(&other, &db),
            &|| {
                other.net.sh(&format!("ip address add {webs_address}/32 dev lo"));
                send(&other.net, &webs_address, (db.address, Sink::PORT));
                other.net.sh(&format!("ip address del {webs_address}/32 dev lo"));
            },
        ];
        Objects::default().enforce(&nodes);
        assert_reaches(&other.net, &db);
        for attempt in attempts {
            attempt();
            sink.assert_received();
        }

        objects(&[(&db, "db"), (&web, "web"), (&other, "stranger")], from_web()).enforce(&nodes);
        for attempt in attempts {
            attempt();
            sink.assert_empty();
        }
        // The stranger now has to ask for its neighbour by ARP, and does so from the address that is not its own.
        other.net.sh("ip neighbour flush all");
        attempts[3]();
        sink.assert_empty();
        assert_eq!(db.net.sh(&format!("ip neighbour show {webs_address}")), "");
        assert_reaches(&web.net, &db);
    }
}

#[test]
#[ignore = "needs root, nft and the bundle's CNI plugins"]
fn an_outside_client_counts_as_itself_on_the_pods_node_and_as_the_node_that_forwards_it() {
    let plugins = plugins();
    let outside = outside();
    let nodes = two_nodes(&outside);
    let db = Pod::attach(&nodes[0], &plugins, 2);
    nodes.iter().for_each(|node| add_services(node, &[&db]));
    for (allowed, passes) in [(OUTSIDE, [true, false]), (nodes[1].own.address, [false, true])] {
        objects(&[(&db, "db")], json!({"from": [{"ipBlock": {"cidr": format!("{allowed}/32")}}]})).enforce(&nodes);
        for (entry, should_pass) in nodes.iter().zip(passes) {
            let entry = entry.own.address;
            outside.sh(&format!("ip route replace {} via {entry}", db.load_balancer()));
            assert!(behaves(&outside, &db.server, db.load_balancer(), should_pass), "{allowed} through {entry}");
        }
    }
}

#[test]
#[ignore = "needs root, nft and the bundle's CNI plugins"]
fn sctp_is_filtered_by_its_port() {
    let plugins = plugins();
    let outside = outside();
    let nodes = two_nodes(&outside);
    let [db, web] = nodes.each_ref().map(|node| Pod::attach(node, &plugins, 2));
    objects(&[(&db, "db"), (&web, "web")], json!({"ports": [{"protocol": "SCTP", "port": 81}]})).enforce(&nodes);

    // Raw sockets, since many kernels have no SCTP of their own.
    let open = || rustix::net::socket(AddressFamily::INET, SocketType::RAW, Some(ipproto::SCTP)).unwrap();
    let sender = UdpSocket::from(web.net.enter(open));
    let receiver = UdpSocket::from(db.net.enter(open));
    for port in [80, 81] {
        sender.send_to(&[0, 99, 0, port, 0, 0, 0, 0, 0, 0, 0, 0], (db.address, 0)).unwrap();
    }
    let mut packet = [0; 64];
    receiver.set_read_timeout(Some(TIMEOUT)).unwrap();
    receiver.recv(&mut packet).unwrap();
    const IP_HEADER: usize = 20;
    assert_eq!(packet[IP_HEADER + 3], 81);
    assert_blocked(&web.net, &db);
}

#[test]
#[ignore = "needs root, nft and the bundle's CNI plugins"]
fn swaps_let_nothing_in_and_keep_open_connections() {
    let plugins = plugins();
    let outside = outside();
    let nodes = two_nodes(&outside);
    let [db, other] = [2, 3].map(|host| Pod::attach(&nodes[0], &plugins, host));
    let web = Pod::attach(&nodes[1], &plugins, 2);
    let pods = [(&db, "db"), (&web, "web"), (&other, "stranger")];
    objects(&pods, from_web()).enforce(&nodes);
    let listener = db.net.enter(|| TcpListener::bind("0.0.0.0:5432").unwrap());
    let mut client = web.net.enter(|| TcpStream::connect_timeout(&(db.address, 5432).into(), TIMEOUT).unwrap());
    let mut server = listener.accept().unwrap().0;
    server.set_read_timeout(Some(TIMEOUT)).unwrap();

    let sink = Sink::on(&db.net);
    flooding(&other.net, (db.address, Sink::PORT).into(), || {
        for host in 1..=20 {
            let rule = json!({"from": [{"ipBlock": {"cidr": format!("198.51.100.{host}/32")}}]});
            objects(&pods, rule).enforce(&nodes[..1]);
            client.write_all(b"x").unwrap();
            server.read_exact(&mut [0]).unwrap();
        }
    });
    sink.assert_empty();
    assert_blocked(&web.net, &db);
    assert_eq!(nodes[0].net.sh("nft list table ip keelyard-policy").matches("set peers_").count(), 1);
}

#[test]
#[ignore = "needs root, nft and the bundle's CNI plugins"]
fn a_pod_does_not_get_the_rights_of_one_whose_status_still_names_its_address() {
    let plugins = plugins();
    let outside = outside();
    let nodes = two_nodes(&outside);
    let [db, other] = nodes.each_ref().map(|node| Pod::attach(node, &plugins, 2));
    let mut objects = objects(&[(&db, "db"), (&other, "stranger")], from_web());
    let metadata = json!({"uid": "before-the-reboot", "namespace": "shop", "labels": {"app": "web"}});
    let status = objects.pods[1]["status"].take();
    objects.pods[1]["status"] = json!({});
    objects.pods.push(json!({"metadata": metadata, "status": status}));
    objects.enforce(&nodes);
    assert_blocked(&other.net, &db);
}

#[test]
#[ignore = "needs root, nft and the bundle's CNI plugins"]
fn a_node_that_has_just_booted_is_closed_until_the_policies_are_known() {
    let plugins = plugins();
    let outside = outside();
    let node = Node::new(&outside, 1);
    let prepare_kubelet = || node.net.block_on(async || policy::deny_all_if_unused(network().pod_cidr).await.unwrap());
    prepare_kubelet();
    node.prepare(&[]);
    outside.sh("ip route add 10.244.1.0/24 via 192.0.2.1");
    let [db, web] = [2, 3].map(|host| Pod::attach(&node, &plugins, host));
    for bridge_is_filtered in [0, 1] {
        node.net.sh(&format!("echo {bridge_is_filtered} > /proc/sys/net/bridge/bridge-nf-call-iptables"));
        assert_blocked(&web.net, &db);
        assert_blocked(&outside, &db);
        assert_reaches(&node.net, &db);
    }

    objects(&[(&db, "db"), (&web, "web")], from_web()).enforce(std::slice::from_ref(&node));
    prepare_kubelet();
    assert_reaches(&web.net, &db);

    node.net.block_on(async || pod_network::remove(node.root.path()).await.unwrap());
    assert_eq!(node.net.sh("nft list ruleset"), "");
}
