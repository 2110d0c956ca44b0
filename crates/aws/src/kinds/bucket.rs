//! The public bucket from which IAM reads the cluster's OIDC discovery documents.
//!
//! The bucket is created before it can be tagged, so at first only the id in its name shows its owner. Bucket names are
//! global and that id is public, so every request also names the account that must own the bucket.

use std::collections::{BTreeMap, BTreeSet};

use keelyard_cloud::terraform::address;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_model::cloud::CLUSTER_TAG;
use quick_xml::escape::escape;
use reqwest::Method;
use serde::Serialize;

use super::Listing;
use super::bucket_object::{DISCOVERY, KEYS};
use crate::api::{Client, RestRequest};
use crate::ownership::Tags;
use crate::policy_document::PolicyDocument;
use crate::terraform::{Exporter, IRSA, json_text};
use crate::{Aws, Result, text};

pub const JSON: &str = "application/json";

/// The switches of Block Public Access, each with its name in Terraform.
const BLOCKS: [(&str, &str); 4] = [
    ("BlockPublicAcls", "block_public_acls"),
    ("IgnorePublicAcls", "ignore_public_acls"),
    ("BlockPublicPolicy", "block_public_policy"),
    ("RestrictPublicBuckets", "restrict_public_buckets"),
];

/// The errors for a bucket of another account, or in another region.
const FOREIGN: &[&str] = &[
    "AccessDenied",
    "AllAccessDisabled",
    "PermanentRedirect",
    "TemporaryRedirect",
    "AuthorizationHeaderMalformed",
    "IllegalLocationConstraint",
];

#[derive(Clone, Debug, Serialize)]
pub struct Bucket {
    pub name: String,
    /// The switches of Block Public Access that are on.
    pub blocks: BTreeSet<String>,
    pub policy: PolicyDocument,
    pub tags: Tags,
}

#[derive(Clone)]
pub struct Attributes {
    /// The tags that others have set. S3 replaces all of a bucket's tags at once.
    foreign_tags: Tags,
}

pub struct Listed {
    pub name: String,
    tags: Tags,
    blocks: BTreeMap<String, bool>,
    policy: Option<String>,
    /// Each document that exists, by its key.
    pub objects: BTreeMap<&'static str, String>,
}

/// Builds the requests to one bucket of the caller's account.
pub struct Requests<'a> {
    bucket: &'a str,
    owner: &'a str,
}

impl<'a> Requests<'a> {
    pub async fn to(client: &'a Client, bucket: &'a str) -> Result<Self> {
        Ok(Self { bucket, owner: client.account().await? })
    }

    pub fn bare(&self, method: Method, path_and_query: &str) -> RestRequest {
        let headers = vec![("x-amz-expected-bucket-owner", self.owner.to_owned())];
        RestRequest {
            method,
            bucket: Some(self.bucket.to_owned()),
            path_and_query: path_and_query.to_owned(),
            headers,
            body: String::new(),
        }
    }

    fn get(&self, path_and_query: &str) -> RestRequest {
        self.bare(Method::GET, path_and_query)
    }

    pub fn put(&self, path_and_query: &str, content_type: &str, body: String) -> RestRequest {
        let mut request = self.bare(Method::PUT, path_and_query);
        request.headers.extend([
            ("content-type", content_type.to_owned()),
            ("x-amz-sdk-checksum-algorithm", "SHA256".to_owned()),
            ("x-amz-checksum-sha256", text::base64(text::sha256(&body))),
        ]);
        RestRequest { body, ..request }
    }

    fn put_xml(&self, path_and_query: &str, root: &str, inside: &str) -> RestRequest {
        let body = format!(r#"<{root} xmlns="http://s3.amazonaws.com/doc/2006-03-01/">{inside}</{root}>"#);
        self.put(path_and_query, "application/xml", body)
    }
}

/// Whether a bucket has the cluster's name, and S3 does not let these credentials read it as their own.
pub async fn is_foreign(aws: &Aws) -> Result<bool> {
    let name = aws.names().discovery_bucket();
    let request = Requests::to(&aws.client, &name).await?.get("?location");
    match aws.client.s3("GetBucketLocation", request).ignore_not_found().blocked_by(FOREIGN).execute().await {
        Err(keelyard_engine::ProviderError::NotYet { .. }) => Ok(true),
        other => other.map(|()| false),
    }
}

pub async fn list(aws: &Aws) -> Result<Option<Listed>> {
    let client = &aws.client;
    let name = aws.names().discovery_bucket();
    let requests = Requests::to(client, &name).await?;
    let get = |action, path_and_query: &str| client.s3(action, requests.get(path_and_query)).ignore_not_found();
    if get("GetBucketLocation", "?location").ignore_errors(FOREIGN).text().await?.is_none() {
        return Ok(None);
    }
    let (tags, blocks, policy, discovery, keys) = tokio::try_join!(
        get("GetBucketTagging", "?tagging").read_if_any::<Tags>("TagSet"),
        get("GetPublicAccessBlock", "?publicAccessBlock").read_if_any::<BTreeMap<String, bool>>("."),
        get("GetBucketPolicy", "?policy").text(),
        get("GetObject", &format!("/{DISCOVERY}")).text(),
        get("GetObject", &format!("/{KEYS}")).text(),
    )?;
    let tags = tags.unwrap_or_default();
    if tags.get(CLUSTER_TAG).is_some_and(|id| id != aws.id) {
        return Ok(None);
    }
    let objects = [(DISCOVERY, discovery), (KEYS, keys)].into_iter();
    let objects = objects.filter_map(|(key, content)| Some((key, content?))).collect();
    Ok(Some(Listed { name: name.clone(), tags, blocks: blocks.unwrap_or_default(), policy, objects }))
}

impl Bucket {
    pub const NAME: &str = "discovery";

    async fn configure(&self, client: &Client, foreign_tags: Tags) -> Result<Handle<Attributes>> {
        let requests = Requests::to(client, &self.name).await?;
        let mut tags = String::new();
        for (key, value) in foreign_tags.0.iter().chain(&self.tags.0) {
            tags += &format!("<Tag><Key>{}</Key><Value>{}</Value></Tag>", escape(key.as_str()), escape(value.as_str()));
        }
        let tags = requests.put_xml("?tagging", "Tagging", &format!("<TagSet>{tags}</TagSet>"));
        client.s3("PutBucketTagging", tags).execute().await?;

        let blocks = BLOCKS.map(|(name, _)| format!("<{name}>{}</{name}>", self.blocks.contains(name))).concat();
        let blocks = requests.put_xml("?publicAccessBlock", "PublicAccessBlockConfiguration", &blocks);
        client.s3("PutPublicAccessBlock", blocks).execute().await?;

        let policy = client.s3("PutBucketPolicy", requests.put("?policy", JSON, self.policy.to_string()));
        policy.retry_on(&["AccessDenied: blockpublicpolicy"]).execute().await?;
        Ok(Handle::new(&self.name).with(Attributes { foreign_tags }))
    }
}

impl ResourceKind for Bucket {
    type Cloud = Aws;
    type Attributes = Attributes;

    const KIND: &'static str = "bucket";
    const UPDATABLE: &'static [&'static str] = &["blocks", "policy", "tags"];

    fn name(&self) -> String {
        Self::NAME.to_owned()
    }

    fn read(aws: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        let Some(listed) = &listing.bucket else { return Ok(()) };
        let switches = BLOCKS.into_iter().map(|(name, _)| name);
        let bucket = Self {
            name: listed.name.clone(),
            blocks: switches.filter(|name| listed.blocks.get(*name) == Some(&true)).map(str::to_owned).collect(),
            policy: PolicyDocument::parse_if_any(listed.policy.as_deref())?,
            tags: aws.managed_tags(&listed.tags),
        };
        let foreign_tags = listed.tags.filtered(|key| bucket.tags.get(key).is_none());
        found.add(bucket, Handle::new(&listed.name).with(Attributes { foreign_tags }))
    }

    async fn create(&self, aws: &Aws, _: &Dependencies<'_>) -> Result<Handle<Attributes>> {
        let client = &aws.client;
        let requests = Requests::to(client, &self.name).await?;
        let mut request = match client.region() {
            "us-east-1" => requests.bare(Method::PUT, ""),
            region => {
                let location = format!("<LocationConstraint>{}</LocationConstraint>", escape(region));
                requests.put_xml("", "CreateBucketConfiguration", &location)
            }
        };
        // The bucket has no owner yet.
        request.headers.retain(|(name, _)| *name != "x-amz-expected-bucket-owner");
        client.s3("CreateBucket", request).ignore_errors(&["BucketAlreadyOwnedByYou"]).execute().await?;
        self.configure(client, Tags::default()).await
    }

    async fn update(&self, current: &Existing<Self>, aws: &Aws, _: &Dependencies<'_>) -> Result<Handle<Attributes>> {
        self.configure(&aws.client, current.attributes.foreign_tags.clone()).await
    }

    async fn delete(current: &Existing<Self>, aws: &Aws) -> Result<()> {
        let request = Requests::to(&aws.client, &current.id).await?.bare(Method::DELETE, "");
        aws.client.s3("DeleteBucket", request).execute_delete().await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        const ACCESS: &str = "aws_s3_bucket_public_access_block";
        let Self { name, blocks, policy, tags } = self;
        let bucket = exporter.block("aws_s3_bucket").set("bucket", name).set("tags", tags);
        let mut access = exporter.block(ACCESS).set("bucket", bucket.attribute("id"));
        for (switch, field) in BLOCKS {
            access = access.set(field, blocks.contains(switch));
        }
        let policy = exporter
            .block("aws_s3_bucket_policy")
            .set("bucket", bucket.attribute("id"))
            .set("policy", json_text(&policy.0))
            .set("depends_on", [address(ACCESS, Self::NAME)]);
        for block in [bucket, access, policy] {
            exporter.add(IRSA, block, import);
        }
    }
}
