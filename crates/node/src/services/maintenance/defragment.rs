//! Defragments this node's etcd member when that gives enough space back.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use keelyard_pki::RenewalUrgency;
use keelyard_protocol::Size;
use keelyard_protocol::etcd::Membership;

use super::coordination;
use super::job::JobOutcome;
use crate::services::etcd_members;

/// Freeing less than this is not worth an interruption, unless the quota is small.
const MIN_FREE_BYTES: u64 = 100 << 20;
/// A busy cluster frees much space at every compaction, and fills it again by itself.
const MIN_INTERVAL: Duration = Duration::from_hours(1);

#[derive(Default)]
pub struct Defragmenter {
    last_attempt: Option<Instant>,
}

impl Defragmenter {
    pub async fn check(&mut self, node: &str, quota: u64) -> Result<JobOutcome> {
        if self.last_attempt.is_some_and(|last| last.elapsed() < MIN_INTERVAL) {
            return Ok(JobOutcome::NothingDue);
        }
        let client = etcd_members::client()?;
        let before = client.status(client.endpoint()).await?;
        if !is_needed(before.database_bytes, before.database_bytes_in_use, quota) {
            return Ok(JobOutcome::NothingDue);
        }
        let require_health =
            async || require_every_member(&etcd_members::list().await?, coordination::api_servers()?.len());
        let work = async |permit| {
            self.last_attempt = Some(Instant::now());
            eprintln!("defragmenting etcd");
            etcd_members::transfer_leadership(permit).await?;
            etcd_members::defragment(permit).await?;
            let after = client.status(client.endpoint()).await?;
            let from = Size(before.database_bytes);
            let to = Size(after.database_bytes);
            Ok(JobOutcome::Done(format!("defragmented etcd from {from} to {to}")))
        };
        // Defragmentation is never urgent enough to risk the quorum.
        coordination::run_exclusively(node, RenewalUrgency::Due, require_health, work).await
    }
}

/// All sizes are in bytes. The quota limits the size of the file, however much of it is in use.
fn is_needed(size: u64, in_use: u64, quota: u64) -> bool {
    let free = size.saturating_sub(in_use);
    let is_worthwhile = free >= MIN_FREE_BYTES.min(quota / 10);
    let is_half_empty = free >= size / 2;
    let is_near_quota = size >= quota / 5 * 4;
    is_worthwhile && (is_half_empty || is_near_quota)
}

/// A member serves nothing while it is defragmented, so all the others must.
fn require_every_member(Membership { members, healthy }: &Membership, expected: usize) -> Result<()> {
    if let Some(member) = members.iter().find(|member| member.is_learner || !healthy.contains(&member.id)) {
        bail!("the etcd member {} is not healthy", member.label());
    }
    let count = members.len();
    // An even number means that one has been taken out, and its successor has not joined.
    ensure!(count >= expected && count % 2 == 1, "etcd is short of a member: it has {count}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use keelyard_protocol::etcd::{EtcdMember, MemberId};

    use super::*;

    #[test]
    fn a_database_is_defragmented_when_much_is_free_or_the_quota_is_near() {
        for (size, in_use, quota, expected) in [
            (20, 2, 2048, false),
            (300, 160, 2048, false),
            (300, 140, 2048, true),
            (1700, 1650, 2048, false),
            (1700, 1550, 2048, true),
            (12, 4, 20, true),
        ] {
            assert_eq!(is_needed(size << 20, in_use << 20, quota << 20), expected, "{in_use} of {size} MiB");
        }
        assert!(is_needed(300 << 20, 100 << 20, u64::MAX));
    }

    #[test]
    fn no_member_is_defragmented_while_another_is_down_learning_or_missing() {
        // One letter a member: `u` is up, `d` is down and `l` is a learner.
        let allows = |cluster: &str, expected| {
            let mut membership = Membership::default();
            for (id, state) in (1..).map(MemberId).zip(cluster.chars()) {
                let is_learner = state == 'l';
                let member = EtcdMember { id, name: String::new(), peer_urls: vec![], client_urls: vec![], is_learner };
                membership.members.push(member);
                if state != 'd' {
                    membership.healthy.insert(id);
                }
            }
            require_every_member(&membership, expected).is_ok()
        };
        assert!(allows("u", 1) && allows("uuu", 3));
        for (cluster, expected) in [("uud", 3), ("uul", 3), ("uu", 2), ("u", 3), ("uuuud", 5)] {
            assert!(!allows(cluster, expected), "{cluster}");
        }
    }
}
