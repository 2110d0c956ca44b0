//! A client of the Kubernetes API that waits by watching.
//!
//! Objects are plain [`serde_json::Value`]s, so that callers compile none of the API's generated types.

mod api;
mod connect;
mod drain;
mod error;
mod kind;
pub mod object;
mod scope;
mod stuck;
mod watch;

pub use api::{Api, Write};
pub use connect::Access;
pub use drain::Kubelet;
pub use error::{Refusal, is_passing};
pub use kind::Kind;
pub use scope::{Scope, selector_text};
pub use stuck::StuckPod;
pub use watch::Watch;
