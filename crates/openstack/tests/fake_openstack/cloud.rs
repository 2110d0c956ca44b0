//! A fake OpenStack that keeps what it is sent, and refuses what the real services' default policies and drivers
//! refuse.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use keelyard_testbed::web::{HttpReply, HttpRequest, HttpServer};
use serde_json::{Value, json};

pub const PROJECT: &str = "own-project";
pub const PASSWORD: &str = "right";
const SERVICES: [&str; 6] = ["compute", "network", "image", "load-balancer", "block-storage", "dns"];

/// A status and a message.
type HttpError = (u16, &'static str);

pub struct FakeOpenstack {
    server: HttpServer,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    origin: String,
    /// By a name such as `network/ports`.
    collections: BTreeMap<String, Vec<Value>>,
    /// Numbers the ids and the addresses, and is the time in seconds.
    counter: u32,
    /// Each as in `GET network/ports`.
    pub calls: Vec<String>,
    /// The status for the calls that start like this.
    pub failures: BTreeMap<&'static str, u16>,
    pub roles: Vec<&'static str>,
    pub token_seconds: u32,
    pub logins: u32,
    /// The tokens up to this number are refused.
    pub revoked_tokens: u32,
    /// How many more changes a load balancer answers with 409.
    pub conflicts: u32,
    pub cores_quota: u64,
    pub volume_zones: Vec<&'static str>,
}

impl FakeOpenstack {
    pub fn start() -> Self {
        let state = Arc::new(Mutex::new(State::new()));
        let shared = state.clone();
        let server = HttpServer::start(move |request| Some(shared.lock().unwrap().handle(&request))).unwrap();
        state.lock().unwrap().origin = server.origin().to_owned();
        Self { server, state }
    }

    pub fn origin(&self) -> &str {
        self.server.origin()
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn all(&self, collection: &str) -> Vec<Value> {
        self.state().items(collection).clone()
    }

    #[track_caller]
    pub fn only(&self, collection: &str) -> Value {
        let mut all = self.all(collection);
        assert_eq!(all.len(), 1, "{collection}: {all:#?}");
        all.remove(0)
    }

    /// Puts an item there as it is. It gets an id unless it has one.
    pub fn add(&self, collection: &str, item: Value) {
        self.state().insert(collection, item);
    }

    pub fn edit(&self, collection: &str, change: impl FnMut(&mut Value)) {
        self.state().items(collection).iter_mut().for_each(change);
    }
}

fn merge(item: &mut Value, more: Value) {
    item.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
}

fn error(status: u16, message: &str) -> HttpReply {
    HttpReply::new(status, json!({"error": {"message": message}}).to_string())
}

fn ok(body: Value) -> HttpReply {
    HttpReply::new(200, body.to_string())
}

/// Such as `server_groups` for `compute/os-server-groups`.
fn plural(collection: &str) -> String {
    collection.rsplit('/').next().unwrap().trim_start_matches("os-").replace('-', "_")
}

/// Glance and Designate wrap no item.
fn wrapper(collection: &str) -> Option<String> {
    let is_bare = collection.starts_with("image/") || collection.starts_with("dns/");
    (!is_bare).then(|| plural(collection).trim_end_matches('s').to_owned())
}

impl State {
    fn new() -> Self {
        let mut state = Self {
            roles: vec!["member", "reader"],
            token_seconds: 59,
            cores_quota: 100,
            volume_zones: vec!["nova"],
            ..Self::default()
        };
        let public = json!({"id": "public-id", "name": "public", "project_id": "admin", "shared": false, "router:external": true});
        state.insert("network/networks", public);
        for (name, vcpus) in [("small", 1), ("large", 8)] {
            let flavor = json!({"id": format!("{name}-id"), "name": name, "vcpus": vcpus, "ram": 2048, "disk": 10});
            state.insert("compute/flavors", flavor);
        }
        let image = json!({"id": "debian-id", "name": "debian", "status": "active", "min_disk": 0, "min_ram": 0});
        state.insert("image/images", image);
        for name in ["amphora", "ovn"] {
            state.insert("load-balancer/providers", json!({"name": name}));
        }
        state.insert("load-balancer/flavors", json!({"id": "ha-id", "name": "ha", "enabled": true}));
        state.insert("dns/zones", json!({"id": "zone-id", "name": "example.com."}));
        state
    }

    pub fn items(&mut self, collection: &str) -> &mut Vec<Value> {
        self.collections.entry(collection.to_owned()).or_default()
    }

    fn find(&mut self, collection: &str, id: &Value) -> Option<&mut Value> {
        self.items(collection).iter_mut().find(|item| item["id"] == *id)
    }

    fn next(&mut self) -> u32 {
        self.counter += 1;
        self.counter
    }

    fn insert(&mut self, collection: &str, fields: Value) -> Value {
        let number = self.next();
        let created_at = format!("2001-01-01T00:{:02}:{:02}", number / 60, number % 60);
        let mut item = json!({"id": format!("id-{number}"), "project_id": PROJECT, "created_at": created_at});
        merge(&mut item, fields);
        self.items(collection).push(item.clone());
        item
    }

    fn handle(&mut self, request: &HttpRequest) -> HttpReply {
        let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        // The first two are the service and its version.
        let segments: Vec<&str> = request.path().split('/').skip(1).filter(|segment| *segment != "lbaas").collect();
        let service = segments[0];
        let path = &segments[2..];
        let call = format!("{} {service}/{}", request.method, path.join("/"));
        self.calls.push(call.clone());
        if path == ["auth", "tokens"] {
            return self.log_in(&body["auth"]["identity"]);
        }
        if request.header("x-auth-token").unwrap().parse::<u32>().unwrap() <= self.revoked_tokens {
            return error(401, "The request you have made requires authentication.");
        }
        if let Some((_, status)) = self.failures.iter().find(|(start, _)| call.starts_with(**start)) {
            return error(*status, "Policy does not allow this request to be performed.");
        }
        if service == "load-balancer" && request.method != "GET" && self.conflicts > 0 {
            self.conflicts -= 1;
            return error(409, "Load Balancer is immutable and cannot be updated.");
        }
        if let Some(reply) = self.handle_special(service, path, &body) {
            return reply;
        }

        let (parent, name, id) = match *path {
            [name] | [name, "detail"] => (None, name, None),
            [name, id] => (None, name, Some(id)),
            [_, parent, name] => (Some(parent), name, None),
            [_, parent, name, id] => (Some(parent), name, Some(id)),
            _ => return error(404, "no such path"),
        };
        let collection = format!("{service}/{name}");
        let fields = wrapper(&collection).map_or(body.clone(), |name| body[name].clone());
        let result = match (request.method.as_str(), id) {
            ("GET", None) => return ok(json!({plural(&collection): self.list(&collection, parent, request)})),
            ("POST", None) => self.create(&collection, parent, fields, &body),
            (method, Some(id)) => self.change(method, &collection, &json!(id), fields),
            _ => Err((405, "no such method")),
        };
        match (result, wrapper(&collection)) {
            (Ok(item), Some(name)) => ok(json!({name: item})),
            (Ok(item), None) => ok(item),
            (Err((status, message)), _) => error(status, message),
        }
    }

    fn log_in(&mut self, identity: &Value) -> HttpReply {
        let given = &identity["application_credential"];
        let (user, credential) = if given.is_null() {
            if identity["password"]["user"]["password"] != PASSWORD {
                return error(401, "The request you have made requires authentication.");
            }
            (identity["password"]["user"]["name"].clone(), Value::Null)
        } else {
            let known = self.find("identity/application_credentials", &given["id"]);
            let Some(known) = known.filter(|known| known["secret"] == given["secret"]) else {
                return error(404, "Could not find Application Credential.");
            };
            (known["parent"].clone(), json!({"restricted": known["unrestricted"] != true}))
        };
        let entry = |kind: &str| {
            let url = format!("{}/{kind}/v2", self.origin);
            json!({"type": kind, "endpoints": [{"interface": "public", "region_id": "one", "url": url}]})
        };
        let token = json!({"token": {
            "user": {"id": user},
            "project": {"id": PROJECT},
            "roles": Vec::from_iter(self.roles.iter().map(|name| json!({"name": name}))),
            "issued_at": "2001-01-01T00:00:00.000000Z",
            "expires_at": format!("2001-01-01T00:00:{:02}.000000Z", self.token_seconds),
            "catalog": SERVICES.map(entry),
            "application_credential": credential,
        }});
        self.logins += 1;
        HttpReply::new(201, token.to_string()).with_header("x-subject-token", &self.logins.to_string())
    }

    /// The calls that are not about one item of a collection.
    fn handle_special(&mut self, service: &str, path: &[&str], body: &Value) -> Option<HttpReply> {
        let zones = |names: &[&str]| json!({"availabilityZoneInfo": Vec::from_iter(names.iter().map(|name| json!({"zoneName": name})))});
        let answer = match (service, path) {
            ("compute", ["os-availability-zone"]) => zones(&["a", "b", "c"]),
            ("block-storage", ["os-availability-zone"]) => zones(&self.volume_zones),
            ("block-storage", ["types"]) => json!({"volume_types": [{"id": "ssd-id", "name": "ssd"}]}),
            ("load-balancer", ["availabilityzones"]) => json!({"availability_zones": [{"name": "a", "enabled": true}]}),
            ("compute", ["limits"]) => {
                let cores = |server: &Value| if server["flavor"]["id"] == "large-id" { 8 } else { 1 };
                let used: u64 = self.items("compute/servers").iter().map(cores).sum();
                json!({"limits": {"absolute": {"maxTotalCores": self.cores_quota, "totalCoresUsed": used}}})
            }
            (_, ["limits"] | ["quotas", ..]) => return Some(error(403, "Policy does not allow this.")),
            ("network", [name, id, "tags"]) => {
                self.find(&format!("network/{name}"), &json!(id))?["tags"] = body["tags"].clone();
                body.clone()
            }
            ("compute", ["servers", id, "metadata"]) => {
                self.find("compute/servers", &json!(id))?["metadata"] = body["metadata"].clone();
                body.clone()
            }
            ("block-storage", ["volumes", id, "metadata"]) => {
                merge(&mut self.find("block-storage/volumes", &json!(id))?["metadata"], body["metadata"].clone());
                body.clone()
            }
            ("network", ["routers", id, "add_router_interface"]) => {
                let network_id = self.find("network/subnets", &body["subnet_id"])?["network_id"].clone();
                let port = json!({
                    "network_id": network_id,
                    "device_id": id,
                    "device_owner": "network:router_interface",
                    "fixed_ips": [{"subnet_id": body["subnet_id"], "ip_address": "10.0.0.1"}],
                });
                json!({"port_id": self.insert("network/ports", port)["id"]})
            }
            ("network", ["routers", _, "remove_router_interface"]) => {
                self.items("network/ports").retain(|port| port["id"] != body["port_id"]);
                json!({})
            }
            _ => return None,
        };
        Some(ok(answer))
    }

    fn list(&mut self, collection: &str, parent: Option<&str>, request: &HttpRequest) -> Vec<Value> {
        let mut items = self.items(collection).clone();
        items.retain(|item| parent.is_none_or(|parent| item["parent"] == parent));
        for name in ["id", "name", "description", "project_id", "network_id", "router:external"] {
            if let Some(wanted) = request.parameter(name) {
                items.retain(|item| item[name] == wanted || wanted == "true" && item[name] == true);
            }
        }
        if collection == "network/security-groups" {
            for group in &mut items {
                let rules = self.items("network/security-group-rules").iter();
                let rules: Value = rules.filter(|rule| rule["security_group_id"] == group["id"]).cloned().collect();
                group["security_group_rules"] = rules;
            }
        }
        if collection == "load-balancer/loadbalancers" {
            for load_balancer in &mut items {
                let pools = self.items("load-balancer/pools").iter();
                let own = pools.filter(|pool| pool["loadbalancer_id"] == load_balancer["id"]);
                load_balancer["pools"] = own.map(|pool| json!({"id": pool["id"]})).collect();
            }
        }
        let offset = request.parameter("offset").map_or(0, |offset| offset.parse().unwrap());
        items.into_iter().skip(offset).collect()
    }

    fn create(
        &mut self,
        collection: &str,
        parent: Option<&str>,
        mut fields: Value,
        body: &Value,
    ) -> Result<Value, HttpError> {
        let number = self.next();
        let added = match collection {
            "network/networks" => json!({"shared": false}),
            "network/subnets" => json!({"enable_dhcp": true}),
            "network/security-groups" => json!({"security_group_rules": []}),
            "network/floatingips" => json!({"floating_ip_address": format!("198.51.100.{}", number % 250)}),
            "network/routers" => {
                fields["external_gateway_info"]["external_fixed_ips"] =
                    json!([{"subnet_id": "outside", "ip_address": "198.51.100.254"}]);
                json!({})
            }
            "network/ports" => {
                self.require_owner_for(&fields["network_id"], &fields)?;
                if fields["fixed_ips"][0]["ip_address"].is_null() {
                    fields["fixed_ips"][0]["ip_address"] = json!(format!("192.168.7.{}", number % 250));
                }
                json!({"device_id": "", "device_owner": ""})
            }
            "compute/os-server-groups" => json!({"members": []}),
            "compute/servers" => self.boot(&format!("server-{number}"), &fields, &body["os:scheduler_hints"]["group"]),
            "load-balancer/loadbalancers" => self.load_balancer(&fields, number)?,
            "load-balancer/pools" | "load-balancer/listeners" => {
                json!({"loadbalancers": [{"id": fields["loadbalancer_id"]}]})
            }
            "load-balancer/healthmonitors" => json!({"pools": [{"id": fields["pool_id"]}]}),
            "load-balancer/members" => json!({"operating_status": "ONLINE"}),
            "dns/recordsets" => json!({"zone_id": parent, "action": "CREATE"}),
            "identity/application_credentials" => json!({"secret": format!("secret-{number}")}),
            _ => json!({}),
        };
        merge(&mut fields, added);
        merge(&mut fields, json!({"parent": parent, "provisioning_status": "ACTIVE"}));
        Ok(self.insert(collection, fields))
    }

    /// Neutron's default policy keeps these fields of a port for the network's owner.
    fn require_owner_for(&mut self, network_id: &Value, fields: &Value) -> Result<(), HttpError> {
        let reserved =
            [&fields["fixed_ips"][0]["ip_address"], &fields["port_security_enabled"], &fields["allowed_address_pairs"]];
        let is_owner = self.find("network/networks", network_id).unwrap()["project_id"] == PROJECT;
        if is_owner || reserved.iter().all(|field| field.is_null()) {
            return Ok(());
        }
        Err((403, "rule:create_port:fixed_ips:ip_address is disallowed by policy"))
    }

    fn boot(&mut self, id: &str, fields: &Value, group_id: &Value) -> Value {
        self.find("network/ports", &fields["networks"][0]["port"]).unwrap()["device_id"] = json!(id);
        if let Some(group) = self.find("compute/os-server-groups", group_id) {
            group["members"].as_array_mut().unwrap().push(json!(id));
        }
        json!({
            "id": id,
            "status": "ACTIVE",
            "addresses": {},
            "flavor": {"id": fields["flavorRef"]},
            "image": if fields["imageRef"].is_null() { json!("") } else { json!({"id": fields["imageRef"]}) },
            "config_drive": if fields["config_drive"] == true { "True" } else { "" },
            "OS-EXT-AZ:availability_zone": fields["availability_zone"].as_str().unwrap_or("a"),
        })
    }

    /// The one flavor belongs to `amphorav2`.
    fn load_balancer(&mut self, fields: &Value, number: u32) -> Result<Value, HttpError> {
        let provider = match (fields["provider"].as_str(), fields["flavor_id"].is_string()) {
            (None | Some("amphorav2"), true) => "amphorav2",
            (Some(_), true) => return Err((400, "Flavor is not compatible with provider.")),
            (asked, false) => asked.unwrap_or("amphora"),
        };
        let port_id = format!("vip-{number}");
        Ok(json!({"provider": provider, "vip_address": "10.0.200.1", "vip_port_id": port_id, "pools": []}))
    }

    fn change(&mut self, method: &str, collection: &str, id: &Value, mut fields: Value) -> Result<Value, HttpError> {
        let item = self.find(collection, id).ok_or((404, "not found"))?.clone();
        match method {
            "PUT" => {
                if collection == "network/ports" {
                    self.require_owner_for(&item["network_id"], &fields)?;
                }
                // A gateway that is set again keeps its address.
                fields.as_object_mut().unwrap().remove("external_gateway_info");
                let item = self.find(collection, id).unwrap();
                merge(item, fields);
                return Ok(item.clone());
            }
            "DELETE" => self.items(collection).retain(|other| other["id"] != *id),
            _ => {}
        }
        Ok(item)
    }
}
