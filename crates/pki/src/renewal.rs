//! Decides when a certificate must be renewed or reissued.

use std::fmt;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::authority::BACKDATE;
use crate::{Certificate, CertificateProfile, KeyPair, key};

pub const RENEWAL_WINDOW: SignedDuration = SignedDuration::from_hours(30 * 24);
/// An API server generates a loopback certificate when it starts, which may last only a year. Each renewal restarts the
/// server, so renewals must be at least this frequent, however long the other certificates last.
const LONGEST_INTERVAL: SignedDuration = SignedDuration::from_hours(183 * 24);

/// How soon a node must renew a certificate by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RenewalUrgency {
    NotDue,
    /// Half of the certificate's lifetime is over.
    Due,
    /// Three quarters of the certificate's lifetime are over.
    Overdue,
    /// The certificate has expired, or is not valid yet.
    Invalid,
}

/// Why a certificate must be reissued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplacementReason {
    Unreadable,
    KeyMismatch,
    SubjectChanged,
    NamesChanged,
    UsagesChanged,
    OtherAuthority,
    NotYetValid,
    Expired,
    ExpiresSoon,
}

impl fmt::Display for ReplacementReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unreadable => "unreadable",
            Self::KeyMismatch => "key does not match",
            Self::SubjectChanged => "subject changed",
            Self::NamesChanged => "names changed",
            Self::UsagesChanged => "usages changed",
            Self::OtherAuthority => "signed by another CA",
            Self::NotYetValid => "not valid yet",
            Self::Expired => "expired",
            Self::ExpiresSoon => "expires soon",
        })
    }
}

impl Certificate {
    /// Whether the time until expiry is less than both [`RENEWAL_WINDOW`] and a third of the lifetime.
    pub fn expires_soon(&self, now: Timestamp) -> bool {
        let left = self.not_after.duration_since(now);
        left < RENEWAL_WINDOW && left < self.lifetime() / 3
    }

    /// When the certificate was signed, which is a little after `not_before` since certificates are backdated.
    pub fn issued_at(&self) -> Timestamp {
        self.not_before.checked_add(BACKDATE).unwrap_or(Timestamp::MAX)
    }

    fn lifetime(&self) -> SignedDuration {
        self.not_after.duration_since(self.issued_at())
    }

    /// `lifetime` is what a new certificate would get. If it is shorter than this certificate's, it applies instead.
    pub fn renewal_urgency(&self, lifetime: Duration, ca: &Certificate, now: Timestamp) -> RenewalUrgency {
        if now < self.not_before || now > self.not_after {
            return RenewalUrgency::Invalid;
        }
        let lifetime = SignedDuration::try_from(lifetime).unwrap_or(SignedDuration::MAX);
        // As the CA nears its expiry, each certificate is shorter than the last, which must not speed up renewals.
        let expires_with_ca = self.not_after >= ca.not_after;
        let effective_lifetime = if expires_with_ca { lifetime } else { self.lifetime().min(lifetime) };
        let interval = (effective_lifetime / 2).min(LONGEST_INTERVAL);
        let age = now.duration_since(self.issued_at());
        if age >= interval + interval / 2 {
            RenewalUrgency::Overdue
        } else if age >= interval {
            RenewalUrgency::Due
        } else {
            RenewalUrgency::NotDue
        }
    }

    /// The profile with which this certificate is renewed.
    pub fn profile(&self) -> CertificateProfile {
        CertificateProfile {
            common_name: self.common_name.clone(),
            organizations: self.organizations.iter().cloned().collect(),
            dns_names: self.dns_names.iter().cloned().collect(),
            ips: self.ips.iter().copied().collect(),
            usages: self.usages.iter().copied().collect(),
            lifetime: self.lifetime(),
        }
    }
}

/// Why `existing` must be replaced by `fresh`, or `None` if it can stay.
///
/// `ca_pem` may be a bundle, and then a signature by any of its authorities is enough. A valid pair is never replaced
/// by an unreadable one. Neither is it renewed if `fresh` expires no later, as happens when the CA is about to expire.
pub fn replacement_reason(
    existing: &KeyPair,
    fresh: &KeyPair,
    ca_pem: &str,
    now: Timestamp,
) -> Option<ReplacementReason> {
    let Ok(old) = Certificate::from_pem(&existing.cert) else { return Some(ReplacementReason::Unreadable) };
    if key::parse(&existing.key).is_err() {
        return Some(ReplacementReason::Unreadable);
    }
    let new = Certificate::from_pem(&fresh.cert).ok()?;
    let authorities = Certificate::bundle_from_pem(ca_pem).unwrap_or_default();
    let checks = [
        (!old.matches_key(&existing.key), ReplacementReason::KeyMismatch),
        (
            old.common_name != new.common_name || old.organizations != new.organizations,
            ReplacementReason::SubjectChanged,
        ),
        (old.dns_names != new.dns_names || old.ips != new.ips, ReplacementReason::NamesChanged),
        (old.usages != new.usages, ReplacementReason::UsagesChanged),
        (!authorities.iter().any(|ca| old.signed_by(ca)), ReplacementReason::OtherAuthority),
        (now < old.not_before && new.not_before < old.not_before, ReplacementReason::NotYetValid),
        (now > old.not_after, ReplacementReason::Expired),
        (old.expires_soon(now) && new.not_after > old.not_after, ReplacementReason::ExpiresSoon),
    ];
    checks.into_iter().find_map(|(failed, reason)| failed.then_some(reason))
}
