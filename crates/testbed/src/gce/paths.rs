//! The paths and URLs of Compute Engine's resources, and an instance's metadata.

use keelyard_kube::object::{items, text};
use serde_json::Value;

use super::PROJECT;

const BASE: &str = "https://www.googleapis.com/compute/v1/";

pub fn kind_of(path: &str) -> &str {
    path.rsplit('/').nth(1).unwrap_or_default()
}

pub fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// The scope of a resource: `projects/p/zones/z`, `projects/p/regions/r` or `projects/p/global`.
pub fn scope_of(path: &str) -> String {
    let steps = Vec::from_iter(path.split('/'));
    steps[..if steps.get(2) == Some(&"global") { 3 } else { steps.len().min(4) }].join("/")
}

/// The path of the resource that a full or a partial URL refers to.
pub fn path_in(url: &str) -> Option<String> {
    let is_short = ["global/", "zones/", "regions/"].iter().any(|start| url.starts_with(start));
    let whole = url.find("projects/").filter(|start| *start == 0 || url.starts_with("http"));
    whole.map(|start| url[start..].to_owned()).or(is_short.then(|| format!("projects/{PROJECT}/{url}")))
}

pub fn url(path: &str) -> Value {
    format!("{BASE}{path}").into()
}

pub fn attribute<'a>(instance: &'a Value, key: &str) -> Option<&'a str> {
    items(&instance["metadata"]["items"]).iter().find(|one| one["key"] == key).map(|one| text(&one["value"]))
}
