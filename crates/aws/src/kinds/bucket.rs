//! What makes IAM trust the cluster's tokens: a public bucket with two documents, and an OIDC provider.

use std::collections::BTreeSet;

use keelyard_engine::Key;
use keelyard_model::cloud::{CLUSTER_TAG, aws_partition};
use quick_xml::escape::escape;
use reqwest::Method;
use serde::Serialize;
use serde_json::json;

use super::Document;
use crate::client::{Client, Rest, Xml};
use crate::resource::{Context, Found, Handle, Kind};
use crate::tags::Tags;
use crate::{Aws, Result};

pub const DISCOVERY: &str = ".well-known/openid-configuration";
pub const KEYS: &str = "openid/v1/jwks";
pub const JSON: &str = "application/json";
pub const BLOCKS: [&str; 4] = ["BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets"];

fn bare(method: Method, bucket: &str, rest: &str) -> Rest {
    Rest { method, bucket: bucket.to_owned(), rest: rest.to_owned(), content_type: JSON, body: String::new() }
}

fn put_json(bucket: &str, rest: &str, body: String) -> Rest {
    Rest { body, ..bare(Method::PUT, bucket, rest) }
}

fn put_xml(bucket: &str, rest: &str, root: &str, inside: &str) -> Rest {
    let body = format!(r#"<{root} xmlns="http://s3.amazonaws.com/doc/2006-03-01/">{inside}</{root}>"#);
    Rest { content_type: "application/xml", ..put_json(bucket, rest, body) }
}

/// It is made before it can be tagged, so the id in its name is what marks it at first.
#[derive(Clone, Debug, Serialize)]
pub struct Bucket {
    pub name: String,
    /// Those of [`BLOCKS`] that are on.
    pub blocks: BTreeSet<String>,
    pub policy: Document,
    pub tags: Tags,
}

impl Bucket {
    pub const NAME: &str = "discovery";
}

impl Kind for Bucket {
    const KIND: &'static str = "bucket";
    const CHANGEABLE: &'static [&'static str] = &["blocks", "policy", "tags"];

    fn name(&self) -> String {
        Self::NAME.to_owned()
    }

    fn needs(&self) -> Vec<Key> {
        Vec::new()
    }

    async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
        let request = match cx.client.region() {
            "us-east-1" => bare(Method::PUT, &self.name, ""),
            region => {
                let place = format!("<LocationConstraint>{}</LocationConstraint>", escape(region));
                put_xml(&self.name, "", "CreateBucketConfiguration", &place)
            }
        };
        cx.client.s3("CreateBucket", request).unless(&["BucketAlreadyOwnedByYou"]).done().await?;
        self.update(self, &Handle::new(&self.name), cx).await
    }

    async fn update(&self, _: &Self, handle: &Handle, cx: &Context<'_>) -> Result<Handle> {
        let tag = |(key, value): (&String, &String)| {
            format!("<Tag><Key>{}</Key><Value>{}</Value></Tag>", escape(key.as_str()), escape(value.as_str()))
        };
        let tags = format!("<TagSet>{}</TagSet>", String::from_iter(self.tags.0.iter().map(tag)));
        cx.client.s3("PutBucketTagging", put_xml(&self.name, "?tagging", "Tagging", &tags)).done().await?;
        let blocks = BLOCKS.map(|name| format!("<{name}>{}</{name}>", self.blocks.contains(name))).concat();
        let blocks = put_xml(&self.name, "?publicAccessBlock", "PublicAccessBlockConfiguration", &blocks);
        cx.client.s3("PutPublicAccessBlock", blocks).done().await?;
        let policy = cx.client.s3("PutBucketPolicy", put_json(&self.name, "?policy", self.policy.to_string()));
        policy.awaiting(&["AccessDenied: blockpublicpolicy"]).done().await?;
        Ok(handle.clone())
    }

    async fn delete(&self, _: &Handle, client: &Client) -> Result<()> {
        client.s3("DeleteBucket", bare(Method::DELETE, &self.name, "")).remove().await
    }
}

/// A JSON document in the bucket. Its handle's detail is the bucket's name.
#[derive(Clone, Debug, Serialize)]
pub struct Object {
    pub key: String,
    pub content: String,
}

impl Kind for Object {
    const KIND: &'static str = "bucket-object";
    const CHANGEABLE: &'static [&'static str] = &["content"];

    fn name(&self) -> String {
        self.key.clone()
    }

    fn needs(&self) -> Vec<Key> {
        vec![Bucket::named(Bucket::NAME)]
    }

    async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
        let bucket = cx.id::<Bucket>(Bucket::NAME)?;
        cx.client.s3("PutObject", put_json(bucket, &format!("/{}", self.key), self.content.clone())).done().await?;
        Ok(Handle::new(&self.key).with(bucket))
    }

    async fn update(&self, _: &Self, _: &Handle, cx: &Context<'_>) -> Result<Handle> {
        self.create(cx).await
    }

    async fn delete(&self, handle: &Handle, client: &Client) -> Result<()> {
        client.s3("DeleteObject", bare(Method::DELETE, &handle.detail, &format!("/{}", self.key))).remove().await
    }
}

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

impl Kind for OidcProvider {
    const KIND: &'static str = "oidc-provider";
    const CHANGEABLE: &'static [&'static str] = &["tags"];

    fn name(&self) -> String {
        self.tags.name()
    }

    /// IAM reads the documents when it makes the provider.
    fn needs(&self) -> Vec<Key> {
        [DISCOVERY, KEYS].map(Object::named).into()
    }

    async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
        let request = json!({"Url": self.url, "ClientIDList": self.audiences, "Tags": self.tags.list()});
        let call =
            cx.client.iam("CreateOpenIDConnectProvider", request).once().awaiting(&["OpenIdIdpCommunicationError"]);
        Ok(Handle::new(call.xml().await?.required("OpenIDConnectProviderArn")?))
    }

    async fn update(&self, was: &Self, handle: &Handle, cx: &Context<'_>) -> Result<Handle> {
        let actions = ["TagOpenIDConnectProvider", "UntagOpenIDConnectProvider"];
        self.tags.put_in_iam(&was.tags, actions, ("OpenIDConnectProviderArn", &handle.id), cx.client).await?;
        Ok(handle.clone())
    }

    async fn delete(&self, handle: &Handle, client: &Client) -> Result<()> {
        client.iam("DeleteOpenIDConnectProvider", json!({"OpenIDConnectProviderArn": handle.id})).remove().await
    }
}

pub struct Listing {
    bucket: Option<(Bucket, Vec<Object>)>,
    provider: Option<(OidcProvider, Handle)>,
}

pub async fn list(aws: &Aws) -> Result<Listing> {
    let (bucket, provider) = tokio::try_join!(read_bucket(aws), read_provider(aws))?;
    Ok(Listing { bucket, provider })
}

async fn read_bucket(aws: &Aws) -> Result<Option<(Bucket, Vec<Object>)>> {
    let (client, name) = (&aws.client, aws.names().discovery_bucket());
    let get = |rest: &str| bare(Method::GET, &name, rest);
    if client.s3("GetBucketLocation", get("?location")).unless_gone().text().await?.is_none() {
        return Ok(None);
    }
    let (tags, blocks, policy, discovery, keys) = tokio::try_join!(
        client.s3("GetBucketTagging", get("?tagging")).unless_gone().xml(),
        client.s3("GetPublicAccessBlock", get("?publicAccessBlock")).unless_gone().xml(),
        client.s3("GetBucketPolicy", get("?policy")).unless_gone().text(),
        client.s3("GetObject", get(&format!("/{DISCOVERY}"))).unless_gone().text(),
        client.s3("GetObject", get(&format!("/{KEYS}"))).unless_gone().text(),
    )?;
    let tags = Tags::of(tags.at("TagSet"));
    if tags.get(CLUSTER_TAG).is_some_and(|id| id != aws.id) {
        return Ok(None);
    }
    let blocks = BLOCKS.into_iter().filter(|name| blocks.flag(name)).map(str::to_owned).collect();
    let objects = [(DISCOVERY, discovery), (KEYS, keys)].into_iter();
    let objects = objects.filter_map(|(key, content)| Some(Object { key: key.to_owned(), content: content? }));
    Ok(Some((Bucket { name, blocks, policy: Document::parse(&policy.unwrap_or_default()), tags }, objects.collect())))
}

async fn read_provider(aws: &Aws) -> Result<Option<(OidcProvider, Handle)>> {
    let (region, url) = (&aws.settings.region, aws.names().issuer(&aws.settings.region));
    let arn = OidcProvider::arn(region, aws.client.account().await?, &url);
    let call = aws.client.iam("GetOpenIDConnectProvider", json!({"OpenIDConnectProviderArn": arn}));
    let item: Xml = call.unless_gone().xml().await?;
    let audiences = item.texts("ClientIDList").map(str::to_owned).collect();
    let provider = OidcProvider { url, audiences, tags: Tags::of(item.at("Tags")) };
    Ok(provider.tags.mark(&aws.id).then(|| (provider, Handle::new(arn))))
}

impl Listing {
    pub fn read(self, found: &mut Found) -> Result<()> {
        if let Some((bucket, objects)) = self.bucket {
            for object in objects {
                let handle = Handle::new(&object.key).with(&bucket.name);
                found.add(object, handle)?;
            }
            let handle = Handle::new(&bucket.name);
            found.add(bucket, handle)?;
        }
        self.provider.map_or(Ok(()), |(provider, handle)| found.add(provider, handle))
    }
}
