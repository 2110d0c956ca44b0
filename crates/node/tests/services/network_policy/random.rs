//! Random pods, namespaces and policies, with real connections compared to the evaluator's verdicts.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use fastrand::Rng;
use serde_json::{Value, json};

use super::evaluator::{Connection, End, allows};
use super::lab::{OUTSIDE, Objects, PORTS, Pod, Probe, Server, add_services, failures, two_nodes};
use crate::namespace::Namespace;
use crate::pod_network::{outside, plugins};

/// `KEELYARD_POLICY_SEEDS` asks for more.
const SEEDS: u64 = 40;

const NAMESPACES: [&str; 3] = ["shop", "shop", "bank"];
const KEYS: [&str; 2] = ["app", "tier"];
const VALUES: [&str; 2] = ["a", "b"];
const PORT_NAMES: [&str; 2] = ["http", "sql"];
const PROTOCOLS: [&str; 5] = ["TCP", "TCP", "UDP", "UDP", "SCTP"];
/// The CIDRs for an `ipBlock`, each with the ranges that it may except.
const BLOCKS: [(&str, &[&str]); 6] = [
    ("0.0.0.0/0", &["10.244.0.0/16", "10.244.1.3/32", "192.0.2.0/25", "192.0.2.254/32", "10.244.0.0/23"]),
    ("10.244.0.0/16", &["10.244.1.0/24", "10.244.2.2/31", "10.244.1.4/32"]),
    ("192.0.2.0/24", &["192.0.2.1/32", "192.0.2.2/32", "192.0.2.128/25"]),
    ("10.244.2.0/24", &["10.244.2.4/30"]),
    ("10.96.0.0/12", &["10.96.1.0/24"]),
    ("::/0", &["fd00::/8"]),
];

struct Generator(Rng);

impl Generator {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    fn several(&mut self, count: RangeInclusive<usize>, mut one: impl FnMut(&mut Self) -> Value) -> Vec<Value> {
        (0..self.0.usize(count)).map(|_| one(self)).collect()
    }

    fn labels(&mut self, count: RangeInclusive<usize>) -> Value {
        (0..self.0.usize(count)).map(|_| (self.pick(&KEYS), self.pick(&VALUES))).collect()
    }

    fn selector(&mut self) -> Value {
        match self.0.u8(..6) {
            0 | 1 => json!({}),
            2 | 3 => json!({"matchLabels": self.labels(1..=1)}),
            _ => json!({"matchLabels": self.labels(0..=1), "matchExpressions": self.several(1..=2, Self::expression)}),
        }
    }

    fn expression(&mut self) -> Value {
        let operator = self.pick(&["In", "NotIn", "Exists", "DoesNotExist"]);
        let mut expression = json!({"key": self.pick(&KEYS), "operator": operator});
        if operator.ends_with("In") {
            expression["values"] = self.several(1..=2, |random| random.pick(&VALUES).into()).into();
        }
        expression
    }

    fn peer(&mut self) -> Value {
        match self.0.u8(..4) {
            0 => json!({"podSelector": self.selector()}),
            1 => json!({"namespaceSelector": self.selector()}),
            2 => json!({"namespaceSelector": self.selector(), "podSelector": self.selector()}),
            _ => {
                let (cidr, holes) = self.pick(&BLOCKS);
                let except = self.several(0..=2, |random| random.pick(holes).into());
                let block = json!({"cidr": cidr, "except": except});
                json!({"ipBlock": block})
            }
        }
    }

    fn port(&mut self) -> Value {
        let protocol = self.pick(&PROTOCOLS);
        let number = self.0.u16(79..=82);
        match self.0.u8(..6) {
            0 => json!({"protocol": protocol}),
            1 => json!({"port": number}),
            2 => json!({"protocol": protocol, "port": number}),
            3 => json!({"protocol": protocol, "port": number, "endPort": number + self.0.u16(0..=2)}),
            _ => json!({"protocol": protocol, "port": self.pick(&PORT_NAMES)}),
        }
    }

    fn rules(&mut self, peers: &str) -> Vec<Value> {
        self.several(
            0..=2,
            |random| json!({peers: random.several(0..=2, Self::peer), "ports": random.several(0..=3, Self::port)}),
        )
    }

    fn policy(&mut self) -> Value {
        let types = self.pick(&[&["Ingress"][..], &["Egress"], &["Ingress", "Egress"]]);
        let spec = json!({
            "podSelector": self.selector(), "policyTypes": types,
            "ingress": self.rules("from"), "egress": self.rules("to"),
        });
        json!({"metadata": {"namespace": self.pick(&NAMESPACES)}, "spec": spec})
    }

    fn container(&mut self) -> Value {
        let port = |name| json!({"name": name, "containerPort": self.pick(&PORTS), "protocol": self.pick(&PROTOCOLS)});
        json!({"ports": PORT_NAMES.map(port)})
    }

    fn pod(&mut self, address: Ipv4Addr) -> Value {
        json!({
            "metadata": {"uid": address, "namespace": self.pick(&NAMESPACES), "labels": self.labels(0..=3)},
            "spec": {"containers": self.several(0..=2, Self::container)},
            "status": {"podIP": address},
        })
    }

    fn objects(&mut self, pods: &[Pod]) -> Objects {
        let namespace = |name| json!({"metadata": {"name": name, "labels": self.labels(0..=3)}});
        Objects {
            namespaces: ["shop", "bank"].map(namespace).into(),
            pods: pods.iter().map(|pod| self.pod(pod.address)).collect(),
            policies: self.several(1..=5, Self::policy),
        }
    }
}

/// A pod, a node or the outside.
struct Party<'a> {
    net: &'a Namespace,
    server: &'a Server,
    end: End<'a>,
    /// The party's own address, and those of its Services.
    addresses: Vec<Ipv4Addr>,
}

#[test]
#[ignore = "needs root, nft and the bundle's CNI plugins"]
fn real_connections_agree_with_the_evaluator() {
    let plugins = plugins();
    let outside = outside();
    let nodes = two_nodes(&outside);
    let pods = Vec::from_iter(nodes.iter().flat_map(|node| [2, 3, 4].map(|host| Pod::attach(node, &plugins, host))));
    nodes.iter().for_each(|node| add_services(node, &Vec::from_iter(&pods)));
    let node_servers = nodes.each_ref().map(|node| Server::on(&node.net, node.own.address));
    let outside_server = Server::on(&outside, OUTSIDE);

    let seeds = std::env::var("KEELYARD_POLICY_SEEDS").map_or(SEEDS, |count| count.parse().unwrap());
    let mut verdicts = Vec::new();
    for seed in 0..seeds {
        let mut random = Generator(Rng::with_seed(seed));
        let objects = random.objects(&pods);

        let end = End { address: OUTSIDE, pod: None, node: None };
        let mut parties = vec![Party { net: &outside, server: &outside_server, end, addresses: vec![OUTSIDE] }];
        for (index, (node, server)) in nodes.iter().zip(&node_servers).enumerate() {
            let end = End { address: node.own.address, pod: None, node: Some(index) };
            parties.push(Party { net: &node.net, server, end, addresses: vec![end.address] });
        }
        for (pod, object) in pods.iter().zip(&objects.pods) {
            pod.belongs_to(object);
            let node = nodes.iter().position(|node| node.own.pod_cidr.contains(&pod.address));
            let end = End { address: pod.address, pod: Some(object), node };
            let addresses = vec![pod.address, pod.service(), pod.load_balancer()];
            parties.push(Party { net: &pod.net, server: &pod.server, end, addresses });
        }
        objects.enforce(&nodes);

        let (probes, senders) = probes(&parties, &objects, &mut random);
        let describe = |index: usize| {
            let Probe { address, is_udp, should_pass, .. } = probes[index];
            format!("{} to {address}, UDP: {is_udp}, should pass: {should_pass}", senders[index])
        };
        let failed: Vec<_> = failures(&probes).into_iter().map(describe).collect();
        let shown = json!({"namespaces": objects.namespaces, "pods": objects.pods, "policies": objects.policies});
        assert!(failed.is_empty(), "seed {seed}: {failed:#?}\n{shown}");
        verdicts.extend(probes.iter().map(|probe| probe.should_pass));
    }
    let denied = verdicts.iter().filter(|passed| !**passed).count();
    eprintln!("{} connections, of which {denied} were denied", verdicts.len());
    assert!((10..=90).contains(&(100 * denied / verdicts.len())), "the cases are too one-sided to show much");
}

/// Every port between every two parties of which one is a pod, each by one of its addresses. Also returns the senders.
fn probes<'a>(parties: &[Party<'a>], objects: &Objects, random: &mut Generator) -> (Vec<Probe<'a>>, Vec<Ipv4Addr>) {
    let pairs = parties.iter().flat_map(|from| parties.iter().map(move |to| (from, to)));
    let mut probes = Vec::new();
    for (from, to) in pairs.filter(|(from, to)| from.end.pod.is_some() || to.end.pod.is_some()) {
        for (port, protocol) in PORTS.into_iter().flat_map(|port| [(port, "TCP"), (port, "UDP")]) {
            // The outside has no route to Services.
            let address = if from.end.node.is_some() { random.pick(&to.addresses) } else { to.end.address };
            let probe = Probe {
                from: from.net,
                to: to.server,
                address: (address, port).into(),
                is_udp: protocol == "UDP",
                should_pass: allows(objects, &Connection { from: from.end, to: to.end, protocol, port }),
            };
            probes.push((probe, from.end.address));
        }
    }
    probes.into_iter().unzip()
}
