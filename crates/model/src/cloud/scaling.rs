//! The tags and metadata by which cluster-autoscaler discovers a group, and knows its nodes while it is scaled to zero.

use std::collections::BTreeMap;

use keelyard_spec::Pool;

use super::CloudNames;
use crate::PoolPlan;

const PREFIX: &str = "k8s.io/cluster-autoscaler";
const MAX_TAG_KEY_LENGTH: usize = 128;

/// The tag that marks this cluster's autoscaled groups.
pub(crate) fn discovery_tag(names: CloudNames) -> String {
    format!("{PREFIX}/{}", names.cluster_name_for_controllers())
}

/// AWS: the tags of an autoscaled pool's group. A label or taint that is too long for a tag is left out.
pub fn autoscaler_tags(names: CloudNames, plan: &PoolPlan, pool: &Pool) -> BTreeMap<String, String> {
    let mut tags = BTreeMap::new();
    for (key, value) in &plan.labels {
        tags.insert(format!("{PREFIX}/node-template/label/{key}"), value.clone());
    }
    tags.insert(format!("{PREFIX}/node-template/label/kubernetes.io/arch"), pool.arch.to_string());
    for taint in &plan.taints {
        tags.insert(format!("{PREFIX}/node-template/taint/{}", taint.key), format!("{}:{}", taint.value, taint.effect));
    }
    tags.insert(format!("{PREFIX}/enabled"), "true".to_owned());
    tags.insert(discovery_tag(names), "owned".to_owned());
    tags.retain(|key, _| key.len() <= MAX_TAG_KEY_LENGTH);
    tags
}

/// GCE: the metadata `kube-env` of an autoscaled pool's template.
pub fn autoscaler_env(plan: &PoolPlan, pool: &Pool) -> String {
    let labels: Vec<_> = plan.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let taints: Vec<_> =
        plan.taints.iter().map(|taint| format!("{}={}:{}", taint.key, taint.value, taint.effect)).collect();
    // The autoscaler knows only two distributions, and uses the value only to estimate the free disk space.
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
