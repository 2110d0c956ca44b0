//! What each call does to Compute Engine's resources.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use keelyard_kube::object::{items, text};
use regex_lite::Regex;
use serde_json::{Value, json};

use super::error::{ApiError, ApiResult};
use super::paths::{kind_of, name_of, path_in, scope_of, url};
use super::store::{Store, page, references};
use crate::web::HttpRequest;

fn path_of(reference: &Value) -> String {
    path_in(text(reference)).unwrap_or_default()
}

/// Fills in the fields that the item lacks.
fn default_to(item: &mut Value, defaults: Value) {
    for (name, value) in defaults.as_object().into_iter().flatten() {
        if item[name].is_null() {
            item[name] = value.clone();
        }
    }
}

fn require_fingerprint(given: &Value, present: &Value) -> Result<(), ApiError> {
    if given != present {
        return Err(ApiError::new(412, "conditionNotMet", "The supplied fingerprint does not match the current one"));
    }
    Ok(())
}

fn require_names(item: &Value) -> Result<(), ApiError> {
    let matches = |pattern: &str, name: &str| Regex::new(pattern).is_ok_and(|pattern| pattern.is_match(name));
    let machine = item.get("properties").unwrap_or(item);
    let tags = [&machine["tags"]["items"], &item["sourceTags"], &item["targetTags"]].into_iter().flat_map(items);
    let names =
        tags.chain([&item["name"]]).map(text).filter(|name| !matches("^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$", name));
    let labels = machine["labels"].as_object().into_iter().flatten();
    let labels = labels
        .filter(|(key, value)| !matches("^[a-z][-_a-z0-9]{0,62}$", key) || !matches("^[-_a-z0-9]{0,63}$", text(value)));
    let base = item["baseInstanceName"].as_str().filter(|name| name.len() > 58);
    match names.chain(labels.map(|(key, _)| key.as_str())).chain(base).next() {
        Some(wrong) => Err(ApiError::invalid(format!("Invalid name or label '{wrong}'"))),
        None => Ok(()),
    }
}

/// A resource that Google provides: a zone, a machine or disk type, or an image.
fn google_provided(path: &str) -> ApiResult {
    let kind = kind_of(path);
    let name = name_of(path);
    let is_arm = name.contains("arm64") || ["t2a-", "c4a-"].iter().any(|family| name.starts_with(family));
    let mut item = json!({"name": name, "selfLink": url(path)});
    match kind {
        _ if name.contains("missing") => return Err(ApiError::missing(path)),
        "family" => return google_provided(&format!("{}-v1", path.replace("/family/", "/"))),
        "images" if !name.ends_with("-v1") => return Err(ApiError::missing(path)),
        "images" => {
            default_to(&mut item, json!({"diskSizeGb": "10", "family": name.trim_end_matches("-v1"), "id": "1"}));
            if !name.contains("bios") {
                item["guestOsFeatures"] = json!([{"type": "UEFI_COMPATIBLE"}]);
            }
        }
        "machineTypes" => {
            item["guestCpus"] = name.rsplit('-').find_map(|word| word.parse::<u32>().ok()).unwrap_or(2).into()
        }
        "zones" => item["region"] = url(&path[..path.len() - 2].replace("/zones/", "/regions/")),
        _ => {}
    }
    if ["images", "machineTypes"].contains(&kind) {
        let architecture = if is_arm { "ARM64" } else { "X86_64" };
        item["architecture"] = architecture.into();
    }
    Ok(item)
}

impl Store {
    pub fn read(&mut self, verb: &str, path: &str, request: &HttpRequest) -> ApiResult {
        // A managed group keeps trying to create its members.
        if verb == "listManagedInstances" && !self.last_attempts.is_empty() {
            self.fill_groups()?;
        }
        let owner = path.rsplit_once('/').unwrap_or_default().0;
        let members = || self.get(owner).map(|_| self.members.get(owner).into_iter().flatten());
        match verb {
            "list" | "aggregatedList" => self.list(path, request),
            "listInstances" => {
                Ok(page("items", members()?.map(|one| json!({"instance": url(one)})).collect(), request))
            }
            "listManagedInstances" => {
                let entry = |member: &String| {
                    let instance = &self.all[member];
                    let made_from =
                        items(&instance["metadata"]["items"]).iter().find(|one| one["key"] == "instance-template");
                    let version = json!({"instanceTemplate": made_from.map(|one| url(text(&one["value"])))});
                    json!({"instance": url(member), "id": instance["id"], "currentAction": "NONE", "version": version})
                };
                let mut entries: Vec<Value> = members()?.map(entry).collect();
                if let Some(denial) = self.last_attempts.get(owner) {
                    let attempt = json!({"errors": denial.errors()});
                    let entry = |path: String| json!({"instance": url(&path), "currentAction": "CREATING", "lastAttempt": attempt});
                    entries.extend(self.missing_members(owner).into_iter().map(entry));
                }
                Ok(page("managedInstances", entries, request))
            }
            _ if kind_of(path) == "regions" => {
                Ok(json!({"name": name_of(path), "quotas": self.faults.region_quotas()}))
            }
            _ if kind_of(path) == "images" && self.faults.retired_images.contains_key(name_of(path)) => {
                let state = self.faults.retired_images[name_of(path)].ok_or_else(|| ApiError::missing(path))?;
                let mut image = google_provided(path)?;
                image["deprecated"] = json!({"state": state});
                Ok(image)
            }
            _ if ["machineTypes", "diskTypes", "images", "family", "zones", "projects"].contains(&kind_of(path)) => {
                google_provided(path)
            }
            _ => self.get(path),
        }
    }

    /// The paths of the instances that a managed group lacks.
    fn missing_members(&self, manager: &str) -> BTreeSet<String> {
        let Some(item) = self.all.get(manager) else { return BTreeSet::new() };
        let size = item["targetSize"].as_u64().unwrap_or_default() as usize;
        let made = self.members.get(manager).map_or(0, BTreeSet::len);
        let path = |index| format!("{}/instances/{}-n{index:03}", scope_of(manager), text(&item["baseInstanceName"]));
        (made..size).map(path).collect()
    }

    /// Handles a request that changes a resource, and returns that resource's path.
    pub fn write(&mut self, verb: &str, path: &str, body: Value, request: &HttpRequest) -> Result<String, ApiError> {
        let target = match verb {
            "insert" => format!("{path}/{}", text(&body["name"])),
            "delete" | "patch" | "update" => path.to_owned(),
            _ => path.rsplit_once('/').unwrap_or_default().0.to_owned(),
        };
        match verb {
            "insert" => self.insert(&target, body)?,
            "delete" => self.delete(&target)?,
            _ => self.change(verb, &target, body, request)?,
        }
        self.fill_groups()?;
        Ok(target)
    }

    fn insert(&mut self, path: &str, mut item: Value) -> Result<(), ApiError> {
        if self.all.contains_key(path) {
            return Err(ApiError::new(409, "alreadyExists", format!("The resource '{path}' already exists")));
        }
        require_names(&item)?;
        self.require_references(&mut item)?;
        match kind_of(path) {
            "networks" => default_to(
                &mut item,
                json!({"routingConfig": {"routingMode": "REGIONAL"}, "networkFirewallPolicyEnforcementOrder": "AFTER_CLASSIC_FIREWALL"}),
            ),
            "firewalls" => default_to(&mut item, json!({"direction": "INGRESS", "priority": 1000})),
            "healthChecks" => {
                default_to(&mut item, json!({"healthyThreshold": 2, "unhealthyThreshold": 2}));
                default_to(&mut item["httpsHealthCheck"], json!({"proxyHeader": "NONE"}));
            }
            "addresses" => item["address"] = self.take_address(&item["subnetwork"], &item["address"], false)?.into(),
            "forwardingRules" => {
                if let Some(reserved) = path_in(text(&item["IPAddress"])) {
                    item["IPAddress"] = self.get(&reserved)?["address"].take();
                }
            }
            "instances" => {
                let interface = &mut item["networkInterfaces"][0];
                interface["networkIP"] =
                    self.take_address(&interface["subnetwork"], &interface["networkIP"], true)?.into();
                self.attach_disk_and_address(path, &mut item)?;
            }
            "instanceTemplates" => {
                default_to(&mut item["properties"]["scheduling"], json!({"onHostMaintenance": "MIGRATE"}))
            }
            "instanceGroupManagers" => {
                default_to(
                    &mut item,
                    json!({"targetSize": 0, "status": {"isStable": true, "versionTarget": {"isReached": true}}}),
                );
                item["instanceTemplate"] = item["versions"][0]["instanceTemplate"].clone();
            }
            _ => {}
        }
        self.put(path, item);
        Ok(())
    }

    /// The requested address, or a free one. An instance may use an address that is reserved.
    fn take_address(&self, subnet: &Value, requested: &Value, is_for_machine: bool) -> Result<String, ApiError> {
        let mut free = self.free_addresses(subnet, is_for_machine && requested.is_string())?;
        let wanted = requested.as_str().map(str::parse);
        let address = free.find(|address| wanted.as_ref().is_none_or(|wanted| *wanted == Ok(*address)));
        let address = address.map(|address| address.to_string());
        address.ok_or_else(|| ApiError::invalid(format!("The address {requested} is in use, or outside the subnet")))
    }

    /// The free addresses of the subnet or, if it is null, the free external addresses.
    fn free_addresses(
        &self,
        subnet: &Value,
        with_reserved: bool,
    ) -> Result<impl Iterator<Item = Ipv4Addr> + use<>, ApiError> {
        let path = path_of(subnet);
        let range = if subnet.is_null() { "198.51.100.0/24".into() } else { self.get(&path)?["ipCidrRange"].take() };
        let range: Ipv4Net = text(&range).parse().map_err(|_| ApiError::invalid("The subnet has no range"))?;
        // Two networks may have the same range, so compare the subnet too. External addresses belong to no network.
        let is_here =
            |item: &&Value| subnet.is_null() || item["subnetwork"].is_string() && path_of(&item["subnetwork"]) == path;
        let interfaces = self.all.values().map(|item| &item["networkInterfaces"][0]).filter(is_here);
        let used = interfaces.flat_map(|one| [&one["networkIP"], &one["accessConfigs"][0]["natIP"]]);
        let reserved = self.all.values().filter(|item| !with_reserved && is_here(item)).map(|item| &item["address"]);
        let taken: BTreeSet<Ipv4Addr> = used.chain(reserved).filter_map(|address| text(address).parse().ok()).collect();
        Ok(range.hosts().skip(1).filter(move |address| !taken.contains(address)))
    }

    /// Gives an instance its boot disk and its external address.
    fn attach_disk_and_address(&mut self, path: &str, item: &mut Value) -> Result<(), ApiError> {
        let zone = scope_of(path);
        let parameters = item["disks"][0]["initializeParams"].take();
        let in_zone = |kind: &str, name: &Value| url(&format!("{zone}/{kind}/{}", name_of(text(name))));
        let interface = &mut item["networkInterfaces"][0];
        interface["network"] = self.get(&path_of(&interface["subnetwork"]))?["network"].take();
        interface["name"] = "nic0".into();
        if !items(&interface["accessConfigs"]).is_empty() {
            interface["accessConfigs"][0]["natIP"] = self.take_address(&Value::Null, &Value::Null, true)?.into();
        }
        let mut disk =
            json!({"type": in_zone("diskTypes", &parameters["diskType"]), "sizeGb": parameters["diskSizeGb"]});
        disk["sourceImage"] = google_provided(&path_of(&parameters["sourceImage"]))?["selfLink"].take();
        default_to(
            &mut disk,
            json!({"labels": parameters["labels"], "provisionedIops": parameters["provisionedIops"]}),
        );
        if let Some(fields) = disk.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        self.put(&path.replace("/instances/", "/disks/"), disk);
        let source = in_zone("disks", &name_of(path).into());
        item["disks"] =
            json!([{"boot": true, "autoDelete": true, "type": "PERSISTENT", "mode": "READ_WRITE", "source": source}]);
        item["machineType"] = in_zone("machineTypes", &item["machineType"]);
        item["status"] = "RUNNING".into();
        default_to(&mut item["scheduling"], json!({"onHostMaintenance": "MIGRATE"}));
        Ok(())
    }

    fn delete(&mut self, path: &str) -> Result<(), ApiError> {
        self.require_ready(path)?;
        self.require_unused(path)?;
        let members = self.members.remove(path).unwrap_or_default();
        if kind_of(path) == "instanceGroupManagers" {
            for member in &members {
                self.remove(member);
            }
        }
        self.remove(path);
        Ok(())
    }

    fn remove(&mut self, path: &str) {
        self.all.remove(path);
        self.all.remove(&path.replace("/instances/", "/disks/"));
        for members in self.members.values_mut() {
            members.remove(path);
        }
    }

    fn change(&mut self, verb: &str, path: &str, mut body: Value, request: &HttpRequest) -> Result<(), ApiError> {
        self.require_ready(path)?;
        // `deleteInstances` may name a member that could not be created yet.
        if verb != "deleteInstances" {
            self.require_references(&mut body)?;
        }
        let mut item = self.get(path)?;
        let missing = self.missing_members(path);
        let named = items(&body["instances"]).iter().map(|one| path_of(one.get("instance").unwrap_or(one)));
        let named = BTreeSet::from_iter(named);
        let members = self.members.entry(path.to_owned()).or_default();
        match verb {
            "patch" | "update" => {
                require_fingerprint(body.get("fingerprint").unwrap_or(&item["fingerprint"]), &item["fingerprint"])?;
                if verb == "patch" {
                    default_to(&mut body, item);
                }
                if let Some(template) = body["versions"][0].get("instanceTemplate").cloned() {
                    body["instanceTemplate"] = template;
                }
                item = body;
            }
            "setLabels" => {
                require_fingerprint(&body["labelFingerprint"], &item["labelFingerprint"])?;
                default_to(&mut body, json!({"labels": {}}));
                item["labels"] = body["labels"].take();
            }
            "setTags" | "setMetadata" => {
                let field = verb["set".len()..].to_lowercase();
                require_fingerprint(&body["fingerprint"], &item[&field]["fingerprint"])?;
                item[field] = body;
            }
            "setPrivateIpGoogleAccess" => item["privateIpGoogleAccess"] = body["privateIpGoogleAccess"].take(),
            "stop" => item["status"] = "TERMINATED".into(),
            "start" => item["status"] = "RUNNING".into(),
            "addInstances" if named.is_disjoint(members) => members.extend(named),
            "addInstances" => {
                return Err(ApiError::new(400, "memberAlreadyExists", "The instance is a member already"));
            }
            "resize" => item["targetSize"] = request.parameter("size").and_then(|size| size.parse::<u32>().ok()).into(),
            "removeInstances" | "abandonInstances" | "deleteInstances" if (&named - &missing).is_subset(members) => {
                members.retain(|member| !named.contains(member));
                if verb != "removeInstances" {
                    item["targetSize"] = (members.len() + (&missing - &named).len()).into();
                }
                if verb == "deleteInstances" {
                    for member in &named {
                        self.remove(member);
                    }
                }
            }
            _ => return Err(ApiError::invalid(format!("{verb} is not possible on '{path}'"))),
        }
        require_names(&item)?;
        self.put(path, item);
        Ok(())
    }

    /// Creates or deletes members until each managed group has its target size.
    fn fill_groups(&mut self) -> Result<(), ApiError> {
        let managers =
            Vec::from_iter(self.of_kind("instanceGroupManagers").map(|(path, item)| (path.clone(), item.clone())));
        self.last_attempts.clear();
        for (path, manager) in managers {
            let size = manager["targetSize"].as_u64().unwrap_or_default() as usize;
            let present = self.members.entry(path.clone()).or_default().clone();
            present.iter().skip(size).for_each(|member| self.remove(member));
            if present.len() >= size {
                continue;
            }
            let template = path_of(&manager["instanceTemplate"]);
            let properties = self.get(&template)?["properties"].take();
            if let Some(denial) = self.faults.deny(&properties) {
                self.last_attempts.insert(path, denial);
                continue;
            }
            let mut addresses = self.free_addresses(&properties["networkInterfaces"][0]["subnetwork"], false)?;
            for _ in present.len()..size {
                let serial = self.next_serial();
                let member =
                    format!("{}/instances/{}-{serial:04x}", scope_of(&path), text(&manager["baseInstanceName"]));
                let mut instance = properties.clone();
                let address = addresses.next().ok_or_else(|| ApiError::invalid("The subnet is full"))?;
                instance["networkInterfaces"][0]["networkIP"] = address.to_string().into();
                let origin = json!({"key": "instance-template", "value": template});
                instance["metadata"]["items"] = [items(&instance["metadata"]["items"]), &[origin]].concat().into();
                references(&mut instance);
                self.attach_disk_and_address(&member, &mut instance)?;
                self.put(&member, instance);
                self.members.entry(path.clone()).or_default().insert(member);
            }
        }
        Ok(())
    }
}
