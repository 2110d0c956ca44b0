//! The OIDC provider through which IAM trusts the tokens of the cluster's service accounts.

use std::collections::BTreeSet;

use keelyard_cloud::terraform::address;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ResourceKey};
use keelyard_model::cloud::aws_partition;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::bucket_object::{DISCOVERY, KEYS};
use super::{Bucket, BucketObject, Listing};
use crate::ownership::Tags;
use crate::terraform::{Exporter, IRSA};
use crate::{Aws, Result};

#[derive(Clone, Debug, Serialize)]
pub struct OidcProvider {
    pub url: String,
    pub audiences: BTreeSet<String>,
    pub tags: Tags,
}

impl OidcProvider {
    pub const NAME: &str = "service-accounts";

    pub fn arn(region: &str, account: &str, url: &str) -> String {
        format!("arn:{}:iam::{account}:oidc-provider/{}", aws_partition(region), url.trim_start_matches("https://"))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    client_id_list: BTreeSet<String>,
    tags: Tags,
}

pub struct Listed {
    arn: String,
    url: String,
    reply: Reply,
}

pub async fn list(aws: &Aws) -> Result<Option<Listed>> {
    let region = &aws.settings.region;
    let url = aws.names().issuer(region);
    let arn = OidcProvider::arn(region, aws.client.account().await?, &url);
    let call = aws.client.iam("GetOpenIDConnectProvider", json!({"OpenIDConnectProviderArn": arn}));
    let reply = call.ignore_not_found().read_if_any::<Reply>(".").await?;
    Ok(reply.filter(|reply| aws.owns(&reply.tags)).map(|reply| Listed { arn, url, reply }))
}

impl ResourceKind for OidcProvider {
    type Cloud = Aws;
    type Attributes = ();

    const KIND: &'static str = "oidc-provider";
    const UPDATABLE: &'static [&'static str] = &["tags"];

    fn name(&self) -> String {
        self.tags.name()
    }

    /// IAM reads the discovery documents when it creates the provider.
    fn depends_on(&self) -> Vec<ResourceKey> {
        [DISCOVERY, KEYS].map(BucketObject::key).into()
    }

    fn on_replaced(&self, _: &ResourceKey) -> ChangeEffect {
        ChangeEffect::Nothing
    }

    fn read(aws: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        let Some(Listed { arn, url, reply }) = &listing.oidc_provider else { return Ok(()) };
        let tags = aws.managed_tags(&reply.tags);
        found.add(Self { url: url.clone(), audiences: reply.client_id_list.clone(), tags }, Handle::new(arn))
    }

    async fn create(&self, aws: &Aws, _: &Dependencies<'_>) -> Result<Handle> {
        let request = json!({"Url": self.url, "ClientIDList": self.audiences, "Tags": self.tags.list()});
        let call = aws.client.iam("CreateOpenIDConnectProvider", request).not_idempotent();
        let arn: String = call.retry_on(&["OpenIdIdpCommunicationError"]).read("OpenIDConnectProviderArn").await?;
        Ok(Handle::new(arn))
    }

    async fn update(&self, current: &Existing<Self>, aws: &Aws, _: &Dependencies<'_>) -> Result<Handle> {
        let actions = ["TagOpenIDConnectProvider", "UntagOpenIDConnectProvider"];
        let id = ("OpenIDConnectProviderArn", current.id.as_str());
        self.tags.sync_in_iam(&current.resource.tags, actions, id, &aws.client).await?;
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, aws: &Aws) -> Result<()> {
        aws.client
            .iam("DeleteOpenIDConnectProvider", json!({"OpenIDConnectProviderArn": current.id}))
            .execute_delete()
            .await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self { url, audiences, tags } = self;
        let documents = [DISCOVERY, KEYS].map(|key| address("aws_s3_object", key));
        let readable = Vec::from_iter(documents.into_iter().chain([address("aws_s3_bucket_policy", Bucket::NAME)]));
        let block = exporter
            .block("aws_iam_openid_connect_provider")
            .set("url", url)
            .set("client_id_list", audiences)
            .set("tags", tags)
            .set("depends_on", readable);
        exporter.add(IRSA, block, import);
    }
}
