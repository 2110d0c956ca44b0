//! How a resource says whose it is. Names are not unique, and tags can be added only in a second call, so the mark is
//! in the description, or in a server's metadata.

use keelyard_model::cloud::{CLUSTER_TAG, Names};
use keelyard_spec::Spec;
use serde_json::Value;

use crate::api::Fields;
use crate::resources::{CONTROL_PLANE, Labels, Server, Volume};

/// A server's name is its host name, and a label on its Node.
pub const LONGEST_NAME: usize = 63;
/// The strict policy would refuse a control plane that is larger than the cloud, or than one of its zones.
pub const ANTI_AFFINITY: &str = "soft-anti-affinity";
/// How the security groups start that the cloud controller makes, and adds to ports.
pub const CONTROLLERS_GROUPS: &str = "lb-sg-";

// Nova allows no slash in a key.
const OWN_KEYS: &str = "keelyard-";
const CLUSTER: &str = "keelyard-cluster";
const NODE: &str = "keelyard-node";
const POOL: &str = "keelyard-pool";
const LOGIN: &str = "keelyard-login";
const VOLUME_IMAGE: &str = "keelyard-volume-image";
const VOLUME_SIZE: &str = "keelyard-volume-size";
const VOLUME_TYPE: &str = "keelyard-volume-type";

/// The keys that say what a server was made from.
pub const OF_BIRTH: [&str; 4] = [LOGIN, VOLUME_IMAGE, VOLUME_SIZE, VOLUME_TYPE];

pub fn description(id: &str, part: &str) -> String {
    format!("{CLUSTER_TAG}={id} {part}")
}

/// Which part of this cluster the item is, if it is one.
pub fn part<'v>(id: &str, item: &'v Value) -> Option<&'v str> {
    item.text("description").strip_prefix(&description(id, ""))
}

pub fn server_group(spec: &Spec, id: &str) -> String {
    Names::new(spec, id).of(CONTROL_PLANE, LONGEST_NAME)
}

pub fn tags(labels: &Labels) -> Vec<String> {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect()
}

pub fn labels(item: &Value) -> Labels {
    let pairs = item.texts("tags").filter_map(|tag| tag.split_once('='));
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// The tags that give the item these labels, unless it has them. A tag that is no label stays.
pub fn retagged(item: &Value, wanted: &Labels) -> Option<Vec<String>> {
    let others = item.texts("tags").filter(|tag| !tag.contains('=')).map(str::to_owned);
    (labels(item) != *wanted).then(|| others.chain(tags(wanted)).collect())
}

/// Besides the labels, what Nova does not tell a member about a server.
pub fn metadata(id: &str, part: &str, server: &Server) -> Labels {
    let volume = server.boot_volume.as_ref();
    let own = [
        (CLUSTER, Some(id.to_owned())),
        (NODE, Some(part.to_owned())),
        (POOL, Some(server.pool.clone())),
        (LOGIN, Some(server.login.clone())),
        (VOLUME_IMAGE, volume.map(|_| server.image.clone())),
        (VOLUME_SIZE, volume.map(|volume| volume.size_gb.to_string())),
        (VOLUME_TYPE, volume.and_then(|volume| volume.kind.clone())),
    ];
    own.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).chain(server.labels.clone()).collect()
}

/// Which node of this cluster the server is, if it is one.
pub fn node<'v>(id: &str, server: &'v Value) -> Option<&'v str> {
    let metadata = &server["metadata"];
    (!id.is_empty() && metadata.text(CLUSTER) == id).then(|| metadata.text(NODE))
}

/// All that a server's own record tells.
pub fn server(item: &Value) -> Server {
    let metadata = &item["metadata"];
    let optional = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    let labels = metadata.as_object().into_iter().flatten().filter(|(key, _)| !key.starts_with(OWN_KEYS));
    let size = metadata.text(VOLUME_SIZE).parse().ok();
    Server {
        name: item.text("name").to_owned(),
        labels: labels.map(|(key, _)| (key.clone(), metadata.text(key).to_owned())).collect(),
        pool: metadata.text(POOL).to_owned(),
        flavor: item["flavor"].id().to_owned(),
        image: item["image"]["id"].as_str().unwrap_or(metadata.text(VOLUME_IMAGE)).to_owned(),
        boot_volume: size.map(|size_gb| Volume { size_gb, kind: optional(&metadata[VOLUME_TYPE]) }),
        zone: optional(&item["OS-EXT-AZ:availability_zone"]),
        group: None,
        has_port: false,
        login: metadata.text(LOGIN).to_owned(),
        user_data: String::new(),
    }
}

/// Why this server will never be a node, if so.
pub fn why_lost(server: &Value) -> Option<&'static str> {
    if server.text("OS-EXT-STS:task_state").contains("deleting") || server.text("status").contains("DELETED") {
        Some("ending")
    } else {
        (server.text("status") == "ERROR" && server.text("OS-SRV-USG:launched_at").is_empty()).then_some("failed")
    }
}
