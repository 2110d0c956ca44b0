//! A node's report on its certificates and backups.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::backup;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub certificates: Vec<Expiry>,
    pub backups: backup::Status,
    /// Why the node's last attempt to renew its certificates by itself failed, if it did.
    pub renewal_failure: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Expiry {
    pub name: String,
    pub expires: Timestamp,
    #[serde(rename = "near_its_end")]
    pub near_its_end: bool,
}
