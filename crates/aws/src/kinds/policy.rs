//! The inline policies of a role.

use futures::future::try_join_all;
use keelyard_cloud::terraform::attribute;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::ResourceKey;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{IamRole, Listing};
use crate::api::Client;
use crate::policy_document::PolicyDocument;
use crate::terraform::{Exporter, ROLES, json_text};
use crate::{Aws, Result};

#[derive(Clone, Debug, Serialize)]
pub struct InlinePolicy {
    pub role: String,
    pub name: String,
    pub document: PolicyDocument,
}

#[derive(Clone)]
pub struct Attributes {
    /// The role's name in IAM.
    role_name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    policy_name: String,
    policy_document: String,
}

pub async fn list_of(client: &Client, role: &str) -> Result<Vec<Reply>> {
    let names: Vec<String> =
        client.iam("ListRolePolicies", json!({"RoleName": role})).ignore_not_found().list("PolicyNames").await?;
    let reads = names.into_iter().map(|name| {
        let call = client.iam("GetRolePolicy", json!({"RoleName": role, "PolicyName": name}));
        call.ignore_not_found().read_if_any::<Reply>(".")
    });
    Ok(try_join_all(reads).await?.into_iter().flatten().collect())
}

fn handle(role: &str, policy: &str) -> Handle<Attributes> {
    Handle::new(format!("{role}:{policy}")).with(Attributes { role_name: role.to_owned() })
}

impl ResourceKind for InlinePolicy {
    type Cloud = Aws;
    type Attributes = Attributes;

    const KIND: &'static str = "policy";
    const UPDATABLE: &'static [&'static str] = &["document"];

    fn name(&self) -> String {
        format!("{}: {}", self.role, self.name)
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        vec![IamRole::key(&self.role)]
    }

    fn read(_: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        for role in &listing.roles {
            for reply in &role.policies {
                let document = PolicyDocument::parse(&reply.policy_document)?;
                let policy = Self { role: role.reply.tags.name(), name: reply.policy_name.clone(), document };
                found.add(policy, handle(&role.reply.role_name, &reply.policy_name))?;
            }
        }
        Ok(())
    }

    async fn create(&self, aws: &Aws, dependencies: &Dependencies<'_>) -> Result<Handle<Attributes>> {
        let role = dependencies.id::<IamRole>(&self.role)?;
        let request = json!({"RoleName": role, "PolicyName": self.name, "PolicyDocument": self.document.to_string()});
        aws.client.iam("PutRolePolicy", request).execute().await?;
        Ok(handle(role, &self.name))
    }

    async fn update(
        &self,
        _: &Existing<Self>,
        aws: &Aws,
        dependencies: &Dependencies<'_>,
    ) -> Result<Handle<Attributes>> {
        self.create(aws, dependencies).await
    }

    async fn delete(current: &Existing<Self>, aws: &Aws) -> Result<()> {
        let request = json!({"RoleName": current.attributes.role_name, "PolicyName": current.resource.name});
        aws.client.iam("DeleteRolePolicy", request).execute_delete().await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self { role, name, document } = self;
        let block = exporter
            .block("aws_iam_role_policy")
            .set("role", attribute("aws_iam_role", role, "name"))
            .set("name", name)
            .set("policy", json_text(&document.0));
        exporter.add(ROLES, block, import);
    }
}
