//! Auto Scaling groups and their lifecycle hooks.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::anyhow;
use futures::future::try_join_all;
use keelyard_engine::Key;
use keelyard_model::cloud::CLUSTER_TAG;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Subnet, Tagged, Template};
use crate::client::{Client, Pauses, Xml};
use crate::resource::{Context, Found, Handle, Kind};
use crate::tags::Tags;
use crate::{Aws, Result};

/// How long a group may fail to launch, as when one zone has no room, before that is an error.
const LAUNCHING: Duration = Duration::from_secs(120);
/// What Auto Scaling says of a template, profile, subnet or role of its own that it does not know yet.
const NOT_KNOWN_YET: &[&str] = &[
    "ValidationError: instance profile",
    "ValidationError: does not exist",
    "ValidationError: service-linked role",
    "AlreadyExists: pending delete",
];
const GONE: &[&str] = &["ValidationError: not found", "ValidationError: no lifecycle hook found"];

/// Its members get their tags from the template, and none from the group.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    pub name: String,
    pub template: String,
    pub template_version: String,
    pub subnets: BTreeSet<String>,
    pub min: u32,
    pub max: u32,
    pub desired: u32,
    pub suspended: BTreeSet<String>,
    pub tags: Tags,
}

impl Group {
    fn settings(&self, cx: &Context<'_>) -> Result<Value> {
        let template = cx.id::<Template>(&self.template)?;
        Ok(json!({
            "AutoScalingGroupName": self.name,
            "LaunchTemplate": {"LaunchTemplateId": template, "Version": self.template_version},
            "VPCZoneIdentifier": cx.ids::<Subnet>(&self.subnets)?.join(","),
            "MinSize": self.min,
            "MaxSize": self.max,
            "DesiredCapacity": self.desired,
        }))
    }

    fn tag_list(&self, tags: &Tags) -> Vec<Value> {
        let mut list = tags.list();
        for tag in &mut list {
            tag["ResourceId"] = json!(self.name);
            tag["ResourceType"] = json!("auto-scaling-group");
            tag["PropagateAtLaunch"] = json!(false);
        }
        list
    }

    async fn set_processes(&self, were: &BTreeSet<String>, client: &Client) -> Result<()> {
        let (more, fewer) = (&self.suspended - were, were - &self.suspended);
        let request = |processes| json!({"AutoScalingGroupName": self.name, "ScalingProcesses": processes});
        if !more.is_empty() {
            client.scaling("SuspendProcesses", request(&more)).awaiting(GONE).done().await?;
        }
        if !fewer.is_empty() {
            client.scaling("ResumeProcesses", request(&fewer)).done().await?;
        }
        Ok(())
    }

    /// A group meets quotas in the background, so the reason must be fetched.
    async fn launched(&self, client: &Client) -> Result<Handle> {
        let (started, mut pauses) = (Instant::now(), Pauses::default());
        loop {
            let request = json!({"AutoScalingGroupName": self.name, "MaxRecords": 1});
            let activities = client.scaling("DescribeScalingActivities", request).unless(GONE);
            let (group, activities) = tokio::try_join!(describe(client, &self.name), activities.xml())?;
            let latest = activities.at("Activities/member");
            let is_full =
                group.number("DesiredCapacity").is_some_and(|size: usize| group.list("Instances").len() >= size);
            let is_overdue = started.elapsed() > LAUNCHING;
            if !is_full && is_overdue && latest.text("StatusCode") == "Failed" {
                return Err(anyhow!("AWS cannot launch its instances: {}", latest.text("StatusMessage")).into());
            } else if is_full || is_overdue {
                return Ok(Handle::new(&self.name));
            }
            pauses.wait().await;
        }
    }
}

impl Kind for Group {
    const KIND: &'static str = "scaling-group";
    const CHANGEABLE: &'static [&'static str] =
        &["template", "templateVersion", "subnets", "min", "max", "desired", "suspended", "tags"];
    const OUTLIVES: &'static [&'static str] = &[Template::KIND, Subnet::KIND];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn needs(&self) -> Vec<Key> {
        self.subnets.iter().map(|name| Subnet::named(name)).chain([Template::named(&self.template)]).collect()
    }

    async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
        let mut request = self.settings(cx)?;
        request["Tags"] = json!(self.tag_list(&self.tags));
        cx.client.scaling("CreateAutoScalingGroup", request).once().awaiting(NOT_KNOWN_YET).done().await?;
        self.set_processes(&BTreeSet::new(), cx.client).await?;
        self.launched(cx.client).await
    }

    async fn update(&self, was: &Self, handle: &Handle, cx: &Context<'_>) -> Result<Handle> {
        let client = cx.client;
        self.set_processes(&was.suspended, client).await?;
        let mut request = self.settings(cx)?;
        if self.desired == was.desired {
            // The autoscaler may have chosen another size since the plan.
            request["DesiredCapacity"] = Value::Null;
        }
        let call = client.scaling("UpdateAutoScalingGroup", request).awaiting(NOT_KNOWN_YET);
        call.blocked_by(&["ScalingActivityInProgress"]).done().await?;
        if let Some(keys) = self.tags.dropped_since(&was.tags) {
            let dropped = Tags(was.tags.0.clone().into_iter().filter(|(key, _)| keys.contains(key)).collect());
            client.scaling("DeleteTags", json!({"Tags": self.tag_list(&dropped)})).done().await?;
        }
        if let Some(new) = self.tags.added_since(&was.tags) {
            client.scaling("CreateOrUpdateTags", json!({"Tags": self.tag_list(&new)})).done().await?;
        }
        if self.desired > was.desired { self.launched(client).await } else { Ok(handle.clone()) }
    }

    async fn delete(&self, _: &Handle, client: &Client) -> Result<()> {
        let request = json!({"AutoScalingGroupName": self.name, "ForceDelete": true});
        client.scaling("DeleteAutoScalingGroup", request).unless(GONE).remove().await?;
        let mut pauses = Pauses::default();
        while describe(client, &self.name).await?.exists() {
            pauses.wait().await;
        }
        Ok(())
    }
}

pub async fn describe(client: &Client, name: &str) -> Result<Xml> {
    let call = client.scaling("DescribeAutoScalingGroups", json!({"AutoScalingGroupNames": [name]}));
    Ok(call.list("AutoScalingGroups").await?.pop().unwrap_or_default())
}

/// Holds a member that is to end until the termination handler has drained it. Its handle's detail is its group's
/// name in AWS.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Hook {
    pub group: String,
    pub transition: String,
    pub timeout_seconds: u32,
    pub default_result: String,
}

impl Hook {
    /// Hooks of other names are the user's.
    pub const NAME: &str = "keelyard-drain";
}

impl Kind for Hook {
    const KIND: &'static str = "lifecycle-hook";
    const CHANGEABLE: &'static [&'static str] = &["transition", "timeoutSeconds", "defaultResult"];

    fn name(&self) -> String {
        self.group.clone()
    }

    fn needs(&self) -> Vec<Key> {
        vec![Group::named(&self.group)]
    }

    async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
        let group = cx.id::<Group>(&self.group)?;
        let request = json!({
            "AutoScalingGroupName": group,
            "LifecycleHookName": Self::NAME,
            "LifecycleTransition": self.transition,
            "HeartbeatTimeout": self.timeout_seconds,
            "DefaultResult": self.default_result,
        });
        cx.client.scaling("PutLifecycleHook", request).done().await?;
        Ok(Handle::new(Self::NAME).with(group))
    }

    async fn update(&self, _: &Self, _: &Handle, cx: &Context<'_>) -> Result<Handle> {
        self.create(cx).await
    }

    async fn delete(&self, handle: &Handle, client: &Client) -> Result<()> {
        let request = json!({"AutoScalingGroupName": handle.detail, "LifecycleHookName": Self::NAME});
        client.scaling("DeleteLifecycleHook", request).unless(GONE).remove().await
    }
}

/// The cluster's groups, but none that is being deleted.
pub async fn groups(aws: &Aws) -> Result<Vec<Tagged>> {
    let request = json!({"Filters": [{"Name": format!("tag:{CLUSTER_TAG}"), "Values": [aws.id]}], "MaxRecords": 100});
    let all = aws.client.scaling("DescribeAutoScalingGroups", request).list("AutoScalingGroups").await?;
    let all = all.into_iter().map(|item| Tagged { tags: Tags::of(item.at("Tags")), item });
    Ok(all.filter(|one| one.tags.mark(&aws.id) && one.item.text("Status").is_empty()).collect())
}

pub fn subnet_ids(group: &Xml) -> impl Iterator<Item = &str> {
    group.text("VPCZoneIdentifier").split(',').map(str::trim).filter(|id| !id.is_empty())
}

/// Each group, with its hooks.
pub struct Listing(Vec<(Tagged, Xml)>);

pub async fn list(aws: &Aws) -> Result<Listing> {
    let with_hooks = groups(aws).await?.into_iter().map(|group| async move {
        let name = group.item.text("AutoScalingGroupName");
        let request = json!({"AutoScalingGroupName": name, "LifecycleHookNames": [Hook::NAME]});
        let hooks = aws.client.scaling("DescribeLifecycleHooks", request).unless(GONE).xml().await?;
        Result::Ok((group, hooks))
    });
    Ok(Listing(try_join_all(with_hooks).await?))
}

impl Listing {
    pub fn read(self, found: &mut Found) -> Result<()> {
        for (Tagged { item, tags }, hooks) in self.0 {
            let (name, pool) = (item.text("AutoScalingGroupName"), tags.name());
            let size = |field| item.number(field).unwrap_or_default();
            let group = Group {
                name: name.to_owned(),
                template: found.name(item.text("LaunchTemplate/LaunchTemplateId")),
                template_version: item.string("LaunchTemplate/Version"),
                subnets: subnet_ids(&item).map(|id| found.name(id)).collect(),
                min: size("MinSize"),
                max: size("MaxSize"),
                desired: size("DesiredCapacity"),
                suspended: item.list("SuspendedProcesses").map(|one| one.string("ProcessName")).collect(),
                tags,
            };
            found.add(group, Handle::new(name))?;
            for hook in hooks.list("LifecycleHooks") {
                let hook = Hook {
                    group: pool.clone(),
                    transition: hook.string("LifecycleTransition"),
                    timeout_seconds: hook.number("HeartbeatTimeout").unwrap_or_default(),
                    default_result: hook.string("DefaultResult"),
                };
                found.add(hook, Handle::new(Hook::NAME).with(name))?;
            }
        }
        Ok(())
    }
}
