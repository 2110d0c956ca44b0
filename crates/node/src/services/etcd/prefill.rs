//! Writes many keys into a new etcd at once.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::gateway::{Client, retry};

/// etcd's default for `--max-txn-ops`.
const MAX_OPERATIONS: usize = 128;

impl Client {
    /// Creates the keys in a few transactions. It overwrites nothing: a transaction in which any key exists is skipped.
    pub async fn prefill(&self, entries: &BTreeMap<String, String>, timeout: Duration) -> Result<()> {
        let entries = Vec::from_iter(entries);
        for batch in entries.chunks(MAX_OPERATIONS) {
            let transaction = create_all(batch);
            let send = || self.call::<IgnoredAny>(self.endpoint(), "kv/txn", &transaction);
            retry("write the default objects", timeout, send).await?;
        }
        Ok(())
    }
}

fn create_all(entries: &[(&String, &String)]) -> Value {
    let mut comparisons = Vec::new();
    let mut puts = Vec::new();
    for (key, value) in entries {
        let key = BASE64_STANDARD.encode(key);
        comparisons.push(json!({"key": key, "target": "CREATE", "result": "EQUAL", "create_revision": "0"}));
        puts.push(json!({"request_put": {"key": key, "value": BASE64_STANDARD.encode(value)}}));
    }
    json!({"compare": comparisons, "success": puts})
}
