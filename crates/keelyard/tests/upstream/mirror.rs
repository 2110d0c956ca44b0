//! A mirror of source `upstream` that holds real binaries under the official names.
//!
//! Kubernetes, etcd, CoreDNS, pause and busybox are those of source `packages`. containerd 2, runc and the CNI plugins
//! are Debian unstable's. So only Kubernetes has exactly the version that its name says.

use std::path::{Path, PathBuf};
use std::process::Command;

use keelyard_bundle::{Bundle, CNI_PLUGINS};
use keelyard_spec::release::{CoreImage, Release};
use keelyard_spec::{BundleSource, Version};
use keelyard_testbed::charts::ChartRegistry;
use keelyard_testbed::web::{HttpReply, HttpServer};
use tempfile::TempDir;

use crate::harness::run;

/// From 1.34 on, source `upstream` gives etcd the flags of 3.6, which neither Debian nor conda-forge has.
pub const VERSION: Version = Version::new(1, 33, 4);

pub struct Mirror {
    files: HttpServer,
    registry: ChartRegistry,
}

impl Mirror {
    pub fn start() -> Self {
        let release = Release::new(BundleSource::Upstream, VERSION);
        let packages = keelyard_testbed::bundle(VERSION).unwrap();

        let directory = TempDir::new().unwrap();
        write_files(directory.path(), release, &packages);
        let files = HttpServer::start(move |request| {
            let file = std::fs::read(directory.path().join(request.path().trim_start_matches('/')));
            Some(file.map_or_else(|_| HttpReply::new(404, ""), |content| HttpReply::new(200, content)))
        });

        let registry = ChartRegistry::start().unwrap();
        for part in CoreImage::ALL {
            let name = match part {
                CoreImage::Toolbox => "docker.io/library/busybox:1.37.0".to_owned(),
                _ => release.image(part),
            };
            let (_, repository_and_tag) = name.split_once('/').unwrap();
            push(&packages.image(part).unwrap().archive.path, &format!("{}/{repository_and_tag}", registry.host()));
        }
        Self { files: files.unwrap(), registry }
    }

    /// The `kubernetes` section of a spec, with these further fields.
    pub fn kubernetes(&self, more: &str) -> String {
        let mirrors = format!("{{files: '{}', images: 'http://{}'}}", self.files.origin(), self.registry.host());
        format!("kubernetes: {{source: upstream, version: {VERSION}, mirrors: {mirrors}, {more}}}\n")
    }
}

/// As the projects publish them: the names, the archives' layout and the form of each checksum file.
fn write_files(root: &Path, release: Release, packages: &Bundle) {
    let Release { kubernetes, containerd, runc, cni_plugins, .. } = release;
    let debian = std::env::var_os("KEELYARD_TEST_UNSTABLE").expect("run this test with scripts/test --long");
    let debian = PathBuf::from(debian).join("usr");
    let github =
        |project: &str, version: Version| root.join(format!("github.com/{project}/releases/download/v{version}"));

    for name in ["kubelet", "kubectl"] {
        shell(
            &root.join(format!("dl.k8s.io/release/v{kubernetes}/bin/linux/amd64")),
            &packages.file(name).unwrap().path,
            &format!(r#"ln -s "$1" {name}; sha256sum {name} | head -c 64 >{name}.sha256"#),
        );
    }
    shell(
        &github("opencontainers/runc", runc),
        &debian.join("sbin/runc"),
        r#"ln -s "$1" runc.amd64; sha256sum runc.amd64 >runc.sha256sum"#,
    );
    let archive = |file: String, members: &str, suffix: &str| {
        format!(r#"tar -C "$1" -I 'gzip -1' -cf {file} {members}; sha256sum {file} >{file}.{suffix}"#)
    };
    let binaries = "bin/containerd bin/containerd-shim-runc-v2 bin/ctr";
    shell(
        &github("containerd/containerd", containerd),
        &debian,
        &archive(format!("containerd-static-{containerd}-linux-amd64.tar.gz"), binaries, "sha256sum"),
    );
    let plugins = CNI_PLUGINS.map(|name| format!("./{name}")).join(" ");
    shell(
        &github("containernetworking/plugins", cni_plugins),
        &debian.join("lib/cni"),
        &archive(format!("cni-plugins-linux-amd64-v{cni_plugins}.tgz"), &plugins, "sha256"),
    );
}

/// Makes the directory, and runs the script in it with `source` as `$1`.
fn shell(directory: &Path, source: &Path, script: &str) {
    fs_err::create_dir_all(directory).unwrap();
    run(Command::new("sh").args(["-ec", script, "sh"]).arg(source).current_dir(directory), "").ok();
}

/// With a Docker manifest and gzipped layers, as the official images have.
fn push(archive: &Path, reference: &str) {
    let mut skopeo = Command::new("skopeo");
    skopeo.args(["copy", "--quiet", "--format=v2s2", "--dest-compress-level=1", "--dest-tls-verify=false"]);
    skopeo.arg(format!("oci-archive:{}", archive.display())).arg(format!("docker://{reference}"));
    run(skopeo.env("NO_PROXY", "*").env("no_proxy", "*"), "").ok();
}
