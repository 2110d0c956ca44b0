//! Certificate authorities, certificates and kubeconfigs.
//!
//! Nothing here reads a file or the clock: callers pass in the text and the time. Start at [`Authority::issue`], which
//! issues a certificate for a [`Profile`]. [`why_replace`] decides when an existing certificate must be reissued, and
//! [`Kubeconfig`] reads, writes and merges kubeconfigs.

mod authority;
mod certificate;
mod key;
mod kubeconfig;
mod merge;
pub mod random;
mod renewal;
mod request;

pub use authority::{Authority, CA_LIFETIME, LEAF_LIFETIME, Profile};
pub use certificate::{Certificate, Usage};
pub use key::{KeyPair, ServiceAccountKey};
pub use kubeconfig::{Credentials, Kubeconfig, Trust};
pub use renewal::{RENEWAL_WINDOW, ReplacementReason, Urgency, why_replace};
pub use request::SigningRequest;
