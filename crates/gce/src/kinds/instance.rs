//! A control-plane machine.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use keelyard_cloud::terraform::Block;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ProviderError, ResourceKey};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::machine::{Disk, MachineReply, MachineSettings};
use super::{Address, Listing};
use crate::Gce;
use crate::api::{Compute, Link, Meta};
use crate::project::is_pre_existing_account;
use crate::terraform::Exporter;

#[derive(Clone, Debug, Serialize)]
pub struct Instance {
    #[serde(skip)]
    pub name: String,
    pub zone: String,
    /// The internal address, which is reserved under the instance's name.
    pub address: Option<Ipv4Addr>,
    pub running: bool,
    #[serde(flatten)]
    pub machine: MachineSettings,
}

#[derive(Deserialize)]
pub struct InstanceReply {
    #[serde(flatten)]
    meta: Meta,
    status: String,
    #[serde(flatten)]
    machine: MachineReply,
}

impl InstanceReply {
    fn boot_disk(&self) -> Option<&Link> {
        self.machine.boot_disk()?.source.as_ref()
    }
}

/// Whether an instance with this `status` runs or is starting.
pub fn is_running(status: &str) -> bool {
    matches!(status, "PENDING" | "PROVISIONING" | "STAGING" | "RUNNING" | "REPAIRING")
}

impl Instance {
    pub const TERRAFORM_TYPE: &str = "google_compute_instance";

    fn from_reply(gce: &Gce, reply: &InstanceReply, listing: &Listing) -> Result<Self> {
        let disk = listing.disks.iter().find(|disk| Some(&disk.meta.self_link) == reply.boot_disk());
        let disk = disk.map(|disk| Disk::from(&disk.settings)).unwrap_or_default();
        Ok(Self {
            name: reply.meta.name.clone(),
            zone: reply.meta.self_link.zone()?.to_owned(),
            address: reply.machine.interface()?.address,
            running: is_running(&reply.status),
            machine: MachineSettings::from_reply(&gce.project, &reply.machine, disk)?,
        })
    }
}

impl ResourceKind for Instance {
    type Cloud = Gce;
    type Attributes = ();

    const KIND: &'static str = "instance";
    const UPDATABLE: &'static [&'static str] =
        &["running", "publicAddress", "tags", "labels", "disk.labels", "metadata"];

    fn name(&self) -> String {
        self.name.clone()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        let mut keys = self.machine.depends_on();
        keys.push(Address::key(&self.name));
        keys
    }

    fn leaves_to_cloud(&self, path: &str) -> bool {
        match path {
            "disk.iops" => self.machine.disk.iops.is_none(),
            // Secure Boot that was turned on by hand is no reason to replace a control-plane node.
            "shielded" => !self.machine.shielded,
            _ => false,
        }
    }

    fn on_replaced(&self, _: &ResourceKey) -> ChangeEffect {
        ChangeEffect::Nothing
    }

    fn node(&self) -> Option<&str> {
        Some(&self.name)
    }

    fn read(gce: &Gce, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for reply in &listing.instances {
            let instance = Self::from_reply(gce, reply, listing).with_context(|| reply.meta.name.clone())?;
            found.add_owned_by(reply.meta.owner(), instance, reply.meta.handle())?;
        }
        Ok(())
    }

    async fn create(&self, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        let mut body = self.machine.body(&gce.project, Some(&self.zone));
        body["networkInterfaces"][0]["networkIP"] = json!(self.address);
        gce.insert(gce.project.zonal(&self.zone, "instances"), &self.name, body).await
    }

    /// Reads the instance afresh, since each change needs a current fingerprint.
    async fn update(&self, current: &Existing<Self>, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        let path = &current.id;
        let call = |verb: &str| Compute.post(format!("{path}/{verb}"));
        let reply: InstanceReply = gce.api.send(Compute.get(path)).await?;
        let present = MachineSettings::from_reply(&gce.project, &reply.machine, Disk::default())?;
        let wanted = &self.machine;

        if present.tags != wanted.tags {
            let body = json!({"items": wanted.tags, "fingerprint": reply.machine.tags.fingerprint});
            gce.api.run_operation(call("setTags").body(body)).await?;
        }
        if present.metadata != wanted.metadata {
            let body = json!({"items": wanted.metadata_items(), "fingerprint": reply.machine.metadata.fingerprint});
            gce.api.run_operation(call("setMetadata").body(body)).await?;
        }
        gce.set_labels(path, &wanted.labels).await?;
        if let Some(disk) = reply.boot_disk() {
            gce.set_labels(disk.path(), &wanted.disk.labels).await?;
        }
        if present.public_address != wanted.public_address {
            let request = match reply.machine.interface()?.access_configs.first() {
                Some(access) => {
                    let name = access.name.as_deref().context("the access config has no `name`")?;
                    call("deleteAccessConfig").query("accessConfig", name)
                }
                None => call("addAccessConfig").body(MachineSettings::access_config()),
            };
            gce.api.run_operation(request.query("networkInterface", "nic0")).await?;
        }
        if !is_running(&reply.status) {
            gce.api.run_operation(call(if reply.status == "SUSPENDED" { "resume" } else { "start" })).await?;
        }
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, gce: &Gce) -> Result<(), ProviderError> {
        gce.remove(&current.id).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { name, zone, address: _, running: _, machine } = self;
        let Disk { image, kind, size_gb, iops, labels } = &machine.disk;
        let disk = Block::new("initialize_params")
            .set("image", image)
            .set("type", kind)
            .set("size", size_gb)
            .set("provisioned_iops", iops)
            .set("labels", labels);
        let block = exporter.block(Self::TERRAFORM_TYPE, name).set("zone", zone);
        let address = exporter.refer(Address::TERRAFORM_TYPE, name, "address");
        let mut ignored = vec!["boot_disk", "machine_type", "metadata[\"user-data\"]"];
        // Terraform would have to stop the instance to change either.
        if machine.shielded {
            ignored.push("shielded_instance_config");
        }
        if machine.account.as_deref().is_some_and(is_pre_existing_account) {
            ignored.push("service_account");
        }
        let block = machine
            .export(block, exporter.label(name), Some(address), exporter)
            .nest(Block::new("boot_disk").nest(disk))
            .ignore_changes(
                "It holds etcd. Replace one at a time, with -replace, and run `keelyard apply` in between.",
                &ignored,
            );
        exporter.add("control-plane", block, import);
    }
}
