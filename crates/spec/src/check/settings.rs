//! Kubernetes' settings.

use super::Checker;
use crate::{Mirrors, Source};

pub fn check(check: &mut Checker) {
    let kubernetes = &check.spec.kubernetes;
    if kubernetes.source == Source::Packages && kubernetes.mirrors != Mirrors::default() {
        check
            .warning(&["kubernetes.mirrors", "kubernetes.source"], "source `packages` does not use kubernetes.mirrors")
            .fix("remove them, or set `source: upstream`");
    }
    flags(check);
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

fn flags(check: &mut Checker) {
    let kubernetes = &check.spec.kubernetes;
    let args = &kubernetes.extra_args;
    let programs = [
        ("apiServer", &args.api_server),
        ("controllerManager", &args.controller_manager),
        ("scheduler", &args.scheduler),
        ("kubelet", &args.kubelet),
        ("etcd", &args.etcd),
    ];
    const DERIVED: &str = "is set by keelyard, and other settings follow from it";
    const GONE: &str = "no longer exists, and would stop the program from starting";
    for (program, flags) in programs {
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
