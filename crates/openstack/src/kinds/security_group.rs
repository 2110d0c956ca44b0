//! A security group. Its rules are resources of their own.

use anyhow::Result;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::ProviderError;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::security_group_rule::{self, RuleReply};
use super::{Listing, neutron};
use crate::Openstack;
use crate::api::{CommonFields, Id};
use crate::ownership::{self, Labels};
use crate::terraform::{Exporter, file};

const COLLECTION: &str = "security-groups";

#[derive(Clone, Debug, Serialize)]
pub struct SecurityGroup {
    #[serde(skip)]
    pub logical_name: String,
    pub name: String,
    pub labels: Labels,
}

#[derive(Deserialize)]
pub struct SecurityGroupReply {
    #[serde(flatten)]
    pub common: CommonFields,
    pub security_group_rules: Vec<RuleReply>,
}

impl SecurityGroup {
    pub const TERRAFORM_TYPE: &str = "openstack_networking_secgroup_v2";
}

impl ResourceKind for SecurityGroup {
    type Cloud = Openstack;
    type Attributes = ();

    const KIND: &'static str = "security-group";
    const UPDATABLE: &'static [&'static str] = &["name", "labels"];

    fn name(&self) -> String {
        self.logical_name.clone()
    }

    fn read(cloud: &Openstack, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for SecurityGroupReply { common, .. } in &listing.security_groups {
            let Some(logical_name) = cloud.logical_name_of(common) else { continue };
            let group = Self { logical_name, name: common.name.clone(), labels: ownership::labels(common) };
            found.add(group, Handle::new(&common.id))?;
        }
        Ok(())
    }

    async fn create(&self, cloud: &Openstack, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        let fields = json!({"name": self.name});
        let reply: SecurityGroupReply =
            neutron::create(cloud, COLLECTION, &self.logical_name, &self.labels, fields).await?;
        // A cloud may give every new group rules of its own choice.
        for rule in &reply.security_group_rules {
            if !rule.is_open_egress() {
                neutron::delete(cloud, security_group_rule::COLLECTION, &rule.id).await?;
            }
        }
        Ok(Handle::new(reply.common.id))
    }

    async fn update(
        &self,
        current: &Existing<Self>,
        cloud: &Openstack,
        _: &Dependencies<'_>,
    ) -> Result<Handle, ProviderError> {
        neutron::update::<Id>(cloud, COLLECTION, &current.id, &self.labels, json!({"name": self.name})).await?;
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, cloud: &Openstack) -> Result<(), ProviderError> {
        neutron::delete(cloud, COLLECTION, &current.id).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { logical_name, name, labels } = self;
        let block = exporter
            .owned_block(Self::TERRAFORM_TYPE, logical_name, name, &[])
            .set("delete_default_rules", true)
            .set("tags", ownership::tags(labels))
            .ignore_changes("It counts only at first, and an import cannot read it.", &["delete_default_rules"]);
        exporter.add(file::FIREWALL, block, import);
    }
}
