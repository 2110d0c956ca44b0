//! Tags, by which a cluster's resources are found.

use std::collections::BTreeMap;

use keelyard_model::cloud::CLUSTER_TAG;
use serde::Serialize;
use serde_json::{Value, json};

use crate::Result;
use crate::client::{Client, Xml, filter};

/// The tag that holds a resource's name in plans. What a group or a controller makes lacks it.
pub const RESOURCE_TAG: &str = "keelyard.io/resource";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tags(pub BTreeMap<String, String>);

impl Tags {
    /// Leaves out AWS's own, which nobody can change.
    pub fn from_pairs<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let own = pairs.into_iter().filter(|(key, _)| !key.starts_with("aws:"));
        Self(own.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
    }

    pub fn of_ec2(item: &Xml) -> Self {
        Self::from_pairs(item.list("tagSet").map(|tag| (tag.text("key"), tag.text("value"))))
    }

    /// As every other service lists them.
    pub fn of(list: &Xml) -> Self {
        Self::from_pairs(list.children.iter().map(|tag| (tag.text("Key"), tag.text("Value"))))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn with(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.insert(key.into(), value.into());
        self
    }

    pub fn without(mut self, key: &str) -> Self {
        self.0.remove(key);
        self
    }

    pub fn name(&self) -> String {
        self.get(RESOURCE_TAG).unwrap_or_default().to_owned()
    }

    /// Whether they mark a resource of the cluster with this id.
    pub fn mark(&self, id: &str) -> bool {
        self.get(CLUSTER_TAG) == Some(id) && self.get(RESOURCE_TAG).is_some()
    }

    pub fn list(&self) -> Vec<Value> {
        self.0.iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect()
    }

    /// An item of EC2's `TagSpecification`.
    pub fn on(&self, resource_type: &str) -> Value {
        json!({"ResourceType": resource_type, "Tag": self.list()})
    }

    /// What must be set to get here from `was`, if anything.
    pub fn added_since(&self, was: &Self) -> Option<Self> {
        let new = self.0.iter().filter(|(key, value)| was.0.get(*key) != Some(value));
        Some(Self(new.map(|(key, value)| (key.clone(), value.clone())).collect())).filter(|new| !new.0.is_empty())
    }

    /// The keys that must be removed to get here from `was`, if any.
    pub fn dropped_since(&self, was: &Self) -> Option<Vec<String>> {
        Some(Vec::from_iter(was.0.keys().filter(|key| !self.0.contains_key(*key)).cloned()))
            .filter(|keys| !keys.is_empty())
    }

    pub async fn put_in_ec2(&self, was: &Self, ids: &[&str], client: &Client) -> Result<()> {
        if let Some(keys) = self.dropped_since(was) {
            let tags = Vec::from_iter(keys.iter().map(|key| json!({"Key": key})));
            client.ec2("DeleteTags", json!({"ResourceId": ids, "Tag": tags})).done().await?;
        }
        if let Some(new) = self.added_since(was) {
            client.ec2("CreateTags", json!({"ResourceId": ids, "Tag": new.list()})).done().await?;
        }
        Ok(())
    }

    /// Each kind in IAM has actions of its own, and its own parameter for its id.
    pub async fn put_in_iam(
        &self,
        was: &Self,
        [tag, untag]: [&'static str; 2],
        (parameter, id): (&str, &str),
        client: &Client,
    ) -> Result<()> {
        if let Some(keys) = self.dropped_since(was) {
            client.iam(untag, json!({parameter: id, "TagKeys": keys})).done().await?;
        }
        if let Some(new) = self.added_since(was) {
            client.iam(tag, json!({parameter: id, "Tags": new.list()})).done().await?;
        }
        Ok(())
    }
}

/// The EC2 filter for what carries this cluster's id.
pub fn carrying(id: &str) -> Value {
    filter(&format!("tag:{CLUSTER_TAG}"), [id])
}
