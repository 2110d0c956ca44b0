//! The size of etcd's database, its quota, and the alarm that stops writes when one reaches the other.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use keelyard_protocol::Size;
use keelyard_protocol::etcd::{EtcdMember, MemberId, QUOTA_SETTING, effective_quota, has_space_for_writes};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::gateway::{Client, retry};

pub const NOSPACE: &str = "NOSPACE";
/// Only etcd 3.6 has the quota in its status, but 3.5 has this metric too.
const QUOTA_METRIC: &str = "etcd_server_quota_backend_bytes ";
/// This is long enough to rewrite a full database on a slow disk.
const MAINTENANCE_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Deserialize)]
struct AlarmResponse {
    #[serde(default)]
    alarms: Vec<Alarm>,
}

#[derive(Deserialize)]
struct Alarm {
    #[serde(rename = "memberID")]
    member: Option<MemberId>,
    #[serde(default)]
    alarm: String,
}

struct Usage {
    member: String,
    db_size: u64,
    quota: u64,
}

impl Client {
    /// The quota that the member at `endpoint` runs with, in bytes.
    pub async fn quota(&self, endpoint: &str) -> Result<u64> {
        parse_quota(&self.get(endpoint, "metrics").await?)
            .with_context(|| format!("etcd at {endpoint} does not report its quota"))
    }

    /// Drops the history before the current revision, on all members. It works while NOSPACE is raised.
    pub async fn compact(&self, timeout: Duration) -> Result<()> {
        let own = self.endpoint();
        let revision = retry("read etcd's revision", timeout, || self.read_with_quorum(own)).await?;
        // `physical` delays the response until the space is free, so that defragmenting can give it back.
        let request = json!({"revision": revision.to_string(), "physical": true});
        retry("compact etcd", MAINTENANCE_TIMEOUT, || async {
            match self.call_with_timeout::<IgnoredAny>(MAINTENANCE_TIMEOUT, own, "kv/compaction", &request).await {
                Err(error) if error.to_string().contains("has been compacted") => Ok(()),
                outcome => outcome.map(drop),
            }
        })
        .await
    }

    /// Defragments the first endpoint's member, which serves no requests meanwhile.
    pub async fn defragment(&self) -> Result<()> {
        let request = json!({});
        self.call_with_timeout::<IgnoredAny>(MAINTENANCE_TIMEOUT, self.endpoint(), "maintenance/defragment", &request)
            .await?;
        Ok(())
    }

    /// Clears NOSPACE, unless a member is still full. A restored database may hold it under a previous member's id.
    pub async fn disarm_nospace(&self, timeout: Duration) -> Result<()> {
        retry("disarm etcd's NOSPACE alarm", timeout, || async {
            let AlarmResponse { mut alarms } = self.call_any("maintenance/alarm", &json!({"action": "GET"})).await?;
            alarms.retain(|raised| raised.alarm == NOSPACE);
            if alarms.is_empty() {
                return Ok(());
            }
            let members = self.members().await?;
            // A member that does not answer raises the alarm again if it comes back full.
            let usages = join_all(members.iter().map(|member| self.usage(member))).await;
            require_room(usages.into_iter().flatten())?;
            for raised in alarms {
                let request = json!({"action": "DEACTIVATE", "alarm": NOSPACE, "memberID": raised.member});
                self.call_any::<IgnoredAny>("maintenance/alarm", &request).await?;
            }
            Ok(())
        })
        .await
    }

    async fn usage(&self, member: &EtcdMember) -> Option<Usage> {
        let url = member.client_url()?;
        let (status, quota) = tokio::try_join!(self.status(url), self.quota(url)).ok()?;
        Some(Usage { member: member.label(), db_size: status.database_bytes, quota })
    }
}

fn parse_quota(metrics: &str) -> Option<u64> {
    let value: f64 = metrics.lines().find_map(|line| line.strip_prefix(QUOTA_METRIC))?.parse().ok()?;
    Some(effective_quota(value as i64))
}

fn require_room(usages: impl IntoIterator<Item = Usage>) -> Result<()> {
    let full = usages.into_iter().filter(|usage| !has_space_for_writes(usage.db_size, usage.quota));
    let describe = |usage: Usage| format!("{} uses {} of {}", usage.member, Size(usage.db_size), Size(usage.quota));
    let full: Vec<_> = full.map(describe).collect();
    ensure!(
        full.is_empty(),
        "the database is still full ({}). Raise `{QUOTA_SETTING}`, and run `keelyard apply`",
        full.join(", ")
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quota_is_read_from_the_metrics() {
        let of = |value: &str| parse_quota(&format!("# TYPE {QUOTA_METRIC}gauge\n{QUOTA_METRIC}{value}\nother 1\n"));
        assert_eq!(of("2.147483648e+09"), Some(2 << 30));
        assert_eq!(of("-1"), Some(u64::MAX));
        assert_eq!(parse_quota("other 1\n"), None);
    }

    #[test]
    fn a_full_member_is_named_with_its_sizes_and_the_fix() {
        let usage = |member: &str, db_size: u64| Usage { member: member.into(), db_size, quota: 16 << 20 };
        assert!(require_room([usage("control-1", 8 << 20)]).is_ok());
        assert_eq!(
            require_room([usage("control-1", 8 << 20), usage("control-2", 17 << 20)]).unwrap_err().to_string(),
            "the database is still full (control-2 uses 17.0 MiB of 16.0 MiB). \
             Raise `kubernetes.extraArgs.etcd.quota-backend-bytes`, and run `keelyard apply`"
        );
    }
}
