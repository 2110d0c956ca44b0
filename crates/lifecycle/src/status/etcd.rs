//! Derives etcd's status and warnings from its members' replies.

use std::collections::BTreeSet;

use keelyard_protocol::Size;
use keelyard_protocol::etcd::{EtcdHealth, QUOTA_SETTING};
use serde::Serialize;

const NOSPACE: &str = "NOSPACE";
/// From this share of the quota on, `status` warns.
const NEARLY_FULL_PERCENT: u128 = 80;

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EtcdStatus {
    /// Some member passed a linearizable read.
    pub has_quorum: bool,
    pub alarms: BTreeSet<String>,
    /// One for each control-plane node.
    pub members: Vec<EtcdMemberStatus>,
}

/// The sizes are in bytes. A member that does not answer has none.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EtcdMemberStatus {
    pub node: String,
    pub answers: bool,
    pub has_quorum: bool,
    pub db_size: Option<u64>,
    pub db_size_in_use: Option<u64>,
    pub quota: Option<u64>,
}

/// One control-plane node's reply.
pub enum MemberReply {
    NodeDown,
    MemberDown,
    Member(EtcdHealth),
}

impl MemberReply {
    fn health(&self) -> Option<&EtcdHealth> {
        match self {
            Self::Member(health) => Some(health),
            Self::NodeDown | Self::MemberDown => None,
        }
    }
}

impl EtcdStatus {
    pub fn is_writable(&self) -> bool {
        self.has_quorum && self.alarms.is_empty()
    }

    pub(super) fn of(replies: &[(&str, MemberReply)]) -> Self {
        let healths = || replies.iter().filter_map(|(_, reply)| reply.health());
        let has_quorum = healths().any(|health| health.has_quorum);
        let mut alarms = BTreeSet::new();
        // A member that is cut off may still show an alarm that the others have cleared.
        for health in healths().filter(|health| health.has_quorum == has_quorum) {
            if health.is_out_of_space {
                alarms.insert(NOSPACE.to_owned());
            }
            alarms.extend(health.other_alarms.iter().cloned());
        }
        let member = |(node, reply): &(&str, MemberReply)| {
            let health = reply.health();
            EtcdMemberStatus {
                node: (*node).to_owned(),
                answers: health.is_some(),
                has_quorum: health.is_some_and(|health| health.has_quorum),
                db_size: health.map(|health| health.db_size),
                db_size_in_use: health.map(|health| health.db_size_in_use),
                quota: health.map(|health| health.quota),
            }
        };
        Self { has_quorum, alarms, members: replies.iter().map(member).collect() }
    }
}

/// A single member has no quorum to lose, and with every node down nothing is known about it.
pub fn has_lost_quorum(replies: &[(&str, MemberReply)]) -> bool {
    let some_node_answers = replies.iter().any(|(_, reply)| !matches!(reply, MemberReply::NodeDown));
    replies.len() > 1 && some_node_answers && !EtcdStatus::of(replies).has_quorum
}

/// A node that is down has a warning of its own, and gets none here.
pub fn warnings(replies: &[(&str, MemberReply)]) -> Vec<String> {
    let status = EtcdStatus::of(replies);
    let mut warnings = Vec::new();
    if has_lost_quorum(replies) {
        warnings.push(
            "etcd has lost quorum, so the cluster can be neither read nor changed. Bring its members back or, if most \
             are lost for good, run `keelyard recover`, which keeps every write that a surviving member holds"
                .to_owned(),
        );
    }
    for (node, reply) in replies {
        match reply {
            MemberReply::MemberDown => warnings.push(format!("etcd does not answer on {node}")),
            MemberReply::Member(health) if status.has_quorum && !health.has_quorum => warnings.push(format!(
                "the etcd member on {node} is cut off from the others, and falls behind; check its peer port, {}",
                keelyard_model::ports::ETCD_PEER.port
            )),
            MemberReply::Member(_) | MemberReply::NodeDown => {}
        }
    }
    warnings.extend(space_warning(replies, status.alarms.contains(NOSPACE)));
    for alarm in status.alarms.iter().filter(|alarm| *alarm != NOSPACE) {
        warnings
            .push(format!("etcd has raised the alarm {alarm}, and refuses writes; `keelyard diagnose` has its logs"));
    }
    warnings
}

/// The warning names only the fullest member, because all members hold the same data.
fn space_warning(replies: &[(&str, MemberReply)], is_out_of_space: bool) -> Option<String> {
    let percent = |health: &EtcdHealth| u128::from(health.db_size) * 100 / u128::from(health.quota.max(1));
    let healths = replies.iter().filter_map(|(node, reply)| Some((node, reply.health()?)));
    let (node, fullest) = healths.max_by_key(|(_, health)| percent(health))?;
    let usage = format!(
        "its database on {node} takes {} of {}, with {} in use",
        Size(fullest.db_size),
        Size(fullest.quota),
        Size(fullest.db_size_in_use)
    );
    if is_out_of_space {
        return Some(format!(
            "etcd is out of space (alarm {NOSPACE}), and refuses writes: {usage}. `keelyard apply` clears the alarm \
             once there is room; raise `{QUOTA_SETTING}` to make some"
        ));
    }
    (percent(fullest) >= NEARLY_FULL_PERCENT).then(|| {
        format!(
            "etcd is at {}% of its quota, at which it refuses writes: {usage}. Raise `{QUOTA_SETTING}`, or give free \
             space back with `keelyard phase run etcd/defragment`",
            percent(fullest)
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn healthy() -> EtcdHealth {
        EtcdHealth { has_quorum: true, db_size: 79 << 20, quota: 100 << 20, ..EtcdHealth::default() }
    }

    fn up() -> MemberReply {
        MemberReply::Member(healthy())
    }

    fn cut_off() -> MemberReply {
        MemberReply::Member(EtcdHealth { has_quorum: false, ..healthy() })
    }

    /// Checks whether etcd counts as writable, and that there is one warning with each of these words.
    #[track_caller]
    fn check<const N: usize>(replies: [MemberReply; N], is_writable: bool, expected: &[&str]) {
        let replies: Vec<_> = ["control-1", "control-2", "control-3"].into_iter().zip(replies).collect();
        assert_eq!(EtcdStatus::of(&replies).is_writable(), is_writable);
        let found = warnings(&replies);
        assert_eq!(found.len(), expected.len(), "{found:#?}");
        for (warning, words) in found.iter().zip(expected) {
            assert!(warning.contains(words), "{warning}");
        }
    }

    #[test]
    fn a_minority_that_is_down_or_cut_off_is_a_warning() {
        check([up(), up(), up()], true, &[]);
        check([cut_off(), up(), up()], true, &["on control-1 is cut off"]);
        check([up(), MemberReply::MemberDown, up()], true, &["does not answer on control-2"]);
        check([up(), up(), MemberReply::NodeDown], true, &[]);
    }

    #[test]
    fn lost_quorum_names_recover_where_that_can_help() {
        check([cut_off(), MemberReply::NodeDown, MemberReply::NodeDown], false, &["`keelyard recover`"]);
        check(
            [MemberReply::MemberDown, MemberReply::NodeDown, MemberReply::NodeDown],
            false,
            &["`keelyard recover`", "control-1"],
        );
        check([MemberReply::NodeDown, MemberReply::NodeDown, MemberReply::NodeDown], false, &[]);
        check([MemberReply::MemberDown], false, &["does not answer on control-1"]);
    }

    #[test]
    fn any_alarm_means_not_writable_unless_only_a_stale_member_shows_it() {
        let full = EtcdHealth { is_out_of_space: true, ..healthy() };
        check([MemberReply::Member(full.clone())], false, &["quota-backend-bytes"]);
        check(
            [MemberReply::Member(EtcdHealth { other_alarms: vec!["CORRUPT".into()], ..healthy() })],
            false,
            &["CORRUPT"],
        );
        check([MemberReply::Member(EtcdHealth { has_quorum: false, ..full }), up(), up()], true, &["cut off"]);
    }

    #[test]
    fn the_fullest_member_is_named_from_80_percent_of_the_quota() {
        let nearly_full = MemberReply::Member(EtcdHealth { db_size: 80 << 20, ..healthy() });
        check(
            [up(), nearly_full, up()],
            true,
            &["80% of its quota, at which it refuses writes: its database on control-2"],
        );
    }
}
