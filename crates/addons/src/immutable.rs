//! Changes that a single server-side apply cannot make.

use anyhow::Error;
use keelyard_kube::Kind;
use serde_json::Value;

use crate::desired::{DesiredObject, is_managed};
use crate::errors::is_immutable;

/// `Recreate` forbids the rolling-update settings that the server filled in, and apply removes only fields of our own.
/// So this intermediate apply takes ownership of them. It pauses the Deployment, so that the old strategy replaces no
/// pod.
pub(crate) fn recreate_strategy_step(desired: &DesiredObject, live: &Value) -> Option<Value> {
    let strategy = &live["spec"]["strategy"];
    let wants_recreate = desired.id.is(&Kind::DEPLOYMENT) && desired.object["spec"]["strategy"]["type"] == "Recreate";
    if !wants_recreate || !strategy["rollingUpdate"].is_object() {
        return None;
    }
    let mut step = desired.body(Some(live));
    step["spec"]["strategy"] = strategy.clone();
    step["spec"]["paused"] = Value::Bool(true);
    Some(step)
}

/// Most of a Job cannot be changed, and a changed Job is meant to run again.
pub(crate) fn needs_replacing(desired: &DesiredObject, live: &Value, error: &Error) -> bool {
    desired.id.is(&Kind::JOB) && is_managed(live) && is_immutable(error)
}
