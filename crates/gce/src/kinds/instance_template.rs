//! The instance template of a pool's workers. A template cannot change, so its name holds a digest of its contents.

use anyhow::{Context, Result};
use keelyard_cloud::terraform::{Block, contains_expression, function_call};
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ProviderError, ResourceKey};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Listing;
use super::machine::{Disk, MachineReply, MachineSettings, short_digest};
use crate::Gce;
use crate::api::Meta;
use crate::project::Project;
use crate::terraform::{Exporter, WORKERS_FILE};

#[derive(Clone, Debug, Serialize)]
pub struct InstanceTemplate {
    #[serde(skip)]
    pub name: String,
    #[serde(flatten)]
    pub machine: MachineSettings,
}

#[derive(Deserialize)]
pub struct TemplateReply {
    #[serde(flatten)]
    meta: Meta,
    properties: MachineReply,
}

impl InstanceTemplate {
    pub const TERRAFORM_TYPE: &str = "google_compute_instance_template";

    pub fn new(project: &Project, pool: &str, machine: MachineSettings) -> Self {
        Self { name: name_with_digest(project, pool, &short_digest(&fingerprint(&machine))), machine }
    }

    fn from_reply(project: &Project, reply: &TemplateReply) -> Result<Self> {
        let disk = reply.properties.boot_disk().and_then(|disk| disk.initialize_params.as_ref());
        let disk = Disk::from(disk.context("the boot disk has no `initializeParams`")?);
        Ok(Self {
            name: reply.meta.name.clone(),
            machine: MachineSettings::from_reply(project, &reply.properties, disk)?,
        })
    }
}

/// The input of the name's digest. The image is kept separate, so that Terraform can fill in one that it has looked up.
fn fingerprint(machine: &MachineSettings) -> String {
    let mut without_image = machine.clone();
    without_image.disk.image.clear();
    format!("{} {}", short_digest(&json!(without_image).to_string()), machine.disk.image)
}

fn name_with_digest(project: &Project, pool: &str, digest: &str) -> String {
    let id = &project.cluster_id;
    format!("{}{digest}-{id}", project.names().of(pool, 54).trim_end_matches(id))
}

impl ResourceKind for InstanceTemplate {
    type Cloud = Gce;
    type Attributes = ();

    const KIND: &'static str = "instance-template";
    const UPDATABLE: &'static [&'static str] = &[];

    fn name(&self) -> String {
        self.name.clone()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        self.machine.depends_on()
    }

    fn on_replaced(&self, _: &ResourceKey) -> ChangeEffect {
        ChangeEffect::Nothing
    }

    fn read(gce: &Gce, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for reply in &listing.templates {
            let template = Self::from_reply(&gce.project, reply).with_context(|| reply.meta.name.clone())?;
            found.add_owned_by(reply.meta.owner(), template, reply.meta.handle())?;
        }
        Ok(())
    }

    async fn create(&self, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        let body = json!({"properties": self.machine.body(&gce.project, None)});
        gce.insert(gce.project.global("instanceTemplates"), &self.name, body).await
    }

    async fn delete(current: &Existing<Self>, gce: &Gce) -> Result<(), ProviderError> {
        gce.remove(&current.id).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { name, machine } = self;
        let Disk { image, kind, size_gb, iops, labels } = &machine.disk;
        let (pool, label) = exporter.templates[name].clone();
        let name = if contains_expression(image) {
            let digest = function_call("sha256", &[json!(fingerprint(machine))]);
            name_with_digest(&exporter.project, &pool, &function_call("substr", &[json!(digest), json!(0), json!(8)]))
        } else {
            name.clone()
        };
        let disk = Block::new("disk")
            .set("boot", true)
            .set("source_image", image)
            .set("disk_type", kind)
            .set("disk_size_gb", size_gb)
            .set("provisioned_iops", iops)
            .set("labels", labels);
        let block = Block::resource(Self::TERRAFORM_TYPE, &label)
            .set("name", name)
            .set("description", exporter.project.owner_tag());
        let block = machine
            .export(block, &pool, None, exporter)
            .nest(disk)
            .nest(Block::new("lifecycle").set("create_before_destroy", true));
        exporter.add(WORKERS_FILE, block, import);
    }
}
