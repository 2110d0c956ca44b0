//! Certificate authorities, certificates and kubeconfigs.
//!
//! Nothing here reads a file or the clock: callers pass in the text and the time. Start at [`Authority::issue`], which
//! issues a certificate for a [`CertificateProfile`]. [`replacement_reason`] decides when an existing certificate must
//! be reissued, and [`Kubeconfig`] reads, writes and merges kubeconfigs.

mod authority;
mod certificate;
mod key;
mod kubeconfig;
mod merge;
pub mod random;
mod renewal;
mod request;

pub use authority::{Authority, CA_LIFETIME, CertificateProfile, LEAF_LIFETIME};
pub use certificate::{Certificate, ExtendedKeyUsage};
pub use key::{KeyPair, ServiceAccountKey};
pub use kubeconfig::{Kubeconfig, KubeconfigCa, KubeconfigCredentials};
pub use renewal::{RENEWAL_WINDOW, RenewalUrgency, ReplacementReason, replacement_reason};
pub use request::SigningRequest;
