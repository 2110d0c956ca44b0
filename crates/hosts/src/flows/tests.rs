use std::collections::BTreeMap;

use keelyard_model::Blueprint;
use keelyard_provider::NodeEndpoint;
use keelyard_spec::{Protocol, Spans, SpecContext, parse, yaml};

use super::connections::Connection;
use super::*;
use crate::facts::{HostFacts, ListeningSocket};
use crate::host_firewall::{FirewallKind, HostFirewall};

/// The control-plane host `connection` and the workers `two` and `three`, at 192.0.2.1 to 192.0.2.3.
struct Fixture {
    blueprint: Blueprint,
    places: Vec<NodeEndpoint>,
    facts: Vec<HostFacts>,
}

impl Fixture {
    fn new(settings: &str) -> Self {
        let host = |name: &str| format!("{{address: {name}.test, name: {name}}}");
        let text = format!(
            "name: demo\nprovider: hosts\n{settings}\npools:\n\
             - {{name: control, role: control-plane, hosts: [{}]}}\n- {{name: workers, hosts: [{}, {}]}}\n",
            host("one"),
            host("two"),
            host("three")
        );
        let file = yaml::decode("cluster.yaml", text.as_bytes(), &yaml::YamlLimits::SPEC).unwrap();
        let spec = parse(&file, &SpecContext::new("/srv", "/home/ada"), None).unwrap().spec;
        let place = |(node, number)| NodeEndpoint { node, address: [192, 0, 2, number].into(), ssh_ports: vec![22] };
        let places: Vec<_> = spec.nodes().into_iter().zip(1..).map(place).collect();
        let facts = |place: &NodeEndpoint| HostFacts {
            addresses: vec![(place.address, "eth1".into())],
            ..HostFacts::default()
        };
        Self {
            blueprint: Blueprint::new(&spec, &Spans::none(), BTreeMap::new()).unwrap(),
            facts: places.iter().map(facts).collect(),
            places,
        }
    }

    fn with_firewall(mut self, index: usize, kind: FirewallKind, listing: &str) -> Self {
        let listing = listing.lines().map(str::to_owned).collect();
        self.facts[index].host_firewall = Some(HostFirewall { kind, listing });
        self
    }

    fn set_up(mut self, indexes: &[usize]) -> Self {
        for &index in indexes {
            let listener = |protocol, port| ListeningSocket { protocol, address: None, port, process: None };
            self.facts[index].is_set_up = true;
            self.facts[index].listeners = vec![listener(Protocol::Tcp, 10250), listener(Protocol::Udp, 8472)];
            if index == 0 {
                self.facts[index].listeners.push(listener(Protocol::Tcp, 6443));
            }
        }
        self
    }

    fn peers(&self) -> Vec<Peer<'_>> {
        let pairs = self.places.iter().zip(&self.facts);
        pairs.map(|(place, facts)| Peer { place, facts, route: "ssh", is_new: !facts.is_set_up }).collect()
    }

    fn probed_between(&self, from: &str, to: &str) -> Vec<String> {
        let all = to_probe(&self.blueprint, &self.peers());
        let chosen = all.iter().filter(|connection| connection.from.name() == from && connection.to.name() == to);
        let mut ports: Vec<_> = chosen.map(Connection::port_and_protocol).collect();
        ports.sort();
        ports
    }

    /// The report when these ports of these hosts are closed to all senders.
    fn report(&self, closed: &[(&str, u16)]) -> Result<String, String> {
        let peers = self.peers();
        let mut connections = to_probe(&self.blueprint, &peers);
        connections.retain(|connection| closed.contains(&(connection.to.name(), connection.port)));
        let warnings = report(&self.blueprint, &self.places, &peers, &connections);
        warnings.map(|warnings| warnings.join("\n")).map_err(|error| error.to_string())
    }
}

fn commands_in(text: &str) -> Vec<&str> {
    text.lines().filter_map(|line| line.trim().strip_prefix("sudo ")).collect()
}

#[test]
fn each_flow_is_probed_from_its_senders_to_its_destinations() {
    let hosts = Fixture::new("firewall: {rules: [{from: workers, to: workers, protocol: udp, ports: 5000-5009}]}");
    assert_eq!(hosts.probed_between("two", "one"), ["30000/tcp", "30000/udp", "6443/tcp", "8472/udp"]);
    assert_eq!(hosts.probed_between("one", "two"), ["10250/tcp", "30000/tcp", "30000/udp", "8472/udp"]);
    assert_eq!(hosts.probed_between("two", "three"), ["30000/tcp", "30000/udp", "5000/udp", "8472/udp"]);
    assert!(hosts.probed_between("one", "one").is_empty());
    assert!(Fixture::new("network: {cni: calico}").probed_between("one", "two").contains(&"4789/udp".to_owned()));
}

#[test]
fn a_running_node_is_probed_only_from_a_new_host_and_only_where_it_listens() {
    let mut hosts = Fixture::new("").set_up(&[0, 1]);
    assert!(hosts.probed_between("one", "two").is_empty());
    assert_eq!(hosts.probed_between("three", "one"), ["6443/tcp"]);
    assert_eq!(hosts.probed_between("one", "three"), ["10250/tcp", "30000/tcp", "30000/udp", "8472/udp"]);
    hosts.facts[0].has_keelyard_firewall = true;
    assert!(hosts.probed_between("three", "one").is_empty());
}

#[test]
fn only_a_required_port_rejects_a_host() {
    let hosts = Fixture::new("");
    assert_eq!(hosts.report(&[]).unwrap(), "");
    let error = hosts.report(&[("one", 6443)]).unwrap_err();
    assert!(error.contains("one: port 6443/tcp of 192.0.2.1 cannot be reached from two, three (kube-apiserver"));
    assert!(hosts.report(&[("two", 8472)]).is_err() && hosts.report(&[("two", 10250)]).is_err());
    assert!(hosts.report(&[("two", 30000)]).unwrap().contains("port 30000/udp"));
}

#[test]
fn a_host_that_state_records_is_never_refused() {
    let hosts = Fixture::new("");
    let peers: Vec<_> = hosts.peers().into_iter().map(|peer| Peer { is_new: false, ..peer }).collect();
    let everything = to_probe(&hosts.blueprint, &peers);
    assert!(!report(&hosts.blueprint, &hosts.places, &peers, &everything).unwrap().is_empty());
}

#[test]
fn ufw_is_opened_to_each_node_and_to_pods_but_pods_get_neither_etcd_nor_the_tunnel() {
    let hosts = Fixture::new("firewall: {apiAccess: [203.0.113.0/24], nodePortAccess: []}");
    let error = hosts.with_firewall(0, FirewallKind::Ufw, "Status: active").report(&[("one", 6443)]).unwrap_err();
    let expected = [
        "ufw allow proto tcp from 10.244.0.0/16 to any port 6443,10250,30000:32767",
        "ufw allow proto udp from 10.244.0.0/16 to any port 30000:32767",
        "ufw allow proto tcp from 192.0.2.2 to any port 6443,30000:32767",
        "ufw allow proto udp from 192.0.2.2 to any port 8472,30000:32767",
        "ufw allow proto tcp from 192.0.2.3 to any port 6443,30000:32767",
        "ufw allow proto udp from 192.0.2.3 to any port 8472,30000:32767",
        "ufw allow proto tcp from 203.0.113.0/24 to any port 6443",
    ];
    assert_eq!(commands_in(&error), expected);
}

#[test]
fn firewalld_is_opened_in_the_zone_of_the_nodes_link() {
    let zones = "public (default, active)\n  interfaces: eth0\n\nwork (active)\n  interfaces: eth1 eth2\n  sources: ";
    let hosts = Fixture::new("").with_firewall(1, FirewallKind::Firewalld, zones);
    let error = hosts.report(&[("two", 10250)]).unwrap_err();
    let commands = commands_in(&error);
    let kubelet = "firewall-cmd --permanent --zone=work \
                   --add-rich-rule='rule family=ipv4 source address=192.0.2.1 port port=10250 protocol=tcp accept'";
    assert!(commands.contains(&kubelet), "{error}");
    let last = ["firewall-cmd --permanent --zone=trusted --add-source=10.244.0.0/16", "firewall-cmd --reload"];
    assert!(commands.ends_with(&last), "{error}");
}

#[test]
fn a_firewall_gets_a_warning_until_it_has_rules_for_pods_and_for_new_hosts() {
    let warning = |set_up: &[usize], rules: &str| {
        Fixture::new("").set_up(set_up).with_firewall(0, FirewallKind::Ufw, rules).report(&[]).unwrap()
    };
    let without_pods = warning(&[0, 1, 2], "22/tcp  ALLOW  Anywhere\n6443/tcp  ALLOW  0.0.0.0/0");
    assert!(
        without_pods.contains("no rule for the pod range 10.244.0.0/16") && without_pods.contains("sudo ufw allow")
    );
    let rules = "6443,10250/tcp  ALLOW  10.244.0.0/16\n8472/udp  ALLOW  192.0.2.2";
    assert_eq!(warning(&[0, 1, 2], rules), "");
    assert_eq!(warning(&[0, 2], rules), "");
    assert!(warning(&[0, 1], rules).contains("no rule for the new host three"));
    assert_eq!(warning(&[0, 1], "Anywhere  ALLOW  10.0.0.0/8\nAnywhere  ALLOW  192.0.2.0/24"), "");
}
