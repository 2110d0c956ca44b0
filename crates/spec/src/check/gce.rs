//! Checks a spec against Compute Engine's limits.

use super::checker::{Checker, pool_path};
use super::machine_types;
use crate::syntax::quoted;
use crate::{GceProvider, Os, Pool, Role, Spec, gce_disks};

/// Of the 64 labels that a resource may have, keelyard uses two.
const MAX_LABELS: usize = 62;

pub fn check(checker: &mut Checker, gce: &GceProvider, previous: Option<&Spec>) {
    if gce.subnet.is_some() && gce.network.is_none() {
        checker.error(&["provider.gce.subnet"], "the subnet is given without its network").fix("add `network`");
    }
    for (field, name) in [("network", &gce.network), ("subnet", &gce.subnet)] {
        if let Some(name) = name.as_deref().filter(|name| !is_name(name)) {
            checker
                .error(&[format!("provider.gce.{field}")], format!("{} is not the name of a {field}", quoted(name)))
                .fix("give its name alone; it must be in the cluster's project");
        }
    }
    if gce.project.contains('/') {
        checker
            .error(&["provider.gce.project"], format!("{} is not a project's id", quoted(&gce.project)))
            .fix("give the id alone, as `gcloud projects list` prints it");
    }
    managed_zone(checker, gce);
    service_accounts(checker, gce);
    let spec = checker.spec;
    let own = spec.pools.iter().enumerate().map(|(index, pool)| (pool_path(index, "cloudLabels"), &pool.cloud_labels));
    for (path, labels) in own.chain([("cloudLabels".to_owned(), &spec.cloud_labels)]) {
        for key in labels.keys().filter(|key| key.starts_with("keelyard-") || key.starts_with("goog-")) {
            checker
                .error(&[format!("{path}.{key}")], format!("the label {} is reserved", quoted(key)))
                .fix("use a key that starts with neither `keelyard-` nor `goog-`");
        }
    }
    for (index, pool) in spec.pools.iter().enumerate() {
        let shared = spec.cloud_labels.keys().filter(|key| !pool.cloud_labels.contains_key(*key));
        if shared.count() + pool.cloud_labels.len() > MAX_LABELS {
            let message = format!("the machines of pool `{}` would have too many labels", pool.name);
            checker
                .error(&[pool_path(index, "cloudLabels"), "cloudLabels".to_owned()], message)
                .fix(format!("keep at most {MAX_LABELS}"));
        }
        machine(checker, index, pool);
        disk_fits_machines(checker, index, pool, previous.and_then(|spec| spec.pool(&pool.name)));
        if gce.shielded_vm && pool.os == Os::Flatcar && pool.image.is_none() {
            let message = "Flatcar's images are not signed for Secure Boot, so a Shielded VM does not boot them";
            checker
                .warning(&[&pool_path(index, "os"), "provider.gce.shieldedVM"], message)
                .fix("choose another `os`, or an `image` that carries its own Secure Boot keys");
        }
        if pool.role == Role::ControlPlane && pool.os == Os::FedoraCoreos && pool.image.is_none() {
            checker
                .warning(
                    &[pool_path(index, "os")],
                    "without Google's guest agent, Fedora CoreOS does not receive traffic from load balancers",
                )
                .fix("give the control plane another `os`, or an `image` that routes its forwarded addresses");
        }
    }
    if spec.pools.iter().all(|pool| pool.role == Role::ControlPlane) {
        checker
            .warning(
                &["pools"],
                "every pod runs on the control plane, and can use its permissions in the whole project",
            )
            .fix("add a pool of workers");
    }
}

fn managed_zone(checker: &mut Checker, gce: &GceProvider) {
    let zone = gce.common.api_dns.as_ref().and_then(|dns| dns.zone.as_deref());
    if let Some(zone) = zone.filter(|zone| !is_name(zone)) {
        checker
            .error(&["provider.gce.apiDNS.zone"], format!("{} is not the name of a managed zone", quoted(zone)))
            .fix("use the name that `gcloud dns managed-zones list` prints, and not the zone's domain");
    }
}

fn service_accounts(checker: &mut Checker, gce: &GceProvider) {
    let accounts = &gce.service_accounts;
    if accounts.workers.is_some() && accounts.workers == accounts.control_plane {
        let paths = ["workers", "controlPlane"].map(|field| format!("provider.gce.serviceAccounts.{field}"));
        checker
            .warning(&paths, "workers share the control plane's service account, so every pod gets its permissions")
            .fix("give the workers an account of their own");
    }
}

fn disk_fits_machines(checker: &mut Checker, index: usize, pool: &Pool, previous: Option<&Pool>) {
    let Some(kind) = pool.disk.as_ref().and_then(|disk| disk.kind.as_deref()) else { return };
    let had_same_disk = previous.filter(|old| old.disk.as_ref().is_some_and(|disk| disk.kind.as_deref() == Some(kind)));
    for (machine, path) in machine_types::with_paths(index, pool) {
        if !gce_disks::is_refused(machine, kind) {
            continue;
        }
        let paths = [pool_path(index, "disk.type"), path];
        let fix = format!("set `disk: {{type: {}}}`, or choose another series", gce_disks::default_type(machine));
        if gce_disks::is_disputed(machine, kind) {
            checker.warning(&paths, format!("{machine} machines usually take no {kind} disk")).fix(fix);
        } else {
            let was_applied = had_same_disk.is_some_and(|old| old.machine_types().any(|old| old == machine));
            checker
                .error(&paths, format!("{machine} machines take no {kind} disk"))
                .fix(fix)
                .downgrade_to_warning_if(was_applied);
        }
    }
}

fn machine(checker: &mut Checker, index: usize, pool: &Pool) {
    let Some(disk) = &pool.disk else { return };
    let mut types = machine_types::with_paths(index, pool);
    if let Some(kind) = disk.kind.as_deref() {
        types.push((kind, pool_path(index, "disk.type")));
    }
    for (name, path) in types.into_iter().filter(|(name, _)| !is_name(name)) {
        checker
            .error(&[path], format!("{} is not the name of a type", quoted(name)))
            .fix("give its name alone, such as e2-standard-2 or pd-balanced");
    }
    if disk.size_gb < 10 {
        checker
            .error(&[pool_path(index, "disk.sizeGB")], "a boot disk on GCE has at least 10 GiB")
            .fix("raise `sizeGB`");
    }
    let kind = disk.kind.as_deref().unwrap_or_default();
    if disk.iops.is_some() && ["pd-standard", "pd-balanced", "pd-ssd"].contains(&kind) {
        checker
            .error(&[pool_path(index, "disk.iops")], format!("a {kind} disk has no IOPS setting"))
            .fix("remove `iops`, or use hyperdisk-balanced");
    }
}

fn is_name(text: &str) -> bool {
    let is_plain = text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    is_plain && text.len() <= 63 && text.starts_with(|c: char| c.is_ascii_lowercase()) && !text.ends_with('-')
}
