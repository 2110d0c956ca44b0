//! The small local cluster on which a spec is rehearsed.

use keelyard_spec::{
    Arch, BundleSource, Cni, LocalMount, LocalProvider, Mirrors, Os, Pool, ProviderSpec, Role, Schedule, Spec, Version,
    is_namespaced_sysctl, release,
};

use crate::{CONTROL_PLANE_LABEL, POOL_LABEL, PoolPlan, catalog, pools};

/// A local spec that behaves like another.
#[derive(Clone, Debug, PartialEq)]
pub struct Twin {
    /// The twin's spec, whose blueprint takes [`crate::BlueprintOptions::REHEARSAL`]. Its `state` is still the
    /// original's.
    pub spec: Spec,
    /// Each difference from the original that the user should know of.
    pub notes: Vec<String>,
}

/// Keeps the pools with their labels and taints, the Kubernetes settings, the firewall and the add-ons.
///
/// The twin has fewer nodes, so its ledger may refuse a workload that fits the original: see [`Twin::fit`].
pub fn twin(original: &Spec) -> Twin {
    let mut spec = original.clone();
    let mut notes = Vec::new();

    let stem = original.name.split('.').next().unwrap_or_default();
    spec.name = format!("{}-twin", stem.chars().take(40).collect::<String>().trim_end_matches('-'));
    spec.deletion_protection = false;
    spec.cloud_labels.clear();
    spec.backups.every = Schedule::Never;
    spec.network.node_cidr = None;
    spec.network.load_balancer.addresses.clear();

    use_local_provider(original, &mut spec, &mut notes);
    use_packaged_kubernetes(original, &mut spec, &mut notes);
    shrink_pools(original, &mut spec, &mut notes);
    remove_cloud_addons(original, &mut spec, &mut notes);
    use_builtin_networking(&mut spec, &mut notes);
    if !spec.firewall.enabled {
        notes.push("the firewall is off, as in the spec".to_owned());
    }
    Twin { spec, notes }
}

fn use_local_provider(original: &Spec, spec: &mut Spec, notes: &mut Vec<String>) {
    let mtu =
        if let ProviderSpec::Local(local) = &original.provider { local.mtu } else { LocalProvider::default().mtu };
    let mounts = original.mounts().iter().map(|mount| LocalMount { read_only: true, ..mount.clone() }).collect();
    spec.provider = ProviderSpec::Local(LocalProvider { uplink: false, mtu, mounts, ..LocalProvider::default() });
    if original.mounts().iter().any(|mount| !mount.read_only) {
        notes.push("every mount is read-only".to_owned());
    }
    notes.push(format!("provider {}: nodes are containers on this machine, with no uplink", original.provider.kind()));
}

fn use_packaged_kubernetes(original: &Spec, spec: &mut Spec, notes: &mut Vec<String>) {
    let kubernetes = &mut spec.kubernetes;
    kubernetes.source = BundleSource::Packages;
    kubernetes.mirrors = Mirrors::default();
    if kubernetes.proxy.take().is_some() {
        notes.push("the nodes use no proxy".to_owned());
    }
    kubernetes.version = nearest_packaged(kubernetes.version);
    if kubernetes.source != original.kubernetes.source || kubernetes.version != original.kubernetes.version {
        notes.push(format!(
            "Kubernetes {} from {} runs as {} from packages",
            original.kubernetes.version, original.kubernetes.source, kubernetes.version
        ));
    }
}

fn shrink_pools(original: &Spec, spec: &mut Spec, notes: &mut Vec<String>) {
    spec.pools = original.pools.iter().zip(pools::plan(original)).map(small_pool).collect();
    // etcd needs an odd number of members.
    if spec.node_count(Role::ControlPlane).is_multiple_of(2)
        && let Some(pool) = spec.pools.iter_mut().find(|pool| pool.role == Role::ControlPlane && pool.count > 0)
    {
        pool.count += 1;
    }
    for (real, small) in original.pools.iter().zip(&spec.pools) {
        let name = &real.name;
        if real.count != small.count {
            notes.push(format!("pool {name}: {} of its {} nodes run", small.count, real.count));
        }
        if !real.packages.is_empty() {
            notes.push(format!("pool {name}: its packages are not installed"));
        }
        let changes_kernel =
            !real.kernel_modules.is_empty() || !real.sysctls.keys().all(|name| is_namespaced_sysctl(name));
        if changes_kernel {
            notes.push(format!("pool {name}: its modules and its sysctls of the whole kernel are left out"));
        }
        if real.arch != small.arch || real.os != small.os {
            notes.push(format!("pool {name}: {} on {} runs as {} on {}", real.os, real.arch, small.os, small.arch));
        }
    }
}

/// These add-ons' objects are for the original's provider, so a rehearsal takes them from the original's blueprint.
fn remove_cloud_addons(original: &Spec, spec: &mut Spec, notes: &mut Vec<String>) {
    let calls_cloud = |name: &str| {
        catalog::OPTIONAL.iter().any(|builtin| builtin.name == name && builtin.cloud_permissions.is_some())
    };
    spec.addons.retain(|addon| !(addon.is_builtin() && calls_cloud(&addon.name)));
    if original.provider.kind().is_cloud() {
        spec.storage.enabled = true;
        notes.push("no pod has cloud credentials, and no controller of the cloud runs".to_owned());
        notes.push("the StorageClass local replaces the cloud's default".to_owned());
    }
}

fn use_builtin_networking(spec: &mut Spec, notes: &mut Vec<String>) {
    if !spec.network.dns.is_builtin() || !spec.network.kube_proxy.is_builtin() {
        notes.push("keelyard's DNS and kube-proxy replace the cluster's own".to_owned());
    }
    spec.network.dns = keelyard_spec::Dns::Builtin;
    spec.network.kube_proxy = keelyard_spec::KubeProxy::Builtin;

    let cni = spec.network.cni;
    if !matches!(cni, Cni::Builtin | Cni::None) {
        notes.push(format!("builtin replaces {cni}, on its port and with its flows"));
    }
}

fn small_pool((pool, mut plan): (&Pool, PoolPlan)) -> Pool {
    // The labels that a cloud would add are spelled out. These two are left out, since the twin adds them itself.
    plan.labels.retain(|key, _| ![POOL_LABEL, CONTROL_PLANE_LABEL].contains(&key.as_str()));
    Pool {
        name: pool.name.clone(),
        role: pool.role,
        count: pool.max_nodes().min(1),
        arch: Arch::NATIVE,
        os: Os::Debian,
        labels: plan.labels,
        taints: pool.taints.clone(),
        kubelet: pool.kubelet.clone(),
        sysctls: pool.sysctls.clone(),
        kernel_modules: pool.kernel_modules.clone(),
        files: pool.files.clone(),
        packages: Vec::new(),
        min_count: None,
        max_count: None,
        rollout: Default::default(),
        machine_type: None,
        extra_machine_types: Vec::new(),
        image: None,
        spot: false,
        zones: Vec::new(),
        cloud_labels: Default::default(),
        disk: None,
        metadata_concealment: None,
        hosts: Vec::new(),
    }
}

/// The same version, else the nearest patch of the same minor, else the newest of the nearest minor.
fn nearest_packaged(wanted: Version) -> Version {
    let distance = |known: &&Version| {
        let patches = if known.minor == wanted.minor { known.patch.abs_diff(wanted.patch) } else { 0 };
        (known.minor.abs_diff(wanted.minor), patches, std::cmp::Reverse(known.patch))
    };
    release::known(BundleSource::Packages).iter().min_by_key(distance).copied().unwrap_or(wanted)
}

impl Twin {
    /// Scales workloads that take a host port down to one replica, so that they fit on the twin. A rollout that would
    /// need a second node replaces its pod instead.
    pub fn fit(&mut self, user_objects: &mut crate::UserObjects) {
        for object in user_objects.values_mut().flatten().filter(|object| crate::workload::needs_spare_nodes(object)) {
            self.notes.push(format!("{object} takes a host port, and runs as one pod with no surge"));
            object.value["spec"]["replicas"] = 1.into();
            if object.kind() == "Deployment" {
                object.value["spec"]["strategy"] = serde_json::json!({"type": "Recreate"});
            }
        }
    }
}
