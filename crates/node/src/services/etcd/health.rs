//! Checks whether etcd's members can read with a quorum.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::future::join_all;
use keelyard_protocol::etcd::{EtcdHealth, EtcdMember, MemberId, Membership, SnapshotFreshness};
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::gateway::Client;
use super::types::HeaderResponse;

/// The time for a health check. It allows for an election, which takes one or two seconds.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(3);

impl Client {
    /// Performs a linearizable read at `endpoint`, and returns the revision.
    ///
    /// The member then has every write that was acknowledged before. Unlike `/health`, this ignores alarms.
    pub async fn read_with_quorum(&self, endpoint: &str) -> Result<u64> {
        // The key is `health` in base64. It need not exist.
        let request = json!({"key": "aGVhbHRo", "count_only": true});
        let read = || self.call::<HeaderResponse>(endpoint, "kv/range", &request);
        match read().await {
            Err(error) if error.to_string().contains("leader changed") => read().await?.revision(),
            response => response?.revision(),
        }
    }

    /// Returns the members that can read with a quorum, which the quorum check needs. A learner never can.
    pub async fn healthy(&self, members: &[EtcdMember]) -> BTreeSet<MemberId> {
        self.healthy_by(Instant::now() + HEALTH_TIMEOUT, members).await
    }

    /// Returns etcd's health as the first endpoint's member sees it. It fails if that member does not respond, or is a
    /// learner.
    pub async fn health(&self) -> Result<EtcdHealth> {
        let own = self.endpoint();
        let deadline = Instant::now() + HEALTH_TIMEOUT;
        let membership = async {
            let members = self.await_response(deadline, self.members()).await?;
            Ok(Membership { healthy: self.healthy_by(deadline, &members).await, members })
        };
        let (status, quota, mut membership, has_quorum) = tokio::try_join!(
            self.await_response(deadline, self.status(own)),
            self.await_response(deadline, self.quota(own)),
            membership,
            async { Ok(self.has_quorum_by(deadline, own).await) },
        )?;
        // The member was also asked at its public address, and the two answers must not disagree.
        if has_quorum {
            membership.healthy.insert(status.id);
        } else {
            membership.healthy.remove(&status.id);
        }
        let mut alarms = status.alarms();
        Ok(EtcdHealth {
            membership,
            has_quorum,
            is_out_of_space: alarms.remove(super::space::NOSPACE),
            other_alarms: alarms.into_iter().map(str::to_owned).collect(),
            db_size: status.database_bytes,
            db_size_in_use: status.database_bytes_in_use,
            quota,
        })
    }

    /// Returns how recent a snapshot of the first endpoint's member would be.
    pub async fn freshness(&self) -> Result<SnapshotFreshness> {
        let own = self.endpoint();
        let deadline = Instant::now() + HEALTH_TIMEOUT;
        let (status, has_quorum) =
            tokio::join!(self.await_response(deadline, self.status(own)), self.has_quorum_by(deadline, own));
        Ok(SnapshotFreshness { has_quorum, revision: status?.revision })
    }

    /// Succeeds once the first endpoint's member has every write that was acknowledged so far.
    pub async fn await_up_to_date(&self) -> Result<()> {
        self.status(self.endpoint()).await?;
        self.read_with_quorum(self.endpoint()).await.map(drop).context(
            "this etcd member cannot read with a quorum, so its data may be stale. If most members are lost for good, \
             `keelyard recover` brings the cluster back",
        )
    }

    async fn healthy_by(&self, deadline: Instant, members: &[EtcdMember]) -> BTreeSet<MemberId> {
        let check =
            async |member: &EtcdMember| self.has_quorum_by(deadline, member.client_url()?).await.then_some(member.id);
        join_all(members.iter().map(check)).await.into_iter().flatten().collect()
    }

    async fn has_quorum_by(&self, deadline: Instant, endpoint: &str) -> bool {
        matches!(timeout_at(deadline, self.read_with_quorum(endpoint)).await, Ok(Ok(_)))
    }

    /// A member that has had no quorum since it started accepts connections, but answers nothing.
    async fn await_response<T>(&self, deadline: Instant, request: impl Future<Output = Result<T>>) -> Result<T> {
        let timed_out = |_| anyhow!("etcd at {} does not answer within {HEALTH_TIMEOUT:?}", self.endpoint());
        timeout_at(deadline, request).await.map_err(timed_out)?
    }
}
