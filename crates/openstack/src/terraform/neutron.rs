//! Networks, security groups, ports and floating IPs.

use keelyard_cloud::terraform::{Block, attribute};

use super::{Exporter, MACHINES, octavia};
use crate::marks::tags;
use crate::resources::*;

pub const NETWORK: &str = "openstack_networking_network_v2";
pub const SUBNET: &str = "openstack_networking_subnet_v2";
pub const INTERFACE: &str = "openstack_networking_router_interface_v2";
pub const GROUP: &str = "openstack_networking_secgroup_v2";
pub const PORT: &str = "openstack_networking_port_v2";
pub const FLOATING_IP: &str = "openstack_networking_floatingip_v2";
const ROUTER: &str = "openstack_networking_router_v2";

pub fn id(kind: &str, reference: &Ref) -> String {
    match reference {
        Ref::Own(part) => attribute(kind, part, "id"),
        Ref::Lent(id) => id.clone(),
    }
}

impl Exporter<'_> {
    pub(super) fn network(&mut self, Network { name, labels }: &Network) {
        self.add("network", self.marked(NETWORK, name).set("tags", tags(labels)));
    }

    pub(super) fn subnet(&mut self, Subnet { name, labels, range, dynamic, dns_servers }: &Subnet) {
        let pools =
            dynamic.iter().map(|(start, end)| Block::new("allocation_pool").set("start", start).set("end", end));
        let block = self.marked(SUBNET, name).set("network_id", attribute(NETWORK, NODES, "id")).set("cidr", range);
        self.add("network", block.set("dns_nameservers", dns_servers).set("tags", tags(labels)).nest_all(pools));
    }

    pub(super) fn router(&mut self, Router { name, labels, external_network }: &Router) {
        self.add(
            "network",
            self.marked(ROUTER, name).set("external_network_id", external_network).set("tags", tags(labels)),
        );
    }

    pub(super) fn interface(&mut self, Interface {}: &Interface) {
        let block = self.block(INTERFACE).set("router_id", attribute(ROUTER, NODES, "id"));
        self.add("network", block.set("subnet_id", attribute(SUBNET, NODES, "id")));
    }

    pub(super) fn group(&mut self, Group { name, labels }: &Group) {
        let block = self.marked(GROUP, name).set("delete_default_rules", true).set("tags", tags(labels));
        self.add(
            "firewall",
            block.ignoring("It counts only at first, and an import cannot read it.", &["delete_default_rules"]),
        );
    }

    pub(super) fn rule(
        &mut self,
        rule @ Rule { group, direction, ethertype, protocol: _, ports, remote, reason }: &Rule,
    ) {
        let block = self
            .block("openstack_networking_secgroup_rule_v2")
            .set("security_group_id", attribute(GROUP, group, "id"))
            .set("description", reason)
            .set("direction", direction)
            .set("ethertype", ethertype)
            .set("protocol", rule.protocol_for_neutron())
            .set("port_range_min", ports.map(|ports| ports.0))
            .set("port_range_max", ports.map(|ports| ports.1));
        let block = match remote {
            Remote::Anywhere => block.set("remote_ip_prefix", (direction == "ingress").then_some("0.0.0.0/0")),
            Remote::Range(range) => block.set("remote_ip_prefix", range),
            Remote::Group(remote) => block.set("remote_group_id", id(GROUP, remote)),
        };
        self.add(
            "firewall",
            block.ignoring("Another description is not worth closing the port for.", &["description"]),
        );
    }

    pub(super) fn port(&mut self, port: &Port) {
        let Port { name, labels, network, subnet, address, security_groups, allowed_sources, port_security } = port;
        let groups = Vec::from_iter(security_groups.iter().map(|group| id(GROUP, group)));
        let block = self
            .marked(PORT, name)
            .set("network_id", id(NETWORK, network))
            .set("port_security_enabled", port_security)
            .set("security_group_ids", &groups)
            .set("tags", tags(labels))
            .nest(Block::new("fixed_ip").set("subnet_id", id(SUBNET, subnet)).set("ip_address", address))
            .nest_all(allowed_sources.iter().map(|range| Block::new("allowed_address_pairs").set("ip_address", range)));
        let later = self.block("openstack_networking_port_secgroup_associate_v2").set("port_id", block.attribute("id"));
        self.add(MACHINES, block.ignoring("The cloud controller adds groups of its own.", &["security_group_ids"]));
        self.module.add(MACHINES, later.set("enforce", false).set("security_group_ids", groups));
    }

    pub(super) fn floating_ip(&mut self, FloatingIp { labels, network, target }: &FloatingIp) {
        let port = target.as_ref().map(|target| match target {
            Target::Port(part) => attribute(PORT, part, "id"),
            Target::Balancer => attribute(octavia::BALANCER, API, "vip_port_id"),
        });
        let pool = self.module.look_up(Block::data(NETWORK, "floating").set("network_id", network), "name");
        self.add(
            "network",
            self.marked(FLOATING_IP, "").set("pool", pool).set("port_id", port).set("tags", tags(labels)),
        );
    }
}
