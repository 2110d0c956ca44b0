//! Instance profiles, through which machines get their role.

use futures::future::try_join_all;
use keelyard_cloud::terraform::attribute;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::ResourceKey;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{IamRole, Listing, name_if_any};
use crate::api::Client;
use crate::ownership::Tags;
use crate::terraform::{Exporter, ROLES};
use crate::{Aws, Result};

#[derive(Clone, Debug, Serialize)]
pub struct InstanceProfile {
    pub name: String,
    pub role: String,
    pub tags: Tags,
}

#[derive(Clone)]
pub struct Attributes {
    /// The name in IAM of the role that it holds.
    role_name: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    instance_profile_name: String,
    #[serde(rename = "Roles/member/RoleName")]
    role_name: Option<String>,
    tags: Tags,
}

pub async fn list(aws: &Aws) -> Result<Vec<Reply>> {
    let mut reads = Vec::new();
    for role in keelyard_spec::Role::ALL {
        let request = json!({"InstanceProfileName": aws.names().machine_role(*role)});
        reads.push(
            aws.client.iam("GetInstanceProfile", request).ignore_not_found().read_if_any::<Reply>("InstanceProfile"),
        );
    }
    Ok(try_join_all(reads).await?.into_iter().flatten().collect())
}

async fn add_role(client: &Client, profile: &str, role: &str) -> Result<()> {
    let request = json!({"InstanceProfileName": profile, "RoleName": role});
    client.iam("AddRoleToInstanceProfile", request).not_idempotent().execute().await
}

async fn remove_role(client: &Client, profile: &Existing<InstanceProfile>) -> Result<()> {
    let Some(role) = &profile.attributes.role_name else { return Ok(()) };
    let request = json!({"InstanceProfileName": profile.id, "RoleName": role});
    client.iam("RemoveRoleFromInstanceProfile", request).execute_delete().await
}

impl ResourceKind for InstanceProfile {
    type Cloud = Aws;
    type Attributes = Attributes;

    const KIND: &'static str = "instance-profile";
    const UPDATABLE: &'static [&'static str] = &["role", "tags"];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        vec![IamRole::key(&self.role)]
    }

    fn read(aws: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        for reply in listing.profiles.iter().filter(|reply| aws.owns(&reply.tags)) {
            let profile = Self {
                name: reply.instance_profile_name.clone(),
                role: name_if_any(found, reply.role_name.as_deref()),
                tags: aws.managed_tags(&reply.tags),
            };
            let attributes = Attributes { role_name: reply.role_name.clone() };
            found.add(profile, Handle::new(&reply.instance_profile_name).with(attributes))?;
        }
        Ok(())
    }

    async fn create(&self, aws: &Aws, dependencies: &Dependencies<'_>) -> Result<Handle<Attributes>> {
        let role = dependencies.id::<IamRole>(&self.role)?;
        let request = json!({"InstanceProfileName": self.name, "Tags": self.tags.list()});
        aws.client.iam("CreateInstanceProfile", request).not_idempotent().execute().await?;
        add_role(&aws.client, &self.name, role).await?;
        Ok(Handle::new(&self.name).with(Attributes { role_name: Some(role.to_owned()) }))
    }

    async fn update(
        &self,
        current: &Existing<Self>,
        aws: &Aws,
        dependencies: &Dependencies<'_>,
    ) -> Result<Handle<Attributes>> {
        let client = &aws.client;
        let role = dependencies.id::<IamRole>(&self.role)?;
        if current.attributes.role_name.as_deref() != Some(role) {
            remove_role(client, current).await?;
            add_role(client, &self.name, role).await?;
        }
        let actions = ["TagInstanceProfile", "UntagInstanceProfile"];
        self.tags.sync_in_iam(&current.resource.tags, actions, ("InstanceProfileName", &self.name), client).await?;
        Ok(Handle::new(&self.name).with(Attributes { role_name: Some(role.to_owned()) }))
    }

    async fn delete(current: &Existing<Self>, aws: &Aws) -> Result<()> {
        remove_role(&aws.client, current).await?;
        aws.client.iam("DeleteInstanceProfile", json!({"InstanceProfileName": current.id})).execute_delete().await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self { name, role, tags } = self;
        let block = exporter
            .block("aws_iam_instance_profile")
            .set("name", name)
            .set("role", attribute("aws_iam_role", role, "name"))
            .set("tags", tags);
        exporter.add(ROLES, block, import);
    }
}
