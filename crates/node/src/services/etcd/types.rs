//! What etcd says of its members. The gateway writes 64-bit numbers as strings, and leaves out zeros.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Decimal in JSON, as the gateway has it; displayed in hexadecimal, as etcd's logs and etcdctl have it.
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
pub struct Member {
    #[serde(rename = "ID")]
    pub id: MemberId,
    /// Empty until the member has started.
    #[serde(default)]
    pub name: String,
    #[serde(default, rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    #[serde(default, rename = "clientURLs")]
    pub client_urls: Vec<String>,
    #[serde(default, rename = "isLearner")]
    pub is_learner: bool,
}

impl Member {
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

/// A member that was announced, and the cluster with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Joined {
    pub member: Member,
    pub members: Vec<Member>,
}

impl Joined {
    /// The `--initial-cluster` that the member must start with, when it calls itself `name`.
    pub fn initial_cluster(&self, name: &str) -> String {
        let entries = self.members.iter().flat_map(|member| {
            let name = if member.id == self.member.id { name.to_owned() } else { member.label() };
            member.peer_urls.iter().map(move |url| format!("{name}={url}"))
        });
        entries.collect::<Vec<_>>().join(",")
    }
}

/// One member's account of itself.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "WireStatus")]
pub struct Status {
    pub id: MemberId,
    pub leader: Option<MemberId>,
    pub version: String,
    pub revision: u64,
    pub database_bytes: u64,
    pub is_learner: bool,
    /// Alarms, and the lack of a leader.
    pub errors: Vec<String>,
}

impl Status {
    pub fn is_leader(&self) -> bool {
        self.leader == Some(self.id)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireStatus {
    header: WireHeader,
    leader: Option<MemberId>,
    version: String,
    db_size: Option<String>,
    #[serde(default)]
    is_learner: bool,
    #[serde(default)]
    errors: Vec<String>,
}

#[derive(Deserialize)]
struct WireHeader {
    member_id: MemberId,
    revision: Option<String>,
}

impl TryFrom<WireStatus> for Status {
    type Error = std::num::ParseIntError;

    fn try_from(wire: WireStatus) -> Result<Self, Self::Error> {
        let number = |text: Option<String>| text.map_or(Ok(0), |text| text.parse());
        Ok(Self {
            id: wire.header.member_id,
            leader: wire.leader.filter(|leader| leader.0 != 0),
            version: wire.version,
            revision: number(wire.header.revision)?,
            database_bytes: number(wire.db_size)?,
            is_learner: wire.is_learner,
            errors: wire.errors,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_id_survives_json() {
        let member: Member = serde_json::from_str(r#"{"ID": "18446744073709551615"}"#).unwrap();
        assert_eq!(member.label(), "ffffffffffffffff");
        assert_eq!(serde_json::to_value(member.id).unwrap(), "18446744073709551615");
    }
}
