//! The network, its firewall and its load balancers.

use keelyard_cloud::terraform::{Block, attribute};

use super::Exporter;
use crate::resource::*;

const NETWORK: &str = "network";
const BALANCERS: &str = "load-balancers";
const GROUP: &str = "google_compute_instance_group";

impl Exporter<'_> {
    /// A cluster has one network and one subnet, whichever name a resource has for them.
    pub(super) fn network_link(&self) -> String {
        let (name, is_lent) = (self.home.network(), self.home.settings.network.is_some());
        if is_lent { self.home.network_link(&name) } else { self.refer("google_compute_network", &name, "id") }
    }

    pub(super) fn subnet_link(&self) -> String {
        let (name, is_lent) = (self.home.subnet(), self.home.settings.subnet.is_some());
        if is_lent { self.home.subnet_link(&name) } else { self.refer("google_compute_subnetwork", &name, "id") }
    }

    pub(super) fn network(&mut self, one @ Network { name, is_lent: _ }: &Network) {
        self.add(NETWORK, self.block("google_compute_network", name).set("auto_create_subnetworks", false), one);
    }

    pub(super) fn subnet(
        &mut self,
        one @ Subnet { name, network: _, range, private_google_access, is_lent: _ }: &Subnet,
    ) {
        let block = self.block("google_compute_subnetwork", name).set("network", self.network_link());
        self.add(
            NETWORK,
            block.set("ip_cidr_range", range).set("private_ip_google_access", private_google_access),
            one,
        );
    }

    pub(super) fn router(&mut self, one @ Router { name, network: _, nat_subnets }: &Router) {
        let router = self.block("google_compute_router", name).set("network", self.network_link());
        let subnet = |_| {
            Block::new("subnetwork").set("name", self.subnet_link()).set("source_ip_ranges_to_nat", ["ALL_IP_RANGES"])
        };
        let nat = Block::resource("google_compute_router_nat", Router::NAT)
            .set("name", Router::NAT)
            .set("router", router.attribute("name"))
            .set("nat_ip_allocate_option", "AUTO_ONLY")
            .set("source_subnetwork_ip_ranges_to_nat", "LIST_OF_SUBNETWORKS")
            .set("enable_dynamic_port_allocation", true)
            .set("enable_endpoint_independent_mapping", false)
            .nest_all(nat_subnets.iter().map(subnet));
        self.add(NETWORK, router, one);
        self.add_as(NETWORK, nat, format!("{}/{}", one.path(&self.home), Router::NAT));
    }

    pub(super) fn address(&mut self, one @ Address { name, subnet, address, labels }: &Address) {
        let block = self.block("google_compute_address", name).set("address_type", scheme(subnet.is_some()));
        let block = block.set("subnetwork", subnet.as_ref().map(|_| self.subnet_link())).set("address", address);
        self.add(NETWORK, block.set("labels", labels), one);
    }

    pub(super) fn firewall(&mut self, one: &Firewall) {
        let Firewall {
            name,
            description,
            network: _,
            direction,
            denies,
            traffic,
            source_ranges,
            source_tags,
            target_tags,
            priority,
            disabled,
        } = one;
        let entry = |traffic: &String| {
            let (protocol, ports) =
                traffic.split_once(':').map_or((traffic.as_str(), None), |(name, ports)| (name, Some([ports])));
            Block::new(if *denies { "deny" } else { "allow" }).set("protocol", protocol).set("ports", ports)
        };
        let block = Block::resource("google_compute_firewall", self.short(name))
            .set("name", name)
            .set("description", description)
            .set("network", self.network_link())
            .set("direction", direction)
            .set("priority", priority)
            .set("disabled", disabled.then_some(true))
            .set("source_ranges", source_ranges)
            .set("source_tags", source_tags)
            .set("target_tags", target_tags)
            .nest_all(traffic.iter().map(entry));
        self.add("firewall", block, one);
    }

    pub(super) fn health_check(&mut self, one @ HealthCheck { name, port, path, every_seconds }: &HealthCheck) {
        let block = self.block("google_compute_region_health_check", name).set("check_interval_sec", every_seconds);
        let page = Block::new("https_health_check").set("port", port).set("request_path", path);
        self.add(BALANCERS, block.set("timeout_sec", every_seconds).nest(page), one);
    }

    pub(super) fn instance_group(&mut self, one @ InstanceGroup { name, zone, network: _, instances }: &InstanceGroup) {
        let instances =
            Vec::from_iter(instances.iter().map(|name| self.refer("google_compute_instance", name, "self_link")));
        let block =
            Block::resource(GROUP, zone).set("name", name).set("description", self.home.mark()).set("zone", zone);
        self.add(BALANCERS, block.set("network", self.network_link()).set("instances", instances), one);
    }

    pub(super) fn backend_service(
        &mut self,
        one @ BackendService { name, internal, health_check, groups }: &BackendService,
    ) {
        let backend = |group: &String| {
            let zone = group.split('/').next().unwrap_or(group);
            Block::new("backend").set("group", attribute(GROUP, zone, "self_link")).set("balancing_mode", "CONNECTION")
        };
        let block = self
            .block("google_compute_region_backend_service", name)
            .set("load_balancing_scheme", scheme(*internal))
            .set("protocol", "TCP")
            .set("connection_draining_timeout_sec", BackendService::DRAINING_SECONDS)
            .set("health_checks", [self.refer("google_compute_region_health_check", health_check, "id")])
            .nest_all(groups.iter().map(backend));
        self.add(BALANCERS, block, one);
    }

    pub(super) fn forwarding_rule(&mut self, one: &ForwardingRule) {
        let ForwardingRule { name, subnet, address, ports, backend_service, labels } = one;
        let block = self
            .block("google_compute_forwarding_rule", name)
            .set("load_balancing_scheme", scheme(subnet.is_some()))
            .set("ip_address", self.refer("google_compute_address", address, "address"))
            .set("ip_protocol", "TCP")
            .set("ports", ports)
            .set("backend_service", self.refer("google_compute_region_backend_service", backend_service, "id"))
            .set("network", subnet.as_ref().map(|_| self.network_link()))
            .set("subnetwork", subnet.as_ref().map(|_| self.subnet_link()))
            .set("allow_global_access", subnet.as_ref().map(|_| true))
            .set("labels", labels);
        self.add(BALANCERS, block, one);
    }
}
