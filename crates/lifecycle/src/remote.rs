//! `keelyard-node` on a machine.

use std::sync::Arc;

use anyhow::{Context, Result};
use keelyard_bundle::Blob;
use keelyard_model::node_files::paths;
use keelyard_node::protocol::Request;
use keelyard_provider::{Exited, Machine};
use serde::de::DeserializeOwned;

/// What shells and `env` exit with when there is no such program.
const NOT_FOUND: i32 = 127;

#[derive(Clone)]
pub struct Remote {
    pub machine: Arc<dyn Machine>,
    /// Run from the store and not by its installed name, so that both ends are of one build.
    pub program: Blob,
}

impl Remote {
    pub fn name(&self) -> &str {
        self.machine.name()
    }

    pub fn program_path(&self) -> String {
        paths::stored(&self.program.sha256)
    }

    pub async fn call<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        let answer = self.run(&["call"], &serde_json::to_vec(request)?).await?;
        serde_json::from_slice(&answer).with_context(|| format!("{} gave an answer that cannot be read", self.name()))
    }

    /// Uploads the program first if the machine lacks it.
    pub async fn run(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let path = self.program_path();
        let words = [&["env", path.as_str()], arguments].concat();
        let is_missing = |error: &anyhow::Error| {
            error.downcast_ref::<Exited>().is_some_and(|exited| exited.status.code() == Some(NOT_FOUND))
        };
        match self.machine.run(&words, input).await {
            Err(error) if is_missing(&error) => self.upload(&self.program).await?,
            result => return result,
        }
        self.machine.run(&words, input).await.map_err(|error| {
            if is_missing(&error) || error.to_string().contains("GLIBC_") {
                return error.context(
                    "keelyard-node does not fit the node's C library; build a static one with `cargo build --release \
                     --bin keelyard-node --target <cpu>-unknown-linux-musl`, and put it beside keelyard",
                );
            }
            error
        })
    }

    pub async fn upload(&self, blob: &Blob) -> Result<()> {
        self.machine.put(&blob.path, &paths::stored(&blob.sha256), 0o555).await
    }
}
