//! How a worker, which holds no CA, gets new certificates from the control plane.
//!
//! A worker sends CertificateSigningRequests as a renewal user, which may do nothing else. That user's certificate
//! lasts as long as the CA, so it still works when kubelet's have expired. It also holds the worker's name and address,
//! so that a worker cannot request certificates for another node.

use keelyard_model::node_files::paths;
use keelyard_pki::{CA_LIFETIME, CertificateProfile};

use crate::identity::NodeIdentity;
use crate::{Credential, CredentialForm, LeafCertificate, Phase};

/// The `signerName` of the requests. Kubernetes' own signers ignore them.
pub const SIGNER_NAME: &str = "keelyard.io/kubelet";
/// Marks a request that must not wait for its turn.
pub const URGENT_ANNOTATION: &str = "keelyard.io/urgent";
/// The group of all renewal users.
pub const GROUP: &str = "system:keelyard:renewal";
const USER_PREFIX: &str = "system:keelyard:renewal:";
const ADDRESS_PREFIX: &str = "system:keelyard:address:";

/// The profile of the client certificate with which this worker sends its requests.
pub fn profile(worker: NodeIdentity) -> CertificateProfile {
    let address = format!("{ADDRESS_PREFIX}{}", worker.address);
    CertificateProfile {
        lifetime: CA_LIFETIME,
        ..CertificateProfile::client(format!("{USER_PREFIX}{}", worker.name), &[GROUP, &address])
    }
}

pub fn credential(leaf: LeafCertificate) -> Credential {
    let stem = paths::RENEWAL_CERT.trim_end_matches(".crt").to_owned();
    Credential { phase: Phase::KubeletCert, form: CredentialForm::Pair { stem, leaf } }
}

/// The worker that an authenticated user stands for, or `None` if the user is not a renewal user.
pub fn worker_of<'a>(user: &'a str, groups: &[&str]) -> Option<NodeIdentity<'a>> {
    if !groups.contains(&GROUP) {
        return None;
    }
    let name = user.strip_prefix(USER_PREFIX)?;
    let address = groups.iter().find_map(|group| group.strip_prefix(ADDRESS_PREFIX))?.parse().ok()?;
    Some(NodeIdentity { name, address })
}
