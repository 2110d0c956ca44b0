//! The configuration with which kubelet gets credentials for the cloud's own registry from `keelyard-node`.

use std::net::Ipv4Addr;

use keelyard_spec::{ProviderSpec, Spec};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::NodeSettings;

/// The API version of the requests and responses between kubelet and a credential provider.
pub const API_VERSION: &str = "credentialprovider.kubelet.k8s.io/v1";

/// In these patterns `*` stands for one label of a host's name.
const ECR_HOSTS: [&str; 4] = [
    "*.dkr.ecr.*.amazonaws.com",
    "*.dkr.ecr.*.amazonaws.com.cn",
    "*.dkr.ecr-fips.*.amazonaws.com",
    "*.dkr-ecr.*.on.aws",
];
const ARTIFACT_REGISTRY_HOSTS: [&str; 3] = ["*.pkg.dev", "gcr.io", "*.gcr.io"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CloudRegistry {
    Ecr,
    ArtifactRegistry { metadata_address: Ipv4Addr },
}

impl CloudRegistry {
    /// The registry that the spec's nodes pull from with their instance identity.
    pub fn of(spec: &Spec) -> Option<Self> {
        if !spec.pulls_from_cloud_registry() {
            return None;
        }
        match &spec.provider {
            ProviderSpec::Aws(_) => Some(Self::Ecr),
            ProviderSpec::Gce(gce) => Some(Self::ArtifactRegistry { metadata_address: gce.metadata_address }),
            ProviderSpec::Local(_) | ProviderSpec::Hosts(_) | ProviderSpec::Openstack(_) => None,
        }
    }

    pub fn of_node(node: &NodeSettings) -> Option<Self> {
        node.cloud.as_ref()?.registry
    }

    /// kubelet's `CredentialProviderConfig`. A provider's name is that of its binary.
    pub fn kubelet_config(self) -> Value {
        let (hosts, arguments) = match self {
            Self::Ecr => (&ECR_HOSTS[..], json!(["credential-provider", "ecr"])),
            Self::ArtifactRegistry { metadata_address } => {
                let arguments = json!(["credential-provider", "artifact-registry", "--metadata", metadata_address]);
                (&ARTIFACT_REGISTRY_HOSTS[..], arguments)
            }
        };
        let provider = json!({
            "name": "keelyard-node",
            "apiVersion": API_VERSION,
            "matchImages": hosts,
            "args": arguments,
            // kubelet requires the field, but each response has its own cache duration.
            "defaultCacheDuration": "0s",
        });
        json!({"apiVersion": "kubelet.config.k8s.io/v1", "kind": "CredentialProviderConfig", "providers": [provider]})
    }
}
