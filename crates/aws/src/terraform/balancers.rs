//! Load balancers.

use keelyard_cloud::terraform::{Block, address, attribute};

use super::Exporter;
use super::network::{group_ids, way_in};
use crate::kinds::target::{CROSS_ZONE, DEREGISTRATION_DELAY, END_CONNECTIONS, PRESERVE_CLIENT_IP};
use crate::kinds::*;
use crate::resource::Kind;

const BALANCERS: &str = "load-balancers";

impl Exporter<'_> {
    fn is_own_subnet(&self, name: &str) -> bool {
        !self.lent.contains(&Subnet::named(name))
    }

    pub(super) fn balancer(&mut self, balancer: &LoadBalancer) {
        let LoadBalancer { name, internal, subnets, security_groups, after, tags } = balancer;
        let gateway = (!internal && subnets.iter().all(|name| self.is_own_subnet(name))).then(way_in);
        let block = self
            .block("aws_lb")
            .set("name", name)
            .set("load_balancer_type", "network")
            .set("internal", internal)
            .set("subnets", Vec::from_iter(subnets.iter().map(|name| self.subnet_id(name))))
            .set("security_groups", group_ids(security_groups))
            .set("tags", tags)
            .set("depends_on", Vec::from_iter(after.iter().map(|name| address("aws_instance", name)).chain(gateway)));
        self.add(BALANCERS, block);
    }

    pub(super) fn listener(&mut self, Listener { balancer, port, protocol, target_group, tags }: &Listener) {
        let action = Block::new("default_action").set("type", "forward");
        let action = action.set("target_group_arn", attribute("aws_lb_target_group", target_group, "arn"));
        let block = self.block("aws_lb_listener").set("load_balancer_arn", attribute("aws_lb", balancer, "arn"));
        self.add(BALANCERS, block.set("port", port).set("protocol", protocol).set("tags", tags).nest(action));
    }

    pub(super) fn target_group(
        &mut self,
        TargetGroup { name, vpc, port, health_check, attributes, tags }: &TargetGroup,
    ) {
        let mut block = self.block("aws_lb_target_group").set("name", name).set("vpc_id", self.vpc_id(vpc));
        block = block.set("target_type", "ip").set("protocol", "TCP").set("port", port);
        for (key, value) in attributes {
            let field = match key.as_str() {
                PRESERVE_CLIENT_IP => "preserve_client_ip",
                CROSS_ZONE => "load_balancing_cross_zone_enabled",
                DEREGISTRATION_DELAY => "deregistration_delay",
                END_CONNECTIONS => "connection_termination",
                // `tofu validate` refuses it, and so does the test.
                unknown => unknown,
            };
            block = block.set(field, value);
        }
        let HealthCheck { protocol, port, path, interval_seconds, timeout_seconds, healthy_after, unhealthy_after } =
            health_check;
        let check = Block::new("health_check")
            .set("protocol", protocol)
            .set("port", port)
            .set("path", path)
            .set("interval", interval_seconds)
            .set("timeout", timeout_seconds)
            .set("healthy_threshold", healthy_after)
            .set("unhealthy_threshold", unhealthy_after);
        let of_others = ["lambda_multi_value_headers_enabled", "slow_start"];
        self.add(BALANCERS, block.set("tags", tags).nest(check).ignoring("An import cannot read these.", &of_others));
    }

    pub(super) fn target(&mut self, Target { group, address: own, port, subnet }: &Target) {
        let subnet = subnet.iter().filter(|name| self.is_own_subnet(name)).map(|name| address("aws_subnet", name));
        let block = self.block("aws_lb_target_group_attachment");
        let block = block.set("target_group_arn", attribute("aws_lb_target_group", group, "arn")).set("target_id", own);
        let block = block.set("port", port).set("depends_on", Vec::from_iter(subnet));
        self.add_as(BALANCERS, block, |target| format!("{},{own},{port}", target.detail));
    }
}
