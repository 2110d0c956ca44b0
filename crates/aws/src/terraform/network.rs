//! The network and its firewall.

use keelyard_cloud::terraform::{address, attribute};

use super::Exporter;
use crate::kinds::firewall::ANY_PROTOCOL;
use crate::kinds::routing::ANYWHERE;
use crate::kinds::*;

const NETWORK: &str = "network";
const FIREWALL: &str = "firewall";

pub fn group_ids<'a>(names: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    names.into_iter().map(|name| attribute("aws_security_group", name, "id")).collect()
}

impl Exporter<'_> {
    pub(super) fn vpc_id(&self, name: &str) -> String {
        self.id::<Vpc>("aws_vpc", name)
    }

    pub(super) fn subnet_id(&self, name: &str) -> String {
        self.id::<Subnet>("aws_subnet", name)
    }

    pub(super) fn vpc(&mut self, Vpc { range, dns_support, dns_hostnames, tags }: &Vpc) {
        let block = self.block("aws_vpc").set("cidr_block", range).set("enable_dns_support", dns_support);
        self.add(NETWORK, block.set("enable_dns_hostnames", dns_hostnames).set("tags", tags));
    }

    pub(super) fn internet_gateway(&mut self, InternetGateway { vpc, tags }: &InternetGateway) {
        self.add(NETWORK, self.block("aws_internet_gateway").set("vpc_id", self.vpc_id(vpc)).set("tags", tags));
    }

    pub(super) fn subnet(&mut self, Subnet { vpc, zone, range, route_table, public_addresses, tags }: &Subnet) {
        let block = self.block("aws_subnet").set("vpc_id", self.vpc_id(vpc)).set("availability_zone", zone);
        self.add(
            NETWORK,
            block.set("cidr_block", range).set("map_public_ip_on_launch", public_addresses).set("tags", tags),
        );
        let association = self.block("aws_route_table_association").set("subnet_id", self.own("aws_subnet", "id"));
        let association = association.set("route_table_id", attribute("aws_route_table", route_table, "id"));
        self.add_as(NETWORK, association, |subnet| format!("{}/{}", subnet.id, subnet.parts.concat()));
    }

    pub(super) fn subnet_tag(&mut self, SubnetTag { subnet, key }: &SubnetTag) {
        let block = self.block("aws_ec2_tag").set("resource_id", subnet).set("key", key).set("value", SubnetTag::VALUE);
        self.add_as(NETWORK, block, |_| format!("{subnet},{key}"));
    }

    pub(super) fn route_table(&mut self, RouteTable { vpc, default_route, tags }: &RouteTable) {
        self.add(NETWORK, self.block("aws_route_table").set("vpc_id", self.vpc_id(vpc)).set("tags", tags));
        let (field, gateway) = match default_route {
            Some(Way::InternetGateway(name)) => {
                ("gateway_id", self.id::<InternetGateway>("aws_internet_gateway", name))
            }
            Some(Way::NatGateway(name)) => ("nat_gateway_id", attribute("aws_nat_gateway", name, "id")),
            Some(Way::Elsewhere(_)) | None => return,
        };
        let route = self.block("aws_route").set("route_table_id", self.own("aws_route_table", "id"));
        let route = route.set("destination_cidr_block", ANYWHERE).set(field, gateway);
        self.add_as(NETWORK, route, |table| format!("{}_{ANYWHERE}", table.id));
    }

    pub(super) fn address(&mut self, Address { tags }: &Address) {
        self.add(NETWORK, self.block("aws_eip").set("domain", "vpc").set("tags", tags));
    }

    pub(super) fn nat_gateway(&mut self, NatGateway { subnet, address: own, tags }: &NatGateway) {
        let block = self.block("aws_nat_gateway").set("subnet_id", self.subnet_id(subnet));
        let block = block.set("allocation_id", attribute("aws_eip", own, "id")).set("tags", tags);
        self.add(NETWORK, block.set("depends_on", [way_in()]));
    }

    pub(super) fn security_group(&mut self, SecurityGroup { name, description, vpc, tags }: &SecurityGroup) {
        let block = self.block("aws_security_group").set("name", name).set("description", description);
        self.add(FIREWALL, block.set("vpc_id", self.vpc_id(vpc)).set("tags", tags));
    }

    pub(super) fn rule(&mut self, Rule { group, outbound, protocol, ports, peer, description }: &Rule) {
        let kind = if *outbound { "aws_vpc_security_group_egress_rule" } else { "aws_vpc_security_group_ingress_rule" };
        let (first, last) = ports.or((protocol != ANY_PROTOCOL).then_some((-1, -1))).unzip();
        let block = self.block(kind).set("security_group_id", attribute("aws_security_group", group, "id"));
        let block = block
            .set("description", description)
            .set("ip_protocol", protocol)
            .set("from_port", first)
            .set("to_port", last);
        let block = match peer {
            Peer::Group(name) => block.set("referenced_security_group_id", attribute("aws_security_group", name, "id")),
            Peer::Range(range) | Peer::Other(range) => block.set("cidr_ipv4", range),
        };
        self.add(FIREWALL, block);
    }
}

/// AWS makes nothing public in a VPC that has no internet gateway yet.
pub fn way_in() -> String {
    address("aws_route", crate::design::PUBLIC_ROUTES)
}
