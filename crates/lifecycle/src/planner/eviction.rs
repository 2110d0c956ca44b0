//! The steps that empty a node whose machine is about to be terminated or rebooted.

use super::context::PlanContext;
use crate::step::{Step, WaitCondition};

/// Takes the node out of the load balancers, drains it, and waits for its volumes to detach.
/// A node that is down is only drained.
pub fn before_termination(cx: &PlanContext, node: &str, is_kubelet_alive: bool) -> Vec<Step> {
    let detached = is_kubelet_alive.then(|| WaitCondition::VolumesDetached { node: node.to_owned() }.awaited());
    around_drain(cx, node, is_kubelet_alive, detached)
}

/// The volumes are not awaited, because the kubelet reports their release when it comes back.
pub fn before_reboot(cx: &PlanContext, node: &str, is_kubelet_alive: bool) -> Vec<Step> {
    around_drain(cx, node, is_kubelet_alive, None)
}

fn around_drain(cx: &PlanContext, node: &str, is_kubelet_alive: bool, after_drain: Option<Step>) -> Vec<Step> {
    let name = || node.to_owned();
    // On a cloud every worker takes the load balancers' connections, whether or not it has one of their pods.
    let takes_connections = is_kubelet_alive && cx.snapshot.machines.kind.is_cloud();
    let mut steps = Vec::new();
    if takes_connections {
        steps.push(Step::ExcludeFromLoadBalancers { node: name() });
    }
    steps.push(Step::Drain { node: name(), is_kubelet_alive });
    steps.extend(after_drain);
    if takes_connections {
        steps.push(WaitCondition::Deregistered { node: name() }.awaited());
    }
    steps
}
