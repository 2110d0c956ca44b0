//! The Elastic IP address of a NAT gateway.

use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Listing;
use crate::ownership::Tags;
use crate::terraform::{Exporter, NETWORK};
use crate::{Aws, Result};

#[derive(Clone, Debug, Serialize)]
pub struct ElasticIp {
    pub tags: Tags,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    allocation_id: String,
    tag_set: Tags,
}

pub async fn list(aws: &Aws) -> Result<Vec<Reply>> {
    aws.client.ec2("DescribeAddresses", aws.own_resources_filter(None)).list("addressesSet").await
}

impl ResourceKind for ElasticIp {
    type Cloud = Aws;
    type Attributes = ();

    const KIND: &'static str = "address";
    const UPDATABLE: &'static [&'static str] = &["tags"];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn read(aws: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        for reply in listing.addresses.iter().filter(|reply| aws.owns(&reply.tag_set)) {
            found.add(Self { tags: aws.managed_tags(&reply.tag_set) }, Handle::new(&reply.allocation_id))?;
        }
        Ok(())
    }

    async fn create(&self, aws: &Aws, _: &Dependencies<'_>) -> Result<Handle> {
        let request = json!({"Domain": "vpc", "TagSpecification": [self.tags.tag_specification("elastic-ip")]});
        let id: String = aws.client.ec2("AllocateAddress", request).not_idempotent().read("allocationId").await?;
        Ok(Handle::new(id))
    }

    async fn update(&self, current: &Existing<Self>, aws: &Aws, _: &Dependencies<'_>) -> Result<Handle> {
        self.tags.sync_in_ec2(&current.resource.tags, &[&current.id], &aws.client).await?;
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, aws: &Aws) -> Result<()> {
        // EC2 returns this error while a NAT gateway that is being deleted still holds the address.
        let held = ["AuthFailure: permission to access the specified resource"];
        aws.client.ec2("ReleaseAddress", json!({"AllocationId": current.id})).blocked_by(&held).execute_delete().await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self { tags } = self;
        let block = exporter.block("aws_eip").set("domain", "vpc").set("tags", tags);
        exporter.add(NETWORK, block, import);
    }
}
