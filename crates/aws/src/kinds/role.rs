//! IAM roles.

use futures::future::try_join_all;
use keelyard_cloud::terraform::address;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ResourceKey};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Listing, OidcProvider, policy, policy_attachment};
use crate::api::Client;
use crate::ownership::Tags;
use crate::policy_document::PolicyDocument;
use crate::terraform::{Exporter, ROLES, json_text};
use crate::{Aws, Result};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct IamRole {
    pub name: String,
    pub trust: PolicyDocument,
    /// A boundary that the spec has never named is somebody else's, and is not observed.
    pub permissions_boundary: Option<String>,
    pub tags: Tags,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub role_name: String,
    pub arn: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    pub role_name: String,
    pub assume_role_policy_document: String,
    #[serde(rename = "PermissionsBoundary/PermissionsBoundaryArn")]
    permissions_boundary: Option<String>,
    pub tags: Tags,
}

pub struct Listed {
    pub reply: Reply,
    pub policies: Vec<policy::Reply>,
    /// The ARNs of its managed policies. They are listed only if the spec has ever named one.
    pub attached: Vec<String>,
}

/// The account's roles whose names end in `suffix`.
pub async fn list_named(client: &Client, suffix: &str) -> Result<Vec<Summary>> {
    client.iam("ListRoles", json!({"MaxItems": 1000})).with_name_suffix("RoleName", suffix).list("Roles").await
}

pub async fn list(aws: &Aws) -> Result<Vec<Listed>> {
    let summaries = list_named(&aws.client, &aws.id).await?;
    let roles = try_join_all(summaries.into_iter().map(|role| describe(aws, role.role_name))).await?;
    Ok(roles.into_iter().flatten().filter(|role| aws.owns(&role.reply.tags)).collect())
}

async fn describe(aws: &Aws, name: String) -> Result<Option<Listed>> {
    let client = &aws.client;
    let has_attachments = !aws.managed().attachments.is_empty();
    let (reply, policies, attached) = tokio::try_join!(
        client.iam("GetRole", json!({"RoleName": name})).ignore_not_found().read_if_any::<Reply>("Role"),
        policy::list_of(client, &name),
        async { if has_attachments { policy_attachment::list_of(client, &name).await } else { Ok(Vec::new()) } },
    )?;
    Ok(reply.map(|reply| Listed { reply, policies, attached }))
}

impl ResourceKind for IamRole {
    type Cloud = Aws;
    type Attributes = ();

    const KIND: &'static str = "role";
    const UPDATABLE: &'static [&'static str] = &["trust", "permissionsBoundary", "tags"];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        if self.trust.is_federated() { vec![OidcProvider::key(OidcProvider::NAME)] } else { Vec::new() }
    }

    fn on_replaced(&self, _: &ResourceKey) -> ChangeEffect {
        ChangeEffect::Update
    }

    fn read(aws: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        let boundaries = aws.managed().boundaries.clone();
        for Listed { reply, .. } in &listing.roles {
            let role = Self {
                name: reply.role_name.clone(),
                trust: PolicyDocument::parse(&reply.assume_role_policy_document)?,
                permissions_boundary: reply.permissions_boundary.clone().filter(|arn| boundaries.contains(arn)),
                tags: aws.managed_tags(&reply.tags),
            };
            found.add(role, Handle::new(&reply.role_name))?;
        }
        Ok(())
    }

    async fn create(&self, aws: &Aws, _: &Dependencies<'_>) -> Result<Handle> {
        let request = json!({
            "RoleName": self.name,
            "AssumeRolePolicyDocument": self.trust.to_string(),
            "PermissionsBoundary": self.permissions_boundary,
            "Tags": self.tags.list(),
        });
        let call = aws.client.iam("CreateRole", request).not_idempotent();
        call.retry_on(&["MalformedPolicyDocument: invalid principal"]).execute().await?;
        Ok(Handle::new(&self.name))
    }

    async fn update(&self, current: &Existing<Self>, aws: &Aws, _: &Dependencies<'_>) -> Result<Handle> {
        let client = &aws.client;
        let name = &self.name;
        let previous = &current.resource;
        // The boundary is set first, since an operator's policy may allow the other calls only on a role that has it.
        if self.permissions_boundary != previous.permissions_boundary {
            let request = json!({"RoleName": name, "PermissionsBoundary": self.permissions_boundary});
            if self.permissions_boundary.is_some() {
                client.iam("PutRolePermissionsBoundary", request).execute().await?;
            } else {
                client.iam("DeleteRolePermissionsBoundary", request).execute_delete().await?;
            }
        }
        if self.trust != previous.trust {
            let request = json!({"RoleName": name, "PolicyDocument": self.trust.to_string()});
            client.iam("UpdateAssumeRolePolicy", request).execute().await?;
        }
        self.tags.sync_in_iam(&previous.tags, ["TagRole", "UntagRole"], ("RoleName", name), client).await?;
        Ok(current.handle())
    }

    /// IAM deletes no role that has a managed policy, so those that others attached are detached too.
    async fn delete(current: &Existing<Self>, aws: &Aws) -> Result<()> {
        for arn in policy_attachment::list_of(&aws.client, &current.id).await? {
            policy_attachment::detach(&aws.client, &current.id, &arn).await?;
        }
        aws.client.iam("DeleteRole", json!({"RoleName": current.id})).execute_delete().await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self { name, trust, permissions_boundary, tags } = self;
        let provider = self.depends_on().into_iter().map(|key| address("aws_iam_openid_connect_provider", &key.name));
        let block = exporter
            .block("aws_iam_role")
            .set("name", name)
            .set("assume_role_policy", json_text(&trust.0))
            .set("permissions_boundary", permissions_boundary)
            .set("tags", tags)
            .set("depends_on", Vec::from_iter(provider));
        exporter.add(ROLES, block, import);
    }
}
