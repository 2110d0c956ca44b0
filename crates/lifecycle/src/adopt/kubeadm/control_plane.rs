//! The version, the ranges, the API's names and the flags of the control plane.

use std::collections::BTreeSet;

use ipnet::Ipv4Net;
use keelyard_kube::node;
use keelyard_kube::object::text;
use keelyard_model::node_files::paths::{self, pki};
use keelyard_model::node_files::{ControlPlaneComponent, etcd_peer_url};
use keelyard_pki::Certificate;
use keelyard_spec::release::Release;
use keelyard_spec::{BundleSource, Cni, Dns, KubeProxy, Network, Version};

use super::{Analysis, files, flags};
use crate::adopt::host::InspectedHost;
use crate::adopt::manifest::StaticPodManifest;

pub fn analyze(analysis: &mut Analysis) {
    let hosts = analysis.control_plane();
    let Some(first) = hosts.first() else { return };
    let version = version(analysis, first);
    for component in ControlPlaneComponent::ALL {
        let program = component.program();
        let mut added = Vec::new();
        for host in &hosts {
            let Some(manifest) = host.manifest(component) else { continue };
            check_pod(analysis, host, component, &manifest, version);
            flags::check_fixed(analysis, host.name(), program, &manifest.flags);
            let mut kept = flags::added(program, &manifest.flags);
            if files::audit_policy(&manifest).is_some() {
                kept.0.retain(|name, _| !files::AUDIT_FLAGS.contains(&name.as_str()));
            }
            added.push((host.name(), kept));
        }
        flags::keep(analysis, program, &added, "make it the same on all control-plane nodes");
    }
    network(analysis, first);
    api_names(analysis);
}

fn version(analysis: &mut Analysis, first: &InspectedHost) -> Option<Version> {
    let version = first.manifest(ControlPlaneComponent::ApiServer)?.version()?;
    analysis.set("kubernetes.version", version);
    let objects = analysis.objects;
    for object in &objects.nodes {
        let kubelet = node::kubelet_version(object).unwrap_or_default();
        if !kubelet.parse::<Version>().is_ok_and(|kubelet| kubelet.minor == version.minor) {
            analysis.problem(format!(
                "the kubelet of {} is version {kubelet}, and the control plane is {version}; finish that upgrade first",
                node::name(object)
            ));
        }
    }
    let repository = text(&objects.cluster_configuration["imageRepository"]);
    let kubernetes = &analysis.spec.kubernetes;
    let downloads_official_images = kubernetes.source == BundleSource::Upstream && kubernetes.mirrors.images.is_none();
    if downloads_official_images && !["", "registry.k8s.io"].contains(&repository) {
        analysis.warn(format!(
            "the cluster's images come from {repository}, and keelyard takes the official ones; to fetch those from a \
             mirror, set kubernetes.mirrors.images"
        ));
    }
    Some(version)
}

fn check_pod(
    analysis: &mut Analysis,
    host: &InspectedHost,
    component: ControlPlaneComponent,
    manifest: &StaticPodManifest,
    version: Option<Version>,
) {
    let name = host.name();
    let program = component.name();
    let image = &manifest.image;
    match (manifest.version(), version) {
        (None, _) => analysis.problem(format!("{name}: the tag of the image {image} is not a version; give it one")),
        (Some(found), Some(version)) if component == ControlPlaneComponent::Etcd => {
            let own = Release::new(analysis.spec.kubernetes.source, version).etcd;
            if (found.major, found.minor) != (own.major, own.minor) {
                analysis.problem(format!(
                    "{name}: etcd is version {found}, and keelyard runs {own} with Kubernetes {version} from source \
                     `{}`; it takes over only the same minor version",
                    analysis.spec.kubernetes.source
                ));
            }
        }
        (Some(found), Some(version)) if found != version => analysis.problem(format!(
            "{name}: {program} is version {found}, and the first API server is {version}; finish that upgrade first"
        )),
        _ => {}
    }
    for container in &manifest.other_containers {
        let fix = "move it to a static pod of its own";
        analysis.problem(format!("{name}: the pod of {program} has the further container {container}; {fix}"));
    }
    for variable in &manifest.variables {
        let is_proxy = variable.to_ascii_lowercase().ends_with("_proxy");
        let fix = if is_proxy { "; set kubernetes.proxy" } else { "" };
        analysis.warn(format!("{program} loses its environment variable {variable}{fix}"));
    }
    if component == ControlPlaneComponent::Etcd {
        check_etcd_member(analysis, host, manifest);
    }
}

fn check_etcd_member(analysis: &mut Analysis, host: &InspectedHost, manifest: &StaticPodManifest) {
    let name = host.name();
    let data = manifest.host_path(paths::ETCD_DATA).unwrap_or_default();
    if manifest.flag("data-dir") == Some(paths::ETCD_DATA) && data != paths::ETCD_DATA {
        analysis.problem(format!("{name}: etcd's data is in `{data}`; move it to {}", paths::ETCD_DATA));
    }
    let found = analysis.findings.nodes.iter().find(|found| found.name == host.node_name());
    let Some(found) = found.cloned() else { return };
    for (flag, needed) in [("name", found.name), ("initial-advertise-peer-urls", etcd_peer_url(found.address))] {
        let value = manifest.flag(flag).unwrap_or_default();
        if value != needed {
            analysis.problem(format!("{name}: etcd has `--{flag}={value}`, and keelyard needs {needed} there"));
        }
    }
}

fn network(analysis: &mut Analysis, first: &InspectedHost) {
    analysis.set("network.cni", Cni::None);
    analysis.set("network.dns", Dns::None);
    let kube_proxy = if analysis.objects.has_kube_proxy { KubeProxy::Kubeadm } else { KubeProxy::None };
    analysis.set("network.kubeProxy", kube_proxy);

    let flag = |component, name: &str| Some(first.manifest(component)?.flag(name)?.to_owned());
    let ranges = [
        ("network.serviceCIDR", flag(ControlPlaneComponent::ApiServer, "service-cluster-ip-range")),
        ("network.podCIDR", flag(ControlPlaneComponent::ControllerManager, "cluster-cidr")),
    ];
    for (field, range) in ranges {
        let Some(range) = range else { continue };
        match range.parse::<Ipv4Net>() {
            Ok(range) => analysis.set(field, range.trunc()),
            Err(_) => analysis.problem(format!(
                "the cluster has the range {range}, so it is dual-stack or IPv6; keelyard's clusters are IPv4 only"
            )),
        }
    }
    let mask_size = flag(ControlPlaneComponent::ControllerManager, "node-cidr-mask-size-ipv4")
        .or_else(|| flag(ControlPlaneComponent::ControllerManager, "node-cidr-mask-size"));
    let mask_size = mask_size.and_then(|size| size.parse().ok()).unwrap_or(Network::DEFAULT_MASK_SIZE);
    if mask_size != analysis.spec.network.mask_size() {
        analysis.set("network.podCIDRMaskSize", mask_size);
    }

    let kubelet = first.yaml(paths::KUBELET_CONFIG).unwrap_or_default();
    let domain = text(&kubelet["clusterDomain"]).trim_end_matches('.');
    if !domain.is_empty() && domain != analysis.spec.kubernetes.cluster_domain {
        analysis.set("kubernetes.clusterDomain", domain);
    }
}

/// Keeps the control-plane endpoint, and the names of the certificates that keelyard would not put in by itself.
fn api_names(analysis: &mut Analysis) {
    let objects = analysis.objects;
    let endpoint = text(&objects.cluster_configuration["controlPlaneEndpoint"]);
    let endpoint_host = endpoint.rsplit_once(':').map_or(endpoint, |(host, _)| host).to_ascii_lowercase();
    if !endpoint.is_empty() {
        analysis.set("provider.hosts.apiEndpoint", endpoint);
        analysis.findings.endpoint_host = Some(endpoint_host.clone());
    } else if objects.has_kube_proxy {
        let fix = "before you remove that node, change `server` in the ConfigMap kube-system/kube-proxy";
        analysis.warn(format!("kube-proxy calls the first control-plane node's own address; {fix}"));
    }

    let listed = analysis.spec.kubernetes.api_sans.clone();
    let mut added = BTreeSet::new();
    for host in analysis.control_plane() {
        let Some(certificate) = host.text(&pki("apiserver.crt")).and_then(|pem| Certificate::from_pem(pem).ok()) else {
            analysis.problem(format!("{}: {} cannot be read; renew it first", host.name(), pki("apiserver.crt")));
            continue;
        };
        let mut implied = implied_names(host);
        implied.extend(listed.iter().cloned().chain([endpoint_host.clone()]));
        let names = certificate.dns_names.into_iter().chain(certificate.ips.iter().map(ToString::to_string));
        added.extend(names.filter(|name| !implied.contains(name)));
    }
    if !added.is_empty() {
        analysis.set("kubernetes.apiSANs", Vec::from_iter(listed.into_iter().chain(added)));
    }
}

/// The names that keelyard puts in this node's certificate whatever the spec says.
fn implied_names(host: &InspectedHost) -> Vec<String> {
    let kubelet = host.yaml(paths::KUBELET_CONFIG).unwrap_or_default();
    let in_domain = format!("kubernetes.default.svc.{}", text(&kubelet["clusterDomain"]));
    let usual = ["kubernetes", "kubernetes.default", "kubernetes.default.svc", "localhost", "127.0.0.1"];
    let mut names = Vec::from(usual.map(str::to_owned));
    names.extend([in_domain, host.node_name()]);
    if let Some(manifest) = host.manifest(ControlPlaneComponent::ApiServer) {
        let services = manifest.flag("service-cluster-ip-range").and_then(|range| range.parse::<Ipv4Net>().ok());
        names.extend(services.and_then(|range| range.hosts().next()).map(|first| first.to_string()));
        names.extend(manifest.flag("advertise-address").map(str::to_owned));
    }
    names
}
