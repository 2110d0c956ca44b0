//! A custom role of the project.

use std::collections::BTreeSet;

use anyhow::Result;
use keelyard_cloud::terraform::Block;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::ProviderError;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Listing;
use crate::Gce;
use crate::api::{Iam, Link, ignore_not_found};
use crate::ownership::owner_in;
use crate::terraform::{Exporter, ROLES_FILE};

#[derive(Clone, Debug, Serialize)]
pub struct CustomRole {
    #[serde(skip)]
    pub name: String,
    pub permissions: BTreeSet<String>,
    pub stage: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RoleReply {
    pub name: Link,
    description: Option<String>,
    #[serde(default)]
    included_permissions: BTreeSet<String>,
    /// Google leaves out `ALPHA`.
    stage: Option<String>,
    #[serde(default)]
    deleted: bool,
}

pub async fn list(gce: &Gce) -> Result<Vec<RoleReply>, ProviderError> {
    gce.api.list(Iam.get(gce.project.path("roles")).query("view", "FULL").query("pageSize", 1000)).await
}

impl CustomRole {
    pub const TERRAFORM_TYPE: &str = "google_project_iam_custom_role";

    /// Creates the role, or undeletes and updates it: a deleted role keeps its id for weeks.
    async fn put(&self, gce: &Gce) -> Result<Handle, ProviderError> {
        let path = gce.project.role_path(&self.name);
        let fields = json!({
            "title": self.name,
            "description": gce.project.owner_tag(),
            "includedPermissions": self.permissions,
            "stage": self.stage,
        });
        let request = match gce.api.find::<RoleReply>(Iam.get(&path)).await? {
            None => Iam.post(gce.project.path("roles")).body(json!({"roleId": self.name, "role": fields})),
            Some(present) => {
                if present.deleted {
                    set_deleted(gce, &path, false).await?;
                }
                Iam.patch(&path).query("updateMask", "includedPermissions,stage").body(fields)
            }
        };
        gce.api.execute(request).await?;
        Ok(Handle::new(path))
    }
}

/// IAM refuses to delete or undelete a role twice, as happens after a lost reply, so a failure is checked by a read.
async fn set_deleted(gce: &Gce, path: &str, deleted: bool) -> Result<(), ProviderError> {
    let request = if deleted { Iam.delete(path) } else { Iam.post(path).verb("undelete").body(json!({})) };
    let Err(failure) = gce.api.execute(request).await else { return Ok(()) };
    let role: RoleReply = gce.api.send(Iam.get(path)).await?;
    if role.deleted == deleted { Ok(()) } else { Err(failure) }
}

impl ResourceKind for CustomRole {
    type Cloud = Gce;
    type Attributes = ();

    const KIND: &'static str = "role";
    const UPDATABLE: &'static [&'static str] = &["permissions", "stage"];
    /// A deleted role can be undeleted for a week, but blocks its id for a month longer. Without a binding it grants
    /// nothing.
    const IS_KEPT_WHEN_UNUSED: bool = true;

    fn name(&self) -> String {
        self.name.clone()
    }

    fn read(gce: &Gce, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        let prefix = gce.project.role_prefix();
        for reply in listing.roles.iter().filter(|reply| !reply.deleted && reply.name.name().starts_with(&prefix)) {
            let role = Self {
                name: reply.name.name().to_owned(),
                permissions: reply.included_permissions.clone(),
                stage: reply.stage.as_deref().unwrap_or("ALPHA").to_owned(),
            };
            found.add_owned_by(owner_in(reply.description.as_deref()), role, Handle::new(reply.name.path()))?;
        }
        Ok(())
    }

    async fn create(&self, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        self.put(gce).await
    }

    async fn update(&self, _: &Existing<Self>, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        self.put(gce).await
    }

    async fn delete(current: &Existing<Self>, gce: &Gce) -> Result<(), ProviderError> {
        ignore_not_found(set_deleted(gce, &current.id, true).await).map(drop)
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { name, permissions, stage } = self;
        let block = Block::resource(Self::TERRAFORM_TYPE, exporter.label(name))
            .set("role_id", name)
            .set("title", name)
            .set("description", exporter.project.owner_tag())
            .set("stage", stage)
            .set("permissions", permissions);
        exporter.add(ROLES_FILE, block, import);
    }
}
