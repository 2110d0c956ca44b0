//! The termination handler's queue, and the rules that fill it.

use anyhow::{Context as _, anyhow};
use futures::future::try_join_all;
use keelyard_engine::Key;
use serde::Serialize;
use serde_json::{Value, json};

use super::Document;
use crate::client::Client;
use crate::resource::{Context, Found, Handle, Kind};
use crate::tags::Tags;
use crate::{Aws, Result};

pub const TARGET_ID: &str = "queue";

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Its handle's id is its URL, and the detail its ARN.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Queue {
    pub name: String,
    pub retention_seconds: u32,
    pub encrypted: bool,
    pub policy: Document,
    pub tags: Tags,
}

impl Queue {
    pub const NAME: &str = "interruptions";

    fn attributes(&self) -> Value {
        json!({
            "MessageRetentionPeriod": self.retention_seconds.to_string(),
            "SqsManagedSseEnabled": self.encrypted.to_string(),
            // Terraform's default, which is below AWS's. An import would otherwise show a change.
            "MaximumMessageSize": "262144",
            "Policy": self.policy.to_string(),
        })
    }
}

impl Kind for Queue {
    const KIND: &'static str = "queue";
    const CHANGEABLE: &'static [&'static str] = &["retentionSeconds", "encrypted", "policy", "tags"];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn needs(&self) -> Vec<Key> {
        Vec::new()
    }

    async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
        let request = json!({"QueueName": self.name, "Attributes": self.attributes(), "tags": self.tags});
        let made = cx.client.sqs("CreateQueue", request).once().awaiting(&["QueueDeletedRecently"]).json().await?;
        let url = made["QueueUrl"].as_str().context("SQS gave the queue no URL")?;
        let call = cx.client.sqs("GetQueueAttributes", json!({"QueueUrl": url, "AttributeNames": ["QueueArn"]}));
        let read = call.awaiting(&["QueueDoesNotExist"]).json().await?;
        Ok(Handle::new(url).with(text(&read["Attributes"]["QueueArn"])))
    }

    async fn update(&self, was: &Self, handle: &Handle, cx: &Context<'_>) -> Result<Handle> {
        let (client, url) = (cx.client, &handle.id);
        client.sqs("SetQueueAttributes", json!({"QueueUrl": url, "Attributes": self.attributes()})).done().await?;
        if let Some(keys) = self.tags.dropped_since(&was.tags) {
            client.sqs("UntagQueue", json!({"QueueUrl": url, "TagKeys": keys})).done().await?;
        }
        if let Some(new) = self.tags.added_since(&was.tags) {
            client.sqs("TagQueue", json!({"QueueUrl": url, "Tags": new})).done().await?;
        }
        Ok(handle.clone())
    }

    async fn delete(&self, handle: &Handle, client: &Client) -> Result<()> {
        client.sqs("DeleteQueue", json!({"QueueUrl": handle.id})).remove().await
    }
}

/// An EventBridge rule. Its handle's parts are the ids of its targets, of which all but one are the user's.
#[derive(Clone, Debug, Serialize)]
pub struct EventRule {
    pub name: String,
    pub pattern: Value,
    pub enabled: bool,
    pub queue: String,
    pub tags: Tags,
}

impl EventRule {
    async fn put(&self, cx: &Context<'_>) -> Result<Handle> {
        let state = if self.enabled { "ENABLED" } else { "DISABLED" };
        let request = json!({"Name": self.name, "EventPattern": self.pattern.to_string(), "State": state, "Tags": self.tags.list()});
        let made = cx.client.events("PutRule", request).json().await?;
        let target = json!({"Id": TARGET_ID, "Arn": cx.handle(&Queue::named(&self.queue))?.detail});
        let put = cx.client.events("PutTargets", json!({"Rule": self.name, "Targets": [target]})).json().await?;
        match &put["FailedEntries"][0] {
            Value::Null => Ok(Handle::new(text(&made["RuleArn"]))),
            failed => Err(anyhow!("AWS refused events:PutTargets: {}", text(&failed["ErrorMessage"])).into()),
        }
    }
}

impl Kind for EventRule {
    const KIND: &'static str = "event-rule";
    const CHANGEABLE: &'static [&'static str] = &["pattern", "enabled", "queue", "tags"];
    const OUTLIVES: &'static [&'static str] = &[Queue::KIND];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn needs(&self) -> Vec<Key> {
        vec![Queue::named(&self.queue)]
    }

    async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
        self.put(cx).await
    }

    async fn update(&self, was: &Self, handle: &Handle, cx: &Context<'_>) -> Result<Handle> {
        if let Some(keys) = self.tags.dropped_since(&was.tags) {
            cx.client.events("UntagResource", json!({"ResourceARN": handle.id, "TagKeys": keys})).done().await?;
        }
        if let Some(new) = self.tags.added_since(&was.tags) {
            cx.client.events("TagResource", json!({"ResourceARN": handle.id, "Tags": new.list()})).done().await?;
        }
        // This leaves the tags of a rule that exists as they are.
        self.put(cx).await
    }

    async fn delete(&self, handle: &Handle, client: &Client) -> Result<()> {
        if !handle.parts.is_empty() {
            client.events("RemoveTargets", json!({"Rule": self.name, "Ids": handle.parts})).remove().await?;
        }
        let call = client.events("DeleteRule", json!({"Name": self.name}));
        call.blocked_by(&["ValidationException: has targets"]).remove().await
    }
}

pub struct Listing {
    queue: Option<(Queue, Handle)>,
    /// Each with its queue's ARN in place of the name.
    rules: Vec<(EventRule, Handle)>,
}

pub async fn list(aws: &Aws) -> Result<Listing> {
    let (queue, rules) = tokio::try_join!(read_queue(aws), list_rules(aws))?;
    Ok(Listing { queue, rules })
}

async fn read_queue(aws: &Aws) -> Result<Option<(Queue, Handle)>> {
    let (client, name) = (&aws.client, aws.names().queue());
    let reply = client.sqs("GetQueueUrl", json!({"QueueName": name})).unless_gone().json().await?;
    let Some(url) = reply["QueueUrl"].as_str() else { return Ok(None) };
    let (attributes, tags) = tokio::try_join!(
        client.sqs("GetQueueAttributes", json!({"QueueUrl": url, "AttributeNames": ["All"]})).unless_gone().json(),
        client.sqs("ListQueueTags", json!({"QueueUrl": url})).unless_gone().json(),
    )?;
    let attribute = |name: &str| text(&attributes["Attributes"][name]);
    let tags = tags["Tags"].as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), text(value)));
    let queue = Queue {
        name,
        retention_seconds: attribute("MessageRetentionPeriod").parse().unwrap_or_default(),
        encrypted: attribute("SqsManagedSseEnabled").eq_ignore_ascii_case("true"),
        policy: Document::parse(attribute("Policy")),
        tags: Tags::from_pairs(tags),
    };
    Ok(queue.tags.mark(&aws.id).then(|| (queue, Handle::new(url).with(attribute("QueueArn")))))
}

async fn list_rules(aws: &Aws) -> Result<Vec<(EventRule, Handle)>> {
    let mut all = aws.client.events("ListRules", json!({"Limit": 100})).json_list("Rules").await?;
    all.retain(|item| aws.may_own(text(&item["Name"])));
    let mut rules = try_join_all(all.iter().map(|item| read_rule(&aws.client, item))).await?;
    rules.retain(|(rule, _)| rule.tags.mark(&aws.id));
    Ok(rules)
}

async fn read_rule(client: &Client, item: &Value) -> Result<(EventRule, Handle)> {
    let (targets, tags) = tokio::try_join!(
        client.events("ListTargetsByRule", json!({"Rule": item["Name"]})).unless_gone().json_list("Targets"),
        client.events("ListTagsForResource", json!({"ResourceARN": item["Arn"]})).unless_gone().json_list("Tags"),
    )?;
    let own = targets.iter().find(|target| target["Id"] == TARGET_ID);
    let rule = EventRule {
        name: text(&item["Name"]).to_owned(),
        pattern: serde_json::from_str(text(&item["EventPattern"])).unwrap_or_default(),
        enabled: item["State"] == "ENABLED",
        queue: own.map_or("", |target| text(&target["Arn"])).to_owned(),
        tags: Tags::from_pairs(tags.iter().map(|tag| (text(&tag["Key"]), text(&tag["Value"])))),
    };
    let parts = targets.iter().map(|target| text(&target["Id"]).to_owned()).collect();
    Ok((rule, Handle { parts, ..Handle::new(text(&item["Arn"])) }))
}

impl Listing {
    pub fn read(self, found: &mut Found) -> Result<()> {
        if let Some((queue, handle)) = self.queue {
            found.expect(&handle.detail, queue.tags.name());
            found.add(queue, handle)?;
        }
        for (rule, handle) in self.rules {
            found.add(EventRule { queue: found.name(&rule.queue), ..rule }, handle)?;
        }
        Ok(())
    }
}
