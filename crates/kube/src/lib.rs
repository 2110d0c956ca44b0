//! A client for the Kubernetes API, which retries transient failures and waits by watching.
//!
//! Nodes, Pods and Leases use the types of `k8s-openapi`. Objects of any other kind, such as those in users' manifests,
//! are plain [`serde_json::Value`]s.
//!
//! Start reading at `api.rs`, which defines [`Api`] and its single requests. The other files add methods to it, such as
//! `watch.rs` for waits and `drain.rs` for drains.

mod api;
mod attachments;
mod connect;
mod deletion;
mod deprecations;
mod drain;
mod error;
mod kind;
mod load_balancers;
pub mod node;
pub mod object;
pub mod pod;

mod scope;
mod stuck;
mod waiting;
mod watch;
mod webhooks;

pub use api::{Api, WriteMode};
pub use connect::{ApiClientConfig, ClientCredentials};
pub use deprecations::DeprecatedApi;
pub use drain::KubeletState;
pub use error::{StatusError, is_transient, unreachable_webhook};
pub use k8s_openapi;
pub use k8s_openapi::api::coordination::v1::Lease;
pub use k8s_openapi::api::core::v1::{Node, Pod, Taint};
pub use kind::{Kind, TypedObject};
pub use scope::{ListScope, selector_text};
pub use stuck::StuckPod;
pub use waiting::{WaitHandle, WaitListener};
pub use watch::Watch;
