//! What the replies of all kinds have in common. Google leaves out whatever is empty or false.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use keelyard_cloud::Handle;
use serde::Deserialize;

use crate::ownership::owner_in;

pub type Labels = BTreeMap<String, String>;

/// A reference to a resource, from `projects/` on, which is the same whatever host and version came before.
/// A template names its machine type and disk type by the name alone.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "String")]
pub struct Link(String);

impl From<String> for Link {
    fn from(url: String) -> Self {
        let start = url.find("projects/").unwrap_or(0);
        Self(url[start..].to_owned())
    }
}

impl Link {
    pub fn path(&self) -> &str {
        &self.0
    }

    pub fn name(&self) -> &str {
        self.0.rsplit_once('/').map_or(self.path(), |(_, name)| name)
    }

    pub fn zone(&self) -> Result<&str> {
        let zone = self.0.split_once("/zones/").and_then(|(_, rest)| rest.split('/').next());
        zone.with_context(|| format!("{} is in no zone", self.0))
    }
}

/// The fields that every resource of Compute Engine has.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub self_link: Link,
    pub description: Option<String>,
}

impl Meta {
    pub fn owner(&self) -> Option<String> {
        owner_in(self.description.as_deref())
    }

    pub fn belongs_to(&self, cluster_id: &str) -> bool {
        self.owner().is_some_and(|owner| owner == cluster_id)
    }

    pub fn handle(&self) -> Handle {
        Handle::new(self.self_link.path())
    }
}

/// Google's services and Terraform add labels of their own.
pub fn is_google_label(key: &str) -> bool {
    key.starts_with("goog-")
}

pub fn without_google_labels(labels: &Labels) -> Labels {
    let mut labels = labels.clone();
    labels.retain(|key, _| !is_google_label(key));
    labels
}
