//! Tags, by which a cluster's resources are found, and which of a resource's tags are keelyard's to change.

use std::collections::BTreeMap;

use keelyard_model::cloud::CLUSTER_TAG;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::{Client, filter};
use crate::{Aws, Result};

/// The tag that holds a resource's name in plans. What a scaling group or a controller creates lacks it.
pub const RESOURCE_TAG: &str = "keelyard.io/resource";

/// The prefixes of the tag keys that keelyard sets by itself.
const OWN_PREFIXES: [&str; 3] = ["keelyard.io/", "kubernetes.io/role/", "k8s.io/cluster-autoscaler/"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Option<Vec<Tag>>")]
pub struct Tags(pub BTreeMap<String, String>);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Tag {
    key: String,
    value: Option<String>,
}

impl From<Option<Vec<Tag>>> for Tags {
    fn from(list: Option<Vec<Tag>>) -> Self {
        Self(list.into_iter().flatten().map(|tag| (tag.key, tag.value.unwrap_or_default())).collect())
    }
}

impl Tags {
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

    pub fn filtered(&self, keep: impl Fn(&str) -> bool) -> Self {
        let mut kept = self.clone();
        kept.0.retain(|key, _| keep(key));
        kept
    }

    pub fn name(&self) -> String {
        self.get(RESOURCE_TAG).unwrap_or_default().to_owned()
    }

    pub fn list(&self) -> Vec<Value> {
        self.0.iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect()
    }

    /// An item of EC2's `TagSpecification`.
    pub fn tag_specification(&self, resource_type: &str) -> Value {
        json!({"ResourceType": resource_type, "Tag": self.list()})
    }

    /// The tags that are new or changed since `previous`, if any.
    pub fn added_since(&self, previous: &Self) -> Option<Self> {
        let added = self.filtered(|key| previous.get(key) != self.get(key));
        if added.0.is_empty() { None } else { Some(added) }
    }

    /// The keys that were removed since `previous`, if any.
    pub fn dropped_since(&self, previous: &Self) -> Option<Vec<String>> {
        let dropped = previous.filtered(|key| self.get(key).is_none());
        if dropped.0.is_empty() { None } else { Some(dropped.0.into_keys().collect()) }
    }

    pub async fn sync_in_ec2(&self, previous: &Self, ids: &[&str], client: &Client) -> Result<()> {
        if let Some(keys) = self.dropped_since(previous) {
            let tags = Vec::from_iter(keys.iter().map(|key| json!({"Key": key})));
            client.ec2("DeleteTags", json!({"ResourceId": ids, "Tag": tags})).execute().await?;
        }
        if let Some(new) = self.added_since(previous) {
            client.ec2("CreateTags", json!({"ResourceId": ids, "Tag": new.list()})).execute().await?;
        }
        Ok(())
    }

    pub async fn sync_in_elb(&self, previous: &Self, arn: &str, client: &Client) -> Result<()> {
        if let Some(keys) = self.dropped_since(previous) {
            client.elb("RemoveTags", json!({"ResourceArns": [arn], "TagKeys": keys})).execute().await?;
        }
        if let Some(new) = self.added_since(previous) {
            client.elb("AddTags", json!({"ResourceArns": [arn], "Tags": new.list()})).execute().await?;
        }
        Ok(())
    }

    /// Each kind in IAM has actions of its own, and its own parameter for its id.
    pub async fn sync_in_iam(
        &self,
        previous: &Self,
        [tag, untag]: [&'static str; 2],
        (parameter, id): (&str, &str),
        client: &Client,
    ) -> Result<()> {
        if let Some(keys) = self.dropped_since(previous) {
            client.iam(untag, json!({parameter: id, "TagKeys": keys})).execute().await?;
        }
        if let Some(new) = self.added_since(previous) {
            client.iam(tag, json!({parameter: id, "Tags": new.list()})).execute().await?;
        }
        Ok(())
    }
}

impl Aws {
    /// Whether the tags mark a resource of this cluster.
    pub(crate) fn owns(&self, tags: &Tags) -> bool {
        tags.get(CLUSTER_TAG) == Some(&self.id) && tags.get(RESOURCE_TAG).is_some()
    }

    /// Those of a resource's tags that keelyard sets, or once set. The rest are never compared or removed, since
    /// cost tools and backup plans add their own.
    pub(crate) fn managed_tags(&self, tags: &Tags) -> Tags {
        let controllers_tag = self.names().controllers_tag();
        let managed = self.managed();
        tags.filtered(|key| {
            key == "Name"
                || key == controllers_tag
                || OWN_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
                || managed.label_keys.contains(key)
        })
    }

    /// The parameters of an EC2 listing of what carries the cluster's id, in pages of this size.
    pub(crate) fn own_resources_filter(&self, page_size: Option<u32>) -> Value {
        json!({"Filter": [cluster_tag_filter(&self.id)], "MaxResults": page_size})
    }
}

/// The EC2 filter for what carries this cluster's id.
pub fn cluster_tag_filter(id: &str) -> Value {
    filter(&format!("tag:{CLUSTER_TAG}"), [id])
}

/// The tags of load balancers, listeners or target groups, by their ARNs. One that is gone has none.
pub async fn elb_tags(client: &Client, arns: Vec<String>) -> Result<BTreeMap<String, Tags>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Reply {
        resource_arn: String,
        tags: Tags,
    }

    let ask = |arns: &[String]| {
        client.elb("DescribeTags", json!({"ResourceArns": arns})).ignore_not_found().list::<Reply>("TagDescriptions")
    };
    let mut all = BTreeMap::new();
    for chunk in arns.chunks(20) {
        let mut replies = ask(chunk).await?;
        // A resource that has just been deleted fails the whole call, so each is then asked for alone.
        if replies.is_empty() && chunk.len() > 1 {
            for arn in chunk.chunks(1) {
                replies.extend(ask(arn).await?);
            }
        }
        all.extend(replies.into_iter().map(|reply| (reply.resource_arn, reply.tags)));
    }
    Ok(all)
}
