//! Source `packages`: Kubernetes and CoreDNS from conda-forge, the rest from the Debian node root.

mod conda;
mod images;
mod monitoring;
mod on_demand;

use anyhow::{Result, ensure};
use keelyard_spec::release::{CoreImage, MonitoringComponent, Release};
use keelyard_spec::{Arch, BundleSource, Version};

use self::conda::Package;
use self::images::ImageBuilder;
use self::on_demand::OnDemandImage;
use crate::artifact::{Artifact, Recipe};
use crate::job::Job;
use crate::store::CacheRecord;
use crate::types::{CNI_PLUGINS, HELM_VERSION, RUNTIME_FILES};
use crate::{elf, root};

/// Raise this when a recipe changes, so that caches build the artifacts again.
const RECIPE: u32 = 1;

fn artifact(name: &str, recipe: Recipe) -> Artifact {
    let mut artifact = Artifact::new(format!("packages{RECIPE}-{}-{name}", root::NAME), name.to_owned(), recipe);
    artifact.needs_root = true;
    artifact
}

/// The artifact that builds this image, if it is one that no registry has.
pub fn artifact_for_image(reference: &str, release: Release) -> Option<Artifact> {
    if MonitoringComponent::ALL.iter().any(|part| part.image(BundleSource::Packages) == reference) {
        return Some(artifact("monitoring", Box::new(move |job| monitoring::images(job, release))));
    }
    let image = OnDemandImage::find(reference)?;
    let name = format!("{}-{}", image.package, image.version);
    Some(artifact(&name, Box::new(move |job| image.build(job, release))))
}

fn conda_artifact(
    release: Release,
    name: &str,
    version: Version,
    files: &'static [&str],
    parts: &'static [CoreImage],
) -> Result<Artifact> {
    let package = Package::find(name, version)?;
    let recipe = move |job: &Job| from_conda(job, release, package, files, parts);
    Ok(artifact(&format!("{name}-{version}"), Box::new(recipe)))
}

pub fn kubectl(release: Release) -> Result<Artifact> {
    conda_artifact(release, "kubernetes-client", release.kubernetes, &["kubectl"], &[])
}

pub fn helm(release: Release) -> Result<Artifact> {
    conda_artifact(release, "kubernetes-helm", HELM_VERSION, &["helm"], &[])
}

pub fn artifacts(release: Release) -> Result<Vec<Artifact>> {
    let server = &[CoreImage::ApiServer, CoreImage::ControllerManager, CoreImage::Scheduler];
    Ok(vec![
        artifact("runtime", Box::new(move |job| from_debian(job, release))),
        conda_artifact(release, "kubernetes-server", release.kubernetes, &[], server)?,
        conda_artifact(
            release,
            "kubernetes-node",
            release.kubernetes,
            &["kubelet", "kubeadm"],
            &[CoreImage::KubeProxy],
        )?,
        kubectl(release)?,
        conda_artifact(release, "coredns", release.coredns, &[], &[CoreImage::CoreDns])?,
    ])
}

/// Checks that this machine can build the packages, before anything is downloaded.
pub fn check_machine(job: &Job) -> Result<()> {
    ensure!(
        Arch::NATIVE == Arch::Amd64 && cfg!(target_os = "linux"),
        "source packages is built on amd64 machines with Linux only: use source upstream, or `keelyard bundle import`"
    );
    root::check(job)
}

fn from_conda(
    job: &Job,
    release: Release,
    package: Package,
    files: &[&str],
    parts: &[CoreImage],
) -> Result<CacheRecord> {
    let names: Vec<_> = files.iter().copied().chain(parts.iter().map(|part| part.name())).collect();
    let mut record = CacheRecord::default();
    for (name, binary) in package.binaries(job, &names)? {
        if let Some(part) = parts.iter().find(|part| part.name() == name) {
            record.images.extend([ImageBuilder::new(job, release)?.component(*part, binary.0.path())?]);
        } else {
            record.files.insert(name, job.store.keep(binary)?);
        }
    }
    Ok(record)
}

fn from_debian(job: &Job, release: Release) -> Result<CacheRecord> {
    let root = root::ensure_once(job)?;
    let mut record = CacheRecord::default();
    let runtime = RUNTIME_FILES.map(|name| (if name == "runc" { "usr/sbin" } else { "usr/bin" }, name));
    for (directory, name) in runtime.into_iter().chain(CNI_PLUGINS.map(|name| ("usr/lib/cni", name))) {
        let file = fs_err::File::open(elf::resolve(&root, &format!("{directory}/{name}"))?)?;
        record.files.insert(name.to_owned(), job.store.add(file)?);
    }
    let builder = ImageBuilder::new(job, release)?;
    record.images.extend([builder.etcd()?, builder.pause()?, builder.toolbox()?]);
    Ok(record)
}

#[cfg(test)]
mod tests {
    use keelyard_spec::release;

    use super::*;

    #[test]
    fn every_known_version_is_pinned() {
        for version in release::known(BundleSource::Packages) {
            assert_eq!(artifacts(Release::new(BundleSource::Packages, *version)).unwrap().len(), 5);
            helm(Release::new(BundleSource::Packages, *version)).unwrap();
        }
    }
}
