//! Auto Scaling groups. Their members get their tags from the template, and none from the group.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::anyhow;
use futures::future::try_join_all;
use keelyard_cloud::terraform::{Block, attribute};
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ResourceKey};
use keelyard_model::cloud::CLUSTER_TAG;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{LaunchTemplate, Listing, Subnet, lifecycle_hook, name_if_any};
use crate::api::{Client, backoff};
use crate::ownership::Tags;
use crate::terraform::{Exporter, WORKERS};
use crate::{Aws, Result};

/// How long a group may fail to launch, as when one zone has no room, before that is an error.
const LAUNCH_TIMEOUT: Duration = Duration::from_secs(120);
/// The errors for a template, profile, subnet or service-linked role that Auto Scaling cannot see yet.
const NOT_KNOWN_YET: &[&str] = &[
    "ValidationError: instance profile",
    "ValidationError: does not exist",
    "ValidationError: service-linked role",
    "AlreadyExists: pending delete",
];
pub const GONE: &[&str] = &["ValidationError: not found", "ValidationError: no lifecycle hook found"];

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AutoScalingGroup {
    pub name: String,
    pub template: String,
    pub template_version: String,
    pub mixed_instances: Option<MixedInstances>,
    /// Whether AWS replaces a spot instance that is at risk before it is interrupted. `None` leaves it as it is.
    pub capacity_rebalance: Option<bool>,
    pub subnets: BTreeSet<String>,
    pub min: u32,
    pub max: u32,
    pub desired: u32,
    pub suspended: BTreeSet<String>,
    pub tags: Tags,
    /// What a new member takes of the account's quotas. The launch template sets it, so it is not compared here.
    #[serde(skip)]
    pub member_type: Option<MemberType>,
}

#[derive(Clone, Debug)]
pub struct MemberType {
    pub machine_type: String,
    pub spot: bool,
}

/// The machine types that a group chooses from, in place of its template's one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MixedInstances {
    pub machine_types: Vec<String>,
    pub on_demand_base: u32,
    pub on_demand_percentage: u32,
    pub spot_strategy: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    pub auto_scaling_group_name: String,
    /// Only a group that is being deleted has one.
    status: Option<String>,
    launch_template: Option<TemplateReference>,
    mixed_instances_policy: Option<MixedPolicy>,
    capacity_rebalance: bool,
    vpc_zone_identifier: Option<String>,
    pub min_size: u32,
    max_size: u32,
    pub desired_capacity: u32,
    suspended_processes: Vec<Process>,
    pub instances: Vec<GroupInstance>,
    pub tags: Tags,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TemplateReference {
    launch_template_id: String,
    version: Option<String>,
}

#[derive(Deserialize)]
struct MixedPolicy {
    #[serde(rename = "LaunchTemplate/LaunchTemplateSpecification")]
    template: TemplateReference,
    #[serde(rename = "LaunchTemplate/Overrides")]
    overrides: Vec<Override>,
    #[serde(rename = "InstancesDistribution/OnDemandBaseCapacity")]
    on_demand_base: Option<u32>,
    #[serde(rename = "InstancesDistribution/OnDemandPercentageAboveBaseCapacity")]
    on_demand_percentage: Option<u32>,
    #[serde(rename = "InstancesDistribution/SpotAllocationStrategy")]
    spot_strategy: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Override {
    instance_type: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Process {
    process_name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupInstance {
    pub instance_id: String,
    pub lifecycle_state: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Activity {
    status_code: String,
    status_message: Option<String>,
}

impl Reply {
    fn template(&self) -> Option<&TemplateReference> {
        self.mixed_instances_policy.as_ref().map(|policy| &policy.template).or(self.launch_template.as_ref())
    }

    pub fn template_id(&self) -> Option<&str> {
        self.template().map(|template| template.launch_template_id.as_str())
    }

    pub fn subnet_ids(&self) -> impl Iterator<Item = &str> {
        self.vpc_zone_identifier.iter().flat_map(|ids| ids.split(',')).map(str::trim).filter(|id| !id.is_empty())
    }

    /// A setting that the policy leaves out has AWS's default.
    fn mixed_instances(&self) -> Option<MixedInstances> {
        let policy = self.mixed_instances_policy.as_ref()?;
        Some(MixedInstances {
            machine_types: policy.overrides.iter().filter_map(|own| own.instance_type.clone()).collect(),
            on_demand_base: policy.on_demand_base.unwrap_or(0),
            on_demand_percentage: policy.on_demand_percentage.unwrap_or(100),
            spot_strategy: policy.spot_strategy.as_deref().unwrap_or("lowest-price").to_owned(),
        })
    }
}

pub struct Listed {
    pub reply: Reply,
    pub hook: Option<lifecycle_hook::Reply>,
}

pub async fn list(aws: &Aws) -> Result<Vec<Listed>> {
    let groups = list_own(aws).await?;
    try_join_all(groups.into_iter().map(|reply| with_hook(&aws.client, reply))).await
}

async fn with_hook(client: &Client, reply: Reply) -> Result<Listed> {
    let hook = lifecycle_hook::describe(client, &reply.auto_scaling_group_name).await?;
    Ok(Listed { reply, hook })
}

/// The cluster's groups, but none that is being deleted.
pub async fn list_own(aws: &Aws) -> Result<Vec<Reply>> {
    let request = json!({"Filters": [{"Name": format!("tag:{CLUSTER_TAG}"), "Values": [aws.id]}], "MaxRecords": 100});
    let mut groups: Vec<Reply> =
        aws.client.scaling("DescribeAutoScalingGroups", request).list("AutoScalingGroups").await?;
    groups.retain(|group| aws.owns(&group.tags) && group.status.is_none());
    Ok(groups)
}

pub async fn describe(client: &Client, name: &str) -> Result<Option<Reply>> {
    client
        .scaling("DescribeAutoScalingGroups", json!({"AutoScalingGroupNames": [name]}))
        .first("AutoScalingGroups")
        .await
}

impl MixedInstances {
    fn request(&self, template: Value) -> Value {
        let overrides = Vec::from_iter(self.machine_types.iter().map(|name| json!({"InstanceType": name})));
        json!({
            "LaunchTemplate": {"LaunchTemplateSpecification": template, "Overrides": overrides},
            "InstancesDistribution": {
                "OnDemandBaseCapacity": self.on_demand_base,
                "OnDemandPercentageAboveBaseCapacity": self.on_demand_percentage,
                "SpotAllocationStrategy": self.spot_strategy,
            },
        })
    }

    fn export(&self, template_id: String, version: &str) -> Block {
        let Self { machine_types, on_demand_base, on_demand_percentage, spot_strategy } = self;
        let distribution = Block::new("instances_distribution")
            .set("on_demand_base_capacity", on_demand_base)
            .set("on_demand_percentage_above_base_capacity", on_demand_percentage)
            .set("spot_allocation_strategy", spot_strategy);
        let reference =
            Block::new("launch_template_specification").set("launch_template_id", template_id).set("version", version);
        let overrides = machine_types.iter().map(|name| Block::new("override").set("instance_type", name));
        let template = Block::new("launch_template").nest(reference).nest_all(overrides);
        Block::new("mixed_instances_policy").nest(distribution).nest(template)
    }
}

impl AutoScalingGroup {
    fn settings(&self, dependencies: &Dependencies<'_>) -> anyhow::Result<Value> {
        let mut settings = json!({
            "AutoScalingGroupName": self.name,
            "VPCZoneIdentifier": dependencies.ids::<Subnet>(&self.subnets)?.join(","),
            "MinSize": self.min,
            "MaxSize": self.max,
            "DesiredCapacity": self.desired,
            "CapacityRebalance": self.capacity_rebalance,
        });
        let template_id = dependencies.id::<LaunchTemplate>(&self.template)?;
        let template = json!({"LaunchTemplateId": template_id, "Version": self.template_version});
        match &self.mixed_instances {
            Some(mixed) => settings["MixedInstancesPolicy"] = mixed.request(template),
            None => settings["LaunchTemplate"] = template,
        }
        Ok(settings)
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

    async fn set_processes(&self, suspended_now: &BTreeSet<String>, client: &Client) -> Result<()> {
        let to_suspend = &self.suspended - suspended_now;
        let to_resume = suspended_now - &self.suspended;
        let request = |processes| json!({"AutoScalingGroupName": self.name, "ScalingProcesses": processes});
        if !to_suspend.is_empty() {
            client.scaling("SuspendProcesses", request(&to_suspend)).retry_on(GONE).execute().await?;
        }
        if !to_resume.is_empty() {
            client.scaling("ResumeProcesses", request(&to_resume)).execute().await?;
        }
        Ok(())
    }

    /// A group launches instances in the background, so an exceeded quota shows only in its scaling activities.
    async fn wait_for_members(&self, client: &Client) -> Result<()> {
        let mut backoff = backoff().with_timeout(LAUNCH_TIMEOUT);
        while !backoff.has_timed_out() {
            let group = describe(client, &self.name).await?;
            if group.is_some_and(|group| group.instances.len() >= group.desired_capacity as usize) {
                return Ok(());
            }
            backoff.wait().await;
        }
        let request = json!({"AutoScalingGroupName": self.name, "MaxRecords": 1});
        let call = client.scaling("DescribeScalingActivities", request).ignore_errors(GONE);
        match call.read_if_any::<Option<Activity>>("Activities/member").await?.flatten() {
            Some(Activity { status_code, status_message }) if status_code == "Failed" => {
                let reason = status_message.as_deref().unwrap_or("it gives no reason");
                Err(anyhow!("AWS cannot launch its instances: {reason}").into())
            }
            _ => Ok(()),
        }
    }
}

impl ResourceKind for AutoScalingGroup {
    type Cloud = Aws;
    type Attributes = ();

    const KIND: &'static str = "scaling-group";
    const UPDATABLE: &'static [&'static str] = &[
        "template",
        "templateVersion",
        "mixedInstances",
        "capacityRebalance",
        "subnets",
        "min",
        "max",
        "desired",
        "suspended",
        "tags",
    ];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        self.subnets.iter().map(|name| Subnet::key(name)).chain([LaunchTemplate::key(&self.template)]).collect()
    }

    fn leaves_to_cloud(&self, path: &str) -> bool {
        path == "capacityRebalance" && self.capacity_rebalance.is_none()
    }

    fn on_replaced(&self, _: &ResourceKey) -> ChangeEffect {
        ChangeEffect::Update
    }

    fn read(aws: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        for Listed { reply, hook: _ } in &listing.groups {
            let version = reply.template().and_then(|template| template.version.as_deref());
            let group = Self {
                name: reply.auto_scaling_group_name.clone(),
                template: name_if_any(found, reply.template_id()),
                template_version: version.unwrap_or("$Default").to_owned(),
                mixed_instances: reply.mixed_instances(),
                capacity_rebalance: Some(reply.capacity_rebalance),
                subnets: reply.subnet_ids().map(|id| found.name_or_id(id)).collect(),
                min: reply.min_size,
                max: reply.max_size,
                desired: reply.desired_capacity,
                suspended: reply.suspended_processes.iter().map(|process| process.process_name.clone()).collect(),
                tags: aws.managed_tags(&reply.tags),
                member_type: None,
            };
            found.add(group, Handle::new(&reply.auto_scaling_group_name))?;
        }
        Ok(())
    }

    async fn create(&self, aws: &Aws, dependencies: &Dependencies<'_>) -> Result<Handle> {
        let mut request = self.settings(dependencies)?;
        request["Tags"] = json!(self.tag_list(&self.tags));
        aws.client
            .scaling("CreateAutoScalingGroup", request)
            .not_idempotent()
            .retry_on(NOT_KNOWN_YET)
            .execute()
            .await?;
        self.set_processes(&BTreeSet::new(), &aws.client).await?;
        self.wait_for_members(&aws.client).await?;
        Ok(Handle::new(&self.name))
    }

    async fn update(&self, current: &Existing<Self>, aws: &Aws, dependencies: &Dependencies<'_>) -> Result<Handle> {
        let client = &aws.client;
        let previous = &current.resource;
        self.set_processes(&previous.suspended, client).await?;
        let mut request = self.settings(dependencies)?;
        if self.desired == previous.desired {
            // The autoscaler may have chosen another size since the plan.
            request["DesiredCapacity"] = Value::Null;
        }
        let call = client.scaling("UpdateAutoScalingGroup", request).retry_on(NOT_KNOWN_YET);
        call.blocked_by(&["ScalingActivityInProgress"]).execute().await?;
        if self.tags.dropped_since(&previous.tags).is_some() {
            let dropped = previous.tags.filtered(|key| self.tags.get(key).is_none());
            client.scaling("DeleteTags", json!({"Tags": self.tag_list(&dropped)})).execute().await?;
        }
        if let Some(new) = self.tags.added_since(&previous.tags) {
            client.scaling("CreateOrUpdateTags", json!({"Tags": self.tag_list(&new)})).execute().await?;
        }
        if self.desired > previous.desired {
            self.wait_for_members(client).await?;
        }
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, aws: &Aws) -> Result<()> {
        let request = json!({"AutoScalingGroupName": current.id, "ForceDelete": true});
        aws.client.scaling("DeleteAutoScalingGroup", request).ignore_errors(GONE).execute_delete().await?;
        let mut backoff = backoff();
        while describe(&aws.client, &current.id).await?.is_some() {
            backoff.wait().await;
        }
        Ok(())
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self {
            name,
            template,
            template_version,
            mixed_instances,
            capacity_rebalance,
            subnets,
            min,
            max,
            desired,
            suspended,
            tags,
            member_type: _,
        } = self;
        let tag = |(key, value): (&String, &String)| {
            Block::new("tag").set("key", key).set_even_if_empty("value", value).set("propagate_at_launch", false)
        };
        let template_id = attribute("aws_launch_template", template, "id");
        let launch = match mixed_instances {
            Some(mixed) => mixed.export(template_id, template_version),
            None => Block::new("launch_template").set("id", template_id).set("version", template_version),
        };
        let block = exporter
            .block("aws_autoscaling_group")
            .set("name", name)
            .set("min_size", min)
            .set("max_size", max)
            .set("desired_capacity", desired)
            .set("capacity_rebalance", capacity_rebalance)
            .set("suspended_processes", suspended)
            .set("vpc_zone_identifier", exporter.subnet_ids(subnets))
            .set("depends_on", exporter.routes_of(subnets))
            .nest(launch)
            .nest_all(tags.0.iter().map(tag));
        let unread =
            ["force_delete", "force_delete_warm_pool", "ignore_failed_scaling_activities", "wait_for_capacity_timeout"];
        let block = if min == max {
            block.ignore_changes("An import cannot read these.", &unread)
        } else {
            let ignored = [&["desired_capacity"][..], &unread].concat();
            block.ignore_changes("The size is the autoscaler's, and an import cannot read the rest.", &ignored)
        };
        exporter.add(WORKERS, block, import);
    }
}
