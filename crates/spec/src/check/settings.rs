//! Checks the mirrors, flags and registries under `kubernetes`, and `storage`.

use super::checker::Checker;
use crate::{ANY_REGISTRY, BundleSource, CoreComponent, Mirrors};

pub fn check(checker: &mut Checker) {
    let kubernetes = &checker.spec.kubernetes;
    if kubernetes.source == BundleSource::Packages && kubernetes.mirrors != Mirrors::default() {
        checker
            .warning(&["kubernetes.mirrors", "kubernetes.source"], "source `packages` does not use kubernetes.mirrors")
            .fix("remove them, or set `source: upstream`");
    }
    flags(checker);
    any_registry(checker);
    storage(checker);
}

fn storage(checker: &mut Checker) {
    let provider = checker.spec.provider.kind();
    if checker.spec.storage.enabled && provider.is_cloud() {
        let message = format!(
            "volumes on the nodes' own disks are not offered on {provider}, whose machines can be replaced at any time"
        );
        checker
            .error(&["storage.enabled", "provider"], message)
            .fix("remove `storage`; the cluster has a default StorageClass for the cloud's disks");
    }
}

fn any_registry(checker: &mut Checker) {
    let Some(registry) = checker.spec.kubernetes.registries.get(ANY_REGISTRY) else { return };
    if registry.credentials_file.is_some() && registry.mirror.is_none() {
        let paths = ["credentialsFile", "mirror"].map(|field| format!("kubernetes.registries.{ANY_REGISTRY}.{field}"));
        checker
            .error(&paths, "a login is for one server, and the registry `*` has no mirror to send it to")
            .fix("add a `mirror`, or give the credentialsFile under the registry's own host");
    }
}

fn flags(checker: &mut Checker) {
    let kubernetes = &checker.spec.kubernetes;
    const DERIVED: &str = "is set by keelyard, and other settings follow from it";
    const REMOVED: &str = "no longer exists, and would stop the component from starting";
    for (component, flags) in CoreComponent::ALL.map(|component| (component.key(), kubernetes.extra_args.of(component)))
    {
        for name in flags.keys() {
            let (cause, fix) = match (component, name.as_str()) {
                ("apiServer" | "controllerManager", "service-cluster-ip-range") => (DERIVED, "set network.serviceCIDR"),
                ("controllerManager", "cluster-cidr") => (DERIVED, "set network.podCIDR"),
                ("apiServer" | "controllerManager" | "scheduler", "secure-port")
                | ("kubelet", "hostname-override" | "port")
                | ("etcd", "name" | "data-dir" | "initial-cluster") => (DERIVED, "remove it"),
                ("apiServer" | "controllerManager" | "scheduler", "port" | "insecure-port") => (REMOVED, "remove it"),
                ("kubelet", "pod-infra-container-image") if kubernetes.version.minor >= 35 => (REMOVED, "remove it"),
                _ => continue,
            };
            let paths = ["", "--"].map(|dashes| format!("kubernetes.extraArgs.{component}.{dashes}{name}"));
            checker.error(&paths, format!("the {component} flag `{name}` {cause}")).fix(fix);
        }
    }
}
