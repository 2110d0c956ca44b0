//! etcd's responses about its members. The gateway writes 64-bit numbers as strings, and leaves out zeros.

use std::collections::BTreeSet;

use keelyard_protocol::etcd::{EtcdMember, MemberId};
use serde::{Deserialize, Serialize};

/// A member that was added, with the cluster's new member list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddedMember {
    pub member: EtcdMember,
    pub members: Vec<EtcdMember>,
}

impl AddedMember {
    /// The `--initial-cluster` that the member must start with, when it calls itself `name`.
    pub fn initial_cluster(&self, name: &str) -> String {
        let entries = self.members.iter().flat_map(|member| {
            let name = if member.id == self.member.id { name.to_owned() } else { member.label() };
            member.peer_urls.iter().map(move |url| format!("{name}={url}"))
        });
        entries.collect::<Vec<_>>().join(",")
    }
}

/// The status that one member reports.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "WireStatus")]
pub struct MemberStatus {
    pub id: MemberId,
    pub leader: Option<MemberId>,
    pub version: String,
    pub revision: u64,
    pub database_bytes: u64,
    pub database_bytes_in_use: u64,
    pub is_learner: bool,
    /// Alarms, and the lack of a leader.
    pub errors: Vec<String>,
}

impl MemberStatus {
    pub fn is_leader(&self) -> bool {
        self.leader == Some(self.id)
    }

    /// The names of the alarms on any member. etcd formats each as `memberID:1 alarm:NOSPACE`.
    pub fn alarms(&self) -> BTreeSet<&str> {
        let fields = self.errors.iter().flat_map(|error| error.split_whitespace());
        fields.filter_map(|field| field.strip_prefix("alarm:")).collect()
    }
}

/// Any response of which only the header matters.
#[derive(Deserialize)]
pub struct HeaderResponse {
    header: WireHeader,
}

impl HeaderResponse {
    pub fn revision(&self) -> anyhow::Result<u64> {
        Ok(self.header.revision.as_deref().map_or(Ok(0), str::parse)?)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireStatus {
    header: WireHeader,
    leader: Option<MemberId>,
    version: String,
    db_size: Option<String>,
    db_size_in_use: Option<String>,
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

impl TryFrom<WireStatus> for MemberStatus {
    type Error = std::num::ParseIntError;

    fn try_from(wire: WireStatus) -> Result<Self, Self::Error> {
        let number = |text: Option<String>| text.map_or(Ok(0), |text| text.parse());
        Ok(Self {
            id: wire.header.member_id,
            leader: wire.leader.filter(|leader| leader.0 != 0),
            version: wire.version,
            revision: number(wire.header.revision)?,
            database_bytes: number(wire.db_size)?,
            database_bytes_in_use: number(wire.db_size_in_use)?,
            is_learner: wire.is_learner,
            errors: wire.errors,
        })
    }
}
