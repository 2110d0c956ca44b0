//! Owner tags. Few kinds can have labels from their creation, so the cluster's id is in a resource's description.

use keelyard_model::cloud::{GCE_CLUSTER_LABEL, GCE_POOL_LABEL};

/// The tag with which the description of each of the cluster's resources starts.
pub fn owner_tag(cluster_id: &str) -> String {
    format!("{GCE_CLUSTER_LABEL}={cluster_id}")
}

/// The description of a pool's managed groups.
pub fn group_description(cluster_id: &str, pool: &str) -> String {
    format!("{} {GCE_POOL_LABEL}={pool}", owner_tag(cluster_id))
}

/// The id of the cluster that a description names.
pub fn owner_in(description: Option<&str>) -> Option<String> {
    tag_value(description?, GCE_CLUSTER_LABEL)
}

/// The pool that a description names.
pub fn pool_in(description: Option<&str>) -> Option<String> {
    tag_value(description?, GCE_POOL_LABEL)
}

fn tag_value(description: &str, key: &str) -> Option<String> {
    let value = |word: &str| Some(word.strip_prefix(key)?.strip_prefix('=')?.to_owned());
    description.split_whitespace().find_map(value)
}
