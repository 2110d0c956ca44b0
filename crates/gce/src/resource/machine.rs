//! Single instances, templates, and the groups that are made from those.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use aws_lc_rs::digest::{SHA256, digest};
use keelyard_engine::{Effect, Key};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{Account, Address, Compute, Kind, Subnet};
use crate::api::SCOPE;
use crate::home::Home;
use crate::json::{Labels, items, labels, link, name_in, number, text, texts};

const USER_DATA: &str = "user-data";

/// What an instance and a template have in common.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Machine {
    pub machine_type: String,
    pub spot: bool,
    pub disk: Disk,
    pub subnet: String,
    pub public_address: bool,
    pub account: String,
    pub labels: Labels,
    pub tags: BTreeSet<String>,
    pub metadata: BTreeMap<String, String>,
    #[serde(serialize_with = "as_digest")]
    pub user_data: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Disk {
    pub image: String,
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(rename = "sizeGB")]
    pub size_gb: u32,
    pub iops: Option<u32>,
    pub labels: Labels,
}

pub fn short_digest(text: &str) -> String {
    hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..4])
}

/// A plan has no room for the whole text.
fn as_digest<S: Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("sha256:{}", short_digest(text)))
}

impl Disk {
    /// Reads a disk, or the parameters from which a template makes one.
    pub fn read(item: &Value) -> Self {
        let either = |own: &str, of_template: &str| item.get(own).unwrap_or(&item[of_template]);
        Self {
            image: link(&item["sourceImage"]),
            kind: name_in(either("type", "diskType")),
            size_gb: number(either("sizeGb", "diskSizeGb")).unwrap_or_default(),
            iops: number(&item["provisionedIops"]).filter(|iops| *iops > 0),
            labels: labels(&item["labels"]),
        }
    }
}

pub fn boot_disk(machine: &Value) -> &Value {
    items(&machine["disks"]).find(|disk| disk["boot"] == true).unwrap_or(&Value::Null)
}

impl Machine {
    pub fn read(item: &Value, disk: Disk) -> Self {
        let entries = items(&item["metadata"]["items"]).map(|entry| (text(&entry["key"]), text(&entry["value"])));
        let mut metadata: BTreeMap<_, _> = entries.collect();
        let interface = &item["networkInterfaces"][0];
        Self {
            machine_type: name_in(&item["machineType"]),
            spot: item["scheduling"]["provisioningModel"] == "SPOT",
            disk,
            subnet: name_in(&interface["subnetwork"]),
            public_address: items(&interface["accessConfigs"]).next().is_some(),
            account: text(&item["serviceAccounts"][0]["email"]).split('@').next().unwrap_or_default().to_owned(),
            labels: labels(&item["labels"]),
            tags: texts(&item["tags"]["items"]),
            user_data: metadata.remove(USER_DATA).unwrap_or_default(),
            metadata,
        }
    }

    pub fn all_metadata(&self) -> BTreeMap<&str, &str> {
        let settings = self.metadata.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        settings.chain([(USER_DATA, self.user_data.as_str())]).collect()
    }

    pub fn metadata_items(&self) -> Value {
        self.all_metadata().into_iter().map(|(key, value)| json!({"key": key, "value": value})).collect()
    }

    pub fn access_config() -> Value {
        json!({"name": "external-nat", "type": "ONE_TO_ONE_NAT"})
    }

    fn depends_on(&self) -> Vec<Key> {
        vec![Subnet::key(&self.subnet), Account::key(&self.account)]
    }

    /// A template has no zone, and names types without one.
    fn body(&self, home: &Home, zone: Option<&str>) -> Value {
        let kind =
            |kinds: &str, name: &str| zone.map_or(name.to_owned(), |zone| home.zonal(zone, &format!("{kinds}/{name}")));
        let scheduling = match self.spot {
            // A group restarts what was stopped, and does not allow that it is deleted.
            true => json!({
                "provisioningModel": "SPOT",
                "preemptible": true,
                "automaticRestart": false,
                "onHostMaintenance": "TERMINATE",
                "instanceTerminationAction": "STOP",
            }),
            false => json!({"provisioningModel": "STANDARD", "automaticRestart": true}),
        };
        let disk = json!({
            "sourceImage": self.disk.image,
            "diskType": kind("diskTypes", &self.disk.kind),
            "diskSizeGb": self.disk.size_gb.to_string(),
            "provisionedIops": self.disk.iops.map(|iops| iops.to_string()),
            "labels": self.disk.labels,
        });
        json!({
            "machineType": kind("machineTypes", &self.machine_type),
            "scheduling": scheduling,
            "disks": [{"boot": true, "autoDelete": true, "initializeParams": disk}],
            "networkInterfaces": [{
                "network": home.network_link(&home.network()),
                "subnetwork": home.subnet_link(&self.subnet),
                "accessConfigs": self.public_address.then(|| [Self::access_config()]),
            }],
            // The account's roles alone limit what the machine may do.
            "serviceAccounts": [{"email": home.email(&self.account), "scopes": [SCOPE]}],
            "labels": self.labels,
            "tags": {"items": self.tags},
            "metadata": {"items": self.metadata_items()},
        })
    }
}

/// A control-plane machine.
#[derive(Clone, Debug, Serialize)]
pub struct Instance {
    #[serde(skip)]
    pub name: String,
    pub zone: String,
    /// Reserved under the instance's name.
    pub address: Option<Ipv4Addr>,
    pub running: bool,
    #[serde(flatten)]
    pub machine: Machine,
}

pub fn is_running(instance: &Value) -> bool {
    matches!(instance["status"].as_str(), Some("PENDING" | "PROVISIONING" | "STAGING" | "RUNNING" | "REPAIRING"))
}

pub fn address_of(instance: &Value) -> Option<Ipv4Addr> {
    instance["networkInterfaces"][0]["networkIP"].as_str()?.parse().ok()
}

impl Instance {
    pub fn read(item: &Value, disk: &Value) -> Self {
        Self {
            name: text(&item["name"]),
            zone: name_in(&item["zone"]),
            address: address_of(item),
            running: is_running(item),
            machine: Machine::read(item, Disk::read(disk)),
        }
    }
}

impl Kind for Instance {
    const KIND: &str = "instance";

    fn name(&self) -> String {
        self.name.clone()
    }

    fn depends_on(&self) -> Vec<Key> {
        [self.machine.depends_on(), vec![Address::key(&self.name)]].concat()
    }

    fn on_change(&self, path: &str) -> Effect {
        let in_place = ["running", "publicAddress", "tags", "labels", "disk.labels", "metadata"];
        match path {
            // Google picks them if the spec does not.
            "disk.iops" if self.machine.disk.iops.is_none() => Effect::Nothing,
            _ if in_place.iter().any(|field| path.starts_with(field)) => Effect::Update,
            _ => Effect::Replace,
        }
    }
}

impl Compute for Instance {
    fn collection(&self, home: &Home) -> String {
        home.zonal(&self.zone, "instances")
    }

    fn body(&self, home: &Home) -> Value {
        let mut body = self.machine.body(home, Some(&self.zone));
        body["name"] = json!(self.name);
        body["networkInterfaces"][0]["networkIP"] = json!(self.address);
        body
    }
}

/// A template cannot change, so its name holds a digest of its contents.
#[derive(Clone, Debug, Serialize)]
pub struct Template {
    #[serde(skip)]
    pub name: String,
    #[serde(flatten)]
    pub machine: Machine,
}

impl Template {
    /// What the digest is of. The image stands apart, so that Terraform can add one that it has looked up.
    pub fn fingerprint(machine: &Machine) -> String {
        let rest = Machine { disk: Disk { image: String::new(), ..machine.disk.clone() }, ..machine.clone() };
        format!("{} {}", short_digest(&json!(rest).to_string()), machine.disk.image)
    }

    pub fn name_with(home: &Home, pool: &str, digest: &str) -> String {
        format!("{}{digest}-{}", home.names().of(pool, 54).trim_end_matches(&home.id), home.id)
    }

    pub fn read(item: &Value) -> Self {
        let disk = Disk::read(&boot_disk(&item["properties"])["initializeParams"]);
        Self { name: text(&item["name"]), machine: Machine::read(&item["properties"], disk) }
    }
}

impl Kind for Template {
    const KIND: &str = "instance-template";

    fn name(&self) -> String {
        self.name.clone()
    }

    fn depends_on(&self) -> Vec<Key> {
        self.machine.depends_on()
    }

    fn on_change(&self, _: &str) -> Effect {
        Effect::Replace
    }
}

impl Compute for Template {
    fn collection(&self, home: &Home) -> String {
        home.global("instanceTemplates")
    }

    fn body(&self, home: &Home) -> Value {
        json!({"name": self.name, "properties": self.machine.body(home, None)})
    }
}
