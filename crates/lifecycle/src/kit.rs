//! The programs and images that nodes are given.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result};
use keelyard_bundle::{Blob, Bundle, Image, Request, how_to_get_node_program};
use keelyard_model::Blueprint;
use keelyard_provider::Contents;
use keelyard_spec::release::Part;
use keelyard_spec::{Arch, Node, Pool, Role, Spec};

use crate::{Loaded, Options, Tools, refuse, together};

const ONLY_ON_CONTROL_PLANE: [Part; 4] = [Part::ApiServer, Part::ControllerManager, Part::Scheduler, Part::Etcd];

/// For each architecture that a spec has.
pub struct Kit(BTreeMap<Arch, ForArch>);

struct ForArch {
    bundle: Bundle,
    program: Blob,
    image: Image,
}

/// A node of each pool, even of one that has none yet.
pub fn samples(spec: &Spec) -> Vec<Node> {
    let sample = |pool: &Pool| Pool { count: 1, hosts: Vec::new(), ..pool.clone() }.nodes().next();
    spec.pools
        .iter()
        .filter(|pool| pool.max_nodes() > 0 || spec.provider.kind().is_cloud())
        .filter_map(sample)
        .collect()
}

pub fn requests(blueprint: &Blueprint, nodes: &[Node]) -> Vec<Request> {
    let spec = blueprint.spec();
    let (kubernetes, arches) = (&spec.kubernetes, nodes.iter().map(|node| node.arch).collect::<BTreeSet<_>>());
    let request = |arch| Request {
        mirrors: kubernetes.mirrors.clone(),
        extra_images: blueprint.built_images(),
        ..Request::new(kubernetes.source, kubernetes.version, arch)
    };
    arches.into_iter().map(request).collect()
}

/// The `keelyard-node` for machines of this architecture.
pub fn node_program(tools: &Tools, arch: Arch) -> Result<PathBuf> {
    let special = tools.node_program.with_file_name(format!("keelyard-node-{arch}"));
    if special.exists() {
        return Ok(special);
    }
    if arch != Arch::NATIVE || !tools.node_program.exists() {
        let folder = special.parent().unwrap_or(&special).display();
        refuse!("there is no keelyard-node for {arch} in {folder}; {}", how_to_get_node_program(arch));
    }
    Ok(tools.node_program.clone())
}

/// Refuses a spec with a pool for which there is no `keelyard-node`. It looks at no machine.
pub fn require_node_programs(tools: &Tools, loaded: &Loaded, options: &Options) -> Result<()> {
    if options.only_infrastructure {
        return Ok(());
    }
    samples(loaded.blueprint.spec()).iter().try_for_each(|node| node_program(tools, node.arch).map(drop))
}

impl Kit {
    /// Fetches what the cache lacks. The add-ons' images go along only if it has them, as after `bundle import`.
    pub async fn gather(tools: &Tools, blueprint: &Blueprint, nodes: &[Node]) -> Result<Self> {
        let extra_images = Vec::from_iter(blueprint.addon_images().into_iter().chain(blueprint.built_images()));
        let gather = async |request: Request| {
            let binary = node_program(tools, request.arch)?;
            let with_extras = Request { extra_images: extra_images.clone(), ..request.clone() };
            let bundle = match tools.cache.cached(&with_extras) {
                Some(bundle) => bundle,
                None => tools.cache.fetch(&request, tools.progress()).await?,
            };
            Ok((bundle, binary))
        };
        let sources = together(requests(blueprint, nodes).into_iter().map(gather)).await?;
        let built = tools.cache.node_images(&sources).await?;
        let join =
            |((bundle, _), (program, image)): ((Bundle, _), _)| (bundle.arch, ForArch { bundle, program, image });
        Ok(Self(sources.into_iter().zip(built).map(join).collect()))
    }

    /// One name for every architecture, since one DaemonSet runs it on all.
    pub fn node_image(&self) -> String {
        self.0.values().next().map(|kit| kit.image.reference.clone()).unwrap_or_default()
    }

    pub fn node_program(&self, arch: Arch) -> Result<&Blob> {
        Ok(&self.for_arch(arch)?.program)
    }

    fn for_arch(&self, arch: Arch) -> Result<&ForArch> {
        self.0.get(&arch).with_context(|| format!("there is no bundle for {arch}"))
    }

    pub fn kubectl_for_this_machine(&self) -> Option<&Blob> {
        self.0.get(&Arch::NATIVE)?.bundle.file("kubectl").ok()
    }

    pub fn contents(&self, node: &Node) -> Result<Contents> {
        let kit = self.for_arch(node.arch)?;
        let mut programs = kit.bundle.files.clone();
        programs.remove("kubeadm");
        programs.insert("keelyard-node".to_owned(), kit.program.clone());
        let is_needed = |image: &&Image| {
            node.role == Role::ControlPlane || !image.part.is_some_and(|part| ONLY_ON_CONTROL_PLANE.contains(&part))
        };
        let images = kit.bundle.images.iter().filter(is_needed).chain([&kit.image]).cloned().collect();
        Ok(Contents { programs, images })
    }
}
