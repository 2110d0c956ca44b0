//! A pool of workers: a managed instance group in each of its zones, since the autoscaler knows no regional ones.
//! A zonal group has one machine type, so a pool with several has a group for each in each zone.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use keelyard_cloud::terraform::{Block, address, attribute};
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ProviderError, ResourceKey};
use keelyard_model::cloud::zone_share;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;

use super::machine::MachineSettings;
use super::{Address, InstanceTemplate, Listing};
use crate::Gce;
use crate::api::{Compute, Link, Meta};
use crate::groups::sizes::{ZonalGroup, size_to_set, spread};
use crate::ownership::{group_description, pool_in};
use crate::terraform::{Exporter, WORKERS_FILE};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ManagedGroup {
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub pool: String,
    /// The zonal groups in the order in which they are filled, each with the name of its template.
    #[serde(skip)]
    pub zonal_groups: Vec<(ZonalGroup, String)>,
    #[serde(serialize_with = "sorted")]
    pub zones: Vec<String>,
    /// The zonal groups for `extraMachineTypes`, each as `zone/name`.
    pub extra_groups: BTreeSet<String>,
    /// The size of all zonal groups together.
    pub size: u32,
    /// The templates of all zonal groups.
    pub templates: BTreeSet<String>,
    /// Whether Google replaces outdated members by itself, which drains none.
    pub rolls_itself: bool,
    /// The template's contents, so that a plan shows why members are replaced.
    pub machine: Option<MachineSettings>,
    /// The addresses that must be reserved first, so that no member is given one of them.
    #[serde(skip)]
    pub fixed_addresses: Vec<String>,
}

fn sorted<S: Serializer>(zones: &[String], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(BTreeSet::from_iter(zones))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ManagerReply {
    #[serde(flatten)]
    pub meta: Meta,
    pub target_size: u32,
    fingerprint: String,
    instance_template: Link,
    #[serde(default)]
    versions: Vec<Version>,
    update_policy: Option<UpdatePolicy>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    pub instance_template: Option<Link>,
}

#[derive(Deserialize)]
struct UpdatePolicy {
    r#type: Option<String>,
}

impl ManagerReply {
    pub fn pool(&self) -> Option<String> {
        pool_in(self.meta.description.as_deref())
    }

    pub fn zonal_group(&self) -> Result<ZonalGroup> {
        Ok(ZonalGroup { zone: self.meta.self_link.zone()?.to_owned(), name: self.meta.name.clone() })
    }

    /// More than one only if a canary was added by hand.
    pub fn templates(&self) -> BTreeSet<String> {
        let of_versions = self.versions.iter().filter_map(|version| version.instance_template.as_ref());
        of_versions.chain([&self.instance_template]).map(|link| link.name().to_owned()).collect()
    }

    fn rolls_itself(&self) -> bool {
        self.update_policy.as_ref().is_some_and(|policy| policy.r#type.as_deref() == Some("PROACTIVE"))
    }
}

impl ManagedGroup {
    pub fn extra_groups(name: &str, zonal_groups: &[(ZonalGroup, String)]) -> BTreeSet<String> {
        zonal_groups.iter().filter(|(group, _)| group.name != name).map(|(group, _)| group.to_string()).collect()
    }

    fn from_replies(name: String, pool: String, managers: &[&ManagerReply], found: &FoundResources) -> Result<Self> {
        let mut zonal_groups = Vec::new();
        for manager in managers {
            zonal_groups.push((manager.zonal_group()?, manager.instance_template.name().to_owned()));
        }
        let main_groups: Vec<_> = zonal_groups.iter().filter(|(group, _)| group.name == name).collect();
        let mut templates = found.all::<InstanceTemplate>().map(|existing| &existing.resource);
        let template = templates.find(|template| main_groups.iter().any(|(_, used)| *used == template.name));
        Ok(Self {
            zones: main_groups.iter().map(|(group, _)| group.zone.clone()).collect(),
            extra_groups: Self::extra_groups(&name, &zonal_groups),
            size: managers.iter().map(|manager| manager.target_size).sum(),
            templates: managers.iter().flat_map(|manager| manager.templates()).collect(),
            rolls_itself: managers.iter().any(|manager| manager.rolls_itself()),
            machine: template.map(|template| template.machine.clone()),
            fixed_addresses: Vec::new(),
            name,
            pool,
            zonal_groups,
        })
    }

    fn update_policy(&self) -> &'static str {
        if self.rolls_itself { "PROACTIVE" } else { "OPPORTUNISTIC" }
    }

    /// Creates, changes and deletes zonal groups. `planned_from` is the size that the plan started from.
    async fn converge(&self, gce: &Gce, planned_from: u32) -> Result<Handle, ProviderError> {
        let managers = gce.managers_of(&self.pool).await?;
        let present = BTreeMap::from_iter(managers.iter().map(|(group, manager)| (group.clone(), manager.target_size)));
        let wanted = Vec::from_iter(self.zonal_groups.iter().map(|(group, _)| group.clone()));
        let total = size_to_set(self.size, planned_from, present.values().sum());
        let sizes = spread(total, &wanted, present);
        let changes: Vec<_> = sizes
            .iter()
            .map(|(group, size)| self.converge_zonal_group(gce, group, *size, managers.get(group)))
            .collect();
        let resized: Vec<ZonalGroup> = try_join_all(changes).await?.into_iter().flatten().collect();
        gce.await_members(&self.pool, resized).await?;
        Ok(Handle::new(&self.name))
    }

    /// Returns the group if it was created or resized.
    async fn converge_zonal_group(
        &self,
        gce: &Gce,
        group: &ZonalGroup,
        size: u32,
        present: Option<&ManagerReply>,
    ) -> Result<Option<ZonalGroup>, ProviderError> {
        let path = group.path(&gce.project);
        let wanted_group = self.zonal_groups.iter().find(|(wanted, _)| wanted == group);
        // The members of a group that has left the pool count as outdated. The group is deleted once they are replaced.
        if wanted_group.is_none() && size == 0 {
            gce.remove(&path).await?;
            return Ok(None);
        }
        // If such a group repairs a member, it does so with the pool's present settings.
        let (_, template) = wanted_group.or(self.zonal_groups.first()).context("the pool has no zone")?;
        let mut body = json!({
            "versions": [{"instanceTemplate": gce.project.global(&format!("instanceTemplates/{template}"))}],
            "updatePolicy": {"type": self.update_policy(), "minimalAction": "REPLACE"},
            // Otherwise a listing ends at 1000 members.
            "listManagedInstancesResults": "PAGINATED",
        });
        let Some(present) = present else {
            body["baseInstanceName"] = json!(group.name);
            body["description"] = json!(group_description(&gce.project.cluster_id, &self.pool));
            body["targetSize"] = json!(size);
            gce.insert(gce.project.zonal(&group.zone, "instanceGroupManagers"), &group.name, body).await?;
            return Ok(Some(group.clone()));
        };
        if present.templates() != BTreeSet::from([template.clone()]) || present.rolls_itself() != self.rolls_itself {
            body["fingerprint"] = json!(present.fingerprint);
            gce.api.run_operation(Compute.patch(path).body(body)).await?;
        }
        if present.target_size == size {
            return Ok(None);
        }
        gce.resize(group, size).await?;
        Ok(Some(group.clone()))
    }
}

impl ResourceKind for ManagedGroup {
    type Cloud = Gce;
    type Attributes = ();

    const KIND: &'static str = "managed-group";
    const UPDATABLE: &'static [&'static str] = &["zones", "extraGroups", "size", "templates", "rollsItself", "machine"];

    fn name(&self) -> String {
        self.name.clone()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        let addresses = self.fixed_addresses.iter().map(|name| Address::key(name));
        self.templates.iter().map(|name| InstanceTemplate::key(name)).chain(addresses).collect()
    }

    fn on_replaced(&self, _: &ResourceKey) -> ChangeEffect {
        ChangeEffect::Nothing
    }

    fn read(gce: &Gce, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        let mut by_name = BTreeMap::<_, Vec<&ManagerReply>>::new();
        for manager in &listing.managers {
            let name = match manager.pool() {
                Some(pool) if manager.meta.belongs_to(&gce.project.cluster_id) => gce.project.names().group(&pool),
                _ => manager.meta.name.clone(),
            };
            by_name.entry((name, manager.meta.owner(), manager.pool())).or_default().push(manager);
        }
        for ((name, owner, pool), managers) in by_name {
            let handle = Handle::new(&name);
            let group = Self::from_replies(name, pool.unwrap_or_default(), &managers, found)?;
            found.add_owned_by(owner, group, handle)?;
        }
        Ok(())
    }

    async fn create(&self, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        self.converge(gce, 0).await
    }

    async fn update(&self, current: &Existing<Self>, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        self.converge(gce, current.resource.size).await
    }

    async fn delete(current: &Existing<Self>, gce: &Gce) -> Result<(), ProviderError> {
        let paths = Vec::from_iter(current.resource.zonal_groups.iter().map(|(group, _)| group.path(&gce.project)));
        let deletions: Vec<_> = paths.iter().map(|path| gce.remove(path)).collect();
        try_join_all(deletions).await.map(drop)
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self {
            name: _,
            pool,
            zonal_groups,
            zones: _,
            extra_groups: _,
            size,
            templates: _,
            rolls_itself: _,
            machine: _,
            fixed_addresses,
        } = self;
        let is_autoscaled = exporter.design.sizes.get(pool).is_some_and(|size| size.min != size.max);
        let addresses =
            Vec::from_iter(fixed_addresses.iter().map(|name| address(Address::TERRAFORM_TYPE, exporter.label(name))));
        for (index, (group, template)) in zonal_groups.iter().enumerate() {
            let (_, label) = &exporter.templates[template];
            let template = attribute(InstanceTemplate::TERRAFORM_TYPE, label, "self_link");
            let block = Block::resource("google_compute_instance_group_manager", &format!("{label} {}", group.zone))
                .set("name", &group.name)
                .set("base_instance_name", &group.name)
                .set("description", group_description(&exporter.project.cluster_id, pool))
                .set("zone", &group.zone)
                .set("target_size", zone_share(*size, zonal_groups.len(), index))
                .set("list_managed_instances_results", "PAGINATED")
                .set("depends_on", &addresses)
                .nest(Block::new("version").set("instance_template", template))
                .nest(Block::new("update_policy").set("type", self.update_policy()).set("minimal_action", "REPLACE"))
                .ignore_changes("The size is the autoscaler's.", if is_autoscaled { &["target_size"] } else { &[] });
            let exists = import.is_some_and(|existing| {
                existing.resource.zonal_groups.iter().any(|(zonal_group, _)| zonal_group == group)
            });
            let id = exists.then(|| group.path(&exporter.project));
            exporter.module.add_resource(WORKERS_FILE, block, id);
        }
    }
}
