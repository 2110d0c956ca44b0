//! Whether etcd can be read and written, and how recent a member's data is.

use keelyard_spec::Flags;
use serde::{Deserialize, Serialize};

use super::Membership;

/// etcd's own default for `--quota-backend-bytes`.
pub const DEFAULT_QUOTA: u64 = 2 << 30;
/// The field of the spec that sets the quota, for messages.
pub const QUOTA_SETTING: &str = "kubernetes.extraArgs.etcd.quota-backend-bytes";
/// etcd's own default for `--max-request-bytes`.
const LARGEST_REQUEST: u64 = 3 << 19;

/// etcd, as one member sees it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EtcdHealth {
    pub membership: Membership,
    /// This member passed a linearizable read.
    pub has_quorum: bool,
    /// Some member has raised the NOSPACE alarm, so all of them refuse writes.
    pub is_out_of_space: bool,
    /// The names of the other alarms, such as `CORRUPT`.
    pub other_alarms: Vec<String>,
    /// The size of this member's database in bytes, which is what the quota limits.
    pub db_size: u64,
    /// The size that defragmenting would leave.
    pub db_size_in_use: u64,
    /// The quota that this member runs with, in bytes. It is `u64::MAX` if the quota is turned off.
    pub quota: u64,
}

/// How recent a snapshot of one member would be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotFreshness {
    /// The member passed a linearizable read, so it has every acknowledged write.
    pub has_quorum: bool,
    pub revision: u64,
}

/// An entry in a member's write-ahead log. By Raft's rule, the greater position belongs to the fresher log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogPosition {
    pub term: u64,
    pub index: u64,
}

/// The quota in bytes that etcd has with these extra flags.
pub fn quota(extra_args: &Flags) -> u64 {
    let configured = extra_args.get("quota-backend-bytes").and_then(|values| values.last());
    effective_quota(configured.and_then(|text| parse_go_integer(text)).unwrap_or(0))
}

/// etcd reads zero as its default, and a negative number as no quota at all.
pub fn effective_quota(configured: i64) -> u64 {
    match u64::try_from(configured) {
        Ok(0) => DEFAULT_QUOTA,
        Ok(bytes) => bytes,
        Err(_) => u64::MAX,
    }
}

/// Whether a database of this size accepts another write.
///
/// etcd raises NOSPACE when a write would cross the quota, so a full database is often a little under it.
pub fn has_space_for_writes(db_size: u64, quota: u64) -> bool {
    db_size.saturating_add(LARGEST_REQUEST) < quota
}

/// Go's integer flags accept underscores, and a prefix for the base.
fn parse_go_integer(text: &str) -> Option<i64> {
    let digits = text.replace('_', "").to_ascii_lowercase();
    let prefixes = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)];
    let prefixed = prefixes.into_iter().find_map(|(prefix, radix)| Some((digits.strip_prefix(prefix)?, radix)));
    match prefixed {
        None | Some(("", _)) => digits.parse().ok(),
        Some((rest, radix)) => i64::from_str_radix(rest, radix).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quota_is_read_as_etcd_reads_it() {
        let of = |value: &str| quota(&Flags([("quota-backend-bytes".to_owned(), vec![value.to_owned()])].into()));
        assert_eq!(quota(&Flags::default()), 2_147_483_648);
        assert_eq!(of("0"), DEFAULT_QUOTA);
        assert_eq!(of("16_000_000"), 16_000_000);
        assert_eq!(of("0x100"), 256);
        assert_eq!(of("-1"), u64::MAX);
    }

    #[test]
    fn a_database_just_under_its_quota_has_no_room() {
        assert!(!has_space_for_writes(15_900_000, 16_000_000));
        assert!(has_space_for_writes(12_000_000, 16_000_000));
        assert!(has_space_for_writes(u64::MAX / 2, u64::MAX));
    }
}
