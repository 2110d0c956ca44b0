//! Finds Helm and kustomize: on the user's PATH, or else in the bundle.

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Result, bail};
use keelyard_addons::sources::{Kustomize, SourceInputs};
use keelyard_bundle::Renderer;
use keelyard_spec::{Addon, AddonLocation, Report, Spans, Spec};

use super::Downloader;

/// The renderer that an add-on needs. A missing source needs none, because it is rejected anyway.
pub fn needed_by(addon: &Addon) -> Option<Renderer> {
    match (addon.helm.as_ref().map(|helm| &helm.chart), &addon.kustomize) {
        (Some(AddonLocation::Path(path)), _) if !path.exists() => None,
        (Some(_), _) => Some(Renderer::Helm),
        (None, Some(directory)) if directory.is_dir() => Some(Renderer::Kubectl),
        (None, _) => None,
    }
}

/// Puts the renderers' paths in `inputs`. Add-ons whose renderer cannot be found are marked as unavailable.
pub async fn find(
    spec: &Spec,
    spans: &Spans,
    downloader: &Downloader,
    may_download: bool,
    inputs: &mut SourceInputs,
    report: &mut Report,
) {
    for (renderer, field) in [(Renderer::Helm, "helm"), (Renderer::Kubectl, "kustomize")] {
        let needs_it = |addon: &Addon| needed_by(addon) == Some(renderer) && !inputs.unavailable.contains(&addon.name);
        let users: Vec<_> = spec.addons.iter().enumerate().filter(|(_, addon)| needs_it(addon)).collect();
        let Some((first, _)) = users.first() else { continue };
        if renderer == Renderer::Kubectl
            && let Some(path) = on_path("kustomize")
        {
            inputs.kustomize = Kustomize::Standalone(path);
            continue;
        }
        match (locate(renderer, spec, downloader, may_download).await, renderer) {
            (Ok(path), Renderer::Helm) => inputs.helm = path,
            (Ok(path), Renderer::Kubectl) => inputs.kustomize = Kustomize::InKubectl(path),
            (Err(error), _) => {
                if may_download {
                    report
                        .error(format!("`{field}` is not on PATH, and the bundle's cannot be had: {error:#}"))
                        .field(spans, &format!("addons[{first}].{field}"), "")
                        .fix(format!("install {field}, or run `keelyard bundle import` with an export of this spec"));
                }
                inputs.unavailable.extend(users.iter().map(|(_, addon)| addon.name.clone()));
            }
        }
    }
}

async fn locate(renderer: Renderer, spec: &Spec, downloader: &Downloader, may_download: bool) -> Result<PathBuf> {
    if let Some(path) = on_path(renderer.name()) {
        return Ok(path);
    }
    if cfg!(not(target_os = "linux")) {
        bail!("bundles hold only programs for Linux");
    }
    let cache = downloader.cache()?;
    match cache.cached_renderer(renderer, &spec.kubernetes) {
        Some(blob) => Ok(blob.path),
        None if may_download => {
            Ok(cache.verify_renderer(renderer, &spec.kubernetes, downloader.progress.clone()).await?.path)
        }
        None => bail!("it is not in the cache"),
    }
}

fn on_path(binary: &str) -> Option<PathBuf> {
    let is_executable =
        |path: &PathBuf| path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0);
    env::split_paths(&env::var_os("PATH")?).map(|directory| directory.join(binary)).find(is_executable)
}
