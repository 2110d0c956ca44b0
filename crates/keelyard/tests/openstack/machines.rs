//! Reads servers, rules and load balancers back from the services, for the harness that boots the machines.

use std::net::SocketAddrV4;
use std::path::PathBuf;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use keelyard_testbed::cloud::{CloudView, HealthCheck, IngressPeer, IngressRule, Instance, LoadBalancer, Source};
use serde_json::Value;

use crate::services::*;

pub struct Machines {
    /// The admin's login, since only an admin can read user data.
    admin: Login,
    logs: PathBuf,
    /// The last view, with the number of writes that the services had logged before it.
    last: Option<(usize, CloudView)>,
}

impl Machines {
    pub fn of(services: &Services) -> Self {
        Self { admin: services.admin.clone(), logs: services.directory.path().to_owned(), last: None }
    }

    fn writes(&self) -> Result<usize> {
        let logs =
            ["nova", "neutron", "octavia"].map(|name| fs_err::read_to_string(self.logs.join(format!("{name}.calls"))));
        logs.into_iter().map(|log| Ok(log?.lines().filter(|line| !line.contains(" GET ")).count())).sum()
    }

    fn balancers(&self, floating: &[Value]) -> Result<Vec<LoadBalancer>> {
        let mut all = Vec::new();
        for listener in self.admin.list(OCTAVIA, "listeners") {
            // Either may have gone meanwhile.
            let get = |path: String| self.admin.try_call("GET", OCTAVIA, &path, Value::Null);
            let balancer = get(format!("loadbalancers/{}", text(&listener["loadbalancers"][0]["id"])));
            let members = get(format!("pools/{}/members", text(&listener["default_pool_id"])));
            let (Ok(balancer), Ok(members)) = (balancer, members) else { continue };
            let socket = |address: &Value, item: &Value| {
                format!("{}:{}", text(address), item["protocol_port"]).parse::<SocketAddrV4>()
            };
            let inner = &balancer["loadbalancer"]["vip_address"];
            let port = &balancer["loadbalancer"]["vip_port_id"];
            let public = floating.iter().find(|address| address["port_id"] == *port);
            let rule =
                |range| Ok(IngressRule { protocol: None, ports: None, from: IngressPeer::Range(text(range).parse()?) });
            let allowed = items(&listener["allowed_cidrs"]).iter().map(rule).collect::<Result<Vec<_>>>()?;
            all.push(LoadBalancer {
                name: None,
                address: socket(public.map_or(inner, |address| &address["floating_ip_address"]), &listener)?,
                is_public: public.is_some(),
                groups: Vec::new(),
                ingress: if allowed.is_empty() { None } else { Some(allowed) },
                targets: items(&members["members"])
                    .iter()
                    .map(|one| socket(&one["address"], one))
                    .collect::<Result<_, _>>()?,
                own_address: text(inner).parse()?,
                keeps_client_address: false,
                check: HealthCheck::default(),
            });
        }
        Ok(all)
    }
}

impl Source for Machines {
    fn observe(&mut self) -> Result<CloudView> {
        let writes = self.writes()?;
        if let Some((_, view)) = self.last.as_ref().filter(|(before, _)| *before == writes) {
            return Ok(view.clone());
        }
        let servers = self.admin.list(NOVA, "servers/detail?all_tenants=1");
        let [ports, rules, floating] =
            ["ports", "security-group-rules", "floatingips"].map(|path| self.admin.list(NEUTRON, path));
        let running = servers.iter().filter(|server| server["status"] == "ACTIVE");
        let plugged =
            running.filter_map(|server| Some((server, ports.iter().find(|port| port["device_id"] == server["id"])?)));
        let instances =
            plugged.map(|(server, port)| instance(server, port, &rules, &floating)).collect::<Result<_>>()?;
        let view = CloudView { instances, balancers: self.balancers(&floating)? };
        // Nova goes on working after its last call to Neutron.
        let is_at_rest =
            servers.iter().all(|server| server["status"] == "ACTIVE" && server["OS-EXT-STS:task_state"].is_null());
        self.last = is_at_rest.then(|| (writes, view.clone()));
        Ok(view)
    }
}

fn instance(server: &Value, port: &Value, rules: &[Value], floating: &[Value]) -> Result<Instance> {
    let groups = items(&port["security_groups"]);
    let own = rules.iter().filter(|rule| groups.contains(&rule["security_group_id"]));
    let public = floating.iter().find(|address| address["port_id"] == port["id"]);
    Ok(Instance {
        id: text(&server["id"]),
        hostname: text(&server["OS-EXT-SRV-ATTR:hostname"]),
        node_names: vec![text(&server["name"])],
        provider_id: format!("openstack:///{}", text(&server["id"])),
        zone: Some(text(&server["OS-EXT-AZ:availability_zone"])),
        address: text(&port["fixed_ips"][0]["ip_address"]).parse()?,
        public_address: public.map(|address| text(&address["floating_ip_address"]).parse()).transpose()?,
        user_data: STANDARD
            .decode(server["OS-EXT-SRV-ATTR:user_data"].as_str().context("a server has no user data")?)?,
        groups: groups.iter().map(text).collect(),
        ingress: own
            .filter(|rule| rule["direction"] == "ingress" && rule["ethertype"] == "IPv4")
            .map(rule)
            .collect::<Result<_>>()?,
    })
}

fn rule(rule: &Value) -> Result<IngressRule> {
    let port = |name: &str| rule[name].as_u64().map(|port| port as u16);
    Ok(IngressRule {
        protocol: IngressRule::protocol_named(&text(&rule["protocol"]))?,
        ports: port("port_range_min").zip(port("port_range_max")),
        from: match rule["remote_group_id"].as_str() {
            Some(group) => IngressPeer::Group(group.to_owned()),
            None => IngressPeer::Range(rule["remote_ip_prefix"].as_str().unwrap_or("0.0.0.0/0").parse()?),
        },
    })
}
