//! The binaries and images that are installed on nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result};
use keelyard_bundle::{Blob, Bundle, BundleRequest, Image, node_binary_advice};
use keelyard_model::Blueprint;
use keelyard_provider::NodePreload;
use keelyard_spec::release::CoreImage;
use keelyard_spec::{Arch, DesiredNode, Pool, Role, Spec};

use crate::{CommandContext, refuse, run_all};

const ONLY_ON_CONTROL_PLANE: [CoreImage; 4] =
    [CoreImage::ApiServer, CoreImage::ControllerManager, CoreImage::Scheduler, CoreImage::Etcd];

/// The artifacts for each architecture of a spec.
pub struct NodeArtifacts(BTreeMap<Arch, ArchArtifacts>);

struct ArchArtifacts {
    bundle: Bundle,
    binary: Blob,
    image: Image,
}

/// Returns one node of each pool that can have nodes, even if the pool is empty now.
pub fn sample_nodes(spec: &Spec) -> Vec<DesiredNode> {
    let sample = |pool: &Pool| Pool { count: 1, hosts: Vec::new(), ..pool.clone() }.nodes().next();
    spec.pools
        .iter()
        .filter(|pool| pool.max_nodes() > 0 || spec.provider.kind().is_cloud())
        .filter_map(sample)
        .collect()
}

pub fn requests(blueprint: &Blueprint, nodes: &[DesiredNode]) -> Vec<BundleRequest> {
    let spec = blueprint.spec();
    let kubernetes = &spec.kubernetes;
    let arches: BTreeSet<_> = nodes.iter().map(|node| node.arch).collect();
    let request = |arch| BundleRequest {
        mirrors: kubernetes.mirrors.clone(),
        extra_images: blueprint.built_images(),
        ..BundleRequest::new(kubernetes.source, kubernetes.version, arch)
    };
    arches.into_iter().map(request).collect()
}

/// The `keelyard-node` for machines of this architecture.
pub fn node_binary(tools: &CommandContext, arch: Arch) -> Result<PathBuf> {
    let special = tools.node_binary.with_file_name(format!("keelyard-node-{arch}"));
    if special.exists() {
        return Ok(special);
    }
    let runs_on_node = arch == Arch::NATIVE && cfg!(target_os = "linux");
    if !runs_on_node || !tools.node_binary.exists() {
        let directory = special.parent().unwrap_or(&special).display();
        refuse!("there is no keelyard-node for {arch} in {directory}; {}", node_binary_advice(arch));
    }
    Ok(tools.node_binary.clone())
}

impl NodeArtifacts {
    /// Fetches what is not cached.
    /// The add-ons' images are included only if they are cached already, as after `bundle import`.
    pub async fn fetch(tools: &CommandContext, blueprint: &Blueprint, nodes: &[DesiredNode]) -> Result<Self> {
        let extra_images = Vec::from_iter(blueprint.addon_images().into_iter().chain(blueprint.built_images()));
        let fetch = async |request: BundleRequest| {
            let binary = node_binary(tools, request.arch)?;
            let with_extras = BundleRequest { extra_images: extra_images.clone(), ..request.clone() };
            let bundle = match tools.cache.cached(&with_extras) {
                Some(bundle) => bundle,
                None => tools.cache.fetch(&request, tools.progress()).await?,
            };
            Ok((bundle, binary))
        };
        let sources = run_all(requests(blueprint, nodes).into_iter().map(fetch)).await?;
        let built = tools.cache.node_images(&sources).await?;
        let mut by_arch = BTreeMap::new();
        for ((bundle, _), (binary, image)) in sources.into_iter().zip(built) {
            by_arch.insert(bundle.arch, ArchArtifacts { bundle, binary, image });
        }
        Ok(Self(by_arch))
    }

    /// The image has the same name on every architecture, because one DaemonSet runs it on all nodes.
    pub fn node_image(&self) -> String {
        self.0.values().next().map(|artifacts| artifacts.image.reference.clone()).unwrap_or_default()
    }

    pub fn node_binary(&self, arch: Arch) -> Result<&Blob> {
        Ok(&self.for_arch(arch)?.binary)
    }

    fn for_arch(&self, arch: Arch) -> Result<&ArchArtifacts> {
        self.0.get(&arch).with_context(|| format!("there is no bundle for {arch}"))
    }

    pub fn kubectl_for_this_machine(&self) -> Option<&Blob> {
        self.0.get(&Arch::NATIVE)?.bundle.file("kubectl").ok()
    }

    pub fn contents(&self, node: &DesiredNode) -> Result<NodePreload> {
        let artifacts = self.for_arch(node.arch)?;
        let mut binaries = artifacts.bundle.files.clone();
        binaries.remove("kubeadm");
        binaries.insert("keelyard-node".to_owned(), artifacts.binary.clone());
        let is_needed = |image: &&Image| {
            node.role == Role::ControlPlane || !image.part.is_some_and(|part| ONLY_ON_CONTROL_PLANE.contains(&part))
        };
        let images = artifacts.bundle.images.iter().filter(is_needed).chain([&artifacts.image]).cloned().collect();
        Ok(NodePreload { binaries, images })
    }
}
