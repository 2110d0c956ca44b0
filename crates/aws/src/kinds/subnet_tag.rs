//! The tag by which the cluster's controllers find a pre-existing subnet. Its key holds the cluster's id.

use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::ResourceKey;
use serde::Serialize;
use serde_json::json;

use super::{Listing, Subnet};
use crate::ownership::Tags;
use crate::terraform::{Exporter, NETWORK};
use crate::{Aws, Result};

const VALUE: &str = "shared";

#[derive(Clone, Debug, Serialize)]
pub struct SubnetTag {
    pub subnet: String,
    pub key: String,
}

impl ResourceKind for SubnetTag {
    type Cloud = Aws;
    type Attributes = ();

    const KIND: &'static str = "subnet-tag";
    const UPDATABLE: &'static [&'static str] = &[];

    fn name(&self) -> String {
        self.subnet.clone()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        vec![Subnet::key(&self.subnet)]
    }

    fn read(aws: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        let key = aws.names().controllers_tag();
        for reply in &listing.pre_existing_network.subnets {
            if !aws.owns(&reply.tag_set) && reply.tag_set.get(&key).is_some() {
                found.add(Self { subnet: reply.subnet_id.clone(), key: key.clone() }, Handle::new(&reply.subnet_id))?;
            }
        }
        Ok(())
    }

    async fn create(&self, aws: &Aws, _: &Dependencies<'_>) -> Result<Handle> {
        Tags::default().with(&self.key, VALUE).sync_in_ec2(&Tags::default(), &[&self.subnet], &aws.client).await?;
        Ok(Handle::new(&self.subnet))
    }

    async fn delete(current: &Existing<Self>, aws: &Aws) -> Result<()> {
        let request = json!({"ResourceId": [current.id], "Tag": [{"Key": current.resource.key}]});
        aws.client.ec2("DeleteTags", request).execute_delete().await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self { subnet, key } = self;
        let block = exporter.block("aws_ec2_tag").set("resource_id", subnet).set("key", key).set("value", VALUE);
        exporter.add_as(NETWORK, block, import.map(|_| format!("{subnet},{key}")));
    }
}
