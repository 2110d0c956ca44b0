//! Refuses changes that cannot be made to an existing cluster.

use std::fmt::Display;

use super::checker::{Checker, pool_path};
use crate::{ProviderSpec, Spec, release};

pub fn check(checker: &mut Checker, previous: &Spec) {
    let spec = checker.spec;
    immutable(checker, "provider", previous.provider.kind(), spec.provider.kind());
    immutable(checker, "kubernetes.source", previous.kubernetes.source, spec.kubernetes.source);
    // Running pods keep their search domains, and their tokens name the issuer that follows from the domain.
    immutable(
        checker,
        "kubernetes.clusterDomain",
        &previous.kubernetes.cluster_domain,
        &spec.kubernetes.cluster_domain,
    );
    // The default depends on the provider, so a changed provider would be reported twice.
    if previous.provider.kind() == spec.provider.kind() {
        immutable(checker, "nodeAgent", previous.node_agent, spec.node_agent);
    }
    immutable(checker, "network.dns", previous.network.dns, spec.network.dns);
    immutable(checker, "network.kubeProxy", previous.network.kube_proxy, spec.network.kube_proxy);
    immutable(checker, "network.cni", previous.network.cni, spec.network.cni);
    immutable(checker, "network.podCIDR", previous.network.pod_cidr, spec.network.pod_cidr);
    immutable(checker, "network.podCIDRMaskSize", previous.network.mask_size(), spec.network.mask_size());
    immutable(checker, "network.serviceCIDR", previous.network.service_cidr, spec.network.service_cidr);
    if let (Some(old), Some(new)) = (previous.network.node_cidr, spec.network.node_cidr) {
        immutable(checker, "network.nodeCIDR", old, new);
    }
    for (index, pool) in spec.pools.iter().enumerate() {
        let Some(old) = previous.pool(&pool.name).map(|old| old.role) else { continue };
        if old != pool.role {
            let message = format!("the role of pool `{}` cannot change from {old} to {}", pool.name, pool.role);
            let fix = format!("keep `role: {old}`, and add a pool of another name");
            checker.error(&[pool_path(index, "role")], message).fix(fix);
        }
    }
    fn or_none(pre_existing: &Option<String>) -> &str {
        pre_existing.as_deref().unwrap_or("(none)")
    }
    match (&previous.provider, &spec.provider) {
        (ProviderSpec::Aws(old), ProviderSpec::Aws(new)) => {
            immutable(checker, "provider.aws.region", &old.region, &new.region);
            immutable(checker, "provider.aws.vpcId", or_none(&old.vpc_id), or_none(&new.vpc_id));
            // `privateAPI` and `subnetIds` both decide which subnet the control plane is in.
            immutable(checker, "provider.aws.privateAPI", old.common.private_api, new.common.private_api);
            let [old, new] = [old, new].map(|aws| if aws.subnet_ids.is_empty() { "(none)" } else { "a list" });
            immutable(checker, "provider.aws.subnetIds", old, new);
        }
        (ProviderSpec::Gce(old), ProviderSpec::Gce(new)) => {
            immutable(checker, "provider.gce.project", &old.project, &new.project);
            immutable(checker, "provider.gce.region", &old.region, &new.region);
            immutable(checker, "provider.gce.network", or_none(&old.network), or_none(&new.network));
            immutable(checker, "provider.gce.subnet", or_none(&old.subnet), or_none(&new.subnet));
        }
        _ => {}
    }
    version(checker, previous);
}

fn immutable<T: PartialEq + Display>(checker: &mut Checker, path: &str, old: T, new: T) {
    if old != new {
        checker
            .error(&[path], format!("{path} cannot change from {old} to {new} in an existing cluster"))
            .fix(format!("set it back to {old}, or create a new cluster under another name"));
    }
}

fn version(checker: &mut Checker, previous: &Spec) {
    let old = previous.kubernetes.version;
    let new = checker.spec.kubernetes.version;
    let path = ["kubernetes.version"];
    if new < old {
        checker
            .error(&path, format!("the cluster runs Kubernetes {old}, and a downgrade to {new} is not possible"))
            .fix(format!("set it back to {old}, or create a new cluster under another name"));
    } else if new.minor.saturating_sub(old.minor) > 1 {
        let source = previous.kubernetes.source;
        let between = (old.minor + 1..new.minor).filter_map(|minor| release::newest_patch(source, minor));
        let steps: Vec<String> = between.chain([new]).map(|version| version.to_string()).collect();
        checker
            .error(&path, format!("an upgrade from {old} to {new} would skip a minor version"))
            .fix(format!("apply one minor at a time: {}", steps.join(", then ")));
    }
}
