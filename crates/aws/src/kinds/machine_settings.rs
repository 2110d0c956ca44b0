//! The settings that single instances and launch templates share.

use keelyard_cloud::terraform::Block;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Disk {
    pub device: String,
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(rename = "sizeGB")]
    pub size_gb: u32,
    pub iops: Option<u32>,
    pub encrypted: bool,
}

impl Disk {
    pub(super) fn mapping(&self) -> Value {
        let volume = json!({
            "VolumeType": self.kind,
            "VolumeSize": self.size_gb,
            "Iops": self.iops,
            "Encrypted": self.encrypted,
            "DeleteOnTermination": true,
        });
        json!([{"DeviceName": self.device, "Ebs": volume}])
    }

    pub(super) fn tag(&self) -> String {
        let encryption = if self.encrypted { "encrypted" } else { "plain" };
        format!("{} {} {} {} {encryption}", self.device, self.kind, self.size_gb, self.iops.unwrap_or_default())
    }

    pub(super) fn from_tag(tag: &str) -> Option<Self> {
        let [device, kind, size, iops, encryption] = Vec::from_iter(tag.split(' ')).try_into().ok()?;
        Some(Self {
            device: device.to_owned(),
            kind: kind.to_owned(),
            size_gb: size.parse().ok()?,
            iops: iops.parse().ok().filter(|iops| *iops > 0),
            encrypted: encryption == "encrypted",
        })
    }

    /// The device name is left out, since it is the image's own.
    pub(super) fn export(&self, head: &str) -> Block {
        let Self { device: _, kind, size_gb, iops, encrypted } = self;
        Block::new(head)
            .set("volume_type", kind)
            .set("volume_size", size_gb)
            .set("iops", iops)
            .set("encrypted", encrypted)
            .set("delete_on_termination", true)
    }
}

/// Who can use the instance metadata service. A template that was changed by hand may leave out any of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MetadataOptions {
    #[serde(rename(deserialize = "httpEndpoint"))]
    pub endpoint: Option<String>,
    #[serde(rename(deserialize = "httpTokens"))]
    pub tokens: Option<String>,
    #[serde(rename(serialize = "hopLimit", deserialize = "httpPutResponseHopLimit"))]
    pub hop_limit: Option<u32>,
}

impl MetadataOptions {
    /// An account's default may put tags into the metadata, and AWS then refuses every tag whose key has a slash. This
    /// setting is always sent and never compared, so that a template without it is no reason to roll a pool.
    const TAGS: &str = "disabled";

    pub(super) fn options(&self) -> Value {
        json!({
            "HttpEndpoint": self.endpoint,
            "HttpTokens": self.tokens,
            "HttpPutResponseHopLimit": self.hop_limit,
            "InstanceMetadataTags": Self::TAGS,
        })
    }

    pub(super) fn export(&self) -> Block {
        let Self { endpoint, tokens, hop_limit } = self;
        Block::new("metadata_options")
            .set("http_endpoint", endpoint)
            .set("http_tokens", tokens)
            .set("http_put_response_hop_limit", hop_limit)
            .set("instance_metadata_tags", Self::TAGS)
    }
}
