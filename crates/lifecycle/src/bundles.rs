//! Fills the cache for a spec, and exports it for an air-gapped machine.

use std::path::Path;

use anyhow::Result;
use keelyard_bundle::{AddonFiles, BundleRequest, PinnedFile, Renderer};
use keelyard_model::{Blueprint, ReleaseFile};
use keelyard_spec::BundleSource;

use crate::artifacts::{self, NodeArtifacts};
use crate::{CommandContext, downloads, providers, run_all};

/// Fetches and verifies all that the cluster needs, so that `apply` needs no network.
pub async fn fetch(tools: &CommandContext, blueprint: &Blueprint) -> Result<()> {
    let spec = blueprint.spec();
    run_all(requests(blueprint).iter().map(|request| tools.cache.verify(request, tools.progress()))).await?;
    release_files(tools, blueprint, &blueprint.release_files()).await?;
    let artifacts = NodeArtifacts::fetch(tools, blueprint, &artifacts::sample_nodes(spec)).await?;
    let contents: Result<Vec<_>> = spec.nodes().iter().map(|node| artifacts.contents(node)).collect();
    providers::prepare(tools, spec, &contents?).await
}

/// Writes all that the cluster needs to one archive, for `Cache::import`.
pub async fn export(tools: &CommandContext, blueprint: &Blueprint, archive: &Path) -> Result<()> {
    let files = addon_files(tools, blueprint).await?;
    let with_root = providers::needs_node_root(blueprint.spec());
    tools.cache.export(&requests(blueprint), &files, with_root, archive, tools.progress()).await
}

/// Loading the spec has already cached its charts and manifests.
/// Helm and kubectl are added here, because the importing machine may have neither.
async fn addon_files(tools: &CommandContext, blueprint: &Blueprint) -> Result<AddonFiles> {
    let spec = blueprint.spec();
    let mut files = AddonFiles::new(blueprint.release_files().iter().map(pinned).collect());
    spec.addons.iter().flat_map(|addon| &addon.pins).try_for_each(|pin| files.add_download(pin))?;
    let is_needed =
        |renderer: &Renderer| spec.addons.iter().any(|addon| downloads::renderer_of(addon) == Some(*renderer));
    for renderer in [Renderer::Helm, Renderer::Kubectl].into_iter().filter(is_needed) {
        match tools.cache.verify_renderer(renderer, &spec.kubernetes, tools.progress()).await {
            Ok(_) => files.add_renderer(renderer, &spec.kubernetes)?,
            // A mirror may not have the renderer, and the archive is still useful without it.
            Err(error) => {
                tools.warn(format!(
                    "the machine that imports this archive needs its own {}: {error:#}",
                    renderer.name()
                ));
            }
        }
    }
    Ok(files)
}

/// The add-ons' images are included only with source `upstream`, because source `packages` contacts no registry.
fn requests(blueprint: &Blueprint) -> Vec<BundleRequest> {
    let mut requests = artifacts::requests(blueprint, &artifacts::sample_nodes(blueprint.spec()));
    for request in requests.iter_mut().filter(|request| request.source == BundleSource::Upstream) {
        request.extra_images = blueprint.addon_images().into_iter().collect();
    }
    requests
}

fn pinned(file: &ReleaseFile) -> PinnedFile {
    PinnedFile { url: file.url(), sha256: file.sha256.to_owned() }
}

/// Returns the content of each file, and downloads those that are not cached.
pub(crate) async fn release_files(
    tools: &CommandContext,
    blueprint: &Blueprint,
    files: &[ReleaseFile],
) -> Result<Vec<Vec<u8>>> {
    let mirrors = &blueprint.spec().kubernetes.mirrors;
    let read = async |file| Ok(fs_err::read(tools.cache.pinned(&pinned(file), mirrors, tools.progress()).await?.path)?);
    run_all(files.iter().map(read)).await
}
