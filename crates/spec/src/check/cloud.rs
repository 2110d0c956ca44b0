//! The checks that all clouds share.

use std::collections::BTreeMap;

use super::checker::{Checker, pool_path};
use crate::syntax::quoted;
use crate::{Ipv4Net, Location, Pool, ProviderKind, ProviderSpec, Role, Spec};

pub fn check(checker: &mut Checker, previous: Option<&Spec>) {
    let spec = checker.spec;
    if spec.firewall.ssh_access.is_empty() {
        checker
            .error(
                &["firewall.sshAccess", "provider"],
                "firewall.sshAccess is required on clouds, where keelyard works over SSH",
            )
            .fix("list the ranges that you connect from, such as `firewall: {sshAccess: [198.51.100.0/24]}`");
    }
    if matches!(spec.state, Location::Directory(_)) {
        checker
            .warning(&["state"], "this cloud cluster's state, with its keys, is only in a directory on this machine")
            .fix("set `state` to s3://bucket/prefix or gs://bucket/prefix");
    }
    match &spec.provider {
        ProviderSpec::Aws(aws) => {
            zones(checker, &aws.region);
            super::aws::check(checker, aws, previous);
        }
        ProviderSpec::Gce(gce) => {
            zones(checker, &gce.region);
            super::gce::check(checker, gce, previous);
        }
        _ => {}
    }
    node_ports(checker);
    super::credentials::check(checker);
    labels(checker, "cloudLabels", &spec.cloud_labels);
    for (index, pool) in spec.pools.iter().enumerate() {
        labels(checker, &pool_path(index, "cloudLabels"), &pool.cloud_labels);
        scaling(checker, index, pool);
        machines(checker, index, pool);
        super::machine_types::check(checker, index, pool);
    }
}

/// The control plane has public addresses, and kube-proxy forwards every NodePort there too.
fn node_ports(checker: &mut Checker) {
    const FIELD: &str = "firewall.controlPlaneNodePorts";
    let spec = checker.spec;
    let is_chosen = checker.spans.get(FIELD).is_some();
    let is_private = spec.provider.cloud().is_some_and(|cloud| cloud.private_api);
    if is_chosen || is_private || !spec.firewall.control_plane_node_ports || !spec.has_workers() {
        return;
    }
    let is_public = |range: &&Ipv4Net| !(range.network().is_private() && range.broadcast().is_private());
    if let Some(range) = spec.firewall.node_port_access.iter().find(is_public) {
        let message = format!(
            "every NodePort is open to {range} on the control plane's public addresses, \
             including those behind internal load balancers"
        );
        checker.warning(&["firewall.nodePortAccess", "firewall.apiAccess"], message).fix(format!(
            "set `{FIELD}: false`, which load balancers do not notice; `true` keeps them open without this warning"
        ));
    }
}

fn zones(checker: &mut Checker, region: &str) {
    let provider = &checker.spec.provider;
    let path = |field: &str| format!("provider.{}.{field}", provider.kind());
    if provider.zones().is_empty() {
        checker.error(&[path("zones")], "the list of zones is empty").fix("name at least one zone of the region");
    }
    let zones = || provider.zones().iter().enumerate().map(|(index, zone)| (zone, path(&format!("zones[{index}]"))));
    checker.require_unique(zones(), |zone| format!("the zone {zone} is given twice"), "remove one");
    for (zone, zone_path) in zones() {
        if !zone.strip_prefix(region).is_some_and(|rest| rest.starts_with(|c: char| !c.is_ascii_digit())) {
            checker
                .error(&[zone_path, path("region")], format!("{zone} is not a zone of the region {region}"))
                .fix("a zone's name is its region's and a letter, such as eu-west-1a or us-central1-a");
        }
    }
}

fn labels(checker: &mut Checker, path: &str, labels: &BTreeMap<String, String>) {
    let provider_kind = checker.spec.provider.kind();
    let gce_text = |text: &str| text.chars().all(|c| (c.is_alphanumeric() && !c.is_uppercase()) || "-_".contains(c));
    for (key, value) in labels {
        let fits = |key_limit, value_limit| key.chars().count() <= key_limit && value.chars().count() <= value_limit;
        let (valid, fix) = match provider_kind {
            ProviderKind::Aws => (
                fits(128, 256) && !key.to_ascii_lowercase().starts_with("aws:"),
                "a key has up to 128 characters and does not start with `aws:`; a value has up to 256",
            ),
            ProviderKind::Gce => (
                fits(63, 63) && key.starts_with(char::is_alphabetic) && gce_text(key) && gce_text(value),
                "keys and values have up to 63 lower-case letters, digits, `-` and `_`; a key starts with a letter",
            ),
            // On OpenStack, server metadata limits the key, and other resources hold the key and the value in one tag.
            _ => (
                key.len() + value.chars().count() < 255
                    && !key.starts_with("keelyard-")
                    && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_:. ".contains(c)),
                "a key has only letters, digits, spaces and `-_:.`, and does not start with `keelyard-`; \
                 with its value it has up to 254 characters",
            ),
        };
        if !valid {
            checker
                .error(&[format!("{path}.{key}")], format!("{provider_kind} does not accept the label {}", quoted(key)))
                .fix(fix);
        }
    }
}

fn scaling(checker: &mut Checker, index: usize, pool: &Pool) {
    let paths = ["minCount", "maxCount", "count"].map(|field| pool_path(index, field));
    let name = &pool.name;
    if pool.role == Role::ControlPlane {
        if pool.min_count.or(pool.max_count).is_some() {
            checker.error(&paths[..2], "the control plane is not autoscaled").fix("give it only a `count`");
        }
        if pool.spot {
            checker
                .error(
                    &[pool_path(index, "spot")],
                    "spot machines can all be reclaimed at once, which would lose etcd's data",
                )
                .fix("use `spot` for workers only");
        }
    } else if !(pool.min_count.unwrap_or(0)..=pool.max_count.unwrap_or(u32::MAX)).contains(&pool.count) {
        checker
            .error(&paths, format!("the count of pool `{name}`, {}, is outside its minCount and maxCount", pool.count))
            .fix("keep minCount <= count <= maxCount");
    }
}

fn machines(checker: &mut Checker, index: usize, pool: &Pool) {
    let provider = &checker.spec.provider;
    let provider_kind = provider.kind();
    if provider_kind == ProviderKind::Openstack {
        for (field, value) in [("machineType", &pool.machine_type), ("image", &pool.image)] {
            if value.is_none() {
                checker
                    .error(&[pool_path(index, field)], format!("pool `{}` has no `{field}`", pool.name))
                    .fix("add it, since each OpenStack cloud has its own flavors and images");
            }
        }
    } else if !provider.zones().is_empty() && checker.is_valid_field(&format!("provider.{provider_kind}.zones")) {
        let unknown_zone = pool.zones.iter().find(|zone| !provider.zones().contains(zone));
        if unknown_zone.is_some() || pool.zones.is_empty() {
            let has = match unknown_zone {
                Some(zone) => format!("the zone {}, which the provider lacks", quoted(zone)),
                None => "no zone".to_owned(),
            };
            checker
                .error(&[pool_path(index, "zones")], format!("pool `{}` has {has}", pool.name))
                .fix(format!("choose from: {}", provider.zones().join(", ")));
        }
    }
}
