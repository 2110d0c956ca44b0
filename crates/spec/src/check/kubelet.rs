//! Checks a pool's kubelet settings against the Kubernetes version, the kubelet's flags, each other, and the size of a
//! node's pod CIDR.

use serde_json::Value;

use super::checker::{Checker, pool_path};
use crate::kubelet::{flag_sets_field, introduced_in_minor};
use crate::{Cni, Pool, Spec, pod_capacity};

pub fn check(checker: &mut Checker, previous: Option<&Spec>) {
    default_fits_ranges(checker);
    for (index, pool) in checker.spec.pools.iter().enumerate().filter(|(_, pool)| !pool.kubelet.is_empty()) {
        let field = |name: &str| pool_path(index, &format!("kubelet.{name}"));
        for name in pool.kubelet.keys() {
            known_to_version(checker, name, &field(name));
            not_overridden(checker, name, &field(name));
        }
        consistent(checker, pool, &field);
        if let Some(previous) = previous {
            fits_existing_ranges(checker, pool, previous, &field("maxPods"));
        }
    }
}

fn default_fits_ranges(checker: &mut Checker) {
    const DEFAULT_MAX_PODS: u64 = 110;
    let spec = checker.spec;
    let capacity = pod_capacity(spec.network.mask_size());
    let has_flag = spec.kubernetes.extra_args.kubelet.keys().any(|flag| flag_sets_field(flag, "maxPods"));
    if capacity >= DEFAULT_MAX_PODS || has_flag || matches!(spec.network.cni, Cni::Calico | Cni::None) {
        return;
    }
    for pool in spec.pools.iter().filter(|pool| pool.max_pods().is_none()) {
        let name = &pool.name;
        let message =
            format!("a node of pool `{name}` takes {DEFAULT_MAX_PODS} pods, but its range has room for {capacity}");
        let fix = format!("give the pool `kubelet: {{maxPods: {capacity}}}`");
        checker.warning(&["network.podCIDRMaskSize"], message).fix(fix);
    }
}

fn known_to_version(checker: &mut Checker, name: &str, field: &str) {
    let version = checker.spec.kubernetes.version;
    if let Some(minor) = introduced_in_minor(name).filter(|minor| *minor > version.minor) {
        checker
            .error(&[field, "kubernetes.version"], format!("the kubelet of Kubernetes {version} has no `{name}`"))
            .fix(format!("remove it, or use Kubernetes 1.{minor} or later"));
    }
}

fn not_overridden(checker: &mut Checker, name: &str, field: &str) {
    // The kubelet merges the feature gates from its flag with those from its config file.
    if name == "featureGates" {
        return;
    }
    let flags = &checker.spec.kubernetes.extra_args.kubelet;
    if let Some(flag) = flags.keys().find(|flag| flag_sets_field(flag, name)) {
        let [plain, dashed] = ["", "--"].map(|dashes| format!("kubernetes.extraArgs.kubelet.{dashes}{flag}"));
        checker
            .error(&[field, &plain, &dashed], format!("`{name}` has no effect, since the flag `{flag}` overrides it"))
            .fix(format!("remove the flag, and set `{name}` in each pool that needs it"));
    }
}

/// Refuses the combinations with which the kubelet does not start.
fn consistent(checker: &mut Checker, pool: &Pool, field: &dyn Fn(&str) -> String) {
    const HIGH: &str = "imageGCHighThresholdPercent";
    const LOW: &str = "imageGCLowThresholdPercent";
    const GRACE: &str = "evictionSoftGracePeriod";
    let get = |name: &str| pool.kubelet.get(name);
    let flags = &checker.spec.kubernetes.extra_args.kubelet;
    let has_flag = |name: &str| flags.keys().any(|flag| flag_sets_field(flag, name));

    let low = get(LOW).and_then(Value::as_u64).unwrap_or(80);
    let high = get(HIGH).and_then(Value::as_u64).unwrap_or(85);
    if high <= low && !has_flag(LOW) && !has_flag(HIGH) {
        let message = format!("`{HIGH}` is {high}, and must be above `{LOW}`, which is {low}");
        checker.error(&[field(HIGH), field(LOW)], message).fix(format!("set `{LOW}` below {high}"));
    }

    if let Some(soft_thresholds) = get("evictionSoft").and_then(Value::as_object)
        && !has_flag(GRACE)
    {
        for signal in soft_thresholds.keys() {
            if get(GRACE).is_none_or(|periods| periods.get(signal).is_none()) {
                let paths = [field(&format!("evictionSoft.{signal}")), field(&format!("{GRACE}.{signal}"))];
                let message = format!("the soft eviction threshold `{signal}` has no grace period");
                checker.error(&paths, message).fix(format!("add `{GRACE}: {{{signal}: 1m30s}}`"));
            }
        }
    }

    let is_serial = get("serializeImagePulls") == Some(&Value::Bool(true));
    if is_serial && get("maxParallelImagePulls").and_then(Value::as_u64).is_some_and(|max| max > 1) {
        let paths = [field("maxParallelImagePulls"), field("serializeImagePulls")];
        checker
            .error(&paths, "images cannot be pulled both one at a time and in parallel")
            .fix("remove one of the two");
    }
}

/// Kubernetes does not let a Node's pod CIDR change, so `maxPods` must fit the one that it has.
fn fits_existing_ranges(checker: &mut Checker, pool: &Pool, previous: &Spec, field: &str) {
    let name = &pool.name;
    let had_nodes = previous.pool(name).is_some_and(|old| old.max_nodes() > 0);
    let old_prefix = previous.pod_prefix_length(name);
    let capacity = pod_capacity(old_prefix);
    let Some(max_pods) = pool.max_pods() else { return };
    if !had_nodes || max_pods <= capacity {
        return;
    }
    let message = format!(
        "`maxPods` is {max_pods}, but each node of pool `{name}` has a /{old_prefix} with room for {capacity} pods, \
         and a node's range cannot change"
    );
    let fix = format!(
        "use at most {capacity}; or add a pool of another name, whose nodes get larger ranges, and remove this one"
    );
    match checker.spec.network.cni {
        Cni::Calico => {}
        // The user's pod network may not use the nodes' ranges at all.
        Cni::None => {
            checker.warning(&[field], message).fix(fix);
        }
        Cni::Builtin | Cni::Flannel | Cni::Cilium => {
            checker.error(&[field], message).fix(fix);
        }
    }
}
