//! A managed policy on a role. One that the spec has never named for that role is somebody else's, and stays.

use keelyard_cloud::terraform::attribute;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::ResourceKey;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{IamRole, Listing};
use crate::api::Client;
use crate::policy_document::PolicyDocument;
use crate::terraform::{Exporter, ROLES};
use crate::{Aws, Result};

#[derive(Clone, Debug, Serialize)]
pub struct PolicyAttachment {
    pub role: String,
    pub arn: String,
}

#[derive(Clone)]
pub struct Attributes {
    /// The role's name in IAM.
    role_name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    policy_arn: String,
}

/// The ARNs of all of a role's managed policies.
pub async fn list_of(client: &Client, role: &str) -> Result<Vec<String>> {
    let call = client.iam("ListAttachedRolePolicies", json!({"RoleName": role})).ignore_not_found();
    Ok(call.list::<Reply>("AttachedPolicies").await?.into_iter().map(|reply| reply.policy_arn).collect())
}

pub async fn detach(client: &Client, role: &str, arn: &str) -> Result<()> {
    client.iam("DetachRolePolicy", json!({"RoleName": role, "PolicyArn": arn})).execute_delete().await
}

fn handle(role: &str, arn: &str) -> Handle<Attributes> {
    Handle::new(format!("{role}/{arn}")).with(Attributes { role_name: role.to_owned() })
}

impl ResourceKind for PolicyAttachment {
    type Cloud = Aws;
    type Attributes = Attributes;

    const KIND: &'static str = "policy-attachment";
    const UPDATABLE: &'static [&'static str] = &[];

    fn name(&self) -> String {
        format!("{}: {}", self.role, self.arn)
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        vec![IamRole::key(&self.role)]
    }

    fn read(aws: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        let managed = aws.managed().attachments.clone();
        for listed in listing.roles.iter().filter(|role| !role.attached.is_empty()) {
            let role = listed.reply.tags.name();
            let trust = PolicyDocument::parse(&listed.reply.assume_role_policy_document)?;
            for attachment in managed.iter().filter(|attachment| listed.attached.contains(&attachment.arn)) {
                if attachment.holder == role || trust.trusts(&attachment.holder) {
                    let handle = handle(&listed.reply.role_name, &attachment.arn);
                    found.add(Self { role: role.clone(), arn: attachment.arn.clone() }, handle)?;
                }
            }
        }
        Ok(())
    }

    async fn create(&self, aws: &Aws, dependencies: &Dependencies<'_>) -> Result<Handle<Attributes>> {
        let role = dependencies.id::<IamRole>(&self.role)?;
        aws.client.iam("AttachRolePolicy", json!({"RoleName": role, "PolicyArn": self.arn})).execute().await?;
        Ok(handle(role, &self.arn))
    }

    async fn delete(current: &Existing<Self>, aws: &Aws) -> Result<()> {
        detach(&aws.client, &current.attributes.role_name, &current.resource.arn).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self { role, arn } = self;
        let block = exporter
            .block("aws_iam_role_policy_attachment")
            .set("role", attribute("aws_iam_role", role, "name"))
            .set("policy_arn", arn);
        exporter.add(ROLES, block, import);
    }
}
