//! Parses and verifies X.509 certificates.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use x509_parser::prelude::{AttributeTypeAndValue, GeneralName, X509Certificate};

use crate::key;

/// An extended key usage: the side of a TLS connection that a certificate may authenticate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ExtendedKeyUsage {
    Server,
    Client,
}

/// A parsed X.509 certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    pub common_name: String,
    pub organizations: BTreeSet<String>,
    /// The common name of the authority that signed it.
    pub issuer: String,
    pub dns_names: BTreeSet<String>,
    pub ips: BTreeSet<IpAddr>,
    pub usages: BTreeSet<ExtendedKeyUsage>,
    pub is_ca: bool,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    der: Vec<u8>,
    public_key_info: Vec<u8>,
}

impl Certificate {
    /// The first certificate of a PEM text. Keys in the same text are ignored.
    pub fn from_pem(pem: &str) -> Result<Self> {
        Ok(Self::bundle_from_pem(pem)?.swap_remove(0))
    }

    /// Every certificate of a PEM text, which must hold at least one.
    pub fn bundle_from_pem(pem: &str) -> Result<Vec<Self>> {
        let read = |(block, n): (&pem::Pem, usize)| {
            Self::from_der(block.contents()).with_context(|| format!("certificate {n} of the PEM text is damaged"))
        };
        key::certificate_blocks(pem)?.iter().zip(1..).map(read).collect()
    }

    fn from_der(der: &[u8]) -> Result<Self> {
        let cert = parse(der)?;
        let text = |attribute: &AttributeTypeAndValue| match attribute.as_str() {
            Ok(text) => text.to_owned(),
            Err(_) => String::from_utf8_lossy(attribute.as_slice()).into_owned(),
        };
        let mut dns_names = BTreeSet::new();
        let mut ips = BTreeSet::new();
        for name in cert.subject_alternative_name()?.iter().flat_map(|names| &names.value.general_names) {
            match *name {
                GeneralName::DNSName(name) => {
                    dns_names.insert(name.to_ascii_lowercase());
                }
                GeneralName::IPAddress(bytes) => ips.extend(address(bytes)),
                _ => {}
            }
        }
        let mut usages = BTreeSet::new();
        if let Some(extension) = cert.extended_key_usage()? {
            if extension.value.server_auth {
                usages.insert(ExtendedKeyUsage::Server);
            }
            if extension.value.client_auth {
                usages.insert(ExtendedKeyUsage::Client);
            }
        }
        Ok(Self {
            common_name: cert.subject().iter_common_name().last().map(text).unwrap_or_default(),
            organizations: cert.subject().iter_organization().map(text).collect(),
            issuer: cert.issuer().iter_common_name().last().map(text).unwrap_or_default(),
            dns_names,
            ips,
            usages,
            is_ca: cert.is_ca(),
            not_before: Timestamp::from_second(cert.validity().not_before.timestamp())?,
            // A certificate that never expires has the last second of 9999, which is just past the largest `Timestamp`.
            not_after: Timestamp::from_second(cert.validity().not_after.timestamp()).unwrap_or(Timestamp::MAX),
            der: der.to_vec(),
            public_key_info: cert.public_key().raw.to_vec(),
        })
    }

    pub fn to_pem(&self) -> String {
        key::encode(&pem::Pem::new("CERTIFICATE", self.der.as_slice()))
    }

    /// Whether `ca` signed this certificate. Validity dates are not checked.
    pub fn signed_by(&self, ca: &Certificate) -> bool {
        let Ok(cert) = parse(&self.der) else { return false };
        let Ok(ca) = parse(&ca.der) else { return false };
        ca.is_ca() && cert.issuer() == ca.subject() && cert.verify_signature(Some(ca.public_key())).is_ok()
    }

    /// Whether the first private key of this PEM text is the certificate's own.
    pub fn matches_key(&self, key_pem: &str) -> bool {
        let Ok(cert) = parse(&self.der) else { return false };
        let Ok(key) = key::parse(key_pem) else { return false };
        cert.public_key().subject_public_key.as_ref() == key.public_key_raw()
    }

    /// `sha256:<hex>` of the public key, as `kubeadm join --discovery-token-ca-cert-hash` takes it.
    pub fn public_key_hash(&self) -> String {
        format!("sha256:{}", hex::encode(digest(&SHA256, &self.public_key_info)))
    }
}

fn parse(der: &[u8]) -> Result<X509Certificate<'_>> {
    Ok(x509_parser::parse_x509_certificate(der)?.1)
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}
