//! Reads the `pools` section.

use super::field::{Field, Fields};
use super::{cloud_labels, grammar, kubelet, pool_settings};
use crate::types::*;
use crate::{gce_disks, syntax};

/// Kubernetes' own limit for a cluster.
const MAX_NODES: u32 = 5000;
/// An Auto Scaling group takes 40 instance types, of which `machineType` is one.
const MAX_EXTRA_MACHINE_TYPES: usize = 39;

pub fn read(field: &Field, provider: &ProviderSpec, previous: Option<&Spec>) -> Vec<Pool> {
    let given = field.list(|item| {
        Some(item.object(|fields| {
            let name = fields.required("name", "workers").parse_with(syntax::short_name).unwrap_or_default();
            let role = fields.get("role").parse().unwrap_or(Role::Worker);
            pool(fields, name, role, provider, previous)
        }))
    });
    given.unwrap_or_else(|| {
        let default =
            |name: &str, role| field.as_absent().object(|fields| pool(fields, name.into(), role, provider, previous));
        vec![default("control", Role::ControlPlane), default("workers", Role::Worker)]
    })
}

fn pool(fields: &mut Fields, name: String, role: Role, provider: &ProviderSpec, previous: Option<&Spec>) -> Pool {
    let provider_kind = provider.kind();
    let old_pool = previous.filter(|spec| spec.provider.kind() == provider_kind).and_then(|spec| spec.pool(&name));

    let listed = fields.get("hosts");
    let hosts = listed.list(|item| Some(host(&item)));
    let count = fields.get("count").number(0, MAX_NODES);
    if provider_kind == ProviderKind::Hosts && hosts.is_none() && count != Some(0) {
        listed.refuse::<()>("the pool lists no machines", "add `hosts: [{address: 192.0.2.11}]` in place of `count`");
    }
    let hosts = hosts.unwrap_or_default();
    let min_count = fields.get("minCount").number(0, MAX_NODES);
    let max_count = fields.get("maxCount").number(1, MAX_NODES);
    let count = count.unwrap_or(match (provider_kind, role) {
        (ProviderKind::Hosts, _) => hosts.len() as u32,
        (_, Role::ControlPlane) => 1,
        (_, Role::Worker) => min_count.unwrap_or(0).max(2).min(max_count.unwrap_or(MAX_NODES)),
    });

    let arch = fields.get("arch");
    let default_arch = if provider_kind == ProviderKind::Local { arch.context().arch } else { Arch::Amd64 };
    let arch = arch.parse().or(old_pool.map(|pool| pool.arch)).unwrap_or(default_arch);
    let previous_machine_type = old_pool.filter(|pool| pool.arch == arch).and_then(|pool| pool.machine_type.clone());
    let machine_type = fields
        .get("machineType")
        .text()
        .or(previous_machine_type)
        .or_else(|| default_machine_type(provider_kind, arch));
    let extra_machine_types = fields
        .get("extraMachineTypes")
        .list_up_to(MAX_EXTRA_MACHINE_TYPES, |item| item.parse_with(grammar::identifier));
    let disk = disk(&fields.get("disk"), provider_kind, machine_type.as_deref().unwrap_or_default(), old_pool);

    Pool {
        name,
        role,
        count,
        min_count,
        max_count,
        rollout: fields.get("rollout").object(rollout),
        arch,
        os: fields.get("os").parse().or(old_pool.map(|pool| pool.os)).unwrap_or(Os::Debian),
        labels: fields.get("labels").map(syntax::label_key, |value| value.parse_verbatim(syntax::label_value)),
        taints: fields.get("taints").list(|item| taint(&item)).unwrap_or_default(),
        kubelet: kubelet::read(&fields.get("kubelet")),
        sysctls: pool_settings::sysctls(&fields.get("sysctls")),
        kernel_modules: pool_settings::kernel_modules(&fields.get("kernelModules")),
        files: pool_settings::files(&fields.get("files")),
        packages: pool_settings::packages(&fields.get("packages")),
        machine_type,
        extra_machine_types: extra_machine_types.unwrap_or_default(),
        image: fields.get("image").text(),
        spot: fields.get("spot").boolean().unwrap_or(false),
        zones: fields.get("zones").list(|item| item.text()).unwrap_or_else(|| provider.zones().to_vec()),
        cloud_labels: cloud_labels::read(&fields.get("cloudLabels")),
        disk,
        metadata_concealment: metadata_concealment(&fields.get("metadataConcealment"), provider_kind, old_pool),
        hosts,
    }
}

/// Only GCE has a default: a new pool conceals the metadata, and an existing one keeps what it has.
fn metadata_concealment(field: &Field, provider_kind: ProviderKind, previous: Option<&Pool>) -> Option<bool> {
    let given = field.boolean();
    if given.is_some() || provider_kind != ProviderKind::Gce {
        return given;
    }
    Some(previous.is_none_or(|pool| pool.metadata_concealment == Some(true)))
}

fn rollout(fields: &mut Fields) -> Rollout {
    Rollout { max_unavailable: fields.get("maxUnavailable").parse(), max_surge: fields.get("maxSurge").parse() }
}

fn default_machine_type(provider_kind: ProviderKind, arch: Arch) -> Option<String> {
    let name = match (provider_kind, arch) {
        (ProviderKind::Aws, Arch::Amd64) => "t3.medium",
        (ProviderKind::Aws, Arch::Arm64) => "t4g.medium",
        (ProviderKind::Gce, Arch::Amd64) => "e2-standard-2",
        (ProviderKind::Gce, Arch::Arm64) => "t2a-standard-2",
        _ => return None,
    };
    Some(name.to_owned())
}

fn taint(field: &Field) -> Option<Taint> {
    if field.node()?.as_mapping().is_some() {
        return field
            .refuse("a taint is one line of text", "write `key=value:NoSchedule`, with no space after the colon");
    }
    field.parse()
}

fn disk(
    field: &Field,
    provider_kind: ProviderKind,
    machine_type: &str,
    previous: Option<&Pool>,
) -> Option<BootDiskSpec> {
    // An OpenStack flavor has a disk of its own, so there is no default volume.
    if (!provider_kind.is_cloud() || provider_kind == ProviderKind::Openstack) && field.node().is_none() {
        return None;
    }
    let default_kind = match provider_kind {
        ProviderKind::Aws => Some("gp3".to_owned()),
        ProviderKind::Gce => Some(gce_disks::default_type(machine_type).to_owned()),
        _ => None,
    };
    let old_disk = previous.and_then(|pool| pool.disk.as_ref());
    let previous_machine = previous.and_then(|pool| pool.machine_type.as_deref()).unwrap_or_default();
    // A pool keeps the disk type that it was created with, unless it moves to machines that may not support it.
    let still_fits = |kind: &str| {
        provider_kind != ProviderKind::Gce || gce_disks::survives_machine_change(kind, previous_machine, machine_type)
    };
    let default_kind = match old_disk {
        Some(disk) if disk.kind.as_deref().is_none_or(still_fits) => disk.kind.clone(),
        _ => default_kind,
    };
    Some(field.object(|fields| {
        let kind = fields.get("type").text().or(default_kind);
        let size_gb = fields.get("sizeGB").number(8, 65_536).or(old_disk.map(|disk| disk.size_gb)).unwrap_or(30);
        let old_iops = old_disk.filter(|disk| disk.kind == kind).and_then(|disk| disk.iops);
        let is_gp3 = provider_kind == ProviderKind::Aws && kind.as_deref() == Some("gp3");
        let default_iops = old_iops.or(is_gp3.then_some(3000));
        let iops = fields.get("iops").number(1, 1_000_000).or(default_iops);
        BootDiskSpec { kind, size_gb, iops }
    }))
}

fn host(field: &Field) -> Host {
    field.object_or_scalar(Some("address"), |fields| {
        let address = fields.required("address", "192.0.2.11").parse_with(grammar::ssh_address).unwrap_or_default();
        Host {
            name: fields
                .get("name")
                .parse_with(grammar::node_name)
                .unwrap_or_else(|| grammar::name_for_address(&address)),
            address,
            user: fields.get("user").parse_with(grammar::ssh_user),
            port: fields.get("port").port(),
            key_file: fields.get("keyFile").path(),
            jump: fields.get("jump").parse_with(grammar::ssh_jump),
            internal_address: fields.get("internalAddress").parse_with(syntax::ipv4),
            cri_socket: fields.get("criSocket").parse_with(grammar::socket),
        }
    })
}
