//! The nftables script, loaded by the real `nft` and tried with real connections, in namespaces of the test's own.
#![allow(clippy::unwrap_used)]

mod lab;
mod namespace;
#[path = "../support/mod.rs"]
mod support;

use std::net::{Ipv4Addr, Ipv6Addr};

use keelyard_model::{Blueprint, ClusterFacts, UnmanagedNode, firewall};
use keelyard_spec::{Cni, Protocol};

use crate::lab::{
    ALLOWED_ADDRESS, Attempt, Lab, UNTRUSTED_ADDRESS, arrives, assert_connections, attempt, listen, translate,
};
use crate::namespace::Namespace;
use crate::support::blueprint;

const BUILTIN: [&str; 2] = ["cni0", "keelyard.vx"];
const POOLS: &str =
    "pools: [{name: control, role: control-plane, count: 3}, {name: web, count: 1}, {name: db, count: 1}]\n";
const RULES: &str = "nodePortAccess: [198.51.100.0/24], rules: [
    {name: db, from: web, to: db, ports: 5432},
    {name: logs, from: web, to: db, protocol: udp, ports: 514},
    {name: front, from: 198.51.100.0/24, to: web, ports: 8000-8010}]";

fn with_firewall(settings: &str) -> Blueprint {
    blueprint(&format!("{POOLS}firewall: {{{settings}}}"))
}

/// Connects from every node, pod and external host to one node of each pool.
fn assert_agrees_with_reach(lab: &Lab, blueprint: &Blueprint, ports: &[u16]) {
    lab.enforce(blueprint);
    let mut callers = vec![(UNTRUSTED_ADDRESS, "outside", &lab.untrusted), (ALLOWED_ADDRESS, "outside", &lab.allowed)];
    for node in ["control-2", "web-1", "db-1"].map(|name| lab.node(name)) {
        callers.extend([(node.facts.pool.as_str(), "node", &node.host), (node.facts.pool.as_str(), "pod", &node.pod)]);
    }
    let mut attempts = Vec::new();
    for target in ["control-1", "web-1", "db-1"].map(|name| lab.node(name)) {
        for (from, kind, namespace) in callers.iter().filter(|caller| caller.2.pid() != target.host.pid()) {
            attempts.extend(ports.iter().map(|&port| {
                let open = blueprint.reach(from, &target.facts.pool, port, Protocol::Tcp).unwrap().open;
                attempt(&format!("{from} ({kind})"), namespace, (target.facts.address, port), open)
            }));
        }
    }
    assert_connections(&attempts);
}

/// Each path must first work with no firewall, since otherwise its being closed would prove nothing.
fn assert_paths(lab: &Lab, blueprint: &Blueprint, attempts: &[Attempt]) {
    let all_open: Vec<_> =
        attempts.iter().map(|one| Attempt { what: format!("unguarded, {}", one.what), open: true, ..*one }).collect();
    assert_connections(&all_open);
    lab.enforce(blueprint);
    assert_connections(attempts);
}

#[test]
#[ignore = "needs root, nft and ip"]
fn connections_agree_with_reach_as_the_rules_change() {
    let ports = [22, 2379, 5432, 6443, 8005, 10250, 30080];
    let lab = Lab::new(&with_firewall(""), BUILTIN);
    let _listeners: Vec<_> = lab.nodes.iter().map(|node| listen(&node.host, &ports)).collect();
    for settings in ["", RULES, "apiAccess: []", "allowAllInClusterTraffic: true", "enabled: false"] {
        assert_agrees_with_reach(&lab, &with_firewall(settings), &ports);
    }
    assert_eq!(lab.nodes[0].host.nft("list tables\n").trim(), "table ip lab");
}

#[test]
#[ignore = "needs root, nft and ip"]
fn a_pool_includes_its_pods_with_each_way_of_addressing_them() {
    let ports = [2379, 5432, 6443];
    for (cni, devices) in [("calico", ["cali0", "vxlan.calico"]), ("cilium", ["lxc0", "cilium_vxlan"])] {
        let blueprint = blueprint(&format!("{POOLS}network: {{cni: {cni}}}\nfirewall: {{{RULES}}}"));
        let lab = Lab::new(&blueprint, devices);
        let _listeners: Vec<_> =
            lab.nodes.iter().map(|node| [listen(&node.host, &ports), listen(&node.pod, &[80])]).collect();
        assert_agrees_with_reach(&lab, &blueprint, &ports);
        assert_connections(&[attempt(
            "pod to pod",
            &lab.node("web-1").pod,
            (lab.node("db-1").pod_range_address(2), 80),
            true,
        )]);
    }
    let blueprint = blueprint(&format!("{POOLS}network: {{cni: none}}\nfirewall: {{{RULES}}}"));
    let lab = Lab::new(&blueprint, ["any0", "any1"]);
    let _listeners: Vec<_> = lab.nodes.iter().map(|node| listen(&node.host, &ports)).collect();
    assert_agrees_with_reach(&lab, &blueprint, &ports);
}

#[test]
#[ignore = "needs root, nft and ip"]
fn services_and_pods_are_no_way_round_a_rule() {
    let blueprint = with_firewall(RULES);
    let lab = Lab::new(&blueprint, BUILTIN);
    let [control, second, web, db] = ["control-1", "control-2", "web-1", "db-1"].map(|name| lab.node(name));
    let _listeners: Vec<_> =
        lab.nodes.iter().map(|node| [listen(&node.host, &[2379, 5432, 6443]), listen(&node.pod, &[80])]).collect();
    let address = |node: &lab::Node, port| (node.facts.address, port);
    let service = |last| (Ipv4Addr::new(10, 96, 0, last), 80);
    let balancer = (Ipv4Addr::new(192, 0, 2, 200), 80);
    for node in &lab.nodes {
        translate(node, address(node, 30080), (db.pod_range_address(2), 80));
        translate(node, address(node, 30081), address(second, 2379));
        translate(node, address(node, 30082), (second.pod_range_address(1), 2379));
        translate(node, address(node, 30083), address(db, 5432));
        translate(node, address(node, 30084), address(control, 6443));
        translate(node, service(1), address(control, 6443));
        translate(node, service(2), (db.pod_range_address(2), 80));
        translate(node, service(3), address(second, 2379));
        translate(node, balancer, (db.pod_range_address(2), 80));
    }
    for host_port in [8005, 9000] {
        translate(web, address(web, host_port), (web.pod_range_address(2), 80));
    }
    let via = |range: &str, node: &lab::Node| format!("route add {range} via {} dev eth0 onlink\n", node.facts.address);
    lab.untrusted.ip(&["10.244.0.0/16", "10.96.0.0/12", "192.0.2.200"].map(|range| via(range, control)).concat());
    web.host.ip(&via("10.96.0.0/12", control));

    let untrusted = &lab.untrusted;
    let allowed = &lab.allowed;
    let attempts = [
        attempt("pod to pod", &web.pod, (db.pod_range_address(2), 80), true),
        attempt("API server to pod", &control.host, (db.pod_range_address(2), 80), true),
        attempt("node to its own pod", &db.host, (db.pod_range_address(2), 80), true),
        attempt("pod to Service", &web.pod, service(2), true),
        attempt("pod to the API's Service", &web.pod, service(1), true),
        attempt("pod to the API's Service on its node", &control.pod, service(1), true),
        attempt("pod to a load balancer", &web.pod, balancer, true),
        attempt("pod to NodePort", &web.pod, address(control, 30080), true),
        attempt("control-plane pod to etcd by the bridge", &control.pod, (second.pod_range_address(1), 2379), true),
        attempt("pod to its rule by the bridge", &web.pod, (db.pod_range_address(1), 5432), true),
        attempt("NodePort within nodePortAccess", allowed, address(web, 30080), true),
        attempt("hostPort with a rule", allowed, address(web, 8005), true),
        attempt("NodePort", untrusted, address(web, 30080), false),
        attempt("NodePort on the pod's node", untrusted, address(db, 30080), false),
        attempt("NodePort to an open port of the node", untrusted, address(control, 30084), false),
        attempt("NodePort to an open port of another node", untrusted, address(web, 30084), false),
        attempt("hostPort with another's rule", untrusted, address(web, 8005), false),
        attempt("hostPort with no rule", allowed, address(web, 9000), false),
        attempt("hostPort with no rule, from inside", &db.pod, address(web, 9000), false),
        attempt("load balancer with no rule", untrusted, balancer, false),
        attempt("routed to a pod", untrusted, (control.pod_range_address(2), 80), false),
        attempt("routed to a Service", untrusted, service(2), false),
        attempt("routed to the API's Service", untrusted, service(1), false),
        attempt("etcd by the bridge", &web.pod, (control.pod_range_address(1), 2379), false),
        attempt("etcd by the tunnel", &web.pod, (control.pod_range_address(0), 2379), false),
        attempt("etcd by a Service", &web.pod, service(3), false),
        attempt("etcd by a Service routed through its peer", &web.host, service(3), false),
        attempt("etcd by its peer's NodePort", &web.pod, address(control, 30081), false),
        attempt("etcd by its own NodePort", &web.pod, address(second, 30081), false),
        attempt("etcd's bridge by its peer's NodePort", &web.pod, address(control, 30082), false),
        attempt("etcd by a NodePort, from outside", allowed, address(control, 30081), false),
        attempt("another pool's rule by its NodePort", &control.pod, address(web, 30083), false),
        attempt("another pool's rule by the bridge", &control.pod, (db.pod_range_address(1), 5432), false),
    ];
    assert_paths(&lab, &blueprint, &attempts);
}

#[test]
#[ignore = "needs root, nft and ip"]
fn forged_sources_are_dropped() {
    let blueprint = with_firewall(RULES);
    let lab = Lab::new(&blueprint, BUILTIN);
    let [control, web, db] = ["control-1", "web-1", "db-1"].map(|name| lab.node(name));
    let forged = web.pod_range_address(77);
    for namespace in [&lab.untrusted, &control.pod] {
        namespace.ip(&format!("address add {forged}/32 dev lo"));
    }
    // The pod gets a tunnel of its own, in which it can write any source.
    let target = db.pod_range_address(0);
    let mac = format!("02:00:00:00:00:{:02x}", target.octets()[2]);
    control.pod.ip(&format!(
        "link add own up type vxlan id 1 dstport 8472 remote {}\nneighbor add {target} lladdr {mac} dev own\n\
         route add {target} dev own",
        db.facts.address
    ));
    let sends = |namespace, source, to| arrives((namespace, source), (to, 514), b"log", &db.host, 514);
    let forgeries = || {
        [
            sends(&lab.untrusted, forged, db.facts.address),
            sends(&control.pod, forged, db.pod_range_address(1)),
            sends(&control.pod, forged, target),
        ]
    };
    assert_eq!(forgeries(), [true; 3]);
    lab.enforce(&blueprint);
    assert_eq!(forgeries(), [false; 3]);
    assert!(
        sends(&web.pod, web.pod_range_address(2), db.pod_range_address(1))
            && sends(&web.pod, web.pod_range_address(2), db.facts.address)
    );
}

#[test]
#[ignore = "needs root, nft and ip"]
fn a_host_keeps_ssh_and_its_other_forwarding() {
    let blueprint = blueprint(
        "provider: {hosts: {}}\nfirewall: {enabled: true, apiAccess: []}\npools:
  - {name: control, role: control-plane, hosts: [{address: 192.0.2.11, name: one}]}
  - {name: workers, hosts: [{address: 192.0.2.12, name: two, port: 2222}]}",
    );
    let mut lab = Lab::new(&blueprint, BUILTIN);
    lab.facts.nodes[0].ssh_ports.push(2200);
    lab.nodes[0].facts.ssh_ports.push(2200);
    let [one, two] = ["one", "two"].map(|name| lab.node(name));
    let container = Namespace::new();
    one.host.ip(&format!(
        "link add docker0 up type veth peer name eth0 netns {}\naddress add 172.17.0.1/16 dev docker0",
        container.pid()
    ));
    container.ip("link set eth0 up\naddress add 172.17.0.2/16 dev eth0\nroute add default via 172.17.0.1");
    one.host.nft("add rule ip lab leaving ip saddr 172.17.0.0/16 masquerade\n");
    let contained = Ipv4Addr::new(172, 17, 0, 2);
    translate(one, (one.facts.address, 8080), (contained, 80));
    translate(one, (one.facts.address, 2202), (two.facts.address, 2222));
    lab.untrusted
        .ip("route add 172.17.0.0/16 via 192.0.2.11 dev eth0 onlink\naddress add 2001:db8::9/64 dev eth0 nodad");
    one.host.ip("address add 2001:db8::11/64 dev eth0 nodad");
    let ipv6: Ipv6Addr = "2001:db8::11".parse().unwrap();
    let _listeners = [
        listen(&one.host, &[22, 2200, 2379]),
        listen(&two.host, &[22, 2222]),
        listen(&container, &[80]),
        listen(&lab.allowed, &[80]),
    ];

    let untrusted = &lab.untrusted;
    let attempts = [
        attempt("SSH", untrusted, (one.facts.address, 22), true),
        attempt("SSH on a port that the spec does not name", untrusted, (one.facts.address, 2200), true),
        attempt("SSH on the host's own port", untrusted, (two.facts.address, 2222), true),
        attempt("SSH forwarded by another host", untrusted, (one.facts.address, 2202), true),
        attempt("SSH over IPv6", untrusted, (ipv6, 22), true),
        attempt("a container's published port", untrusted, (one.facts.address, 8080), true),
        attempt("routed through the host", untrusted, (contained, 80), true),
        attempt("a container going out", &container, (ALLOWED_ADDRESS.parse::<Ipv4Addr>().unwrap(), 80), true),
        attempt("loopback", &one.host, (Ipv4Addr::LOCALHOST, 2379), true),
        attempt("another host's SSH port", untrusted, (two.facts.address, 22), false),
        attempt("etcd over IPv6", untrusted, (ipv6, 2379), false),
    ];
    assert_paths(&lab, &blueprint, &attempts);
    // Neighbours must be found again with the firewall up.
    for namespace in [untrusted, &one.host] {
        namespace.ip("neighbor flush dev eth0");
    }
    assert_connections(&attempts);
}

#[test]
#[ignore = "needs root, nft and ip"]
fn pods_lose_each_other_without_the_tunnels_flow() {
    let blueprint = blueprint("");
    let lab = Lab::new(&blueprint, BUILTIN);
    let _listener = listen(&lab.nodes[1].pod, &[80]);
    let pod_to_pod = |open| [attempt("pod to pod", &lab.nodes[2].pod, (lab.nodes[1].pod_range_address(2), 80), open)];
    assert_connections(&pod_to_pod(true));

    // The usual rules, but with the tunnel's flow on a port that nothing uses.
    for node in &lab.nodes {
        node.host.nft(&firewall::nftables(&blueprint, &lab.facts, &node.facts).replace("8472", "8473"));
    }
    assert_connections(&pod_to_pod(false));
}

#[test]
#[ignore = "needs root, nft and ip"]
fn nft_takes_the_script_for_every_cni_and_kind_of_rule() {
    let namespace = Namespace::new();
    let rules = "rules: [{name: a, from: idle, to: worker, protocol: sctp, ports: 9}, {name: b, from: 10.0.0.0/8, to: control, \
                 protocol: icmp}, {name: c, from: worker, to: worker, protocol: ipip}]";
    for cni in Cni::ALL {
        let pools = "pools: [{name: control, role: control-plane}, {name: idle, count: 0}]";
        let blueprint = blueprint(&format!("{pools}\nnetwork: {{cni: {cni}}}\nfirewall: {{{rules}}}"));
        let mut facts = ClusterFacts::placeholder(blueprint.spec());
        let unmanaged =
            UnmanagedNode { address: Ipv4Addr::new(192, 0, 2, 50), pod_range: "10.244.9.0/24".parse().ok() };
        for unmanaged_nodes in [vec![], vec![unmanaged]] {
            facts.unmanaged_nodes = unmanaged_nodes;
            namespace.nft(&firewall::nftables(&blueprint, &facts, &facts.nodes[0]));
        }
        assert!(namespace.nft("list ruleset\n").contains("192.0.2.50"));
    }
    namespace.nft(&firewall::removal().repeat(2));
    assert_eq!(namespace.nft("list ruleset\n"), "");
}

#[test]
#[ignore = "needs root, nft and ip"]
fn a_load_balancers_address_is_open_on_its_services_ports_only() {
    let blueprint = with_firewall("nodePortAccess: []");
    let lab = Lab::new(&blueprint, BUILTIN);
    let [control, web, db] = ["control-1", "web-1", "db-1"].map(|name| lab.node(name));
    let balancer = blueprint.load_balancer_addresses(&lab.facts)[0].first;
    let outside_the_range = Ipv4Addr::from(u32::from(balancer) - 1);
    translate(web, (balancer, 80), (db.pod_range_address(2), 80));
    translate(web, (balancer, 81), (web.pod_range_address(2), 80));
    translate(web, (balancer, 82), (control.facts.address, 2379));
    translate(web, (balancer, 83), (web.facts.address, 2379));
    translate(web, (outside_the_range, 80), (db.pod_range_address(2), 80));
    // Another machine has the address too, so that a packet which is passed on unchanged is answered.
    lab.allowed.ip(&format!("address add {balancer}/32 dev eth0"));
    lab.untrusted.ip(&format!("route add 198.18.0.128/25 via {} dev eth0 onlink", web.facts.address));
    let mut listeners: Vec<_> =
        lab.nodes.iter().flat_map(|node| [listen(&node.host, &[2379]), listen(&node.pod, &[80])]).collect();
    listeners.push(listen(&lab.allowed, &[84]));

    let untrusted = &lab.untrusted;
    let attempts = [
        attempt("to a pod on another node", untrusted, (balancer, 80), true),
        attempt("to a pod on the holder", untrusted, (balancer, 81), true),
        attempt("to a closed port of another node", untrusted, (balancer, 82), false),
        attempt("to a closed port of the holder", untrusted, (balancer, 83), false),
        attempt("a port that no Service has", untrusted, (balancer, 84), false),
        attempt("an address outside the range", untrusted, (outside_the_range, 80), false),
    ];
    assert_paths(&lab, &blueprint, &attempts);
}
