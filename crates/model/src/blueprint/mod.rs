//! Everything that follows from a spec, before any address is known. `build.rs` derives it, and this file queries it.

mod addons;
mod build;

use std::collections::{BTreeMap, BTreeSet};

use keelyard_spec::{Pool, PortRange, ProviderSpec, Report, Spec};

use crate::catalog::{self, Addressing, BuiltinAddon, Component, Metrics, PodNetwork};
use crate::node_files::hardening;
use crate::{Flow, Listener, Object, PoolPlan, PortClaim, ports};

/// The objects of each add-on that has a manifest or a chart, by the add-on's name.
pub type UserObjects = BTreeMap<String, Vec<Object>>;

/// How a [`Blueprint`] may differ from what its spec says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BlueprintOptions {
    /// Runs `builtin` in place of flannel, Cilium or Calico, with that CNI's tunnel port and flows.
    pub replace_cni_with_builtin: bool,
    /// Skips the checks of objects, because they were checked against another spec whose version and pools may differ.
    pub skips_object_checks: bool,
    /// In an existing cluster an object may be a partial update, so some schema errors become warnings.
    pub cluster_exists: bool,
}

impl BlueprintOptions {
    /// The options for a [`crate::twin`].
    pub const REHEARSAL: Self =
        Self { replace_cni_with_builtin: true, skips_object_checks: true, cluster_exists: false };
}

/// A spec that has passed every check, with its ledger and flows.
#[derive(Clone, Debug)]
pub struct Blueprint {
    spec: Spec,
    options: BlueprintOptions,
    user_objects: UserObjects,
    pools: Vec<PoolPlan>,
    node_ports: PortRange,
    flows: Vec<Flow>,
    addon_flows: Vec<Flow>,
    claims: Vec<PortClaim>,
    warnings: Report,
}

impl Blueprint {
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    pub fn warnings(&self) -> &Report {
        &self.warnings
    }

    /// The pools, in the spec's order, with the labels and taints that their nodes carry.
    pub fn pools(&self) -> &[PoolPlan] {
        &self.pools
    }

    pub fn pool(&self, name: &str) -> Option<&PoolPlan> {
        self.pools.iter().find(|pool| pool.name == name)
    }

    /// Every built-in component that the spec implies or names.
    pub fn components(&self) -> impl Iterator<Item = &'static Component> {
        let mut components: Vec<&'static Component> = catalog::SYSTEM.iter().collect();
        if self.spec.provider.kind().has_scaling_groups() {
            components.push(catalog::JOIN_SERVICE);
        }
        if self.spec.api_vip().is_some() {
            components.push(catalog::API_VIP);
        }
        // keelyard does not install kubeadm's kube-proxy, but it takes the same ports as the built-in one.
        if self.spec.network.kube_proxy == keelyard_spec::KubeProxy::Kubeadm {
            components.extend(catalog::KUBE_PROXY.components);
        }
        components.extend(self.builtin_addons(self.network()).flat_map(|builtin| builtin.components));
        components.extend(catalog::agent::enabled_features(self).flat_map(|feature| feature.components));
        components.into_iter()
    }

    /// Whether the spec names this built-in add-on.
    pub fn has_addon(&self, name: &str) -> bool {
        self.named_addons().any(|named| named == name)
    }

    /// The host-port ledger.
    pub fn claims(&self) -> &[PortClaim] {
        &self.claims
    }

    pub fn flows(&self) -> &[Flow] {
        &self.flows
    }

    /// The flows that the user's manifests and charts need. They are among [`Self::flows`].
    pub fn addon_flows(&self) -> &[Flow] {
        &self.addon_flows
    }

    pub fn node_ports(&self) -> PortRange {
        self.node_ports
    }

    /// The port that carries pods' traffic between nodes. `None` with `cni: none`.
    pub fn tunnel(&self) -> Option<Listener> {
        self.network().map(|network| network.tunnel)
    }

    /// Whether `builtin` runs in place of the spec's CNI.
    pub fn builtin_replaces_cni(&self) -> bool {
        let is_other = |network: &PodNetwork| network.addon.name != catalog::BUILTIN.addon.name;
        self.options.replace_cni_with_builtin && self.network().is_some_and(is_other)
    }

    /// The components whose metrics are scraped. There are none without the add-on `monitoring`.
    pub fn scraped(&self) -> impl Iterator<Item = (&'static Component, Metrics)> {
        self.components().filter_map(move |component| Some((component, self.scraped_metrics(component)?)))
    }

    fn scraped_metrics(&self, component: &Component) -> Option<Metrics> {
        if self.spec.monitoring().is_some() { component.metrics } else { None }
    }

    /// The ports that a component takes in this cluster. Some components serve metrics only while they are scraped.
    pub(crate) fn listeners_of(&self, component: &Component) -> Vec<Listener> {
        let scraped = self.scraped_metrics(component).map(|metrics| metrics.listener);
        let mut listeners = Vec::new();
        for &listener in component.listeners {
            if Some(listener) == scraped {
                continue;
            }
            if hardening::keeps_on_loopback(&listener, &self.spec.kubernetes, false) {
                listeners.push(listener.on_loopback());
            } else {
                listeners.push(listener);
            }
        }
        if let Some(listener) = scraped {
            listeners.push(listener.when_scraped(true));
        }
        listeners
    }

    /// The spec's CNI.
    pub(crate) fn network(&self) -> Option<&'static PodNetwork> {
        catalog::pod_network(self.spec.network.cni)
    }

    /// The CNI that really runs, which differs from the spec's in a rehearsal.
    pub(crate) fn running_network(&self) -> Option<&'static PodNetwork> {
        if self.builtin_replaces_cni() { Some(catalog::BUILTIN) } else { self.network() }
    }

    /// Whether a pod's address identifies its node.
    pub(crate) fn knows_pod_ranges(&self) -> bool {
        self.running_network().is_some_and(|network| network.addressing != Addressing::Opaque)
    }

    /// The built-in add-ons of a cluster with this pod network, in the order in which they are applied.
    pub(crate) fn builtin_addons(
        &self,
        network: Option<&'static PodNetwork>,
    ) -> impl Iterator<Item = &'static BuiltinAddon> {
        let mut addons: Vec<&'static BuiltinAddon> = Vec::new();
        if self.spec.network.kube_proxy.is_builtin() {
            addons.push(catalog::KUBE_PROXY);
        }
        if let Some(network) = network {
            addons.push(&network.addon);
        }
        let network_has_agent = network.is_some_and(|network| network.addon.name == catalog::BUILTIN.addon.name);
        if !network_has_agent && catalog::agent::enabled_features(self).next().is_some() {
            addons.push(&catalog::agent::ADDON);
        }
        if self.spec.network.dns.is_builtin() {
            addons.push(catalog::DNS);
        }
        addons.extend(catalog::of_provider(self.spec.provider.kind()).iter().copied());
        if !self.spec.service_account_roles().is_empty() {
            addons.push(catalog::POD_IDENTITY_WEBHOOK);
        }
        for name in self.named_addons() {
            if let Some(addon) = catalog::OPTIONAL.iter().copied().find(|addon| addon.name == name) {
                addons.push(addon);
            }
        }
        addons.into_iter()
    }

    fn named_addons(&self) -> impl Iterator<Item = &str> {
        self.spec.addons.iter().filter(|addon| addon.is_builtin()).map(|addon| addon.name.as_str())
    }

    pub(crate) fn user_addons(&self) -> impl Iterator<Item = (&keelyard_spec::Addon, &[Object])> {
        let addons = self.spec.addons.iter().filter(|addon| !addon.is_builtin());
        addons.filter_map(|addon| Some((addon, self.user_objects.get(&addon.name)?.as_slice())))
    }

    /// The objects of all of the user's manifests and charts.
    pub(crate) fn user_objects(&self) -> impl Iterator<Item = &Object> {
        self.user_addons().flat_map(|(_, objects)| objects)
    }

    pub(crate) fn upgrade_objects(&self, addon: &str) -> Option<&[Object]> {
        self.user_objects.get(&crate::upgrade_key(addon)).map(Vec::as_slice)
    }

    pub(crate) fn has_all_user_addons(&self) -> bool {
        self.spec.addons.iter().all(|addon| addon.is_builtin() || self.user_objects.contains_key(&addon.name))
    }

    pub(crate) fn cluster_exists(&self) -> bool {
        self.options.cluster_exists
    }

    /// The ports on which a pool's machines run sshd, as far as the spec tells.
    pub(crate) fn ssh_ports(&self, pool: &Pool) -> BTreeSet<u16> {
        match &self.spec.provider {
            ProviderSpec::Local(_) => BTreeSet::new(),
            ProviderSpec::Hosts(defaults) => {
                pool.hosts.iter().map(|host| host.port.or(defaults.port).unwrap_or(ports::SSH.port)).collect()
            }
            _ => BTreeSet::from([ports::SSH.port]),
        }
    }
}
