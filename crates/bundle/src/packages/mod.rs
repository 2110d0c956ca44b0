//! Source `packages`: Kubernetes and CoreDNS from conda-forge, the rest from the Debian node root.

mod conda;
mod images;
mod monitoring;
mod on_demand;

use anyhow::{Result, ensure};
use keelyard_spec::release::{MonitoringPart, Part, Release};
use keelyard_spec::{Arch, Source, Version};

use self::conda::Package;
use self::images::Workshop;
use self::on_demand::OnDemand;
use crate::job::Job;
use crate::piece::{Piece, Recipe};
use crate::store::Record;
use crate::{CNI_PLUGINS, HELM_VERSION, RUNTIME_FILES, elf, root};

/// Raise this when a recipe changes, so that caches build the pieces again.
const RECIPE: u32 = 1;

fn piece(name: &str, recipe: Recipe) -> Piece {
    let mut piece = Piece::new(format!("packages{RECIPE}-{}-{name}", root::NAME), name.to_owned(), recipe);
    piece.needs_root = true;
    piece
}

/// The piece that builds this image, if it is one that no registry has.
pub fn piece_for_image(reference: &str, release: Release) -> Option<Piece> {
    if MonitoringPart::ALL.iter().any(|part| part.image(Source::Packages) == reference) {
        return Some(piece("monitoring", Box::new(move |job| monitoring::images(job, release))));
    }
    let image = OnDemand::find(reference)?;
    let name = format!("{}-{}", image.package, image.version);
    Some(piece(&name, Box::new(move |job| image.build(job, release))))
}

fn conda_piece(
    release: Release,
    name: &str,
    version: Version,
    files: &'static [&str],
    parts: &'static [Part],
) -> Result<Piece> {
    let package = Package::find(name, version)?;
    let recipe = move |job: &Job| from_conda(job, release, package, files, parts);
    Ok(piece(&format!("{name}-{version}"), Box::new(recipe)))
}

pub fn kubectl(release: Release) -> Result<Piece> {
    conda_piece(release, "kubernetes-client", release.kubernetes, &["kubectl"], &[])
}

pub fn helm(release: Release) -> Result<Piece> {
    conda_piece(release, "kubernetes-helm", HELM_VERSION, &["helm"], &[])
}

pub fn pieces(release: Release) -> Result<Vec<Piece>> {
    let server = &[Part::ApiServer, Part::ControllerManager, Part::Scheduler];
    Ok(vec![
        piece("runtime", Box::new(move |job| from_debian(job, release))),
        conda_piece(release, "kubernetes-server", release.kubernetes, &[], server)?,
        conda_piece(release, "kubernetes-node", release.kubernetes, &["kubelet", "kubeadm"], &[Part::KubeProxy])?,
        kubectl(release)?,
        conda_piece(release, "coredns", release.coredns, &[], &[Part::CoreDns])?,
    ])
}

/// Says what stands in the way before anything is downloaded.
pub fn check_machine(job: &Job) -> Result<()> {
    ensure!(
        Arch::NATIVE == Arch::Amd64,
        "source packages is built on amd64 machines only: use source upstream, or `keelyard bundle import`"
    );
    root::check(job)
}

fn from_conda(job: &Job, release: Release, package: Package, files: &[&str], parts: &[Part]) -> Result<Record> {
    let names: Vec<_> = files.iter().copied().chain(parts.iter().map(|part| part.name())).collect();
    let mut record = Record::default();
    for (name, program) in package.programs(job, &names)? {
        if let Some(part) = parts.iter().find(|part| part.name() == name) {
            record.images.extend([Workshop::new(job, release)?.around(*part, program.0.path())?]);
        } else {
            record.files.insert(name, job.store.keep(program)?);
        }
    }
    Ok(record)
}

fn from_debian(job: &Job, release: Release) -> Result<Record> {
    let root = job.root()?;
    let mut record = Record::default();
    let runtime = RUNTIME_FILES.map(|name| (if name == "runc" { "usr/sbin" } else { "usr/bin" }, name));
    for (folder, name) in runtime.into_iter().chain(CNI_PLUGINS.map(|name| ("usr/lib/cni", name))) {
        let file = fs_err::File::open(elf::resolve(&root, &format!("{folder}/{name}"))?)?;
        record.files.insert(name.to_owned(), job.store.add(file)?);
    }
    let workshop = Workshop::new(job, release)?;
    record.images.extend([workshop.etcd()?, workshop.pause()?, workshop.toolbox()?]);
    Ok(record)
}

#[cfg(test)]
mod tests {
    use keelyard_spec::release;

    use super::*;

    #[test]
    fn every_known_version_is_pinned() {
        for version in release::known(Source::Packages) {
            assert_eq!(pieces(Release::new(Source::Packages, *version)).unwrap().len(), 5);
            helm(Release::new(Source::Packages, *version)).unwrap();
        }
    }
}
