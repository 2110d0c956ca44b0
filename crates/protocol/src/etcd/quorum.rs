//! Decides whether an etcd member can be stopped or removed without losing quorum.

use std::collections::BTreeSet;
use std::fmt;

use super::{EtcdMember, MemberId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberChange {
    /// The member is unavailable for a while, but still counts towards quorum.
    Stop,
    /// The member leaves the cluster.
    Remove,
}

/// Why a change must not be made, and what to do instead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuorumError(pub String);

impl fmt::Display for QuorumError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for QuorumError {}

/// Refuses a change that would lose quorum, or that needs a quorum which is already lost.
///
/// Stopping a member of a cluster of one or two always loses quorum. The caller decides whether that outage is
/// acceptable, as it must be for an upgrade.
pub fn check_quorum(
    members: &[EtcdMember],
    healthy: &BTreeSet<MemberId>,
    target: MemberId,
    change: MemberChange,
) -> Result<(), QuorumError> {
    let Some(member) = members.iter().find(|member| member.id == target) else { return Ok(()) };
    if change == MemberChange::Stop && (member.is_learner || !healthy.contains(&target)) {
        return Ok(());
    }
    let name = member.label();
    let (up, down): (Vec<_>, Vec<_>) =
        members.iter().filter(|member| !member.is_learner).partition(|member| healthy.contains(&member.id));
    let voters = up.len() + down.len();
    let verb = if change == MemberChange::Stop { "stop" } else { "remove" };
    let refuse = |reason: String| Err(QuorumError(format!("cannot {verb} the etcd member {name}: {reason}")));
    let others_down: Vec<_> = down.iter().filter(|member| member.id != target).map(|member| member.label()).collect();

    if up.len() < majority(voters) {
        let down: Vec<_> = down.iter().map(|member| member.label()).collect();
        return refuse(format!(
            "etcd has lost quorum, with {} of {voters} members healthy. Bring back {}. If they are lost for good, \
             run `keelyard recover`",
            up.len(),
            down.join(" or ")
        ));
    }
    let voters_after = voters - usize::from(change == MemberChange::Remove && !member.is_learner);
    if voters_after == 0 {
        return refuse("it is the only one, and holds all of the cluster's data".to_owned());
    }
    let up_after = up.iter().filter(|member| member.id != target).count();
    let needed = majority(voters_after);
    if up_after < needed {
        let fix = if others_down.is_empty() {
            "Grow the control plane to three nodes first".to_owned()
        } else {
            format!("Repair or replace {} first", others_down.join(" and "))
        };
        return refuse(format!(
            "{up_after} of {voters_after} members would be healthy, and quorum needs {needed}. {fix}"
        ));
    }
    Ok(())
}

fn majority(voters: usize) -> usize {
    voters / 2 + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `cluster` has one letter for each member: `u` is up, `d` is down and `l` is a learner. The first is the target.
    fn check(cluster: &str, change: MemberChange) -> Result<(), QuorumError> {
        let mut members = Vec::new();
        let mut healthy = BTreeSet::new();
        for (number, state) in (1..).zip(cluster.chars()) {
            let id = MemberId(number);
            let name = format!("control-{number}");
            members.push(EtcdMember { id, name, peer_urls: vec![], client_urls: vec![], is_learner: state == 'l' });
            if state != 'd' {
                healthy.insert(id);
            }
        }
        check_quorum(&members, &healthy, MemberId(1), change)
    }

    #[test]
    fn only_changes_that_keep_quorum_are_allowed() {
        for (cluster, stop, remove) in [
            ("u", false, false),
            ("ul", false, false),
            ("lu", true, true),
            ("ld", true, false),
            ("uu", false, true),
            ("du", true, false),
            ("uul", false, true),
            ("uuu", true, true),
            ("duu", true, true),
            ("uud", false, false),
            ("ddu", true, false),
            ("uuud", false, true),
            ("uuuud", true, true),
            ("uuudd", false, false),
            ("duuud", true, true),
            ("", true, true),
        ] {
            assert_eq!(check(cluster, MemberChange::Stop).is_ok(), stop, "stop in {cluster}");
            assert_eq!(check(cluster, MemberChange::Remove).is_ok(), remove, "remove from {cluster}");
        }
    }

    #[test]
    fn the_error_says_how_to_fix_it() {
        assert_eq!(
            check("uud", MemberChange::Stop).unwrap_err().0,
            "cannot stop the etcd member control-1: 1 of 3 members would be healthy, and quorum needs 2. \
             Repair or replace control-3 first"
        );
        let lost = check("ddu", MemberChange::Remove).unwrap_err().0;
        assert!(lost.ends_with("control-1 or control-2. If they are lost for good, run `keelyard recover`"));
    }
}
