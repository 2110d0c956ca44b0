//! Certificate signing requests, by which a key gets a certificate without leaving its machine.

use anyhow::{Context, Result, anyhow, ensure};
use rcgen::{CertificateParams, CertificateSigningRequestParams, DistinguishedName, DnType, DnValue, PublicKeyData};

use crate::key;

/// A request whose signature is valid. Only its key and common name are read, since the signer decides the rest.
pub struct SigningRequest {
    pub common_name: String,
    pub(crate) key: rcgen::PublicKey,
}

impl SigningRequest {
    /// A new ECDSA P-256 key, as PEM.
    pub fn generate_key() -> Result<String> {
        Ok(key::generate()?.serialize_pem())
    }

    /// A request for this key, as PEM.
    pub fn create_pem(key_pem: &str, common_name: &str) -> Result<String> {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, common_name);
        Ok(params.serialize_request(&key::parse(key_pem)?)?.pem()?)
    }

    pub fn from_pem(pem: &str) -> Result<Self> {
        let CertificateSigningRequestParams { params, public_key, .. } = CertificateSigningRequestParams::from_pem(pem)
            .map_err(|_| anyhow!("the signing request is damaged, or not signed by its own key"))?;
        ensure!(
            PublicKeyData::algorithm(&public_key) == &rcgen::PKCS_ECDSA_P256_SHA256,
            "the signing request's key is not ECDSA P-256"
        );
        let common_name = match params.distinguished_name.get(&DnType::CommonName) {
            Some(DnValue::Utf8String(name)) => Some(name.clone()),
            Some(DnValue::PrintableString(name)) => Some(name.as_str().to_owned()),
            _ => None,
        };
        Ok(Self { common_name: common_name.context("the signing request has no common name")?, key: public_key })
    }

    pub fn public_key(&self) -> &[u8] {
        self.key.der_bytes()
    }
}
