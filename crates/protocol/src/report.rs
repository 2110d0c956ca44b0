//! A node's report on its certificates, backups and agent.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::backup;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeReport {
    pub certificates: Vec<CertificateExpiry>,
    pub backups: backup::NodeBackupStatus,
    /// Why the node's last attempt to renew its certificates by itself failed, if it did.
    pub renewal_failure: Option<String>,
    /// Whether the node agent is a service that is not ready.
    #[serde(default)]
    pub agent_is_unready: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CertificateExpiry {
    pub name: String,
    pub expires: Timestamp,
    #[serde(rename = "near_its_end")]
    pub expires_soon: bool,
}
