//! The state document of a cluster on a cloud. It lists no resources, since those are found by the cluster's id.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use keelyard_engine::StateDocument;
use keelyard_pki::Authority;
use serde::{Deserialize, Serialize};

use crate::CloudChoices;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CloudState {
    /// The cluster's id, which tells this document from one that a former cluster of the same name left behind.
    pub id: String,
    pub choices: CloudChoices,
    pub ssh_key: SshKey,
    pub join_authority: Authority,
    /// The SSH user of each machine, by node name. A machine keeps its user when its pool gets another OS.
    pub login_users: BTreeMap<String, String>,
    /// Lines as in `known_hosts`, each under an instance's id.
    pub host_keys: Vec<String>,
    pub secrets: BTreeMap<String, String>,
}

impl StateDocument for CloudState {
    const NAME: &'static str = "cloud";
    const VERSION: u32 = 1;
    const SECRET: bool = true;
}

impl CloudState {
    pub fn new(id: &str) -> Result<Self> {
        Ok(Self {
            id: id.to_owned(),
            choices: CloudChoices::default(),
            ssh_key: SshKey::generate()?,
            join_authority: Authority::generate("keelyard-join", Timestamp::now())?,
            login_users: BTreeMap::new(),
            host_keys: Vec::new(),
            secrets: BTreeMap::new(),
        })
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SshKey {
    /// As PEM.
    pub private: String,
    /// A line as in `authorized_keys`.
    pub public: String,
}

impl SshKey {
    /// The key is ECDSA, which machines in FIPS mode accept too.
    fn generate() -> Result<Self> {
        const KIND: &str = "ecdsa-sha2-nistp256";
        let failed = |_| anyhow!("cannot generate an SSH key");
        let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING).map_err(failed)?;
        let block = pem::Pem::new("PRIVATE KEY", key.to_pkcs8v1().map_err(failed)?.as_ref());
        let private = pem::encode_config(&block, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF));
        let mut wire = Vec::new();
        for field in [KIND.as_bytes(), b"nistp256", key.public_key().as_ref()] {
            wire.extend(u32::try_from(field.len())?.to_be_bytes());
            wire.extend(field);
        }
        Ok(Self { private, public: format!("{KIND} {} keelyard", BASE64_STANDARD.encode(wire)) })
    }
}
