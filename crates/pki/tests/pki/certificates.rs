use std::time::Duration;

use jiff::SignedDuration;
use keelyard_pki::*;

use crate::{authority, day};

fn server() -> CertificateProfile {
    CertificateProfile::server("api", vec!["a.example".into(), "b.example".into()], vec![[127, 0, 0, 1].into()])
}

#[test]
fn a_certificate_matches_its_profile() {
    let ca = authority();
    let groups = vec!["a".into(), "b, CN=c".into(), "système".into()];
    let profile = CertificateProfile {
        organizations: groups,
        usages: vec![ExtendedKeyUsage::Server, ExtendedKeyUsage::Client],
        ..server()
    };
    let pair = ca.issue(&profile, day(1)).unwrap();
    let cert = Certificate::from_pem(&pair.cert).unwrap();
    assert_eq!((&*cert.common_name, &*cert.issuer, cert.is_ca), ("api", "kubernetes", false));
    assert!(cert.organizations.iter().eq(&profile.organizations) && cert.usages.iter().eq(&profile.usages));
    assert!(cert.dns_names.iter().eq(&profile.dns_names) && cert.ips.iter().eq(&profile.ips));
    assert_eq!((cert.not_before, cert.not_after), (day(1) - SignedDuration::from_mins(5), day(366)));
    assert!(cert.signed_by(&ca.certificate().unwrap()) && !cert.signed_by(&authority().certificate().unwrap()));
    assert!(cert.matches_key(&pair.key) && !cert.matches_key(&ca.key));
}

#[test]
fn no_certificate_outlives_its_authority() {
    let ca = authority();
    let pair = ca.issue(&CertificateProfile { lifetime: SignedDuration::MAX, ..server() }, day(1)).unwrap();
    assert_eq!(Certificate::from_pem(&pair.cert).unwrap().not_after, day(3650));
    assert!(format!("{:#}", ca.issue(&server(), day(3651)).unwrap_err()).contains("expired"));
}

#[test]
fn invalid_profiles_are_refused() {
    for profile in [
        CertificateProfile { lifetime: SignedDuration::ZERO, ..server() },
        CertificateProfile { usages: vec![], ..server() },
        CertificateProfile { common_name: String::new(), ..server() },
        CertificateProfile { dns_names: vec!["bücher.example".into()], ..server() },
    ] {
        assert!(authority().issue(&profile, day(0)).is_err(), "{profile:?}");
    }
}

#[test]
fn bundles_and_combined_files_are_read() {
    let old = authority();
    let new = authority();
    assert_eq!(Authority::from_pem(&(old.cert.clone() + &new.cert), &new.key).unwrap(), new);
    assert!(Authority::from_pem(&old.cert, &new.key).is_err());
    let pair = new.issue(&server(), day(0)).unwrap();
    assert!(Authority::from_pem(&pair.cert, &pair.key).is_err());
    assert_eq!(KeyPair::from_combined(&pair.combined()).unwrap(), pair);
    let key_first = (pair.key + &pair.cert).replace('\n', "\r\n");
    assert!(Certificate::from_pem(&key_first).unwrap().matches_key(&key_first));
    for end in 0..pair.cert.len() - 2 {
        assert!(Certificate::from_pem(&pair.cert[..end]).is_err());
    }
}

#[test]
fn each_reason_to_replace_is_found() {
    let ca = authority();
    let good = ca.issue(&server(), day(10)).unwrap();
    let why = |existing: &KeyPair, profile: CertificateProfile, at| {
        replacement_reason(existing, &ca.issue(&profile, day(at)).unwrap(), &ca.cert, day(at))
    };
    let reordered = vec!["B.example".into(), "a.example".into(), "a.example".into()];
    assert_eq!(why(&good, CertificateProfile { dns_names: reordered, ..server() }, 344), None);
    assert_eq!(why(&good, server(), 346), Some(ReplacementReason::ExpiresSoon));
    assert_eq!(why(&good, server(), 376), Some(ReplacementReason::Expired));
    assert_eq!(why(&good, server(), 9), Some(ReplacementReason::NotYetValid));
    assert_eq!(why(&KeyPair { key: String::new(), ..good.clone() }, server(), 11), Some(ReplacementReason::Unreadable));
    assert_eq!(
        why(&KeyPair { key: ca.key.clone(), ..good.clone() }, server(), 11),
        Some(ReplacementReason::KeyMismatch)
    );
    assert_eq!(
        why(&good, CertificateProfile { organizations: vec!["x".into()], ..server() }, 11),
        Some(ReplacementReason::SubjectChanged)
    );
    assert_eq!(why(&good, CertificateProfile { ips: vec![], ..server() }, 11), Some(ReplacementReason::NamesChanged));
    assert_eq!(
        why(&good, CertificateProfile { usages: vec![ExtendedKeyUsage::Client], ..server() }, 11),
        Some(ReplacementReason::UsagesChanged)
    );
    assert_eq!(
        why(&authority().issue(&server(), day(10)).unwrap(), server(), 11),
        Some(ReplacementReason::OtherAuthority)
    );

    let short =
        ca.issue(&CertificateProfile { lifetime: SignedDuration::from_hours(24 * 10), ..server() }, day(0)).unwrap();
    assert_eq!(why(&short, server(), 6), None);
    assert_eq!(why(&short, server(), 7), Some(ReplacementReason::ExpiresSoon));
    let last = ca.issue(&server(), day(3400)).unwrap();
    assert_eq!(why(&last, server(), 3640), None, "a new certificate would expire on the same day");
}

#[test]
fn a_node_renews_at_half_of_the_lifetime_and_at_least_twice_a_year() {
    let ca = authority();
    let days = |count: u64| Duration::from_hours(24 * count);
    for (issued, lifetime, configured, today, expected) in [
        (0, 100, 100, 49, RenewalUrgency::NotDue),
        (0, 100, 100, 50, RenewalUrgency::Due),
        (0, 100, 100, 75, RenewalUrgency::Overdue),
        (0, 100, 100, 101, RenewalUrgency::Invalid),
        (9, 100, 100, 8, RenewalUrgency::Invalid),
        // The spec's lifetime has changed since.
        (0, 100, 20, 10, RenewalUrgency::Due),
        (0, 20, 100, 10, RenewalUrgency::Due),
        (0, 3650, 3650, 182, RenewalUrgency::NotDue),
        (0, 3650, 3650, 183, RenewalUrgency::Due),
        // This certificate expires with the CA, and so would a renewed one.
        (3640, 100, 100, 3649, RenewalUrgency::NotDue),
    ] {
        let pair = ca.issue(&server().with_lifetime(days(lifetime)), day(issued)).unwrap();
        let certificate = Certificate::from_pem(&pair.cert).unwrap();
        let urgency = certificate.renewal_urgency(days(configured), &ca.certificate().unwrap(), day(today));
        assert_eq!(urgency, expected, "{lifetime} days from day {issued}, on day {today}");
    }
}

#[test]
fn a_short_lived_certificate_expires_soon_only_in_its_last_third() {
    let pair = authority().issue(&server().with_lifetime(Duration::from_mins(2)), day(0)).unwrap();
    let certificate = Certificate::from_pem(&pair.cert).unwrap();
    let expires_soon_at = |seconds| certificate.expires_soon(day(0) + SignedDuration::from_secs(seconds));
    assert_eq!([0, 79, 81].map(expires_soon_at), [false, false, true]);
}

#[test]
fn debug_shows_no_key() {
    let ca = authority();
    let all = (ca.issue(&server(), day(0)).unwrap(), ServiceAccountKey::generate().unwrap(), ca);
    let shown = format!("{all:?}");
    assert!(shown.contains("BEGIN PUBLIC KEY") && !shown.contains("PRIVATE"));
}

#[test]
fn random_values_have_the_expected_format() {
    let token = random::bootstrap_token().unwrap();
    assert_eq!(token.replace(|c: char| c.is_ascii_lowercase() || c.is_ascii_digit(), "x"), "xxxxxx.xxxxxxxxxxxxxxxx");
    assert_ne!(token, random::bootstrap_token().unwrap());
    assert_eq!(hex::decode(random::hex_id(200).unwrap()).unwrap().len(), 100);
}
