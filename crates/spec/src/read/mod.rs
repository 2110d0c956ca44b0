//! Turns the YAML tree into a [`Spec`], and fills in the defaults. An invalid field gets a placeholder.

mod addons;
mod cloud_identity;
mod cloud_labels;
mod document;
mod field;
mod grammar;
mod kubelet;
mod kubernetes;
mod load_balancer;
mod maintenance;
mod monitoring;
mod overlay;
mod pool_settings;
mod pools;
mod provider;
mod proxy;
mod unknown;

use std::net::Ipv4Addr;
use std::time::Duration;

pub(crate) use document::merged_document;
use field::{Field, Fields};
pub(crate) use field::{InvalidFields, ReadState, Reader};
use ipnet::Ipv4Net;

use crate::syntax::{self, InvalidValue};
use crate::types::*;

const ANYWHERE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::UNSPECIFIED, 0);
const POD_CIDR: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 244, 0, 0), 16);
const SERVICE_CIDR: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 96, 0, 0), 12);
const CLOUD_NODE_CIDR: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 0, 0, 0), 16);

pub(crate) fn spec(root: &Field, previous: Option<&Spec>) -> Spec {
    let mut spec = root.object(|fields| {
        let api_version = fields.get("apiVersion").parse().unwrap_or(ApiVersion::V1);
        let kind = fields.get("kind").parse().unwrap_or(SpecKind::Cluster);
        let (name, state) = name_and_state(fields);
        let state = state.unwrap_or_else(|| Location::Directory(Default::default()));
        let provider_field = fields.get("provider");
        let pools = fields.get("pools");
        let provider = provider::read(&provider_field, previous);
        let provider_kind = provider.kind();
        if provider_kind == ProviderKind::Hosts && pools.node().is_none() {
            provider_field.refuse::<()>(
                "`hosts` needs pools that list your machines",
                "add `pools: [{name: control, role: control-plane, hosts: [{address: 192.0.2.11}]}]`",
            );
            pools.mark_invalid();
        }
        let kubernetes =
            kubernetes::read(&fields.get("kubernetes"), provider_kind, previous.map(|spec| &spec.kubernetes));
        Spec {
            api_version,
            kind,
            name: name.unwrap_or_default(),
            cloud_labels: cloud_labels::read(&fields.get("cloudLabels")),
            deletion_protection: fields.get("deletionProtection").boolean().unwrap_or(false),
            network: network(
                &fields.get("network"),
                provider_kind,
                kubernetes.version,
                previous.map(|spec| &spec.network),
            ),
            kubernetes,
            firewall: firewall(&fields.get("firewall"), provider_kind, previous.map(|spec| &spec.firewall)),
            storage: storage(&fields.get("storage"), provider_kind, previous),
            node_agent: node_agent(&fields.get("nodeAgent"), provider_kind, previous),
            pools: pools::read(&pools, &provider, previous),
            images: fields.get("images").list(|item| item.path()).unwrap_or_default(),
            addons: fields.get("addons").list(|item| Some(addons::read(&item))).unwrap_or_default(),
            backups: backups(&fields.get("backups"), &state),
            certificates: maintenance::certificates(&fields.get("certificates"), previous),
            etcd: maintenance::etcd(&fields.get("etcd"), previous),
            state,
            provider,
        }
    });
    if previous.is_none() && spec.kubernetes.api_shutdown_seconds.is_none() {
        spec.kubernetes.api_shutdown_seconds = kubernetes::default_shutdown_seconds(&spec);
    }
    spec
}

pub(crate) fn name_and_state(fields: &mut Fields) -> (Option<String>, Option<Location>) {
    let name = fields.required("name", "demo").parse_with(syntax::cluster_name);
    let field = fields.get("state");
    let context = field.context();
    let state = match field.node() {
        Some(_) => field.parse_with(|text| match text {
            "$KEELYARD_STATE" if context.state_variable.is_some() => context.default_state(),
            _ => context.location(text, &field.directory()),
        }),
        None => context.default_state().map_or_else(|invalid| field.refuse(invalid.cause, invalid.fix), Some),
    };
    (name, state)
}

fn network(field: &Field, provider_kind: ProviderKind, kubernetes: Version, previous: Option<&Network>) -> Network {
    let defaults = previous.cloned().unwrap_or(Network {
        cni: Cni::Builtin,
        cilium_version: Some(CiliumVersion::default_for(kubernetes)),
        load_balancer: LoadBalancer::default(),
        dns: Dns::Builtin,
        kube_proxy: KubeProxy::Builtin,
        node_cidr: provider_kind.is_cloud().then_some(CLOUD_NODE_CIDR),
        pod_cidr: POD_CIDR,
        pod_cidr_mask_size: None,
        service_cidr: SERVICE_CIDR,
        policies: Some(true),
    });
    field.object(|fields| {
        let cni = fields.get("cni").parse().unwrap_or(defaults.cni);
        let nodes = fields.get("nodeCIDR");
        let node_cidr = nodes.parse_with(syntax::range);
        if provider_kind == ProviderKind::Hosts && node_cidr.is_some() {
            nodes.warn("not used, since hosts have their own addresses", "remove it");
        }
        let mask_size = fields.get("podCIDRMaskSize").number(16, 28).map(|size| size as u8);
        Network {
            cni,
            cilium_version: cilium_version(&fields.get("ciliumVersion"), cni, defaults.cilium_version),
            load_balancer: load_balancer::read(&fields.get("loadBalancer"), provider_kind, previous),
            dns: fields.get("dns").parse().unwrap_or(defaults.dns),
            kube_proxy: fields.get("kubeProxy").parse().unwrap_or(defaults.kube_proxy),
            node_cidr: if provider_kind == ProviderKind::Hosts { None } else { node_cidr.or(defaults.node_cidr) },
            pod_cidr: fields.get("podCIDR").parse_with(syntax::range).unwrap_or(defaults.pod_cidr),
            pod_cidr_mask_size: mask_size.or(defaults.pod_cidr_mask_size),
            service_cidr: fields.get("serviceCIDR").parse_with(syntax::range).unwrap_or(defaults.service_cidr),
            policies: policies(&fields.get("policies"), cni, defaults.policies),
        }
    })
}

fn cilium_version(field: &Field, cni: Cni, default: Option<CiliumVersion>) -> Option<CiliumVersion> {
    let given = field.parse();
    if cni == Cni::Cilium {
        return given.or(default);
    }
    if given.is_some() {
        field.warn(&format!("not used with `cni: {cni}`"), "remove it");
    }
    None
}

/// Only `builtin` lets the user choose. With another pod network, the field must agree with what that one does anyway.
fn policies(field: &Field, cni: Cni, default: Option<bool>) -> Option<bool> {
    match (cni, field.boolean()) {
        (Cni::Builtin, given) => given.or(default),
        (Cni::Flannel | Cni::None, Some(true)) => field.refuse(
            format!("keelyard enforces policies only in the builtin pod network, not with `cni: {cni}`"),
            "remove it, or create the cluster with `cni: builtin`",
        ),
        (Cni::Cilium | Cni::Calico, Some(false)) => {
            field.refuse(format!("{cni} always enforces policies"), "remove it")
        }
        _ => None,
    }
}

fn firewall(field: &Field, provider_kind: ProviderKind, previous: Option<&Firewall>) -> Firewall {
    // On a cloud, NodePorts follow `apiAccess` only where they did so at the last apply.
    let followed_api_access =
        |old: &Firewall| !old.node_port_access.is_empty() && old.node_port_access == old.api_access;
    let follows_api_access = !provider_kind.is_cloud() || previous.is_some_and(followed_api_access);
    let opens_control_plane = previous.map_or(!provider_kind.is_cloud(), |old| old.control_plane_node_ports);
    field.object(|fields| {
        let enabled = fields.get("enabled").boolean().unwrap_or(provider_kind != ProviderKind::Hosts);
        let api_access = access(&fields.get("apiAccess")).unwrap_or_else(|| vec![ANYWHERE]);
        let default_node_port_access = if follows_api_access { api_access.clone() } else { Vec::new() };
        let node_port_field = fields.get("nodePortAccess");
        let node_port_access = access(&node_port_field);
        // State cannot tell a range that followed `apiAccess` from the same range written out and since removed.
        if provider_kind.is_cloud()
            && node_port_access.is_none()
            && previous.is_some_and(|old| followed_api_access(old) && !old.control_plane_node_ports)
        {
            node_port_field.warn(
                "left out, so the workers' NodePorts stay open to `apiAccess`, as at the last apply",
                "write the ranges that may reach them, or `nodePortAccess: []` for nobody",
            );
        }
        Firewall {
            enabled,
            node_port_access: node_port_access.unwrap_or(default_node_port_access),
            control_plane_node_ports: fields.get("controlPlaneNodePorts").boolean().unwrap_or(opens_control_plane),
            api_access,
            ssh_access: fields
                .get("sshAccess")
                .list(|item| item.parse_with(syntax::address_or_range))
                .unwrap_or_default(),
            allow_all_in_cluster_traffic: fields.get("allowAllInClusterTraffic").boolean().unwrap_or(false),
            rules: fields.get("rules").list(|item| Some(rule(&item))).unwrap_or_default(),
        }
    })
}

fn storage(field: &Field, provider_kind: ProviderKind, previous: Option<&Spec>) -> LocalStorage {
    let default = previous.map_or(!provider_kind.is_cloud(), |spec| spec.storage.enabled);
    field.object(|fields| LocalStorage { enabled: fields.get("enabled").boolean().unwrap_or(default) })
}

fn node_agent(field: &Field, provider_kind: ProviderKind, previous: Option<&Spec>) -> NodeAgent {
    if provider_kind != ProviderKind::Local {
        if field.parse() == Some(NodeAgent::Service) {
            field.refuse::<()>(format!("the node agent cannot be a service on `{provider_kind}`"), "remove it");
        }
        return NodeAgent::DaemonSet;
    }
    field.parse().unwrap_or(previous.map_or(NodeAgent::Service, |spec| spec.node_agent))
}

fn access(field: &Field) -> Option<Vec<Ipv4Net>> {
    // Commenting out the last range must not open the cluster to everyone.
    if field.is_blank() {
        return field.refuse("an empty value could mean nobody or everybody", "write `[]` or `[0.0.0.0/0]`");
    }
    field.list(|item| item.parse_with(syntax::address_or_range))
}

fn rule(field: &Field) -> FirewallRule {
    field.object(|fields| {
        let name = fields.get("name").parse_with(grammar::rule_name);
        let from = fields.required("from", "workers").parse().unwrap_or(FirewallPeer::Role(Role::Worker));
        let to = fields.required("to", "control").parse_with(|text| match text.parse()? {
            FirewallPeer::Cidr(_) => {
                Err(InvalidValue::new(text, "is an address, and rules let traffic in", "name a pool or a role"))
            }
            peer => Ok(peer),
        });
        let to = to.unwrap_or(FirewallPeer::Role(Role::Worker));
        let protocol = fields.get("protocol").parse().unwrap_or(Protocol::Tcp);
        let ports = fields.get("ports");
        let ports = match ports.node().and_then(|node| node.as_sequence()) {
            Some([_]) => ports.list(|item| item.parse()).and_then(|mut one| one.pop()),
            Some(_) => ports.refuse("a rule has one port or one range", "write 8000-8010, or a rule for each port"),
            None => ports.parse(),
        };
        FirewallRule { name: name.unwrap_or_else(|| "custom".to_owned()), from, to, protocol, ports }
    })
}

fn backups(field: &Field, state: &Location) -> Backups {
    let mut default_destination = state.clone();
    match &mut default_destination {
        Location::Directory(directory) => *directory = "/var/backups/keelyard".into(),
        // No cluster's name has an underscore, so this is never a cluster's state.
        Location::S3 { prefix, .. } | Location::Gs { prefix, .. } => {
            prefix.push_str(if prefix.is_empty() { "_backups" } else { "/_backups" });
        }
    }
    let destination = |text: &str| match text.parse()? {
        Location::Directory(_) => grammar::node_path(text).map(Location::Directory),
        bucket => Ok(bucket),
    };
    field.object(|fields| Backups {
        every: fields.get("every").parse().unwrap_or(Schedule::Every(Duration::from_mins(15))),
        keep: fields.get("keep").number(1, 100_000).unwrap_or(96),
        to: fields.get("to").parse_with(destination).unwrap_or(default_destination),
    })
}
