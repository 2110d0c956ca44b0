//! The commented specs that `init` prints.

use crate::syntax::{InvalidValue, cluster_name};
use crate::{Arch, BundleSource, ProviderKind, release, yaml};

/// A commented spec for a new cluster. It fails only if the name is not valid.
pub fn template(name: &str, provider: ProviderKind) -> Result<String, InvalidValue> {
    let name = yaml::inline(&cluster_name(name)?);
    let version = release::newest(BundleSource::default_for(provider, Arch::NATIVE)).to_string();
    let body = match provider {
        ProviderKind::Local => include_str!("../templates/local.yaml"),
        ProviderKind::Hosts => include_str!("../templates/hosts.yaml"),
        ProviderKind::Aws => include_str!("../templates/aws.yaml"),
        ProviderKind::Gce => include_str!("../templates/gce.yaml"),
        ProviderKind::Openstack => include_str!("../templates/openstack.yaml"),
    };
    let cloud = if provider.is_cloud() { include_str!("../templates/cloud.yaml") } else { "" };
    let head = include_str!("../templates/head.yaml").replace("{name}", &name);
    let tail = include_str!("../templates/tail.yaml").replace("{version}", &version);
    Ok([&head, body, cloud, &tail].concat())
}
