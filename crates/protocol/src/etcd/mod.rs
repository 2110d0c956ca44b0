//! etcd's members, as its JSON gateway writes them, and what its quorum allows.

mod health;
mod quorum;

use std::collections::BTreeSet;
use std::fmt;

pub use health::{
    DEFAULT_QUOTA, EtcdHealth, LogPosition, QUOTA_SETTING, SnapshotFreshness, effective_quota, has_space_for_writes,
    quota,
};
pub use quorum::{MemberChange, QuorumError, check_quorum};
use serde::{Deserialize, Serialize};

/// A member's id. It is decimal in JSON, as in etcd's gateway, and is displayed in hexadecimal, as in etcdctl.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct MemberId(pub u64);

impl TryFrom<String> for MemberId {
    type Error = std::num::ParseIntError;

    fn try_from(decimal: String) -> Result<Self, Self::Error> {
        decimal.parse().map(Self)
    }
}

impl From<MemberId> for String {
    fn from(id: MemberId) -> Self {
        id.0.to_string()
    }
}

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EtcdMember {
    #[serde(rename = "ID")]
    pub id: MemberId,
    /// The name is empty until the member has started.
    #[serde(default)]
    pub name: String,
    #[serde(default, rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    #[serde(default, rename = "clientURLs")]
    pub client_urls: Vec<String>,
    #[serde(default, rename = "isLearner")]
    pub is_learner: bool,
}

impl EtcdMember {
    pub fn has_peer_url(&self, url: &str) -> bool {
        self.peer_urls.iter().any(|own| own == url)
    }

    pub fn client_url(&self) -> Option<&str> {
        self.client_urls.first().map(String::as_str)
    }

    /// The name, or the id of a member that has none yet.
    pub fn label(&self) -> String {
        if self.name.is_empty() { self.id.to_string() } else { self.name.clone() }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Membership {
    pub members: Vec<EtcdMember>,
    /// The members that can read with a quorum, whatever alarms are raised.
    pub healthy: BTreeSet<MemberId>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_id_survives_json() {
        let member: EtcdMember = serde_json::from_str(r#"{"ID": "18446744073709551615"}"#).unwrap();
        assert_eq!(member.label(), "ffffffffffffffff");
        assert_eq!(serde_json::to_value(member.id).unwrap(), "18446744073709551615");
    }
}
