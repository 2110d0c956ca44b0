//! Owner tags. Names are not unique, and tags can be added only in a second call, so the cluster's id is in a
//! resource's description, or in a server's metadata. The resource's *logical name*, which is its name in plans,
//! follows it.

use std::collections::BTreeMap;

use keelyard_model::cloud::CLUSTER_TAG;

use crate::api::CommonFields;

/// Labels are a server's metadata. On all other resources they are tags of the form `key=value`.
pub type Labels = BTreeMap<String, String>;

/// A server's name is its host name, and a label on its Node.
pub const MAX_NAME_LENGTH: usize = 63;

/// The keys of a server's metadata. Nova allows no slash in them.
pub mod metadata {
    pub const PREFIX: &str = "keelyard-";
    pub const CLUSTER: &str = "keelyard-cluster";
    pub const NODE: &str = "keelyard-node";
    pub const POOL: &str = "keelyard-pool";
    pub const LOGIN: &str = "keelyard-login";
    pub const VOLUME_IMAGE: &str = "keelyard-volume-image";
    pub const VOLUME_SIZE: &str = "keelyard-volume-size";
    pub const VOLUME_TYPE: &str = "keelyard-volume-type";

    /// The keys that say what a server was created from.
    pub const FIXED_AT_CREATION: [&str; 4] = [LOGIN, VOLUME_IMAGE, VOLUME_SIZE, VOLUME_TYPE];
}

pub fn description(cluster_id: &str, logical_name: &str) -> String {
    format!("{CLUSTER_TAG}={cluster_id} {logical_name}")
}

/// The item's logical name, if it belongs to this cluster.
pub fn logical_name(cluster_id: &str, item: &CommonFields) -> Option<String> {
    item.description.as_deref()?.strip_prefix(&description(cluster_id, "")).map(str::to_owned)
}

/// Whether the cloud controller created this security group. It adds such groups to the nodes' ports.
pub fn is_created_by_controller(group: &CommonFields) -> bool {
    group.name.starts_with("lb-sg-")
}

pub fn tags(labels: &Labels) -> Vec<String> {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect()
}

pub fn labels(item: &CommonFields) -> Labels {
    let pairs = item.tags.iter().filter_map(|tag| tag.split_once('='));
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// The tags that give the item these labels, or `None` if it has them already. Tags that are not labels are kept.
pub fn changed_tags(item: &CommonFields, wanted: &Labels) -> Option<Vec<String>> {
    let others = item.tags.iter().filter(|tag| !tag.contains('=')).cloned();
    (labels(item) != *wanted).then(|| others.chain(tags(wanted)).collect())
}
