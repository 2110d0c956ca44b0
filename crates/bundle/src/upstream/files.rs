//! Release files, checked against the checksums published beside them.

use anyhow::{Context, Result};
use flate2::read::GzDecoder;
use keelyard_spec::release::Release;
use keelyard_spec::{Arch, Mirrors, Version};
use reqwest::Url;

use crate::digest::Sha256;
use crate::job::Job;
use crate::net::{Download, below, parse_url, shown};
use crate::piece::Piece;
use crate::store::Record;
use crate::{CNI_PLUGINS, HELM_VERSION, Pinned, remote, unpack};

enum Holds {
    Program,
    /// A gzipped tar file with these programs in this folder.
    Programs(String, &'static [&'static str]),
}

struct ReleaseFile {
    name: &'static str,
    folder: String,
    file: String,
    checksums: String,
    holds: Holds,
}

pub fn pieces(release: Release, arch: Arch, mirrors: &Mirrors) -> Vec<Piece> {
    let Release { kubernetes, containerd, runc, cni_plugins, .. } = release;
    let github = |project: &str, version| format!("https://github.com/{project}/releases/download/v{version}");
    let containerd_file = beside(
        "containerd",
        github("containerd/containerd", containerd),
        format!("containerd-static-{containerd}-linux-{arch}.tar.gz"),
        "sha256sum",
        Holds::Programs("bin/".to_owned(), &["containerd", "containerd-shim-runc-v2", "ctr"]),
    );
    let runc_file = ReleaseFile {
        name: "runc",
        folder: github("opencontainers/runc", runc),
        file: format!("runc.{arch}"),
        checksums: "runc.sha256sum".to_owned(),
        holds: Holds::Program,
    };
    let plugins_file = beside(
        "cni-plugins",
        github("containernetworking/plugins", cni_plugins),
        format!("cni-plugins-linux-{arch}-v{cni_plugins}.tgz"),
        "sha256",
        Holds::Programs(String::new(), &CNI_PLUGINS),
    );
    vec![
        kubernetes_program("kubelet", kubernetes, arch, mirrors),
        kubectl(kubernetes, arch, mirrors),
        containerd_file.piece(containerd, arch, mirrors),
        runc_file.piece(runc, arch, mirrors),
        plugins_file.piece(cni_plugins, arch, mirrors),
    ]
}

pub fn kubectl(version: Version, arch: Arch, mirrors: &Mirrors) -> Piece {
    kubernetes_program("kubectl", version, arch, mirrors)
}

fn kubernetes_program(name: &'static str, version: Version, arch: Arch, mirrors: &Mirrors) -> Piece {
    let folder = format!("https://dl.k8s.io/release/v{version}/bin/linux/{arch}");
    beside(name, folder, name.to_owned(), "sha256", Holds::Program).piece(version, arch, mirrors)
}

pub fn helm(arch: Arch, mirrors: &Mirrors) -> Piece {
    let file = format!("helm-v{HELM_VERSION}-linux-{arch}.tar.gz");
    let holds = Holds::Programs(format!("linux-{arch}/"), &["helm"]);
    beside("helm", "https://get.helm.sh".to_owned(), file, "sha256", holds).piece(HELM_VERSION, arch, mirrors)
}

/// A file whose checksum is in a file of the same name with `suffix`.
fn beside(name: &'static str, folder: String, file: String, suffix: &str, holds: Holds) -> ReleaseFile {
    ReleaseFile { name, folder, checksums: format!("{file}.{suffix}"), file, holds }
}

impl ReleaseFile {
    fn piece(self, version: Version, arch: Arch, mirrors: &Mirrors) -> Piece {
        let (name, mirror) = (self.name, mirrors.files.clone());
        let (key, subject) = (format!("upstream-{name}-{version}-{arch}"), format!("{name} {version} for {arch}"));
        Piece::new(key, subject, move |job| self.fetch(job, mirror.as_deref()))
    }

    fn fetch(&self, job: &Job, mirror: Option<&str>) -> Result<Record> {
        let locate = |name| mirrored(&below(&Url::parse(&self.folder)?, name), mirror);
        let find = |text: Vec<u8>, _: &_| checksum(&String::from_utf8_lossy(&text), &self.file);
        let sha256 = job.http.read(&locate(&self.checksums)?, &[], None, find)?;
        let download =
            Download { label: &self.file, url: locate(&self.file)?, sha256: &sha256, size: None, auth: None };
        let file = download.fetch(job)?;
        Ok(match &self.holds {
            Holds::Program => Record::of_file(self.name, job.store.add(file)?),
            Holds::Programs(folder, names) => Record {
                files: unpack::into_store(&job.store, GzDecoder::new(file), folder, names)?,
                ..Record::default()
            },
        })
    }
}

pub fn pinned(file: &Pinned, mirrors: &Mirrors) -> Result<Piece> {
    let (url, sha256) = (parse_url(&file.url, "a pinned file's address")?, Sha256::parse(&file.sha256)?);
    let name = url.path().rsplit('/').next().unwrap_or_default().to_owned();
    let mirror = mirrors.files.clone();
    Ok(Piece::new(remote::key(&sha256), shown(&url), move |job| {
        let url = mirrored(&url, mirror.as_deref())?;
        let file = Download { label: &name, url, sha256: &sha256, size: None, auth: None }.fetch(job)?;
        Ok(Record::of_file(&name, job.store.add(file)?))
    }))
}

/// A mirror holds `https://HOST/PATH` as `HOST/PATH`.
fn mirrored(official: &Url, mirror: Option<&str>) -> Result<Url> {
    let Some(mirror) = mirror else { return Ok(official.clone()) };
    let path = format!("{}{}", official.host_str().unwrap_or_default(), official.path());
    Ok(below(&parse_url(mirror, "kubernetes.mirrors.files")?, &path))
}

/// Reads a bare digest, or finds `file` in the output of `sha256sum`, whatever is wrapped around it.
fn checksum(text: &str, file: &str) -> Result<Sha256> {
    let listed = |line: &str| {
        let (digest, name) = line.trim().split_once(char::is_whitespace)?;
        (name.rsplit([' ', '*', '/']).next() == Some(file)).then(|| Sha256::parse(digest).ok())?
    };
    let found = Sha256::parse(text.trim()).ok().or_else(|| text.lines().find_map(listed));
    found.with_context(|| format!("it holds no SHA-256 checksum for {file}"))
}
