//! What exists. It takes one list of each kind, however many servers there are.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use futures::future::try_join_all;
use futures::try_join;
use keelyard_engine::{Failure, Observed};
use serde_json::Value;

use crate::api::Service::{Neutron, Nova, Octavia};
use crate::api::{Client, Fields, Tolerant};
use crate::resources::*;
use crate::{Openstack, marks};

impl Openstack {
    pub(crate) async fn find_all(&self) -> Result<Vec<Observed<Made>>, Failure> {
        let api = self.api()?;
        let neutron = |path| api.list_own(Neutron, path);
        let (networks, subnets, routers, groups, ports, addresses, servers, server_groups, balancers) = try_join!(
            neutron("networks"),
            neutron("subnets"),
            neutron("routers"),
            neutron("security-groups"),
            neutron("ports"),
            neutron("floatingips"),
            self.servers(),
            server_groups(api),
            self.balancers(),
        )?;
        let mut found = Found { id: &self.id, parts: BTreeMap::new(), all: Vec::new() };
        found.add_network(&networks, &subnets, &routers, &ports);
        found.add_groups(&groups);
        found.add_ports(&ports, &groups);
        found.add_servers(&servers, &ports, &server_groups, &marks::server_group(&self.spec, &self.id));
        for (part, balancer) in found.own(&balancers) {
            found.add_balancer(part, balancer, &BalancerParts::of(api, balancer).await?);
        }
        found.add_floating_ips(&addresses, &balancers);
        let observed =
            found.all.into_iter().map(|(resource, made)| Observed::of(&resource, Some(self.id.clone()), made));
        Ok(observed.collect::<Result<_, _>>()?)
    }

    /// The cluster's own.
    pub(crate) async fn servers(&self) -> Result<Vec<Value>, Failure> {
        let mut servers = self.api()?.list(Nova, "servers/detail", &[]).await?;
        servers.retain(|server| marks::node(&self.id, server).is_some());
        Ok(servers)
    }

    /// The project's. Some clouds keep Octavia for users with a role of its own.
    pub(crate) async fn balancers(&self) -> Result<Vec<Value>, Failure> {
        let api = self.api()?;
        if !api.session().await?.has(Octavia) {
            return Ok(Vec::new());
        }
        Ok(api.list_own(Octavia, "lbaas/loadbalancers").await.unless(&[403])?.unwrap_or_default())
    }
}

/// This list alone has no links to its pages.
async fn server_groups(api: &Client) -> Result<Vec<Value>, Failure> {
    let mut all = Vec::new();
    loop {
        let page = api.get(Nova, &format!("os-server-groups?offset={}", all.len())).await?;
        let new: Vec<Value> = page.list("server_groups").iter().filter(|one| !all.contains(*one)).cloned().collect();
        if new.is_empty() {
            return Ok(all);
        }
        all.extend(new);
    }
}

struct BalancerParts {
    listeners: Vec<Value>,
    monitors: Vec<Value>,
    /// With their members.
    pools: Vec<(Value, Vec<Value>)>,
}

impl BalancerParts {
    async fn of(api: &Client, balancer: &Value) -> Result<Self, Failure> {
        let list = |path| api.list_own(Octavia, path);
        let (mut listeners, mut pools, monitors) =
            try_join!(list("lbaas/listeners"), list("lbaas/pools"), list("lbaas/healthmonitors"))?;
        for parts in [&mut listeners, &mut pools] {
            parts.retain(|part| refers(part, "loadbalancers", balancer));
        }
        let pools = try_join_all(pools.into_iter().map(|pool| async move {
            let members = api.list(Octavia, &format!("lbaas/pools/{}/members", pool.id()), &[]).await;
            Ok::<_, Failure>((pool, members.unless(&[404])?.unwrap_or_default()))
        }));
        Ok(Self { listeners, monitors, pools: pools.await? })
    }
}

fn refers(item: &Value, list: &str, to: &Value) -> bool {
    item.list(list).iter().any(|one| one.id() == to.id())
}

fn address(item: &Value, name: &str) -> Ipv4Addr {
    item.text(name).parse().unwrap_or(Ipv4Addr::UNSPECIFIED)
}

fn number<T: TryFrom<u64> + Default>(item: &Value, name: &str) -> T {
    item[name].as_u64().and_then(|number| number.try_into().ok()).unwrap_or_default()
}

fn name(item: &Value) -> String {
    item.text("name").to_owned()
}

struct Found<'a> {
    id: &'a str,
    /// By id.
    parts: BTreeMap<String, String>,
    all: Vec<(Resource, Made)>,
}

impl Found<'_> {
    fn own<'v>(&self, items: &'v [Value]) -> Vec<(&'v str, &'v Value)> {
        items.iter().filter_map(|item| Some((marks::part(self.id, item)?, item))).collect()
    }

    fn refer(&self, id: &str) -> Ref {
        self.parts.get(id).map_or_else(|| Ref::Lent(id.to_owned()), |part| Ref::Own(part.clone()))
    }

    fn add(&mut self, part: &str, item: &Value, body: Body) {
        self.push(Resource::new(part, body), Made::new(item.id()));
    }

    fn push(&mut self, resource: Resource, made: Made) {
        self.parts.insert(made.id.clone(), resource.part.clone());
        self.all.push((resource, made));
    }

    fn add_network(&mut self, networks: &[Value], subnets: &[Value], routers: &[Value], ports: &[Value]) {
        for (part, item) in self.own(networks) {
            self.add(part, item, Body::Network(Network { name: name(item), labels: marks::labels(item) }));
        }
        for (part, item) in self.own(subnets) {
            let dynamic =
                item.list("allocation_pools").iter().map(|pool| (address(pool, "start"), address(pool, "end")));
            let subnet = Subnet {
                name: name(item),
                labels: marks::labels(item),
                range: item.text("cidr").parse().unwrap_or_default(),
                dynamic: dynamic.collect(),
                dns_servers: item.texts("dns_nameservers").filter_map(|server| server.parse().ok()).collect(),
            };
            self.add(part, item, Body::Subnet(subnet));
        }
        for (part, item) in self.own(routers) {
            let external_network = item["external_gateway_info"]["network_id"].as_str().map(str::to_owned);
            self.add(
                part,
                item,
                Body::Router(Router { name: name(item), labels: marks::labels(item), external_network }),
            );
            let interface = ports.iter().find(|port| {
                port.text("device_id") == item.id()
                    && is_router_interface(port)
                    && self.parts.contains_key(port.text("network_id"))
            });
            if let Some(port) = interface {
                let made = Made { parent: item.id().to_owned(), ..Made::new(port.id()) };
                self.push(Resource::new(part, Body::Interface(Interface {})), made);
            }
        }
    }

    /// Every rule of the cluster's groups is the cluster's, whoever added it.
    fn add_groups(&mut self, groups: &[Value]) {
        let own = self.own(groups);
        for (part, item) in &own {
            self.add(part, item, Body::Group(Group { name: name(item), labels: marks::labels(item) }));
        }
        for (group, item) in own {
            let mut seen = BTreeSet::new();
            for item in item.list("security_group_rules") {
                let rule = Rule::found(group, item, |id| self.refer(id));
                let part =
                    if seen.insert(rule.to_string()) { rule.to_string() } else { format!("{rule} ({})", item.id()) };
                self.add(&part, item, Body::Rule(rule));
            }
        }
    }

    fn add_ports(&mut self, ports: &[Value], groups: &[Value]) {
        let controllers = controllers_groups(groups);
        for (part, item) in self.own(ports) {
            let fixed = item.list("fixed_ips");
            let fixed = fixed.iter().find(|one| !address(one, "ip_address").is_unspecified()).unwrap_or(&Value::Null);
            let sources = item.list("allowed_address_pairs").iter().map(|pair| pair.text("ip_address").to_owned());
            let groups = item.texts("security_groups").filter(|id| !controllers.contains(id));
            let port = Port {
                name: name(item),
                labels: marks::labels(item),
                network: self.refer(item.text("network_id")),
                subnet: self.refer(fixed.text("subnet_id")),
                address: address(fixed, "ip_address"),
                security_groups: groups.map(|id| self.refer(id)).collect(),
                allowed_sources: sources.collect(),
                port_security: item["port_security_enabled"] != false,
            };
            self.add(part, item, Body::Port(port));
        }
    }

    fn add_servers(&mut self, servers: &[Value], ports: &[Value], groups: &[Value], group_name: &str) {
        let is_own = |id: &str| servers.iter().any(|server| server.id() == id);
        // A namesake with only strangers in it is a stranger's. Of the rest, the one in use is the cluster's.
        let namesakes = groups.iter().filter(|group| {
            group.text("name") == group_name
                && group.texts("policies").eq([marks::ANTI_AFFINITY])
                && (group.list("members").is_empty() || group.texts("members").any(is_own))
        });
        let group = namesakes.max_by_key(|group| (group.list("members").len(), group.id()));
        if let Some(item) = group {
            let group = ServerGroup { name: name(item), policy: marks::ANTI_AFFINITY.into() };
            self.add(CONTROL_PLANE, item, Body::ServerGroup(group));
        }

        let ports: BTreeSet<_> =
            self.own(ports).into_iter().map(|(part, port)| (part, port.text("device_id"))).collect();
        for item in servers {
            let (node, status) = (marks::node(self.id, item).unwrap_or_default(), item.text("status"));
            let is_member = group.is_some_and(|group| group.texts("members").any(|id| id == item.id()));
            let server = Server {
                has_port: status == "BUILD" || ports.contains(&(node, item.id())),
                group: is_member.then(|| CONTROL_PLANE.to_owned()),
                ..marks::server(item)
            };
            let mut resource = Resource::new(node, Body::Server(server));
            resource.status = ["BUILD", "SHUTOFF"].contains(&status).then(|| status.to_owned());
            // Under another name it is simply deleted, and its node is made as a new one.
            if let Some(why) = marks::why_lost(item) {
                resource.part = format!("{node} ({why}, {})", item.id());
                resource.after.push(Target::Port(node.to_owned()).key());
            }
            self.push(resource, Made::new(item.id()));
        }
    }

    fn add_balancer(&mut self, part: &str, balancer: &Value, parts: &BalancerParts) {
        let add = |found: &mut Self, part: &str, item: &Value, parent: &str, body| {
            let status = item.text("provisioning_status");
            let when = |statuses: [&str; 2]| statuses.contains(&status).then(|| status.to_owned());
            let resource = Resource {
                status: when(["PENDING_CREATE", "PENDING_UPDATE"]),
                failure: when(["ERROR", "PENDING_DELETE"]),
                ..Resource::new(part, body)
            };
            let [id, parent, balancer, port] =
                [item.id(), parent, balancer.id(), item.text("vip_port_id")].map(str::to_owned);
            found.push(resource, Made { id, parent, balancer, port });
        };
        let own = Balancer {
            name: name(balancer),
            labels: Some(marks::labels(balancer)),
            subnet: self.refer(balancer.text("vip_subnet_id")),
            provider: balancer.text("provider").to_owned(),
        };
        add(self, part, balancer, "", Body::Balancer(own));

        for (pool, members) in &parts.pools {
            let Some(part) = marks::part(self.id, pool) else { continue };
            add(
                self,
                part,
                pool,
                "",
                Body::Pool(Pool { name: name(pool), algorithm: pool.text("lb_algorithm").to_owned() }),
            );
            for item in parts.monitors.iter().filter(|monitor| refers(monitor, "pools", pool)) {
                let [every_seconds, timeout_seconds, tries] =
                    ["delay", "timeout", "max_retries"].map(|at| number(item, at));
                add(
                    self,
                    part,
                    item,
                    "",
                    Body::Monitor(Monitor { name: name(item), every_seconds, timeout_seconds, tries }),
                );
            }
            for item in members {
                let member = Member {
                    name: name(item),
                    subnet: self.refer(item.text("subnet_id")),
                    address: address(item, "address"),
                    port: number(item, "protocol_port"),
                };
                add(self, &member.part(), item, pool.id(), Body::Member(member));
            }
        }
        for (part, item) in self.own(&parts.listeners) {
            let listener = Listener {
                name: name(item),
                port: number(item, "protocol_port"),
                pool: self.parts.get(item.text("default_pool_id")).cloned(),
                allowed_ranges: item.texts("allowed_cidrs").map(str::to_owned).collect(),
                idle_milliseconds: number::<u64>(item, "timeout_client_data").min(number(item, "timeout_member_data")),
            };
            add(self, part, item, "", Body::Listener(listener));
        }
    }

    fn add_floating_ips(&mut self, addresses: &[Value], balancers: &[Value]) {
        for (part, item) in self.own(addresses) {
            let port = item.text("port_id");
            let is_balancers = self.own(balancers).iter().any(|(_, balancer)| balancer["vip_port_id"] == port);
            let address = FloatingIp {
                labels: marks::labels(item),
                network: item.text("floating_network_id").to_owned(),
                target: self.parts.get(port).cloned().map(Target::Port).or(is_balancers.then_some(Target::Balancer)),
            };
            self.push(
                Resource { after: way_out(), ..Resource::new(part, Body::FloatingIp(address)) },
                Made::new(item.id()),
            );
        }
    }
}

/// Of a plain, a distributed or a replicated router.
pub fn is_router_interface(port: &Value) -> bool {
    let owner = port.text("device_owner");
    owner.starts_with("network:router_interface") || owner == "network:ha_router_replicated_interface"
}

/// The ids of those that a cloud controller made.
pub fn controllers_groups(groups: &[Value]) -> BTreeSet<&str> {
    groups.iter().filter(|group| group.text("name").starts_with(marks::CONTROLLERS_GROUPS)).map(Fields::id).collect()
}
