//! Private keys and their PEM form.

use std::fmt;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

/// A certificate and its private key, both as PEM.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyPair {
    pub cert: String,
    pub key: String,
}

impl KeyPair {
    /// Splits a file that holds both, such as `kubelet-client-current.pem`.
    pub fn from_combined(pem: &str) -> Result<Self> {
        let cert = certificate_blocks(pem)?.iter().map(encode).collect();
        Ok(Self { cert, key: encode(&key_block(pem)?) })
    }

    /// The certificate and the key in one text, as kubelet keeps them.
    pub fn combined(&self) -> String {
        format!("{}\n{}", self.cert.trim_end(), self.key)
    }
}

impl fmt::Debug for KeyPair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyPair").field("cert", &self.cert).finish_non_exhaustive()
    }
}

/// The RSA key that signs service-account tokens.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceAccountKey {
    /// The text of `sa.key`.
    pub key: String,
    /// The text of `sa.pub`.
    pub public: String,
}

impl ServiceAccountKey {
    /// Generates an RSA 2048 key, since every external verifier of service-account tokens accepts RS256.
    pub fn generate() -> Result<Self> {
        let key = rcgen::KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, rcgen::RsaKeySize::_2048)
            .context("cannot generate the service-account key")?;
        Ok(Self { key: key.serialize_pem(), public: key.public_key_pem() })
    }
}

impl fmt::Debug for ServiceAccountKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServiceAccountKey").field("public", &self.public).finish_non_exhaustive()
    }
}

pub(crate) fn generate() -> Result<rcgen::KeyPair> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).context("cannot generate a key")
}

/// Reads the first private key of a PEM text: PKCS #8, PKCS #1 or SEC 1.
pub(crate) fn parse(pem: &str) -> Result<rcgen::KeyPair> {
    rcgen::KeyPair::try_from(key_block(pem)?.contents())
        .map_err(|_| anyhow!("the private key is damaged, encrypted or of an unsupported kind"))
}

pub(crate) fn encode(block: &pem::Pem) -> String {
    pem::encode_config(block, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
}

pub(crate) fn certificate_blocks(pem: &str) -> Result<Vec<pem::Pem>> {
    let certificates: Vec<_> = blocks(pem)?.into_iter().filter(|block| block.tag() == "CERTIFICATE").collect();
    anyhow::ensure!(!certificates.is_empty(), "no PEM certificate was found");
    Ok(certificates)
}

fn key_block(pem: &str) -> Result<pem::Pem> {
    blocks(pem)?.into_iter().find(|block| block.tag().ends_with("PRIVATE KEY")).context("no PEM private key was found")
}

fn blocks(pem: &str) -> Result<Vec<pem::Pem>> {
    // The parser's own message is dropped, because it can quote a line of a key.
    pem::parse_many(pem).map_err(|_| anyhow!("the PEM text is damaged"))
}
