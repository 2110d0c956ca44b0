//! What an instance and an instance template have in common.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA256, digest};
use keelyard_cloud::ResourceKind;
use keelyard_cloud::reply::{number, optional_number};
use keelyard_cloud::terraform::Block;
use keelyard_engine::ResourceKey;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use super::{ServiceAccount, Subnet};
use crate::api::{Labels, Link, Meta, SCOPE, without_google_labels};
use crate::project::Project;
use crate::terraform::Exporter;

const USER_DATA: &str = "user-data";
/// The machine series that come with GPUs.
const GPU_SERIES: [&str; 6] = ["a2", "a3", "a4", "a4x", "g2", "g4"];

/// A template's name holds a digest of these fields. A new field must therefore be left out while it has the value that
/// existing clusters have, so that their workers are not replaced.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineSettings {
    pub machine_type: String,
    pub spot: bool,
    /// A machine with GPUs cannot be migrated while it runs. A spot machine never is, and does not set this.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stops_for_maintenance: bool,
    /// Secure Boot, a vTPM and integrity monitoring. Google turns the last two on for any image that supports them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shielded: bool,
    pub disk: Disk,
    pub subnet: String,
    pub public_address: bool,
    /// See [`Project::account`]. `None` only if it was taken off by hand.
    pub account: Option<String>,
    pub labels: Labels,
    pub tags: BTreeSet<String>,
    pub metadata: BTreeMap<String, String>,
    #[serde(serialize_with = "as_digest")]
    pub user_data: String,
}

/// The default stands for a boot disk that was detached.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Disk {
    /// Empty for a disk that was created from a snapshot.
    pub image: String,
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(rename = "sizeGB")]
    pub size_gb: u32,
    pub iops: Option<u32>,
    pub labels: Labels,
}

/// Such as `n2` for `n2-standard-4`.
pub fn series(machine_type: &str) -> &str {
    machine_type.split_once('-').map_or(machine_type, |(series, _)| series)
}

pub fn must_stop_for_maintenance(machine_type: &str, spot: bool) -> bool {
    !spot && GPU_SERIES.contains(&series(machine_type))
}

pub fn short_digest(text: &str) -> String {
    hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..4])
}

/// Plans show user data as a digest, since the whole text is too long.
fn as_digest<S: Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("sha256:{}", short_digest(text)))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineReply {
    machine_type: Link,
    #[serde(default)]
    scheduling: Scheduling,
    #[serde(default)]
    shielded_instance_config: ShieldedConfig,
    #[serde(default)]
    disks: Vec<AttachedDisk>,
    pub network_interfaces: Vec<Interface>,
    #[serde(default)]
    service_accounts: Vec<AttachedAccount>,
    #[serde(default)]
    labels: Labels,
    #[serde(default)]
    pub tags: Fingerprinted<String>,
    #[serde(default)]
    pub metadata: Fingerprinted<MetadataItem>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Scheduling {
    provisioning_model: Option<String>,
    on_host_maintenance: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ShieldedConfig {
    #[serde(default)]
    enable_secure_boot: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AttachedDisk {
    #[serde(default)]
    boot: bool,
    /// Only an instance has it.
    pub source: Option<Link>,
    /// Only a template has them.
    pub initialize_params: Option<DiskSettings>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Interface {
    /// A legacy network has no subnets.
    pub subnetwork: Option<Link>,
    /// A template has none, nor has an instance in its first moments.
    #[serde(rename = "networkIP")]
    pub address: Option<Ipv4Addr>,
    #[serde(default)]
    pub access_configs: Vec<AccessConfig>,
}

#[derive(Deserialize)]
pub struct AccessConfig {
    pub name: Option<String>,
    /// A stopped instance has none.
    #[serde(rename = "natIP")]
    pub address: Option<Ipv4Addr>,
}

#[derive(Deserialize)]
struct AttachedAccount {
    email: String,
}

/// A list that is changed as a whole. A template's has no fingerprint.
#[derive(Default, Deserialize)]
pub struct Fingerprinted<T> {
    #[serde(default = "Vec::new")]
    items: Vec<T>,
    pub fingerprint: Option<String>,
}

#[derive(Default, Deserialize)]
pub struct MetadataItem {
    key: String,
    #[serde(default)]
    value: String,
}

#[derive(Deserialize)]
pub struct DiskReply {
    #[serde(flatten)]
    pub meta: Meta,
    #[serde(flatten)]
    pub settings: DiskSettings,
}

/// The settings of a disk, or those from which a template creates one.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DiskSettings {
    source_image: Option<Link>,
    #[serde(rename = "type", alias = "diskType")]
    kind: Link,
    #[serde(alias = "diskSizeGb", deserialize_with = "number")]
    size_gb: u32,
    #[serde(default, deserialize_with = "optional_number")]
    provisioned_iops: Option<u32>,
    #[serde(default)]
    labels: Labels,
}

impl From<&DiskSettings> for Disk {
    fn from(reply: &DiskSettings) -> Self {
        Self {
            image: reply.source_image.as_ref().map(Link::path).unwrap_or_default().to_owned(),
            kind: reply.kind.name().to_owned(),
            size_gb: reply.size_gb,
            iops: reply.provisioned_iops.filter(|iops| *iops > 0),
            labels: without_google_labels(&reply.labels),
        }
    }
}

impl MachineReply {
    pub fn boot_disk(&self) -> Option<&AttachedDisk> {
        self.disks.iter().find(|disk| disk.boot)
    }

    pub fn interface(&self) -> Result<&Interface> {
        self.network_interfaces.first().context("`networkInterfaces` is empty")
    }
}

impl MachineSettings {
    pub fn from_reply(project: &Project, reply: &MachineReply, disk: Disk) -> Result<Self> {
        let interface = reply.interface()?;
        let entries = reply.metadata.items.iter().map(|item| (item.key.clone(), item.value.clone()));
        let mut metadata: BTreeMap<_, _> = entries.collect();
        let machine_type = reply.machine_type.name();
        let spot = reply.scheduling.provisioning_model.as_deref() == Some("SPOT");
        let stops = reply.scheduling.on_host_maintenance.as_deref() == Some("TERMINATE");
        Ok(Self {
            machine_type: machine_type.to_owned(),
            spot,
            // Any other machine may be set to stop by hand, which is no reason to replace it.
            stops_for_maintenance: stops && must_stop_for_maintenance(machine_type, spot),
            shielded: reply.shielded_instance_config.enable_secure_boot,
            disk,
            subnet: interface.subnetwork.as_ref().context("the interface has no `subnetwork`")?.name().to_owned(),
            public_address: !interface.access_configs.is_empty(),
            account: reply.service_accounts.first().map(|account| project.account_with_email(&account.email)),
            labels: without_google_labels(&reply.labels),
            tags: reply.tags.items.iter().cloned().collect(),
            user_data: metadata.remove(USER_DATA).unwrap_or_default(),
            metadata,
        })
    }

    pub fn depends_on(&self) -> Vec<ResourceKey> {
        let mut keys = vec![Subnet::key(&self.subnet)];
        keys.extend(self.account.as_deref().and_then(ServiceAccount::key_if_own));
        keys
    }

    fn all_metadata(&self) -> BTreeMap<&str, &str> {
        let settings = self.metadata.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        settings.chain([(USER_DATA, self.user_data.as_str())]).collect()
    }

    pub fn metadata_items(&self) -> Value {
        self.all_metadata().into_iter().map(|(key, value)| json!({"key": key, "value": value})).collect()
    }

    pub fn access_config() -> Value {
        json!({"name": "external-nat", "type": "ONE_TO_ONE_NAT"})
    }

    /// `None` leaves it at Google's default, which is to migrate the machine.
    fn on_host_maintenance(&self) -> Option<&'static str> {
        (self.spot || self.stops_for_maintenance).then_some("TERMINATE")
    }

    /// A template has no zone, and names types without one.
    pub fn body(&self, project: &Project, zone: Option<&str>) -> Value {
        let type_path = |kind: &str, name: &str| match zone {
            Some(zone) => project.zonal(zone, &format!("{kind}/{name}")),
            None => name.to_owned(),
        };
        let scheduling = json!({
            "provisioningModel": if self.spot { "SPOT" } else { "STANDARD" },
            "preemptible": self.spot.then_some(true),
            "automaticRestart": !self.spot,
            "onHostMaintenance": self.on_host_maintenance(),
            // A group restarts what was stopped, and does not allow that it is deleted.
            "instanceTerminationAction": self.spot.then_some("STOP"),
        });
        let disk = json!({
            "sourceImage": self.disk.image,
            "diskType": type_path("diskTypes", &self.disk.kind),
            "diskSizeGb": self.disk.size_gb.to_string(),
            "provisionedIops": self.disk.iops.map(|iops| iops.to_string()),
            "labels": self.disk.labels,
        });
        let shielded = json!({"enableSecureBoot": true, "enableVtpm": true, "enableIntegrityMonitoring": true});
        // The account's roles alone limit what the machine may do.
        let account = self.account.as_ref().map(|name| [json!({"email": project.email(name), "scopes": [SCOPE]})]);
        json!({
            "machineType": type_path("machineTypes", &self.machine_type),
            "scheduling": scheduling,
            "shieldedInstanceConfig": self.shielded.then_some(shielded),
            "disks": [{"boot": true, "autoDelete": true, "initializeParams": disk}],
            "networkInterfaces": [{
                "network": project.network_path(&project.network()),
                "subnetwork": project.subnet_path(&self.subnet),
                "accessConfigs": self.public_address.then(|| [Self::access_config()]),
            }],
            "serviceAccounts": account,
            "labels": self.labels,
            "tags": {"items": self.tags},
            "metadata": {"items": self.metadata_items()},
        })
    }

    /// Adds all settings but the disk, which instances and templates spell differently. Long metadata goes into files
    /// in `directory`.
    pub fn export(&self, block: Block, directory: &str, address: Option<String>, exporter: &mut Exporter<'_>) -> Block {
        let Self {
            machine_type,
            spot,
            stops_for_maintenance: _,
            shielded,
            disk: _,
            subnet: _,
            public_address,
            account,
            labels,
            tags,
            metadata: _,
            user_data: _,
        } = self;
        let mut metadata = BTreeMap::new();
        for (key, value) in self.all_metadata() {
            let value = if value.contains('\n') {
                exporter.module.file(format!("metadata/{directory}/{key}.txt"), value)
            } else {
                value.to_owned()
            };
            metadata.insert(key, value);
        }
        let scheduling = Block::new("scheduling")
            .set("provisioning_model", if *spot { "SPOT" } else { "STANDARD" })
            .set("automatic_restart", !spot)
            .set("preemptible", spot)
            .set("on_host_maintenance", self.on_host_maintenance())
            .set("instance_termination_action", spot.then_some("STOP"));
        let interface = Block::new("network_interface")
            .set("subnetwork", exporter.subnet())
            .set("network_ip", address)
            .nest_all(public_address.then(|| Block::new("access_config")));
        let account = account.as_ref().map(|account| {
            Block::new("service_account").set("email", exporter.account_email(account)).set("scopes", [SCOPE])
        });
        let shielded_config = Block::new("shielded_instance_config")
            .set("enable_secure_boot", true)
            .set("enable_vtpm", true)
            .set("enable_integrity_monitoring", true);
        block
            .set("machine_type", machine_type)
            .set("tags", tags)
            .set("labels", labels)
            .set("metadata", metadata)
            .nest(scheduling)
            .nest(interface)
            .nest_all(account)
            .nest_all(shielded.then_some(shielded_config))
    }
}
