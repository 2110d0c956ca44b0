//! The autoscaler and spot interruptions terminate members of scaling groups at any moment, which must not fail a
//! command.

use super::StepContext;
use crate::step::{Step, WaitCondition};

/// Returns the step's node, if it is a member of a scaling group and its cloud no longer lists it.
pub(super) async fn of_step<'s>(cx: StepContext<'_>, step: &'s Step) -> Option<&'s str> {
    let name = match step {
        Step::Upload { node } | Step::Configure { node, .. } | Step::RestartKubelet { node } => node,
        Step::Await(
            WaitCondition::Kubelet { node } | WaitCondition::Node { node, .. } | WaitCondition::Dns { node },
            _,
        ) => node,
        Step::Drain { node, .. } | Step::Await(WaitCondition::VolumesDetached { node }, _) => node,
        _ => return None,
    };
    let is_member = cx.snapshot.node(name).is_some_and(|node| node.is_in_group);
    (is_member && is_terminated(cx, name).await).then_some(name)
}

/// Returns false if the cloud cannot be queried.
pub(super) async fn is_terminated(cx: StepContext<'_>, member: &str) -> bool {
    let Ok(cloud) = cx.cloud() else { return false };
    let groups = cloud.refresh_groups().await;
    groups.is_ok_and(|groups| groups.members.iter().all(|one| one.place.node.name != member))
}
