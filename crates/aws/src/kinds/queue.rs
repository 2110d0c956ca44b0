//! The termination handler's queue. Its id is its URL.

use std::collections::BTreeMap;

use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind, reply};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Listing;
use crate::ownership::Tags;
use crate::policy_document::PolicyDocument;
use crate::terraform::{Exporter, INTERRUPTIONS, json_text};
use crate::{Aws, Result};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Queue {
    pub name: String,
    pub retention_seconds: u32,
    pub encrypted: bool,
    pub policy: PolicyDocument,
    pub tags: Tags,
}

#[derive(Clone)]
pub struct Attributes {
    pub arn: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Reply {
    queue_arn: String,
    #[serde(deserialize_with = "reply::number")]
    message_retention_period: u32,
    sqs_managed_sse_enabled: Option<String>,
    policy: Option<String>,
}

pub struct Listed {
    url: String,
    reply: Reply,
    tags: Tags,
}

pub async fn list(aws: &Aws) -> Result<Option<Listed>> {
    let client = &aws.client;
    let call = client.sqs("GetQueueUrl", json!({"QueueName": aws.names().queue()})).ignore_not_found();
    let Some(url) = call.read_if_any::<String>("QueueUrl").await? else { return Ok(None) };
    let attributes = client.sqs("GetQueueAttributes", json!({"QueueUrl": url, "AttributeNames": ["All"]}));
    let tags = client.sqs("ListQueueTags", json!({"QueueUrl": url}));
    let (reply, tags) = tokio::try_join!(
        attributes.ignore_not_found().read_if_any::<Reply>("Attributes"),
        tags.ignore_not_found().read_if_any::<Option<BTreeMap<String, String>>>("Tags"),
    )?;
    let tags = Tags(tags.flatten().unwrap_or_default());
    if !aws.owns(&tags) {
        return Ok(None);
    }
    Ok(reply.map(|reply| Listed { url, reply, tags }))
}

impl Queue {
    pub const NAME: &str = "interruptions";

    fn settings(&self) -> Value {
        json!({
            "MessageRetentionPeriod": self.retention_seconds.to_string(),
            "SqsManagedSseEnabled": self.encrypted.to_string(),
            // This is Terraform's default, which is below AWS's. An import would otherwise show a change.
            "MaximumMessageSize": "262144",
            "Policy": self.policy.to_string(),
        })
    }
}

impl ResourceKind for Queue {
    type Cloud = Aws;
    type Attributes = Attributes;

    const KIND: &'static str = "queue";
    const UPDATABLE: &'static [&'static str] = &["retentionSeconds", "encrypted", "policy", "tags"];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn read(aws: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        let Some(Listed { url, reply, tags }) = &listing.queue else { return Ok(()) };
        let queue = Self {
            name: aws.names().queue(),
            retention_seconds: reply.message_retention_period,
            encrypted: reply.sqs_managed_sse_enabled.as_ref().is_some_and(|flag| flag.eq_ignore_ascii_case("true")),
            policy: PolicyDocument::parse_if_any(reply.policy.as_deref())?,
            tags: aws.managed_tags(tags),
        };
        // Event rules refer to the queue by its ARN.
        found.reserve_name(&reply.queue_arn, &queue.name());
        found.add(queue, Handle::new(url).with(Attributes { arn: reply.queue_arn.clone() }))
    }

    async fn create(&self, aws: &Aws, _: &Dependencies<'_>) -> Result<Handle<Attributes>> {
        let request = json!({"QueueName": self.name, "Attributes": self.settings(), "tags": self.tags});
        let call = aws.client.sqs("CreateQueue", request).not_idempotent().retry_on(&["QueueDeletedRecently"]);
        let url: String = call.read("QueueUrl").await?;
        let call = aws.client.sqs("GetQueueAttributes", json!({"QueueUrl": url, "AttributeNames": ["QueueArn"]}));
        let arn: String = call.retry_on(&["QueueDoesNotExist"]).read("Attributes/QueueArn").await?;
        Ok(Handle::new(url).with(Attributes { arn }))
    }

    async fn update(&self, current: &Existing<Self>, aws: &Aws, _: &Dependencies<'_>) -> Result<Handle<Attributes>> {
        let client = &aws.client;
        let url = &current.id;
        client.sqs("SetQueueAttributes", json!({"QueueUrl": url, "Attributes": self.settings()})).execute().await?;
        if let Some(keys) = self.tags.dropped_since(&current.resource.tags) {
            client.sqs("UntagQueue", json!({"QueueUrl": url, "TagKeys": keys})).execute().await?;
        }
        if let Some(new) = self.tags.added_since(&current.resource.tags) {
            client.sqs("TagQueue", json!({"QueueUrl": url, "Tags": new})).execute().await?;
        }
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, aws: &Aws) -> Result<()> {
        aws.client.sqs("DeleteQueue", json!({"QueueUrl": current.id})).execute_delete().await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self { name, retention_seconds, encrypted, policy, tags } = self;
        let block = exporter
            .block("aws_sqs_queue")
            .set("name", name)
            .set("message_retention_seconds", retention_seconds)
            .set("sqs_managed_sse_enabled", encrypted)
            .set("policy", json_text(&policy.0))
            .set("tags", tags);
        exporter.add(INTERRUPTIONS, block, import);
    }
}
