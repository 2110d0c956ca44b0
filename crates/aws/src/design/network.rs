//! Three subnets and a NAT gateway in each zone, unless the spec names pre-existing subnets.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use keelyard_cloud::PreExisting;

use super::Designer;
use crate::kinds::{ElasticIp, InternetGateway, NatGateway, RouteTable, RouteTarget, Subnet, SubnetTag, Vpc};

pub const PUBLIC_ROUTES: &str = "public";

impl Designer<'_> {
    pub(super) fn network(&mut self) -> Result<()> {
        let vpc = self.vpc();
        if self.settings.vpc_id.is_some() {
            self.add(PreExisting::new::<Vpc>(&vpc));
        } else {
            let range = self.design.spec().network.node_cidr.context("the spec has no network.nodeCIDR")?.to_string();
            self.add(Vpc { range, dns_support: true, dns_hostnames: true, tags: self.tags(&vpc, None) });
        }
        if self.settings.subnet_ids.is_empty() { self.own_subnets() } else { self.add_pre_existing_subnets() }
    }

    fn add_pre_existing_subnets(&mut self) -> Result<()> {
        let mut used = BTreeSet::new();
        let mut for_balancers = BTreeSet::new();
        for name in self.zones() {
            let zone = self.layout.zone(&name)?;
            for_balancers.extend([zone.public.name.clone(), zone.private.name.clone()]);
            used.extend([&zone.public, &zone.private, &zone.control].map(|subnet| subnet.name.clone()));
        }
        for id in used {
            self.add(PreExisting::new::<Subnet>(&id));
        }
        for subnet in for_balancers {
            self.add(SubnetTag { subnet, key: self.names.controllers_tag() });
        }
        Ok(())
    }

    fn own_subnets(&mut self) -> Result<()> {
        let gateway = self.layout.pre_existing_gateway.clone().unwrap_or_else(|| "internet".to_owned());
        match self.layout.pre_existing_gateway {
            Some(_) => self.add(PreExisting::new::<InternetGateway>(&gateway)),
            None => self.add(InternetGateway { vpc: self.vpc(), tags: self.tags(&gateway, None) }),
        }
        self.route_table(PUBLIC_ROUTES, RouteTarget::InternetGateway(gateway));
        for name in self.zones() {
            let zone = self.layout.zone(&name)?.clone();
            let nat = format!("nat-{name}");
            self.add(ElasticIp { tags: self.tags(&nat, None) });
            self.add(NatGateway {
                subnet: zone.public.name.clone(),
                address: nat.clone(),
                tags: self.tags(&nat, None),
            });
            self.route_table(&zone.private.name, RouteTarget::NatGateway(nat));
            // No Service's balancer may take one of the control plane's fixed addresses.
            for (subnet, role) in
                [(&zone.public, Some("elb")), (&zone.private, Some("internal-elb")), (&zone.control, None)]
            {
                let tags = self.tags(&subnet.name, None);
                self.add(Subnet {
                    vpc: self.vpc(),
                    zone: name.clone(),
                    range: subnet.range.to_string(),
                    route_table: if subnet.is_public { PUBLIC_ROUTES.to_owned() } else { zone.private.name.clone() },
                    public_addresses: false,
                    tags: match role {
                        Some(role) => self.for_controllers(tags).with(format!("kubernetes.io/role/{role}"), "1"),
                        None => tags,
                    },
                });
            }
        }
        Ok(())
    }

    fn route_table(&mut self, name: &str, target: RouteTarget) {
        self.add(RouteTable { vpc: self.vpc(), default_route: Some(target), tags: self.tags(name, None) });
    }
}
