//! Security groups. Each of their rules is a resource of its own.

use std::collections::BTreeSet;

use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::ResourceKey;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Listing, Vpc, security_group_rule};
use crate::api::filter;
use crate::ownership::Tags;
use crate::terraform::{Exporter, FIREWALL};
use crate::{Aws, Result};

/// The group whose rules belong to the cluster's controllers.
pub const CONTROLLERS: &str = "controllers";

#[derive(Clone, Debug, Serialize)]
pub struct SecurityGroup {
    pub name: String,
    /// It is not compared: AWS cannot change it, and it is not worth a replacement.
    #[serde(skip)]
    pub description: String,
    pub vpc: String,
    pub tags: Tags,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    pub group_id: String,
    group_name: String,
    group_description: String,
    vpc_id: String,
    pub tag_set: Tags,
}

pub struct Listed {
    own: Vec<Reply>,
    /// The ids of those of the spec's `securityGroups` that exist.
    pre_existing: BTreeSet<String>,
    pub rules: Vec<security_group_rule::Reply>,
}

pub async fn list(aws: &Aws) -> Result<Listed> {
    let (own, pre_existing) = tokio::try_join!(list_own(aws), list_pre_existing(aws))?;
    let managed = own.iter().filter(|group| group.tag_set.name() != CONTROLLERS);
    let ids = Vec::from_iter(managed.map(|group| group.group_id.clone()));
    let rules = security_group_rule::list_of(&aws.client, &ids).await?;
    Ok(Listed { own, pre_existing, rules })
}

pub async fn list_own(aws: &Aws) -> Result<Vec<Reply>> {
    let call = aws.client.ec2("DescribeSecurityGroups", aws.own_resources_filter(Some(1000)));
    let mut groups: Vec<Reply> = call.list("securityGroupInfo").await?;
    groups.retain(|group| aws.owns(&group.tag_set));
    Ok(groups)
}

/// The ids of those of the spec's `securityGroups` that are in its VPC.
pub async fn list_pre_existing(aws: &Aws) -> Result<BTreeSet<String>> {
    let wanted = &aws.settings.security_groups;
    let ids = BTreeSet::from_iter(wanted.control_plane.iter().chain(&wanted.workers));
    if ids.is_empty() {
        return Ok(BTreeSet::new());
    }
    let call = aws.client.ec2("DescribeSecurityGroups", json!({"Filter": [filter("group-id", ids)]}));
    let mut groups: Vec<Reply> = call.list("securityGroupInfo").await?;
    groups.retain(|group| aws.settings.vpc_id.as_ref() == Some(&group.vpc_id));
    Ok(groups.into_iter().map(|group| group.group_id).collect())
}

impl ResourceKind for SecurityGroup {
    type Cloud = Aws;
    type Attributes = ();

    const KIND: &'static str = "security-group";
    const UPDATABLE: &'static [&'static str] = &["tags"];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        vec![Vpc::key(&self.vpc)]
    }

    fn read(aws: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        for reply in &listing.security_groups.own {
            let group = Self {
                name: reply.group_name.clone(),
                description: reply.group_description.clone(),
                vpc: found.name_or_id(&reply.vpc_id),
                tags: aws.managed_tags(&reply.tag_set),
            };
            found.add(group, Handle::new(&reply.group_id))?;
        }
        for id in &listing.security_groups.pre_existing {
            found.add_pre_existing::<Self>(id, id);
        }
        Ok(())
    }

    async fn create(&self, aws: &Aws, dependencies: &Dependencies<'_>) -> Result<Handle> {
        let request = json!({
            "GroupName": self.name,
            "GroupDescription": self.description,
            "VpcId": dependencies.id::<Vpc>(&self.vpc)?,
            "TagSpecification": [self.tags.tag_specification("security-group")],
        });
        let id: String = aws.client.ec2("CreateSecurityGroup", request).not_idempotent().read("groupId").await?;
        Ok(Handle::new(id))
    }

    async fn update(&self, current: &Existing<Self>, aws: &Aws, _: &Dependencies<'_>) -> Result<Handle> {
        self.tags.sync_in_ec2(&current.resource.tags, &[&current.id], &aws.client).await?;
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, aws: &Aws) -> Result<()> {
        aws.client.ec2("DeleteSecurityGroup", json!({"GroupId": current.id})).execute_delete().await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self { name, description, vpc, tags } = self;
        let block = exporter
            .block("aws_security_group")
            .set("name", name)
            .set("description", description)
            .set("vpc_id", exporter.vpc_id(vpc))
            .set("tags", tags);
        exporter.add(FIREWALL, block, import);
    }
}
