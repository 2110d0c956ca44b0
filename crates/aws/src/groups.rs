//! Detaches and terminates the members of Auto Scaling groups.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use crate::Result;
use crate::api::{Client, DENIED, backoff};
use crate::kinds::{LifecycleHook, lifecycle_hook, scaling_group};
use crate::ownership::Tags;

/// Tells a member that was detached from one that its group has not listed yet.
pub const DETACHED_TAG: &str = "keelyard.io/detached";
/// How long a terminating member may take to reach the lifecycle hook. After that, the hook's own timeout releases it.
const HOOK_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Membership {
    auto_scaling_group_name: String,
    lifecycle_state: String,
}

/// Whether a member in this lifecycle state counts towards its group's size.
pub fn is_counted(state: &str) -> bool {
    !["Detaching", "Detached"].contains(&state)
}

pub fn is_terminating(state: &str) -> bool {
    state.starts_with("Terminat")
}

/// `None` if no group counts the instance.
async fn membership(client: &Client, id: &str) -> Result<Option<Membership>> {
    let call = client.scaling("DescribeAutoScalingInstances", json!({"InstanceIds": [id]}));
    let found: Option<Membership> = call.first("AutoScalingInstances").await?;
    Ok(found.filter(|member| is_counted(&member.lifecycle_state)))
}

/// The group starts the replacement in the zone with the fewest members, which is this one's if they were balanced.
pub async fn detach(client: &Client, id: &str) -> Result<()> {
    let member = membership(client, id).await?;
    let Some(member) = member.filter(|member| !is_terminating(&member.lifecycle_state)) else { return Ok(()) };
    Tags::default().with(DETACHED_TAG, "true").sync_in_ec2(&Tags::default(), &[id], client).await?;
    let request = json!({
        "AutoScalingGroupName": member.auto_scaling_group_name,
        "InstanceIds": [id],
        "ShouldDecrementDesiredCapacity": false,
    });
    let not_yet = ["ValidationError: inservice", "ValidationError: not part of", "ScalingActivityInProgress"];
    client.scaling("DetachInstances", request).not_idempotent().blocked_by(&not_yet).execute().await
}

pub async fn terminate(client: &Client, id: &str, shrink: bool) -> Result<()> {
    let Some(Membership { auto_scaling_group_name: group, lifecycle_state }) = membership(client, id).await? else {
        return client.ec2("TerminateInstances", json!({"InstanceId": [id]})).execute_delete().await;
    };
    if !is_terminating(&lifecycle_state) {
        if shrink {
            lower_min_size(client, &group).await?;
        }
        let request = json!({"InstanceId": id, "ShouldDecrementDesiredCapacity": shrink});
        let call = client.scaling("TerminateInstanceInAutoScalingGroup", request).not_idempotent();
        call.blocked_by(&["ValidationError: not found", "ScalingActivityInProgress"]).execute().await?;
    }
    release_from_hook(client, &group, id).await
}

/// keelyard has drained the member and deletes its Node, so the termination handler would never release it.
async fn release_from_hook(client: &Client, group: &str, id: &str) -> Result<()> {
    if lifecycle_hook::describe(client, group).await?.is_none() {
        return Ok(());
    }
    let mut backoff = backoff().with_timeout(HOOK_TIMEOUT);
    while !backoff.has_timed_out() {
        let Some(member) = membership(client, id).await? else { break };
        match member.lifecycle_state.as_str() {
            "Terminating:Proceed" | "Terminated" => break,
            "Terminating:Wait" => {
                let request = json!({
                    "AutoScalingGroupName": group,
                    "LifecycleHookName": LifecycleHook::NAME,
                    "InstanceId": id,
                    "LifecycleActionResult": "CONTINUE",
                });
                // An older operator policy lacks this permission. The member then terminates a few minutes later.
                let call = client.scaling("CompleteLifecycleAction", request).ignore_errors(DENIED);
                return call.ignore_errors(&["ValidationError: no active lifecycle action"]).execute().await;
            }
            _ => backoff.wait().await,
        }
    }
    Ok(())
}

/// Lowers the group's minimum size if needed, since AWS shrinks no group below it. The group of a pool that has left
/// the spec still has its former minimum.
async fn lower_min_size(client: &Client, name: &str) -> Result<()> {
    let Some(group) = scaling_group::describe(client, name).await? else { return Ok(()) };
    if group.desired_capacity == 0 || group.min_size < group.desired_capacity {
        return Ok(());
    }
    let request = json!({"AutoScalingGroupName": name, "MinSize": group.desired_capacity - 1});
    client.scaling("UpdateAutoScalingGroup", request).execute().await
}
