//! When a certificate in use must give way to a new one.

use std::fmt;

use jiff::{SignedDuration, Timestamp};

use crate::{Certificate, KeyPair, key};

pub const RENEWAL_WINDOW: SignedDuration = SignedDuration::from_hours(30 * 24);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Unreadable,
    KeyMismatch,
    OtherSubject,
    OtherNames,
    OtherUsages,
    OtherAuthority,
    NotYetValid,
    Expired,
    ExpiresSoon,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unreadable => "unreadable",
            Self::KeyMismatch => "key does not match",
            Self::OtherSubject => "subject changed",
            Self::OtherNames => "names changed",
            Self::OtherUsages => "usages changed",
            Self::OtherAuthority => "signed by another CA",
            Self::NotYetValid => "not valid yet",
            Self::Expired => "expired",
            Self::ExpiresSoon => "expires soon",
        })
    }
}

impl Certificate {
    /// Whether less than [`RENEWAL_WINDOW`] and less than a third of its life is left.
    pub fn near_its_end(&self, now: Timestamp) -> bool {
        let left = self.not_after.duration_since(now);
        left < RENEWAL_WINDOW && left < self.not_after.duration_since(self.not_before) / 3
    }
}

/// Why `existing` must give way to `fresh`, or `None` if it can stay.
///
/// `ca_pem` may be a bundle, and then a signature by any of its authorities will do. A good pair never gives way to
/// an unreadable one, nor for its age to one that ends no later, as happens near the end of the CA itself.
pub fn why_replace(existing: &KeyPair, fresh: &KeyPair, ca_pem: &str, now: Timestamp) -> Option<Reason> {
    let (Ok(old), Ok(_)) = (Certificate::from_pem(&existing.cert), key::parse(&existing.key)) else {
        return Some(Reason::Unreadable);
    };
    let new = Certificate::from_pem(&fresh.cert).ok()?;
    let authorities = Certificate::bundle_from_pem(ca_pem).unwrap_or_default();
    let checks = [
        (!old.matches_key(&existing.key), Reason::KeyMismatch),
        (old.common_name != new.common_name || old.organizations != new.organizations, Reason::OtherSubject),
        (old.dns_names != new.dns_names || old.ips != new.ips, Reason::OtherNames),
        (old.usages != new.usages, Reason::OtherUsages),
        (!authorities.iter().any(|ca| old.signed_by(ca)), Reason::OtherAuthority),
        (now < old.not_before && new.not_before < old.not_before, Reason::NotYetValid),
        (now > old.not_after, Reason::Expired),
        (old.near_its_end(now) && new.not_after > old.not_after, Reason::ExpiresSoon),
    ];
    checks.into_iter().find_map(|(failed, reason)| failed.then_some(reason))
}
