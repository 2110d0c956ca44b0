//! What cluster-autoscaler reads from a group, to find it and to know its nodes while it has none.

use std::collections::BTreeMap;

use keelyard_spec::Pool;

use super::Names;
use crate::PoolPlan;

const PREFIX: &str = "k8s.io/cluster-autoscaler";

/// The tag that marks this cluster's autoscaled groups.
pub(crate) fn discovery_tag(names: Names) -> String {
    format!("{PREFIX}/{}", names.for_controllers())
}

/// AWS: the tags of an autoscaled pool's group. A label or taint that is too long for a tag is left out.
pub fn autoscaler_tags(names: Names, plan: &PoolPlan, pool: &Pool) -> BTreeMap<String, String> {
    let arch = ("kubernetes.io/arch".to_owned(), pool.arch.to_string());
    let labels = plan.labels.clone().into_iter().chain([arch]);
    let labels = labels.map(|(key, value)| (format!("{PREFIX}/node-template/label/{key}"), value));
    let taints = plan.taints.iter().map(|taint| {
        (format!("{PREFIX}/node-template/taint/{}", taint.key), format!("{}:{}", taint.value, taint.effect))
    });
    let marks = [(format!("{PREFIX}/enabled"), "true".to_owned()), (discovery_tag(names), "owned".to_owned())];
    labels.chain(taints).chain(marks).filter(|(key, _)| key.len() <= 128).collect()
}

/// GCE: the metadata `kube-env` of an autoscaled pool's template.
pub fn autoscaler_env(plan: &PoolPlan, pool: &Pool) -> String {
    let labels: Vec<_> = plan.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let taints: Vec<_> = plan.taints.iter().map(|one| format!("{}={}:{}", one.key, one.value, one.effect)).collect();
    // It knows two distributions, and uses them only to guess how much of the disk is free.
    format!(
        "AUTOSCALER_ENV_VARS: os=linux;os_distribution=ubuntu;arch={};node_labels={};node_taints={}\n",
        pool.arch,
        labels.join(","),
        taints.join(",")
    )
}

/// The part of `total` that falls to one of a pool's zones. The first zones get the remainder.
pub fn zone_share(total: u32, zones: usize, index: usize) -> u32 {
    let zones = zones.max(1) as u32;
    total / zones + u32::from((index as u32) < total % zones)
}
