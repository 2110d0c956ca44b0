//! The load balancer.

use keelyard_cloud::terraform::attribute;

use super::neutron::{SUBNET, id};
use super::{DEFAULT_PROVIDER, Exporter};
use crate::resources::*;

pub const BALANCER: &str = "openstack_lb_loadbalancer_v2";
const POOL: &str = "openstack_lb_pool_v2";
const SUBJECT: &str = "load-balancer";

impl Exporter<'_> {
    /// The provider's older releases know no tags here, so under Terraform a balancer has no labels.
    pub(super) fn balancer(&mut self, Balancer { name, labels: _, subnet, provider }: &Balancer) {
        let block = self.marked(BALANCER, name).set("vip_subnet_id", id(SUBNET, subnet));
        let block = block.set("loadbalancer_provider", Some(provider).filter(|provider| *provider != DEFAULT_PROVIDER));
        self.add(SUBJECT, block.ignoring("Octavia has several names for one provider.", &["loadbalancer_provider"]));
    }

    pub(super) fn pool(&mut self, Pool { name, algorithm }: &Pool) {
        let block = self.marked(POOL, name).set("loadbalancer_id", attribute(BALANCER, API, "id"));
        let block = block.set("protocol", "TCP").set("lb_method", algorithm);
        self.add(
            SUBJECT,
            block.ignoring("An import finds the listener in its place.", &["loadbalancer_id", "listener_id"]),
        );
    }

    pub(super) fn listener(&mut self, Listener { name, port, pool, allowed_ranges, idle_milliseconds }: &Listener) {
        let block = self
            .marked("openstack_lb_listener_v2", name)
            .set("loadbalancer_id", attribute(BALANCER, API, "id"))
            .set("default_pool_id", pool.as_ref().map(|pool| attribute(POOL, pool, "id")))
            .set("protocol", "TCP")
            .set("protocol_port", port)
            .set("timeout_client_data", idle_milliseconds)
            .set("timeout_member_data", idle_milliseconds)
            .set("allowed_cidrs", allowed_ranges);
        self.add(SUBJECT, block);
    }

    pub(super) fn monitor(&mut self, Monitor { name, every_seconds, timeout_seconds, tries }: &Monitor) {
        let block = self.block("openstack_lb_monitor_v2").set("name", name).set("pool_id", attribute(POOL, API, "id"));
        let block = block.set("type", "TCP").set("delay", every_seconds).set("timeout", timeout_seconds);
        self.add(SUBJECT, block.set("max_retries", tries));
    }

    pub(super) fn member(&mut self, Member { name, subnet, address, port }: &Member) {
        let block = self.block("openstack_lb_member_v2").set("name", name).set("pool_id", attribute(POOL, API, "id"));
        let block = block.set("subnet_id", id(SUBNET, subnet)).set("address", address).set("protocol_port", port);
        self.module.add_resource(SUBJECT, block, self.existing.map(|made| format!("{}/{}", made.parent, made.id)));
    }
}
