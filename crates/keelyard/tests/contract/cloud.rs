//! What the suite must know about a cloud.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use keelyard_testbed::web::{Reply, Request};
use serde_json::Value;

use crate::proxy::Proxy;

/// A running emulator or installation. These methods reach it directly, and share no code with the provider.
pub trait Cloud {
    /// Each server that keelyard calls, such as `http://127.0.0.1:5000`. The proxy gets a port for each, and puts it
    /// in place of the server's own wherever a reply names that.
    fn origins(&self) -> Vec<String>;

    /// The variables that lead keelyard to [`Proxy::front`]. Files that they name may be written to `folder`.
    fn environment(&self, proxy: &Proxy, folder: &Path) -> Vec<(String, String)>;

    /// The key, token or password that the environment gives keelyard.
    fn credential(&self) -> &'static str;

    /// A spec without `name` and `state`. The suite changes the `count` of its last pool, which is of workers.
    fn spec(&self) -> Value;

    /// All that exists, of every kind that keelyard makes, whoever made it. Nothing that has ended is among it.
    fn everything(&self) -> BTreeSet<Thing>;

    /// Changes the only cluster by hand, in several ways. Gives the `kind` that a plan must name for each.
    fn drift(&self, cluster: &BTreeSet<Thing>) -> Vec<&'static str>;

    /// Makes a network as a user would, and gives the fields of `provider.<cloud>` that lend it.
    fn lend_network(&self) -> Value;

    fn dialect(&self) -> Arc<dyn Dialect>;
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Thing {
    pub kind: String,
    /// Tells it from every other of its kind, and stays the same while nothing changes it.
    pub id: String,
}

impl Thing {
    pub fn new(kind: impl Into<String>, id: impl Into<String>) -> Self {
        Self { kind: kind.into(), id: id.into() }
    }
}

/// How a cloud's habits look on the wire.
pub trait Dialect: Send + Sync {
    /// Whether the request changes a resource. A login does not.
    fn is_write(&self, request: &Request) -> bool;

    /// The reply that tells this request's sender to slow down.
    fn throttle(&self, request: &Request) -> Reply;

    /// Answers a listing with a short page. `pass` asks the real server. `None` for what is no listing.
    fn page(&self, request: &Request, pass: &dyn Fn(&Request) -> Reply) -> Option<Reply>;
}
