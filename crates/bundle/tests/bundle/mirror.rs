//! A fake mirror with a small version of every official file and image, laid out as the manual says.

use std::io::Write;

use keelyard_bundle::{BundleRequest, CNI_PLUGINS};
use keelyard_spec::release::{self, CoreImage, Release};
use keelyard_spec::{Arch, BundleSource, Mirrors};
use serde_json::{Value, json};

use crate::server::Server;
use crate::support::{sha256, tar};

pub struct Mirror {
    pub server: Server,
    /// Every registry path with its media type and body, each after those that it refers to.
    pub pushed: Vec<(String, String, Vec<u8>)>,
}

pub fn release() -> Release {
    Release::new(BundleSource::Upstream, release::newest(BundleSource::Upstream))
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

impl Mirror {
    pub fn start() -> Self {
        let mut mirror = Self { server: Server::start(), pushed: Vec::new() };
        Arch::ALL.iter().for_each(|arch| mirror.add_files(*arch));
        for part in CoreImage::ALL {
            let name =
                if part == CoreImage::Toolbox { "docker.io/library/busybox:1.37.0" } else { &release().image(part) };
            let (repository, tag) = name.split_once('/').unwrap().1.split_once(':').unwrap();
            mirror.add_image(repository, tag, Arch::ALL, part != CoreImage::Toolbox);
        }
        mirror
    }

    pub fn request(&self, arch: Arch) -> BundleRequest {
        let url = &self.server.url;
        let mirrors = Mirrors { files: Some(format!("{url}/files/")), images: Some(format!("{url}/copy")) };
        BundleRequest { mirrors, ..BundleRequest::new(BundleSource::Upstream, release().kubernetes, arch) }
    }

    fn add_files(&self, arch: Arch) {
        let Release { kubernetes, containerd, runc, cni_plugins, .. } = release();
        let binary = |name: &str| format!("{name} for {arch}");
        for name in ["kubelet", "kubectl"] {
            let path = format!("/files/dl.k8s.io/release/v{kubernetes}/bin/linux/{arch}/{name}");
            self.server.put(&format!("{path}.sha256"), sha256(binary(name)));
            self.server.put(&path, binary(name));
        }
        let github = |project: &str, version| format!("/files/github.com/{project}/releases/download/v{version}");
        let tarball = |directory: String, file: String, suffix: &str, prefix: &str, names: &[&str]| {
            let files: Vec<_> = names.iter().map(|name| (format!("{prefix}{name}"), binary(name))).collect();
            let body = gzip(&tar(&Vec::from_iter(files.iter().map(|(path, text)| (path.as_str(), text.as_bytes())))));
            self.server.put(&format!("{directory}/{file}.{suffix}"), format!("{}  {file}\n", sha256(&body)));
            self.server.put(&format!("{directory}/{file}"), body);
        };
        let file = format!("containerd-static-{containerd}-linux-{arch}.tar.gz");
        let names = ["containerd-stress", "containerd", "containerd-shim-runc-v2", "ctr"];
        tarball(github("containerd/containerd", containerd), file, "sha256sum", "bin/", &names);
        let file = format!("cni-plugins-linux-{arch}-v{cni_plugins}.tgz");
        tarball(github("containernetworking/plugins", cni_plugins), file, "sha256", "./", &CNI_PLUGINS);
        let directory = github("opencontainers/runc", runc);
        let line = |arch: &Arch| format!("{}  runc.{arch}\n", sha256(format!("runc for {arch}")));
        let list: String = Arch::ALL.iter().map(line).collect();
        let signed =
            format!("-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA512\n\n{list}-----BEGIN PGP SIGNATURE-----\n");
        self.server.put(&format!("{directory}/runc.sha256sum"), signed);
        self.server.put(&format!("{directory}/runc.{arch}"), binary("runc"));
    }

    /// Serves `body` under its digest and, if given, a tag. Returns its descriptor.
    fn add(&mut self, directory: &str, tag: Option<&str>, media_type: &str, body: Vec<u8>) -> Value {
        let digest = format!("sha256:{}", sha256(&body));
        for name in tag.into_iter().chain([digest.as_str()]) {
            let path = format!("{directory}/{name}");
            let headers = format!("docker-content-digest: {digest}\r\n");
            self.server.state().files.insert(path.clone(), (headers, body.clone()));
            self.pushed.push((path, media_type.to_owned(), body.clone()));
        }
        json!({"mediaType": media_type, "digest": digest, "size": body.len()})
    }

    /// With one architecture the tag names a manifest, with more an index. Returns the digest of the tagged document.
    pub fn add_image(&mut self, repository: &str, tag: &str, arches: &[Arch], docker: bool) -> String {
        let [index_type, manifest_type, config_type, layer_type] = [
            ("docker.distribution.manifest.list.v2+json", "oci.image.index.v1+json"),
            ("docker.distribution.manifest.v2+json", "oci.image.manifest.v1+json"),
            ("docker.container.image.v1+json", "oci.image.config.v1+json"),
            ("docker.image.rootfs.diff.tar.gzip", "oci.image.layer.v1.tar+gzip"),
        ]
        .map(|(dockers, ocis)| format!("application/vnd.{}", if docker { dockers } else { ocis }));
        let [blobs, manifests] = ["blobs", "manifests"].map(|kind| format!("/v2/copy/{repository}/{kind}"));
        let mut entries = Vec::new();
        for arch in arches {
            let layers = [
                tar(&[("base", arch.to_string().as_bytes())]),
                tar(&[(&format!("usr/local/bin/{repository}"), b"program")]),
            ];
            let diff_ids = layers.each_ref().map(|layer| format!("sha256:{}", sha256(layer)));
            let config =
                json!({"os": "linux", "architecture": arch, "rootfs": {"type": "layers", "diff_ids": diff_ids}});
            let manifest = json!({
                "schemaVersion": 2,
                "mediaType": manifest_type,
                "config": self.add(&blobs, None, &config_type, config.to_string().into()),
                "layers": layers.map(|layer| self.add(&blobs, None, &layer_type, gzip(&layer))),
            });
            let tag = (arches.len() == 1).then_some(tag);
            let mut entry = self.add(&manifests, tag, &manifest_type, manifest.to_string().into());
            entry["platform"] = json!({"os": "linux", "architecture": arch});
            entries.push(entry);
        }
        if entries.len() > 1 {
            let index = json!({"schemaVersion": 2, "mediaType": index_type, "manifests": entries});
            entries = vec![self.add(&manifests, Some(tag), &index_type, index.to_string().into())];
        }
        entries[0]["digest"].as_str().unwrap().to_owned()
    }
}
