//! OpenStack as the contract suite sees it.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use keelyard_testbed::web::{HttpReply, HttpRequest};
use serde_json::{Value, json};

use crate::cloud::{Cloud, CloudResource};
use crate::harness::eventually;
use crate::proxy::{Proxy, WireProtocol};
use crate::services::*;

const COLLECTIONS: [(&str, &[&str]); 3] = [
    (NEUTRON, &["networks", "subnets", "routers", "ports", "floatingips", "security-groups", "security-group-rules"]),
    (NOVA, &["servers", "os-server-groups"]),
    (OCTAVIA, &["loadbalancers", "listeners", "pools", "healthmonitors"]),
];

impl Cloud for Services {
    fn origins(&self) -> Vec<String> {
        let origin = |root: &str| root.split('/').take(3).collect::<Vec<_>>().join("/");
        [KEYSTONE, GLANCE, NEUTRON, NOVA, OCTAVIA].map(origin).into()
    }

    fn environment(&self, proxy: &Proxy, directory: &Path) -> Vec<(String, String)> {
        // keelyard runs in that directory, where it finds the file by itself.
        let clouds = proxy.front(&fs_err::read_to_string(self.clouds_file()).unwrap());
        fs_err::write(directory.join("clouds.yaml"), clouds).unwrap();
        Vec::new()
    }

    fn credential(&self) -> &'static str {
        "not-a-secret"
    }

    fn spec(&self) -> Value {
        let pool =
            |name, role| json!({"name": name, "role": role, "count": 1, "machineType": "small", "image": "debian"});
        json!({
            "provider": {"openstack": {"cloud": "member", "externalNetwork": "public"}},
            "cloudLabels": {"team": "a/b, \"c\""},
            "firewall": {"sshAccess": ["203.0.113.0/24"], "apiAccess": ["203.0.113.0/24"]},
            "pools": [pool("control", "control-plane"), pool("workers", "worker")],
        })
    }

    fn all_resources(&self) -> BTreeSet<CloudResource> {
        // Neutron makes a project's default group when it is first asked.
        self.member.list(NEUTRON, "security-groups");
        let mut resources = BTreeSet::new();
        for (service, collections) in COLLECTIONS {
            for kind in collections {
                for item in self.member.list(service, kind) {
                    resources.insert(CloudResource::new(*kind, text(&item["id"])));
                    resources.extend(
                        items(&item["members"])
                            .iter()
                            .filter_map(|one| Some(CloudResource::new("members", one["id"].as_str()?))),
                    );
                }
            }
        }
        resources
    }

    fn drift(&self, cluster: &BTreeSet<CloudResource>) -> Vec<&'static str> {
        let member = &self.member;
        let id = |kind: &str| &cluster.iter().find(|resource| resource.kind == kind).unwrap().id;
        let change =
            |method, service, kind: &str, body| member.call(method, service, &format!("{kind}/{}", id(kind)), body);

        let rule = json!({"security_group_id": id("security-groups"), "direction": "ingress", "protocol": "gre"});
        member.create(NEUTRON, "security-group-rules", rule);
        change("DELETE", NEUTRON, "security-group-rules", Value::Null);
        change("PUT", NEUTRON, "networks", json!({"network": {"name": "renamed"}}));
        change("PUT", NEUTRON, "floatingips", json!({"floatingip": {"port_id": null}}));
        member.call(
            "PUT",
            NEUTRON,
            &format!("routers/{}/tags", id("routers")),
            json!({"tags": ["team=other", "mine"]}),
        );
        change("DELETE", OCTAVIA, "pools", Value::Null);
        member.await_balancers();

        let server = |part| format!("servers/{}", text(&named(member.list(NOVA, "servers"), part)["id"]));
        let control = server("control-1");
        let worker = server("workers-1");
        let port = format!("ports/{}", text(&named(member.list(NEUTRON, "ports"), "control-1")["id"]));
        member.call("PUT", NEUTRON, &port, json!({"port": {"security_groups": [], "port_security_enabled": false}}));
        member.call("POST", NOVA, &format!("{control}/action"), json!({"os-stop": null}));
        member.call("DELETE", NOVA, &worker, Value::Null);
        eventually("one server, which is off", || match &member.list(NOVA, "servers/detail")[..] {
            [only] if only["status"] == "SHUTOFF" => Ok(()),
            all => Err(json!(all).to_string()),
        });
        vec![
            "security-group-rule",
            "network",
            "floating-ip",
            "router",
            "load-balancer-pool",
            "load-balancer-listener",
            "port",
            "server",
        ]
    }

    fn create_existing_network(&self) -> Value {
        let member = &self.member;
        let public = named(member.list(NEUTRON, "networks"), "public")["id"].clone();
        let network = member.create(NEUTRON, "networks", json!({"name": "existing"}));
        let subnet = json!({"network_id": network, "ip_version": 4, "cidr": "192.168.7.0/24"});
        let subnet = member.create(NEUTRON, "subnets", subnet);
        let router = member.create(NEUTRON, "routers", json!({"external_gateway_info": {"network_id": public}}));
        member.call("PUT", NEUTRON, &format!("routers/{router}/add_router_interface"), json!({"subnet_id": subnet}));
        // The first address that keelyard would choose.
        member.create(NEUTRON, "ports", json!({"network_id": network, "fixed_ips": [{"ip_address": "192.168.7.254"}]}));
        json!({"networkId": network})
    }

    fn wire_protocol(&self) -> Arc<dyn WireProtocol> {
        Arc::new(Rest)
    }
}

struct Rest;

impl WireProtocol for Rest {
    fn is_write(&self, request: &HttpRequest) -> bool {
        request.method != "GET" && !request.path().ends_with("/auth/tokens")
    }

    fn throttle(&self, _: &HttpRequest) -> HttpReply {
        HttpReply::new(429, "slow down").with_header("retry-after", "0")
    }

    /// The services cut the pages themselves.
    fn page(&self, request: &HttpRequest, pass: &dyn Fn(&HttpRequest) -> HttpReply) -> Option<HttpReply> {
        let lists = ["/ports", "/floatingips", "/detail", "/os-server-groups", "/images", "/loadbalancers"];
        if request.method != "GET" || !lists.iter().any(|end| request.path().ends_with(end)) {
            return None;
        }
        let separator = if request.target.contains('?') { '&' } else { '?' };
        let limit = if request.parameter("limit").is_some() { String::new() } else { format!("{separator}limit=3") };
        Some(pass(&HttpRequest { target: format!("{}{limit}", request.target), ..request.clone() }))
    }
}
