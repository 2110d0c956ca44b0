//! The lifecycle hook that holds a terminating member until the termination handler has drained it.

use keelyard_cloud::terraform::attribute;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::ResourceKey;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::scaling_group::GONE;
use super::{AutoScalingGroup, Listing};
use crate::api::Client;
use crate::terraform::{Exporter, INTERRUPTIONS};
use crate::{Aws, Result};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LifecycleHook {
    pub group: String,
    pub transition: String,
    pub timeout_seconds: u32,
    pub default_result: String,
}

impl LifecycleHook {
    /// Hooks of other names are the user's.
    pub const NAME: &str = "keelyard-drain";
}

#[derive(Clone)]
pub struct Attributes {
    /// The group's name in AWS.
    group_name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    lifecycle_transition: String,
    heartbeat_timeout: u32,
    default_result: String,
}

pub async fn describe(client: &Client, group: &str) -> Result<Option<Reply>> {
    let request = json!({"AutoScalingGroupName": group, "LifecycleHookNames": [LifecycleHook::NAME]});
    client.scaling("DescribeLifecycleHooks", request).ignore_errors(GONE).first("LifecycleHooks").await
}

fn handle(group: &str) -> Handle<Attributes> {
    Handle::new(format!("{group}/{}", LifecycleHook::NAME)).with(Attributes { group_name: group.to_owned() })
}

impl ResourceKind for LifecycleHook {
    type Cloud = Aws;
    type Attributes = Attributes;

    const KIND: &'static str = "lifecycle-hook";
    const UPDATABLE: &'static [&'static str] = &["transition", "timeoutSeconds", "defaultResult"];

    fn name(&self) -> String {
        self.group.clone()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        vec![AutoScalingGroup::key(&self.group)]
    }

    fn read(_: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        for group in &listing.groups {
            let Some(reply) = &group.hook else { continue };
            let hook = Self {
                group: group.reply.tags.name(),
                transition: reply.lifecycle_transition.clone(),
                timeout_seconds: reply.heartbeat_timeout,
                default_result: reply.default_result.clone(),
            };
            found.add(hook, handle(&group.reply.auto_scaling_group_name))?;
        }
        Ok(())
    }

    async fn create(&self, aws: &Aws, dependencies: &Dependencies<'_>) -> Result<Handle<Attributes>> {
        let group = dependencies.id::<AutoScalingGroup>(&self.group)?;
        let request = json!({
            "AutoScalingGroupName": group,
            "LifecycleHookName": Self::NAME,
            "LifecycleTransition": self.transition,
            "HeartbeatTimeout": self.timeout_seconds,
            "DefaultResult": self.default_result,
        });
        aws.client.scaling("PutLifecycleHook", request).execute().await?;
        Ok(handle(group))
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
        let request = json!({"AutoScalingGroupName": current.attributes.group_name, "LifecycleHookName": Self::NAME});
        aws.client.scaling("DeleteLifecycleHook", request).ignore_errors(GONE).execute_delete().await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self { group, transition, timeout_seconds, default_result } = self;
        let block = exporter
            .block("aws_autoscaling_lifecycle_hook")
            .set("name", Self::NAME)
            .set("autoscaling_group_name", attribute("aws_autoscaling_group", group, "name"))
            .set("lifecycle_transition", transition)
            .set("heartbeat_timeout", timeout_seconds)
            .set("default_result", default_result);
        exporter.add(INTERRUPTIONS, block, import);
    }
}
