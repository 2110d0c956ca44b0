//! A client of etcd's JSON gateway, for membership, health, space and snapshots, and a reader of etcd's log.

mod gateway;
mod health;
mod lock;
mod prefill;
mod snapshot;
mod space;
mod types;
mod wal;

use std::time::Duration;

use anyhow::{Context, Result, bail};
pub use keelyard_protocol::etcd::{EtcdMember, MemberChange, MemberId, check_quorum};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

pub use self::gateway::{Client, EtcdAccess};
use self::gateway::{TransientError, retry};
pub use self::lock::{Lock, LockAttempt};
pub use self::types::{AddedMember, MemberStatus};
pub use self::wal::{NewCluster, Wal};

#[derive(Deserialize)]
struct MemberListResponse {
    #[serde(default)]
    members: Vec<EtcdMember>,
}

/// Membership changes retry until their timeout, and succeed if they are already done.
impl Client {
    /// The members, as the first endpoint that answers knows them. This needs no quorum.
    pub async fn members(&self) -> Result<Vec<EtcdMember>> {
        Ok(self.call_any::<MemberListResponse>("cluster/member/list", &json!({})).await?.members)
    }

    async fn linearizable_members(&self) -> Result<Vec<EtcdMember>> {
        Ok(self.call_any::<MemberListResponse>("cluster/member/list", &json!({"linearizable": true})).await?.members)
    }

    /// Adds a learner that will listen on `peer_url`, or finds the member that has this URL.
    pub async fn add_learner(&self, peer_url: &str, timeout: Duration) -> Result<AddedMember> {
        retry(&format!("add {peer_url} to etcd"), timeout, || async {
            let mut members = self.linearizable_members().await?;
            if !members.iter().any(|member| member.has_peer_url(peer_url)) {
                let request = json!({"peerURLs": [peer_url], "isLearner": true});
                members = self.call_any::<MemberListResponse>("cluster/member/add", &request).await?.members;
            }
            let member = members.iter().find(|member| member.has_peer_url(peer_url)).cloned();
            Ok(AddedMember { member: member.context("etcd does not list the member that it added")?, members })
        })
        .await
    }

    /// Promotes a learner to a voting member, as soon as it has caught up with the leader.
    pub async fn promote(&self, id: MemberId, timeout: Duration) -> Result<()> {
        retry(&format!("promote the etcd member {id}"), timeout, || async {
            let members = self.linearizable_members().await?;
            let member = members.iter().find(|member| member.id == id).context("there is no such member")?;
            if member.is_learner {
                self.call_any::<IgnoredAny>("cluster/member/promote", &json!({"ID": id})).await?;
            }
            Ok(())
        })
        .await
    }

    /// Removes a member. The caller must check [`check_quorum`] first, and the client needs an endpoint that stays.
    pub async fn remove(&self, id: MemberId, timeout: Duration) -> Result<()> {
        retry(&format!("remove the etcd member {id}"), timeout, || async {
            if self.linearizable_members().await?.iter().any(|member| member.id == id) {
                self.call_any::<IgnoredAny>("cluster/member/remove", &json!({"ID": id})).await?;
            }
            Ok(())
        })
        .await
    }

    /// Makes `target` the leader, which spares the cluster an election when the present one is about to stop.
    pub async fn move_leader(&self, target: MemberId, timeout: Duration) -> Result<()> {
        retry(&format!("make {target} etcd's leader"), timeout, || async {
            let members = self.linearizable_members().await?;
            if !members.iter().any(|member| member.id == target && !member.is_learner) {
                bail!("it is not a voting member");
            }
            let leader = self.call_any::<MemberStatus>("maintenance/status", &json!({})).await?.leader;
            if leader != Some(target) {
                // Only the leader accepts this request.
                let url = members.iter().find(|member| Some(member.id) == leader).and_then(EtcdMember::client_url);
                let url = url.ok_or_else(|| TransientError("there is no leader".to_owned()))?;
                self.call::<IgnoredAny>(url, "maintenance/transfer-leadership", &json!({"targetID": target})).await?;
            }
            Ok(())
        })
        .await
    }

    /// Returns the status of the member at `endpoint`. Learners respond too.
    pub async fn status(&self, endpoint: &str) -> Result<MemberStatus> {
        self.call(endpoint, "maintenance/status", &json!({})).await
    }
}
