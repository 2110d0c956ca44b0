use flate2::Compression;
use flate2::write::GzEncoder;
use keelyard_bundle::{CNI_PLUGINS, Cache, RUNTIME_FILES};
use keelyard_spec::Arch;
use keelyard_testbed::charts::{ChartRegistry, ChartRepository};
use keelyard_testbed::web::{HttpReply, HttpServer};
use serde_json::json;

use super::{config_map, real_helm};
use crate::sandbox::Sandbox;

/// One archive that serves as every release file. Each of its programs runs the real Helm.
fn release_archive() -> Vec<u8> {
    let script = format!("#!/bin/sh\nexec '{}' \"$@\"\n", real_helm().display());
    let runtime = RUNTIME_FILES.map(|name| format!("bin/{name}"));
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for name in runtime.into_iter().chain(CNI_PLUGINS.map(String::from)).chain([format!("linux-{}/helm", Arch::NATIVE)])
    {
        let mut header = tar::Header::new_gnu();
        header.set_size(script.len() as u64);
        tar.append_data(&mut header, name, script.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

/// A mirror of source `upstream` with a small fake of every file and image, so that an export is small.
fn mirror(sandbox: &Sandbox) -> HttpServer {
    let sha256 = |bytes: &[u8]| Cache::external_blob(&sandbox.write("hashed", bytes).path("hashed")).unwrap().sha256;
    let archive = release_archive();
    let checksum = sha256(&archive);
    let config = json!({"os": "linux", "architecture": "amd64"}).to_string();
    let digest = format!("sha256:{}", sha256(config.as_bytes()));
    let manifest = json!({
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": {"mediaType": "application/vnd.oci.image.config.v1+json", "digest": digest, "size": config.len()},
        "layers": [],
    });
    let server = HttpServer::start(move |request| {
        Some(match request.path() {
            path if path.contains("/manifests/") => HttpReply::new(200, manifest.to_string()),
            path if path.contains("/blobs/") => HttpReply::new(200, config.clone()),
            path if path.contains(".sha256") => HttpReply::new(200, checksum.clone()),
            _ => HttpReply::new(200, archive.clone()),
        })
    });
    server.unwrap()
}

#[test]
#[ignore = "needs helm and docker-registry"]
fn an_export_carries_charts_manifests_and_helm_to_an_empty_cache() {
    let outside = Sandbox::with_helm();
    let repository = ChartRepository::start().unwrap();
    let registry = ChartRegistry::start().unwrap();
    let mirror = mirror(&outside);
    repository.publish(&outside.chart("shop", "shop"), "1.0.0").unwrap();
    registry.publish(&outside.chart("queue", "queue"), "2.0.0").unwrap();
    let spec = json!({
        "name": "demo",
        "provider": "hosts",
        "pools": [{"name": "control", "role": "control-plane", "hosts": ["192.0.2.11"]}],
        "kubernetes": {"mirrors": {"files": mirror.origin(), "images": mirror.origin()}},
        "addons": [
            {"name": "shop", "helm": {"repository": repository.url(), "chart": "shop", "version": "^1"}},
            {"name": "queue", "helm": {"repository": registry.url(), "chart": "queue"}},
            {"name": "app", "manifest": repository.put("app.yaml", config_map("app", "app")).unwrap()},
        ],
    });
    outside.write("cluster.yaml", spec.to_string()).run("bundle export bundle.tar").exits(0);
    drop((repository, registry, mirror));

    let inside = Sandbox::empty();
    for name in ["cluster.yaml", "keelyard.lock", "bundle.tar"] {
        fs_err::copy(outside.path(name), inside.path(name)).unwrap();
    }
    inside.run("bundle import bundle.tar").exits(0);
    assert_eq!(inside.words(""), ["1.0.0 shop", "2.0.0 queue", "app"]);
}
