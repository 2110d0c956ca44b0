//! A lock in etcd, which lets only one control-plane node at a time do disruptive maintenance.

use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::gateway::{Client, retry};

/// The key is outside `/registry`, which belongs to the API server.
const KEY: &str = "/keelyard/maintenance-lock";
const RELEASE_TIMEOUT: Duration = Duration::from_secs(20);

/// A held lock, identified by the lease that keeps its key alive.
#[derive(Debug, Deserialize)]
pub struct Lock {
    #[serde(rename = "ID")]
    lease: String,
}

#[derive(Debug)]
pub enum LockAttempt {
    Taken(Lock),
    HeldBy(String),
}

#[derive(Deserialize)]
struct RangeResponse {
    #[serde(default)]
    kvs: Vec<KeyValue>,
}

#[derive(Deserialize)]
struct KeyValue {
    #[serde(default)]
    value: String,
    mod_revision: String,
}

#[derive(Deserialize)]
struct TxnResponse {
    #[serde(default)]
    succeeded: bool,
}

impl Client {
    /// etcd frees the lock after `expiry`, in case its holder dies. A holder that comes back gets it again at once.
    pub async fn try_lock(&self, holder: &str, expiry: Duration) -> Result<LockAttempt> {
        let key = BASE64_STANDARD.encode(KEY);
        let value = BASE64_STANDARD.encode(holder);
        loop {
            let present = self.call_any::<RangeResponse>("kv/range", &json!({"key": key})).await?.kvs.pop();
            if let Some(other) = present.as_ref().filter(|entry| entry.value != value) {
                let name = BASE64_STANDARD.decode(&other.value)?;
                return Ok(LockAttempt::HeldBy(String::from_utf8_lossy(&name).into_owned()));
            }
            // A key that does not exist compares as revision zero.
            let revision = present.as_ref().map_or("0", |entry| entry.mod_revision.as_str());
            let lock: Lock = self.call_any("lease/grant", &json!({"TTL": expiry.as_secs().to_string()})).await?;
            let transaction = json!({
                "compare": [{"key": key, "target": "MOD", "result": "EQUAL", "mod_revision": revision}],
                "success": [{"request_put": {"key": key, "value": value, "lease": lock.lease}}],
            });
            if self.call_any::<TxnResponse>("kv/txn", &transaction).await?.succeeded {
                return Ok(LockAttempt::Taken(lock));
            }
            self.unlock(lock).await?;
        }
    }

    /// Releases the lock. It does nothing if the lease has expired and another node has taken the lock.
    pub async fn unlock(&self, lock: Lock) -> Result<()> {
        let request = json!({"ID": lock.lease});
        retry("release the maintenance lock", RELEASE_TIMEOUT, || async {
            match self.call_any::<IgnoredAny>("lease/revoke", &request).await {
                Err(error) if error.to_string().contains("lease not found") => Ok(()),
                outcome => outcome.map(drop),
            }
        })
        .await
    }
}
