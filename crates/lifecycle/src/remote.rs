//! Runs `keelyard-node` on a machine.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use keelyard_bundle::{Blob, node_binary_advice};
use keelyard_model::node_files::paths;
use keelyard_protocol::NodeRequest;
use keelyard_provider::{CommandFailed, Machine};

/// The exit code of a shell or of `env` when the command does not exist.
const NOT_FOUND: i32 = 127;

#[derive(Clone)]
pub struct RemoteNode {
    pub machine: Arc<dyn Machine>,
    /// The binary is run from the node's blob store and not by its installed name, so that both ends are the same
    /// build.
    pub binary: Blob,
}

impl RemoteNode {
    pub fn name(&self) -> &str {
        self.machine.name()
    }

    pub fn binary_path(&self) -> String {
        paths::stored(&self.binary.sha256)
    }

    pub async fn call<C: NodeRequest>(&self, request: C) -> Result<C::Reply> {
        let began = Instant::now();
        let reply = self.run(&["call"], &request.encode()?).await;
        // Only the name is logged, since a request may hold keys.
        let ending = if reply.is_ok() { "answered" } else { "failed" };
        tracing::info!("node {}: {} {ending} in {:.0?}", self.name(), C::NAME, began.elapsed());
        let reply = reply?;
        serde_json::from_slice(&reply).with_context(|| format!("{} sent a reply that cannot be parsed", self.name()))
    }

    /// Like [`Self::call`], but it uploads nothing, so it leaves no trace on a machine that has been wiped.
    pub async fn call_if_installed<C: NodeRequest<Reply = ()>>(&self, request: C) -> Result<()> {
        self.machine.run(&["env", &self.binary_path(), "call"], &request.encode()?).await.map(drop)
    }

    /// Runs `keelyard-node` with these arguments, and uploads it first if the machine lacks it.
    pub async fn run(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let path = self.binary_path();
        let args = [&["env", path.as_str()], arguments].concat();
        let is_missing = |error: &anyhow::Error| {
            error.downcast_ref::<CommandFailed>().is_some_and(|exited| exited.status.code() == Some(NOT_FOUND))
        };
        let mut result = self.machine.run(&args, input).await;
        if result.as_ref().is_err_and(is_missing) {
            self.upload(&self.binary).await?;
            result = self.machine.run(&args, input).await;
        }
        // The binary exists by now, so "not found" refers to its dynamic loader or to a library.
        match result {
            Err(error) if is_missing(&error) || error.to_string().contains("GLIBC_") => Err(anyhow!(
                "{error:#}\nkeelyard-node does not fit the C library of {}; {}",
                self.name(),
                node_binary_advice("<arch>")
            )),
            other => other,
        }
    }

    pub async fn upload(&self, blob: &Blob) -> Result<()> {
        self.machine.put(&blob.path, &paths::stored(&blob.sha256), 0o555).await
    }
}
