//! The labels and taints that a pool's nodes really carry.

use std::collections::BTreeMap;

use keelyard_spec::{Role, Spec, Taint, TaintEffect};
use serde::{Deserialize, Serialize};

use crate::cloud::METADATA_PROXY_LABEL;

/// Names the pool on each of keelyard's nodes. Unmanaged nodes lack this label.
pub const POOL_LABEL: &str = "keelyard.io/pool";
/// The label of control-plane nodes, and the key of their taint.
pub const CONTROL_PLANE_LABEL: &str = "node-role.kubernetes.io/control-plane";

const NO_LOAD_BALANCERS_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// A pool, with what keelyard adds to the spec's labels and taints. kubelet adds the host name, OS and architecture.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolPlan {
    pub name: String,
    pub role: Role,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
}

pub(crate) fn plan(spec: &Spec) -> Vec<PoolPlan> {
    let has_workers = spec.has_workers();
    let reserved = Taint { key: CONTROL_PLANE_LABEL.to_owned(), value: String::new(), effect: TaintEffect::NoSchedule };
    let plans = spec.pools.iter().map(|pool| {
        let mut labels = pool.labels.clone();
        let mut taints = pool.taints.clone();
        labels.insert(POOL_LABEL.to_owned(), pool.name.clone());
        if spec.concealed_metadata(pool).is_some() {
            labels.insert(METADATA_PROXY_LABEL.to_owned(), true.to_string());
        }
        if pool.role == Role::ControlPlane {
            if has_workers && spec.provider.kind().is_cloud() {
                labels.insert(NO_LOAD_BALANCERS_LABEL.to_owned(), String::new());
            }
            labels.insert(CONTROL_PLANE_LABEL.to_owned(), String::new());
            if has_workers && !taints.iter().any(|taint| taint.key == reserved.key && taint.effect == reserved.effect) {
                taints.push(reserved.clone());
            }
        }
        PoolPlan { name: pool.name.clone(), role: pool.role, labels, taints }
    });
    plans.collect()
}
