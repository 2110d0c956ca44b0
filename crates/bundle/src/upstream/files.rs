//! Release files, checked against the checksums published beside them.

use anyhow::{Context, Result};
use flate2::read::GzDecoder;
use keelyard_spec::release::Release;
use keelyard_spec::{Arch, Mirrors, Version};
use reqwest::Url;

use crate::artifact::Artifact;
use crate::digest::Sha256;
use crate::download::Download;
use crate::job::Job;
use crate::net::{join_path, parse_url, redacted};
use crate::store::CacheRecord;
use crate::types::{CNI_PLUGINS, HELM_VERSION, PinnedFile};
use crate::{remote, unpack};

enum FileContent {
    Binary,
    /// A gzipped tar file with these binaries in this directory.
    Tarball(String, &'static [&'static str]),
}

struct ReleaseFile {
    name: &'static str,
    base_url: String,
    file: String,
    checksums: String,
    content: FileContent,
}

pub fn artifacts(release: Release, arch: Arch, mirrors: &Mirrors) -> Vec<Artifact> {
    let Release { kubernetes, containerd, runc, cni_plugins, .. } = release;
    let github = |project: &str, version| format!("https://github.com/{project}/releases/download/v{version}");
    let containerd_file = with_checksum_file(
        "containerd",
        github("containerd/containerd", containerd),
        format!("containerd-static-{containerd}-linux-{arch}.tar.gz"),
        "sha256sum",
        FileContent::Tarball("bin/".to_owned(), &["containerd", "containerd-shim-runc-v2", "ctr"]),
    );
    let runc_file = ReleaseFile {
        name: "runc",
        base_url: github("opencontainers/runc", runc),
        file: format!("runc.{arch}"),
        checksums: "runc.sha256sum".to_owned(),
        content: FileContent::Binary,
    };
    let plugins_file = with_checksum_file(
        "cni-plugins",
        github("containernetworking/plugins", cni_plugins),
        format!("cni-plugins-linux-{arch}-v{cni_plugins}.tgz"),
        "sha256",
        FileContent::Tarball(String::new(), &CNI_PLUGINS),
    );
    vec![
        kubernetes_binary("kubelet", kubernetes, arch, mirrors),
        kubectl(kubernetes, arch, mirrors),
        containerd_file.artifact(containerd, arch, mirrors),
        runc_file.artifact(runc, arch, mirrors),
        plugins_file.artifact(cni_plugins, arch, mirrors),
    ]
}

pub fn kubectl(version: Version, arch: Arch, mirrors: &Mirrors) -> Artifact {
    kubernetes_binary("kubectl", version, arch, mirrors)
}

fn kubernetes_binary(name: &'static str, version: Version, arch: Arch, mirrors: &Mirrors) -> Artifact {
    let base_url = format!("https://dl.k8s.io/release/v{version}/bin/linux/{arch}");
    with_checksum_file(name, base_url, name.to_owned(), "sha256", FileContent::Binary).artifact(version, arch, mirrors)
}

pub fn helm(arch: Arch, mirrors: &Mirrors) -> Artifact {
    let file = format!("helm-v{HELM_VERSION}-linux-{arch}.tar.gz");
    let content = FileContent::Tarball(format!("linux-{arch}/"), &["helm"]);
    with_checksum_file("helm", "https://get.helm.sh".to_owned(), file, "sha256", content).artifact(
        HELM_VERSION,
        arch,
        mirrors,
    )
}

/// A file whose checksum is in a file of the same name with `suffix`.
fn with_checksum_file(
    name: &'static str,
    base_url: String,
    file: String,
    suffix: &str,
    content: FileContent,
) -> ReleaseFile {
    ReleaseFile { name, base_url, checksums: format!("{file}.{suffix}"), file, content }
}

impl ReleaseFile {
    fn artifact(self, version: Version, arch: Arch, mirrors: &Mirrors) -> Artifact {
        let name = self.name;
        let mirror = mirrors.files.clone();
        let key = format!("upstream-{name}-{version}-{arch}");
        let subject = format!("{name} {version} for {arch}");
        Artifact::new(key, subject, move |job| self.fetch(job, mirror.as_deref()))
    }

    fn fetch(&self, job: &Job, mirror: Option<&str>) -> Result<CacheRecord> {
        let locate = |name| mirrored(&join_path(&Url::parse(&self.base_url)?, name), mirror);
        let find = |text: Vec<u8>, _: &_| checksum(&String::from_utf8_lossy(&text), &self.file);
        let sha256 = job.http.read(&locate(&self.checksums)?, &[], None, find)?;
        let download =
            Download { label: &self.file, url: locate(&self.file)?, sha256: &sha256, size: None, auth: None };
        let file = download.fetch(job)?;
        Ok(match &self.content {
            FileContent::Binary => CacheRecord::of_file(self.name, job.store.add(file)?),
            FileContent::Tarball(directory, names) => CacheRecord {
                files: unpack::into_store(&job.store, GzDecoder::new(file), directory, names)?,
                ..CacheRecord::default()
            },
        })
    }
}

pub fn pinned(file: &PinnedFile, mirrors: &Mirrors) -> Result<Artifact> {
    let url = parse_url(&file.url, "a pinned file's address")?;
    let sha256 = Sha256::parse(&file.sha256)?;
    let name = url.path().rsplit('/').next().unwrap_or_default().to_owned();
    let mirror = mirrors.files.clone();
    Ok(Artifact::new(remote::key(&sha256), redacted(&url), move |job| {
        let url = mirrored(&url, mirror.as_deref())?;
        let file = Download { label: &name, url, sha256: &sha256, size: None, auth: None }.fetch(job)?;
        Ok(CacheRecord::of_file(&name, job.store.add(file)?))
    }))
}

/// A mirror holds `https://HOST/PATH` as `HOST/PATH`.
fn mirrored(official: &Url, mirror: Option<&str>) -> Result<Url> {
    let Some(mirror) = mirror else { return Ok(official.clone()) };
    let path = format!("{}{}", official.host_str().unwrap_or_default(), official.path());
    Ok(join_path(&parse_url(mirror, "kubernetes.mirrors.files")?, &path))
}

/// Reads a bare digest, or finds `file` in the output of `sha256sum`, whatever is wrapped around it.
fn checksum(text: &str, file: &str) -> Result<Sha256> {
    let listed = |line: &str| {
        let (digest, name) = line.trim().split_once(char::is_whitespace)?;
        if name.rsplit([' ', '*', '/']).next() != Some(file) {
            return None;
        }
        Sha256::parse(digest).ok()
    };
    let found = Sha256::parse(text.trim()).ok().or_else(|| text.lines().find_map(listed));
    found.with_context(|| format!("it holds no SHA-256 checksum for {file}"))
}
