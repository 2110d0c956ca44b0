//! The APIs that add-ons add to a cluster, named as Helm's `.Capabilities.APIVersions` has them.

use std::collections::BTreeSet;

use keelyard_spec::Spec;

use crate::object::items;
use crate::{Object, catalog};

/// `group/version` and `group/version/Kind`.
pub type ApiVersions = BTreeSet<String>;

/// The APIs of the spec's pod network and built-in add-ons.
pub fn of_built_in_addons(spec: &Spec) -> ApiVersions {
    let is_listed = |name: &str| spec.addons.iter().any(|addon| addon.is_builtin() && addon.name == name);
    let listed = catalog::OPTIONAL.iter().copied().filter(|builtin| is_listed(builtin.name));
    let network = catalog::pod_network(spec.network.cni).map(|network| &network.addon);
    let of_provider = catalog::of_provider(spec.provider.kind()).iter().copied();
    let mut all = ApiVersions::new();
    for (api_version, kinds) in listed.chain(network).chain(of_provider).flat_map(|builtin| builtin.apis) {
        all.insert((*api_version).to_owned());
        all.extend(kinds.iter().map(|kind| format!("{api_version}/{kind}")));
    }
    all
}

/// The APIs that the CRDs and APIServices among `objects` define. Only its own server knows an APIService's kinds.
pub fn of_objects<'a>(objects: impl IntoIterator<Item = &'a Object>) -> ApiVersions {
    let mut all = ApiVersions::new();
    for object in objects {
        let spec = &object.value["spec"];
        let Some(group) = spec["group"].as_str() else { continue };
        match (object.group(), object.kind()) {
            ("apiextensions.k8s.io", "CustomResourceDefinition") => {
                let served = items(&spec["versions"]).iter().filter(|version| version["served"] == true);
                for version in served.filter_map(|version| version["name"].as_str()) {
                    all.insert(format!("{group}/{version}"));
                    if let Some(kind) = spec["names"]["kind"].as_str() {
                        all.insert(format!("{group}/{version}/{kind}"));
                    }
                }
            }
            ("apiregistration.k8s.io", "APIService") => {
                if let Some(version) = spec["version"].as_str() {
                    all.insert(format!("{group}/{version}"));
                }
            }
            _ => {}
        }
    }
    // No server would serve any other name, and Helm would split it at a comma.
    all.retain(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || "./-".contains(c)));
    all
}
