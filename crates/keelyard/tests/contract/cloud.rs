//! What the contract suite must know about a cloud.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use crate::proxy::{Proxy, WireProtocol};

/// A running emulator or installation. These methods call it directly, and share no code with the provider.
pub trait Cloud {
    /// Each server that keelyard calls, such as `http://127.0.0.1:5000`. The proxy opens a port for each, and rewrites
    /// the server's address to that port in replies.
    fn origins(&self) -> Vec<String>;

    /// The environment variables that point keelyard to the proxy. Files that they name may be written to `directory`.
    fn environment(&self, proxy: &Proxy, directory: &Path) -> Vec<(String, String)>;

    /// The key, token or password that the environment gives keelyard.
    fn credential(&self) -> &'static str;

    /// A spec without `name` and `state`. The suite changes the `count` of its last pool, which is of workers.
    fn spec(&self) -> Value;

    /// Every resource of the kinds that keelyard creates, whoever created it. Terminated resources are left out.
    fn all_resources(&self) -> BTreeSet<CloudResource>;

    /// Changes the only cluster outside keelyard, in several ways. Returns the `kind` that a plan must name for each.
    fn drift(&self, cluster: &BTreeSet<CloudResource>) -> Vec<&'static str>;

    /// Creates a network as a user would, and returns the fields of `provider.<cloud>` that name it.
    fn create_existing_network(&self) -> Value;

    fn wire_protocol(&self) -> Arc<dyn WireProtocol>;
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CloudResource {
    pub kind: String,
    /// Unique within its kind, and stable while the resource is unchanged.
    pub id: String,
}

impl CloudResource {
    pub fn new(kind: impl Into<String>, id: impl Into<String>) -> Self {
        Self { kind: kind.into(), id: id.into() }
    }
}
