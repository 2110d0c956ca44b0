//! Kubernetes' settings.

use super::Checker;
use crate::{ANY_REGISTRY, Mirrors, Program, Source};

pub fn check(check: &mut Checker) {
    let kubernetes = &check.spec.kubernetes;
    if kubernetes.source == Source::Packages && kubernetes.mirrors != Mirrors::default() {
        check
            .warning(&["kubernetes.mirrors", "kubernetes.source"], "source `packages` does not use kubernetes.mirrors")
            .fix("remove them, or set `source: upstream`");
    }
    flags(check);
    any_registry(check);
    storage(check);
}

fn storage(check: &mut Checker) {
    let provider = check.spec.provider.kind();
    if check.spec.storage.enabled && provider.is_cloud() {
        let message =
            format!("volumes on the nodes' own disks are not offered on {provider}, whose machines come and go");
        check
            .error(&["storage.enabled", "provider"], message)
            .fix("remove `storage`; the cluster has a default StorageClass for the cloud's disks");
    }
}

fn any_registry(check: &mut Checker) {
    let Some(registry) = check.spec.kubernetes.registries.get(ANY_REGISTRY) else { return };
    if registry.credentials_file.is_some() && registry.mirror.is_none() {
        let paths = ["credentialsFile", "mirror"].map(|field| format!("kubernetes.registries.{ANY_REGISTRY}.{field}"));
        check
            .error(&paths, "a login is for one server, and the registry `*` has no mirror to send it to")
            .fix("add a `mirror`, or give the credentialsFile under the registry's own host");
    }
}

fn flags(check: &mut Checker) {
    let kubernetes = &check.spec.kubernetes;
    const DERIVED: &str = "is set by keelyard, and other settings follow from it";
    const GONE: &str = "no longer exists, and would stop the program from starting";
    for (program, flags) in Program::ALL.map(|program| (program.key(), kubernetes.extra_args.of(program))) {
        for name in flags.keys() {
            let (cause, fix) = match (program, name.as_str()) {
                ("apiServer" | "controllerManager", "service-cluster-ip-range") => (DERIVED, "set network.serviceCIDR"),
                ("controllerManager", "cluster-cidr") => (DERIVED, "set network.podCIDR"),
                ("apiServer" | "controllerManager" | "scheduler", "secure-port")
                | ("kubelet", "hostname-override" | "port")
                | ("etcd", "name" | "data-dir" | "initial-cluster") => (DERIVED, "remove it"),
                ("apiServer" | "controllerManager" | "scheduler", "port" | "insecure-port") => (GONE, "remove it"),
                ("kubelet", "pod-infra-container-image") if kubernetes.version.minor >= 35 => (GONE, "remove it"),
                _ => continue,
            };
            let paths = ["", "--"].map(|dashes| format!("kubernetes.extraArgs.{program}.{dashes}{name}"));
            check.error(&paths, format!("the {program} flag `{name}` {cause}")).fix(fix);
        }
    }
}
