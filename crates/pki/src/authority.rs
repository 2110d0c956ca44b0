//! Certificate authorities and the certificates that they issue.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyUsagePurpose, PublicKeyData, SanType, SigningKey,
};
use serde::{Deserialize, Serialize};
use yasna::models::ObjectIdentifier;

use crate::{Certificate, ExtendedKeyUsage, KeyPair, SigningRequest, key, random};

pub const CA_LIFETIME: SignedDuration = SignedDuration::from_hours(3650 * 24);
pub const LEAF_LIFETIME: SignedDuration = SignedDuration::from_hours(365 * 24);
/// Lets a machine whose clock is a little behind accept a new certificate.
pub(crate) const BACKDATE: SignedDuration = SignedDuration::from_mins(5);

/// The subject, names, usages and lifetime of a certificate that is to be issued.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CertificateProfile {
    pub common_name: String,
    /// Kubernetes reads these as the user's groups.
    pub organizations: Vec<String>,
    pub dns_names: Vec<String>,
    pub ips: Vec<IpAddr>,
    pub usages: Vec<ExtendedKeyUsage>,
    pub lifetime: SignedDuration,
}

impl CertificateProfile {
    /// A client certificate that lasts a year.
    pub fn client(common_name: impl Into<String>, organizations: &[&str]) -> Self {
        Self {
            organizations: organizations.iter().map(ToString::to_string).collect(),
            usages: vec![ExtendedKeyUsage::Client],
            ..Self::server(common_name, Vec::new(), Vec::new())
        }
    }

    /// A serving certificate that lasts a year.
    pub fn server(common_name: impl Into<String>, dns_names: Vec<String>, ips: Vec<IpAddr>) -> Self {
        Self {
            common_name: common_name.into(),
            organizations: Vec::new(),
            dns_names,
            ips,
            usages: vec![ExtendedKeyUsage::Server],
            lifetime: LEAF_LIFETIME,
        }
    }

    /// A certificate for both server and client authentication, as an etcd member needs. It lasts a year.
    pub fn peer(common_name: impl Into<String>, dns_names: Vec<String>, ips: Vec<IpAddr>) -> Self {
        Self {
            usages: vec![ExtendedKeyUsage::Server, ExtendedKeyUsage::Client],
            ..Self::server(common_name, dns_names, ips)
        }
    }

    /// The same profile with another lifetime.
    pub fn with_lifetime(self, lifetime: Duration) -> Self {
        Self { lifetime: lifetime.try_into().unwrap_or(SignedDuration::MAX), ..self }
    }

    fn alternative_names(&self) -> Result<Vec<SanType>> {
        let mut candidates = Vec::new();
        for name in &self.dns_names {
            let invalid = || format!("{name:?} is not a DNS name in ASCII");
            ensure!(!name.is_empty(), invalid());
            let ascii = name.to_ascii_lowercase().try_into().ok().with_context(invalid)?;
            candidates.push(SanType::DnsName(ascii));
        }
        candidates.extend(self.ips.iter().copied().map(SanType::IpAddress));

        let mut names = Vec::new();
        for name in candidates {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        Ok(names)
    }
}

/// A certificate authority: its certificate and its private key, both as PEM.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Authority {
    pub cert: String,
    pub key: String,
}

impl Authority {
    /// A new self-signed ECDSA P-256 authority that lasts [`CA_LIFETIME`].
    pub fn generate(common_name: &str, now: Timestamp) -> Result<Self> {
        let key = key::generate()?;
        let mut params = params(common_name, now, now.checked_add(CA_LIFETIME)?)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.extend([KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
        Ok(Self { cert: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    /// Loads an authority. If `cert` is a bundle, the certificate that matches the key is used.
    pub fn from_pem(cert: &str, key: &str) -> Result<Self> {
        key::parse(key)?;
        let own = Certificate::bundle_from_pem(cert)?.into_iter().find(|cert| cert.matches_key(key));
        let own = own.context("the CA's key does not belong to its certificate")?;
        ensure!(own.is_ca, "the certificate of {:?} is not a CA's", own.common_name);
        Ok(Self { cert: own.to_pem(), key: key.to_owned() })
    }

    pub fn certificate(&self) -> Result<Certificate> {
        Certificate::from_pem(&self.cert)
    }

    /// Generates a key and issues a certificate for it, which expires no later than the authority does.
    pub fn issue(&self, profile: &CertificateProfile, now: Timestamp) -> Result<KeyPair> {
        let key = key::generate()?;
        Ok(KeyPair { cert: self.certify(&key, profile, now)?, key: key.serialize_pem() })
    }

    /// Issues a certificate for the request's key. Everything else in the certificate comes from the profile.
    pub fn issue_for(&self, request: &SigningRequest, profile: &CertificateProfile, now: Timestamp) -> Result<String> {
        self.certify(&request.key, profile, now)
    }

    /// Cross-signs another authority. A server that sends the result after its own certificate is accepted by clients
    /// that trust only this authority.
    pub fn cross_sign(&self, other: &Authority, now: Timestamp) -> Result<String> {
        let own = self.certificate()?;
        let theirs = other.certificate()?;
        let mut params = params(&theirs.common_name, now, theirs.not_after.min(own.not_after))?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.extend([KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
        let issuer = Issuer::from_ca_cert_pem(&own.to_pem(), key::parse(&self.key)?)?;
        Ok(params.signed_by(&key::parse(&other.key)?, &issuer)?.pem())
    }

    fn certify(&self, key: &impl PublicKeyData, profile: &CertificateProfile, now: Timestamp) -> Result<String> {
        self.sign(key, profile, now)
            .with_context(|| format!("cannot issue a certificate for {:?}", profile.common_name))
    }

    fn sign(&self, key: &impl PublicKeyData, profile: &CertificateProfile, now: Timestamp) -> Result<String> {
        let ca = self.certificate()?;
        ensure!(now < ca.not_after, "the CA {:?} expired at {}; rotate it first", ca.common_name, ca.not_after);
        ensure!(ca.matches_key(&self.key), "the CA's key does not belong to its certificate");
        ensure!(!profile.common_name.is_empty(), "the common name is empty");
        ensure!(profile.lifetime.is_positive(), "the lifetime must be longer than zero");
        // A certificate without an extended key usage would be valid for every usage.
        ensure!(!profile.usages.is_empty(), "the profile has neither the server usage nor the client usage");

        let expiry = now.checked_add(profile.lifetime).map_or(ca.not_after, |expiry| expiry.min(ca.not_after));
        let mut params = params(&profile.common_name, now, expiry)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.subject_alt_names = profile.alternative_names()?;
        for usage in &profile.usages {
            params.insert_extended_key_usage(match usage {
                ExtendedKeyUsage::Server => ExtendedKeyUsagePurpose::ServerAuth,
                ExtendedKeyUsage::Client => ExtendedKeyUsagePurpose::ClientAuth,
            });
        }

        let issuer = Issuer::from_ca_cert_pem(&ca.to_pem(), key::parse(&self.key)?)?;
        let cert = with_subject(params.signed_by(key, &issuer)?.der(), profile, issuer.key())?;
        Ok(key::encode(&pem::Pem::new("CERTIFICATE", cert)))
    }
}

impl fmt::Debug for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authority").field("cert", &self.cert).finish_non_exhaustive()
    }
}

fn params(common_name: &str, now: Timestamp, expiry: Timestamp) -> Result<CertificateParams> {
    let mut serial = random::bytes::<16>()?;
    // A serial number must be positive and have no leading zero byte.
    serial[0] = serial[0] & 0x7f | 0x40;
    let mut params = CertificateParams::default();
    params.serial_number = Some(serial.to_vec().into());
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = time::OffsetDateTime::from_unix_timestamp(now.checked_sub(BACKDATE)?.as_second())?;
    params.not_after = time::OffsetDateTime::from_unix_timestamp(expiry.as_second())?;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.use_authority_key_identifier_extension = true;
    Ok(params)
}

/// Replaces the subject and signs again, because rcgen keeps only one organization and a user can be in many groups.
fn with_subject(cert: &[u8], profile: &CertificateProfile, signer: &rcgen::KeyPair) -> Result<Vec<u8>> {
    const ORGANIZATION: &[u64] = &[2, 5, 4, 10];
    const COMMON_NAME: &[u64] = &[2, 5, 4, 3];

    let attributes = profile.organizations.iter().map(|name| (ORGANIZATION, name));
    let subject = sequence(attributes.chain([(COMMON_NAME, &profile.common_name)]).map(|(oid, value)| {
        let oid = yasna::construct_der(|out| out.write_oid(&ObjectIdentifier::from_slice(oid)));
        let attribute = sequence([oid, yasna::construct_der(|out| out.write_utf8_string(value))]);
        yasna::construct_der(|out| out.write_set_of(|set| set.next().write_der(&attribute)))
    }));

    let [body, algorithm, _] = elements(cert)?.try_into().ok().context("the certificate has an unknown shape")?;
    let mut fields = elements(&body)?;
    // RFC 5280, section 4.1, orders the fields as version, serial number, algorithm, issuer, validity and subject.
    *fields.get_mut(5).context("the certificate has no subject")? = subject;
    let body = sequence(fields);
    let signature = signer.sign(&body)?;
    let signature = yasna::construct_der(|out| out.write_bitvec_bytes(&signature, signature.len() * 8));
    Ok(sequence([body, algorithm, signature]))
}

fn elements(sequence: &[u8]) -> Result<Vec<Vec<u8>>> {
    yasna::parse_der(sequence, |input| input.collect_sequence_of(|element| element.read_der()))
        .map_err(anyhow::Error::msg)
}

fn sequence(elements: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    yasna::construct_der(|out| {
        out.write_sequence(|out| elements.into_iter().for_each(|der| out.next().write_der(&der)))
    })
}
