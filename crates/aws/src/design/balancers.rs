//! An internal load balancer at which workers join, and a public one for the API unless that is private.

use anyhow::Result;
use keelyard_model::ports;

use super::firewall::group_of_balancer;
use super::{Designer, MAX_BALANCER_NAME_LENGTH};
use crate::kinds::load_balancer::{self, INTERNAL, PUBLIC};
use crate::kinds::target_group::{CONNECTION_TERMINATION, CROSS_ZONE, DEREGISTRATION_DELAY, PRESERVE_CLIENT_IP};
use crate::kinds::{DnsRecord, HealthCheck, Listener, LoadBalancer, Target, TargetGroup};
use crate::notes::DnsName;

impl Designer<'_> {
    pub(super) fn balancer_names(&self) -> Vec<&'static str> {
        if self.settings.common.private_api { vec![INTERNAL] } else { vec![INTERNAL, PUBLIC] }
    }

    pub(super) fn balancers(&mut self) -> Result<()> {
        // In a pre-existing subnet a load balancer could take a machine's address, so the machines are created first.
        let mut after = Vec::new();
        if !self.settings.subnet_ids.is_empty() {
            after.extend(self.design.choices.slots.iter().map(|slot| slot.node.name.clone()));
        }
        for name in self.balancer_names() {
            let internal = name == INTERNAL;
            let subnet = |zone: &String| {
                let zone = self.layout.zone(zone)?;
                let subnet = if internal { &zone.private } else { &zone.public };
                Ok(subnet.name.clone())
            };
            self.add(LoadBalancer {
                name: self.names.of(name, MAX_BALANCER_NAME_LENGTH),
                internal,
                subnets: self.zones().iter().map(subnet).collect::<Result<_>>()?,
                security_groups: [group_of_balancer(name)].into(),
                after: after.clone(),
                tags: self.tags(name, None),
            });
            self.listener(name, if internal { "api-internal" } else { "api" }, ports::API_SERVER.port, "/readyz")?;
        }
        if let Some(DnsName { zone, name }) = DnsName::of(self.design.spec()) {
            let balancer = load_balancer::for_users(self.settings.common.private_api).to_owned();
            self.add(DnsRecord { zone, name, balancer });
        }
        self.listener(INTERNAL, "join", ports::JOIN.port, "/healthz")
    }

    fn listener(&mut self, balancer: &str, group: &str, port: u16, health_path: &str) -> Result<()> {
        // The join service limits each caller by its address, so it needs client IP preservation. An API server may
        // call itself through the load balancer, which fails with that on.
        let keeps_address = port == ports::JOIN.port;
        let attributes = [
            (PRESERVE_CLIENT_IP, keeps_address.to_string()),
            (CROSS_ZONE, true.to_string()),
            (DEREGISTRATION_DELAY, 30.to_string()),
            (CONNECTION_TERMINATION, true.to_string()),
        ];
        self.add(TargetGroup {
            name: self.names.of(group, MAX_BALANCER_NAME_LENGTH),
            vpc: self.vpc(),
            port,
            health_check: HealthCheck {
                protocol: "HTTPS".to_owned(),
                port: "traffic-port".to_owned(),
                path: Some(health_path.to_owned()),
                interval_seconds: 5,
                timeout_seconds: 4,
                healthy_after: 2,
                unhealthy_after: 2,
            },
            attributes: attributes.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
            tags: self.tags(group, None),
        });
        for slot in &self.design.choices.slots {
            let subnet = Some(self.layout.control_subnet_of(slot)?.name.clone());
            self.add(Target { group: group.to_owned(), address: slot.address.to_string(), port, subnet });
        }
        self.add(Listener {
            balancer: balancer.to_owned(),
            port,
            protocol: "TCP".to_owned(),
            target_group: group.to_owned(),
            tags: self.tags(group, None),
        });
        Ok(())
    }
}
