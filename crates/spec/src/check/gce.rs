//! Compute Engine's limits.

use super::{Checker, pool_path};
use crate::syntax::quoted;
use crate::{GceProvider, Os, Pool, Role};

/// Of the 64 labels that a resource may have, keelyard takes two.
const MOST_LABELS: usize = 62;

pub fn check(check: &mut Checker, gce: &GceProvider) {
    if gce.subnet.is_some() && gce.network.is_none() {
        check.error(&["provider.gce.subnet"], "the subnet is given without its network").fix("add `network`");
    }
    for (field, name) in [("network", &gce.network), ("subnet", &gce.subnet)] {
        if let Some(name) = name.as_deref().filter(|name| !is_name(name)) {
            check
                .error(&[format!("provider.gce.{field}")], format!("{} is not the name of a {field}", quoted(name)))
                .fix("give its name alone; it must be in the cluster's project");
        }
    }
    if gce.project.contains('/') {
        check
            .error(&["provider.gce.project"], format!("{} is not a project's id", quoted(&gce.project)))
            .fix("give the id alone, as `gcloud projects list` prints it");
    }
    let spec = check.spec;
    let own = spec.pools.iter().enumerate().map(|(index, pool)| (pool_path(index, "cloudLabels"), &pool.cloud_labels));
    for (path, labels) in own.chain([("cloudLabels".to_owned(), &spec.cloud_labels)]) {
        for key in labels.keys().filter(|key| key.starts_with("keelyard-") || key.starts_with("goog-")) {
            check
                .error(&[format!("{path}.{key}")], format!("the label {} is reserved", quoted(key)))
                .fix("use a key that starts with neither `keelyard-` nor `goog-`");
        }
    }
    for (index, pool) in spec.pools.iter().enumerate() {
        let shared = spec.cloud_labels.keys().filter(|key| !pool.cloud_labels.contains_key(*key));
        if shared.count() + pool.cloud_labels.len() > MOST_LABELS {
            let message = format!("the machines of pool `{}` would have too many labels", pool.name);
            check
                .error(&[pool_path(index, "cloudLabels"), "cloudLabels".to_owned()], message)
                .fix(format!("keep at most {MOST_LABELS}"));
        }
        machine(check, index, pool);
        if pool.role == Role::ControlPlane && pool.os == Os::FedoraCoreos && pool.image.is_none() {
            check
                .warning(
                    &[pool_path(index, "os")],
                    "without Google's guest agent, Fedora CoreOS answers no load balancer",
                )
                .fix("give the control plane another `os`, or an `image` that routes its forwarded addresses");
        }
    }
    if spec.pools.iter().all(|pool| pool.role == Role::ControlPlane) {
        check
            .warning(&["pools"], "every pod runs on the control plane, and can use its rights in the whole project")
            .fix("add a pool of workers");
    }
}

fn machine(check: &mut Checker, index: usize, pool: &Pool) {
    let Some(disk) = &pool.disk else { return };
    for (field, name) in [("machineType", &pool.machine_type), ("disk.type", &disk.kind)] {
        if let Some(name) = name.as_deref().filter(|name| !is_name(name)) {
            check
                .error(&[pool_path(index, field)], format!("{} is not the name of a type", quoted(name)))
                .fix("give its name alone, such as e2-standard-2 or pd-balanced");
        }
    }
    if disk.size_gb < 10 {
        check.error(&[pool_path(index, "disk.sizeGB")], "a boot disk on GCE has at least 10 GiB").fix("raise `sizeGB`");
    }
    let kind = disk.kind.as_deref().unwrap_or_default();
    if disk.iops.is_some() && ["pd-standard", "pd-balanced", "pd-ssd"].contains(&kind) {
        check
            .error(&[pool_path(index, "disk.iops")], format!("a {kind} disk has no IOPS setting"))
            .fix("remove `iops`, or use hyperdisk-balanced");
    }
}

fn is_name(text: &str) -> bool {
    let is_plain = text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    is_plain && text.len() <= 63 && text.starts_with(|c: char| c.is_ascii_lowercase()) && !text.ends_with('-')
}
