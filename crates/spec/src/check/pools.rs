//! Checks the pools, and which of their fields each provider allows.

use super::checker::{Checker, pool_path};
use crate::{Arch, Cni, Os, Pool, ProviderKind, Role, release};

pub fn check(checker: &mut Checker) {
    let pools = &checker.spec.pools;
    let names = pools.iter().enumerate().map(|(index, pool)| (&pool.name, pool_path(index, "name")));
    checker.require_unique(names, |name| format!("the pool name `{name}` is given twice"), "rename one");
    control_plane(checker);
    for (index, pool) in pools.iter().enumerate() {
        labels_and_taints(checker, index, pool);
        let cni = checker.spec.network.cni;
        if pool.arch == Arch::Arm64 && !matches!(cni, Cni::Builtin | Cni::Flannel | Cni::Cilium | Cni::None) {
            checker
                .error(&[&pool_path(index, "arch"), "network.cni"], format!("keelyard's {cni} does not run on arm64"))
                .fix("set network.cni to builtin, flannel or cilium");
        }
    }
}

fn control_plane(checker: &mut Checker) {
    let spec = checker.spec;
    let indexed = || spec.pools.iter().enumerate();
    let sizing = |index| ["count", "hosts"].map(|field| pool_path(index, field));
    let mut paths: Vec<String> =
        indexed().filter(|(_, pool)| pool.role == Role::ControlPlane).flat_map(|(index, _)| sizing(index)).collect();
    if !checker.is_valid_field("provider")
        || !indexed().all(|(index, _)| checker.is_valid_field(&pool_path(index, "role")))
    {
        return;
    }
    if paths.is_empty() {
        paths.push("pools".to_owned());
    }
    match spec.node_count(Role::ControlPlane) {
        1 | 3 | 5 => return,
        0 => checker
            .error(&paths, "the cluster has no control-plane node")
            .fix("give one pool `role: control-plane` and 1, 3 or 5 nodes"),
        count if count % 2 == 0 => checker
            .error(&paths, format!("the control plane has {count} nodes, but etcd's quorum needs an odd number"))
            .fix(format!("use 1, 3 or 5: {count} nodes survive no more failures than {}", count - 1)),
        count => checker
            .error(&paths, format!("the control plane has {count} nodes, and a quorum that large slows every write"))
            .fix("use 1, 3 or 5"),
    };
}

fn labels_and_taints(checker: &mut Checker, index: usize, pool: &Pool) {
    for key in pool.labels.keys() {
        let fix = match key.as_str() {
            "node-role.kubernetes.io/control-plane" if pool.role == Role::Worker => {
                "remove it, or set the pool's `role`"
            }
            "keelyard.io/pool" | "kubernetes.io/hostname" | "kubernetes.io/arch" | "kubernetes.io/os" => "remove it",
            _ => continue,
        };
        let path = pool_path(index, &format!("labels.{key}"));
        checker.error(&[path], format!("the label `{key}` is set by keelyard or kubelet")).fix(fix);
    }
    let taints = pool.taints.iter().enumerate();
    checker.require_unique(
        taints.map(|(number, taint)| ((&taint.key, taint.effect), pool_path(index, &format!("taints[{number}]")))),
        |(key, effect)| format!("the taint `{key}` with effect {effect} is given twice"),
        "remove one",
    );
}

pub fn fit_provider(checker: &mut Checker, host_arch: Arch) {
    let spec = checker.spec;
    let provider_kind = spec.provider.kind();
    let source = spec.kubernetes.source;
    if !provider_kind.is_cloud() && !spec.cloud_labels.is_empty() {
        checker
            .warning(&["cloudLabels"], format!("provider `{provider_kind}` does not use cloudLabels"))
            .fix("remove them");
    }
    for (index, pool) in spec.pools.iter().enumerate() {
        fields_of_other_providers(checker, index, pool);
        let Pool { name, arch, os, .. } = pool;
        if provider_kind == ProviderKind::Local && *arch != host_arch {
            checker
                .error(&[pool_path(index, "arch")], format!("local nodes run on this machine, which is not {arch}"))
                .fix(format!("use `arch: {host_arch}`"));
        } else if !release::architectures(source).contains(arch) {
            let paths = [&pool_path(index, "arch"), "kubernetes.source"];
            checker
                .error(&paths, format!("pool `{name}` is {arch}, which source `{source}` is not built for"))
                .fix("set kubernetes.source to `upstream`");
        }
        if provider_kind == ProviderKind::Local && *os != Os::Debian {
            checker.error(&[pool_path(index, "os")], format!("local nodes are Debian, not {os}")).fix("remove `os`");
        }
        if provider_kind != ProviderKind::Hosts && format!("{name}-{}", pool.max_nodes()).len() > 63 {
            checker
                .error(&[pool_path(index, "name")], "the pool's name makes node names of more than 63 characters")
                .fix("shorten it");
        }
    }
}

fn fields_of_other_providers(checker: &mut Checker, index: usize, pool: &Pool) {
    let provider_kind = checker.spec.provider.kind();
    let clouds = ("clouds", provider_kind.is_cloud());
    let fields = [
        ("minCount", pool.min_count.is_some(), clouds),
        ("maxCount", pool.max_count.is_some(), clouds),
        ("rollout.maxSurge", pool.rollout.max_surge.is_some(), clouds),
        ("machineType", pool.machine_type.is_some(), clouds),
        (
            "extraMachineTypes",
            !pool.extra_machine_types.is_empty(),
            ("`aws` and `gce`", provider_kind.has_scaling_groups()),
        ),
        ("image", pool.image.is_some(), clouds),
        ("zones", !pool.zones.is_empty(), clouds),
        ("cloudLabels", !pool.cloud_labels.is_empty(), clouds),
        ("disk", pool.disk.is_some(), clouds),
        ("spot", pool.spot, ("`aws` and `gce`", matches!(provider_kind, ProviderKind::Aws | ProviderKind::Gce))),
        ("metadataConcealment", pool.metadata_concealment.is_some(), ("`gce`", provider_kind == ProviderKind::Gce)),
        ("hosts", !pool.hosts.is_empty(), ("provider `hosts`", provider_kind == ProviderKind::Hosts)),
    ];
    for (field, is_set, (applies_to, applies)) in fields {
        if is_set && !applies {
            let path = pool_path(index, field);
            checker
                .error(&[&path], format!("{path} is for {applies_to}, and the provider is `{provider_kind}`"))
                .fix("remove it, or change `provider`");
        }
    }
}
