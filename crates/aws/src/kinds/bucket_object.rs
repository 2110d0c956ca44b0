//! The OIDC discovery documents in the cluster's bucket.

use keelyard_cloud::terraform::attribute;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::ResourceKey;
use reqwest::Method;
use serde::Serialize;

use super::bucket::{JSON, Requests};
use super::{Bucket, Listing};
use crate::terraform::{Exporter, IRSA};
use crate::{Aws, Result};

pub const DISCOVERY: &str = ".well-known/openid-configuration";
pub const KEYS: &str = "openid/v1/jwks";

#[derive(Clone, Debug, Serialize)]
pub struct BucketObject {
    pub key: String,
    pub content: String,
}

#[derive(Clone)]
pub struct Attributes {
    bucket: String,
}

impl ResourceKind for BucketObject {
    type Cloud = Aws;
    type Attributes = Attributes;

    const KIND: &'static str = "bucket-object";
    const UPDATABLE: &'static [&'static str] = &["content"];

    fn name(&self) -> String {
        self.key.clone()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        vec![Bucket::key(Bucket::NAME)]
    }

    fn read(_: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        let Some(bucket) = &listing.bucket else { return Ok(()) };
        for (key, content) in &bucket.objects {
            let handle = Handle::new(*key).with(Attributes { bucket: bucket.name.clone() });
            found.add(Self { key: (*key).to_owned(), content: content.clone() }, handle)?;
        }
        Ok(())
    }

    async fn create(&self, aws: &Aws, dependencies: &Dependencies<'_>) -> Result<Handle<Attributes>> {
        let bucket = dependencies.id::<Bucket>(Bucket::NAME)?;
        let requests = Requests::to(&aws.client, bucket).await?;
        aws.client
            .s3("PutObject", requests.put(&format!("/{}", self.key), JSON, self.content.clone()))
            .execute()
            .await?;
        Ok(Handle::new(&self.key).with(Attributes { bucket: bucket.to_owned() }))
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
        let requests = Requests::to(&aws.client, &current.attributes.bucket).await?;
        aws.client.s3("DeleteObject", requests.bare(Method::DELETE, &format!("/{}", current.id))).execute_delete().await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self { key, content } = self;
        let content = exporter.module.file(format!("oidc/{}.json", key.rsplit('/').next().unwrap_or(key)), content);
        let block = exporter
            .block("aws_s3_object")
            .set("bucket", attribute("aws_s3_bucket", Bucket::NAME, "id"))
            .set("key", key)
            .set("content_type", JSON)
            .set("content", content)
            .ignore_changes("It lasts as long as the cluster, and an import cannot read it.", &["content"]);
        exporter.add_as(IRSA, block, import.map(|object| format!("{}/{key}", object.attributes.bucket)));
    }
}
