//! The EventBridge rules that fill the termination handler's queue.

use anyhow::{Context, anyhow};
use futures::future::try_join_all;
use keelyard_cloud::terraform::attribute;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ResourceKey};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Listing, Queue, name_if_any};
use crate::api::Client;
use crate::ownership::Tags;
use crate::terraform::{Exporter, INTERRUPTIONS, json_text};
use crate::{Aws, Result};

const TARGET_ID: &str = "queue";

#[derive(Clone, Debug, Serialize)]
pub struct EventRule {
    pub name: String,
    pub pattern: Value,
    pub enabled: bool,
    pub queue: String,
    pub tags: Tags,
}

#[derive(Clone)]
pub struct Attributes {
    /// The ids of the rule's targets, including any that the user has added.
    target_ids: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Reply {
    name: String,
    arn: String,
    state: String,
    /// A rule with a schedule has none.
    event_pattern: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TargetReply {
    id: String,
    arn: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct FailedTarget {
    error_message: String,
}

pub struct Listed {
    reply: Reply,
    targets: Vec<TargetReply>,
    tags: Tags,
}

pub async fn list(aws: &Aws) -> Result<Vec<Listed>> {
    let mut rules: Vec<Reply> = aws.client.events("ListRules", json!({"Limit": 100})).list("Rules").await?;
    rules.retain(|rule| rule.name.ends_with(&aws.id));
    let mut rules = try_join_all(rules.into_iter().map(|reply| describe(&aws.client, reply))).await?;
    rules.retain(|rule| aws.owns(&rule.tags));
    Ok(rules)
}

async fn describe(client: &Client, reply: Reply) -> Result<Listed> {
    let targets = client.events("ListTargetsByRule", json!({"Rule": reply.name})).ignore_not_found();
    let tags = client.events("ListTagsForResource", json!({"ResourceARN": reply.arn})).ignore_not_found();
    let (targets, tags) = tokio::try_join!(targets.list::<TargetReply>("Targets"), tags.read_if_any::<Tags>("Tags"))?;
    Ok(Listed { reply, targets, tags: tags.unwrap_or_default() })
}

impl EventRule {
    fn state(&self) -> &'static str {
        if self.enabled { "ENABLED" } else { "DISABLED" }
    }
}

impl ResourceKind for EventRule {
    type Cloud = Aws;
    type Attributes = Attributes;

    const KIND: &'static str = "event-rule";
    const UPDATABLE: &'static [&'static str] = &["pattern", "enabled", "queue", "tags"];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        vec![Queue::key(&self.queue)]
    }

    fn on_replaced(&self, _: &ResourceKey) -> ChangeEffect {
        ChangeEffect::Update
    }

    fn read(aws: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        for Listed { reply, targets, tags } in &listing.event_rules {
            let pattern = serde_json::from_str(reply.event_pattern.as_deref().unwrap_or("null"));
            let own_target = targets.iter().find(|target| target.id == TARGET_ID);
            let rule = Self {
                name: reply.name.clone(),
                pattern: pattern.with_context(|| format!("the pattern of {} is not JSON", reply.name))?,
                enabled: reply.state == "ENABLED",
                queue: name_if_any(found, own_target.map(|target| target.arn.as_str())),
                tags: aws.managed_tags(tags),
            };
            let target_ids = targets.iter().map(|target| target.id.clone()).collect();
            found.add(rule, Handle::new(&reply.arn).with(Attributes { target_ids }))?;
        }
        Ok(())
    }

    async fn create(&self, aws: &Aws, dependencies: &Dependencies<'_>) -> Result<Handle<Attributes>> {
        let request = json!({
            "Name": self.name,
            "EventPattern": self.pattern.to_string(),
            "State": self.state(),
            "Tags": self.tags.list(),
        });
        let arn: String = aws.client.events("PutRule", request).read("RuleArn").await?;
        let target = json!({"Id": TARGET_ID, "Arn": dependencies.get::<Queue>(&self.queue)?.attributes.arn});
        let call = aws.client.events("PutTargets", json!({"Rule": self.name, "Targets": [target]}));
        if let Some(failed) = call.first::<FailedTarget>("FailedEntries").await? {
            return Err(anyhow!("AWS refused events:PutTargets: {}", failed.error_message).into());
        }
        Ok(Handle::new(arn).with(Attributes { target_ids: vec![TARGET_ID.to_owned()] }))
    }

    async fn update(
        &self,
        current: &Existing<Self>,
        aws: &Aws,
        dependencies: &Dependencies<'_>,
    ) -> Result<Handle<Attributes>> {
        if let Some(keys) = self.tags.dropped_since(&current.resource.tags) {
            aws.client.events("UntagResource", json!({"ResourceARN": current.id, "TagKeys": keys})).execute().await?;
        }
        if let Some(new) = self.tags.added_since(&current.resource.tags) {
            aws.client.events("TagResource", json!({"ResourceARN": current.id, "Tags": new.list()})).execute().await?;
        }
        // PutRule does not change the tags of a rule that exists.
        self.create(aws, dependencies).await
    }

    async fn delete(current: &Existing<Self>, aws: &Aws) -> Result<()> {
        let name = &current.resource.name;
        let target_ids = &current.attributes.target_ids;
        if !target_ids.is_empty() {
            aws.client.events("RemoveTargets", json!({"Rule": name, "Ids": target_ids})).execute_delete().await?;
        }
        let call = aws.client.events("DeleteRule", json!({"Name": name}));
        call.blocked_by(&["ValidationException: has targets"]).execute_delete().await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self { name, pattern, enabled: _, queue, tags } = self;
        let rule = exporter
            .block("aws_cloudwatch_event_rule")
            .set("name", name)
            .set("state", self.state())
            .set("event_pattern", json_text(pattern))
            .set("tags", tags);
        let target = exporter
            .block("aws_cloudwatch_event_target")
            .set("rule", rule.attribute("name"))
            .set("target_id", TARGET_ID)
            .set("arn", attribute("aws_sqs_queue", queue, "arn"));
        exporter.add_as(INTERRUPTIONS, rule, import.map(|_| format!("default/{name}")));
        exporter.add_as(INTERRUPTIONS, target, import.map(|_| format!("default/{name}/{TARGET_ID}")));
    }
}
