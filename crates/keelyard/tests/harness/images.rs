//! Small images, made without a container engine.

use std::io::Write;
use std::sync::Arc;

use keelyard_bundle::NoProgress;
use keelyard_protocol::checksum;
use serde_json::json;

/// An archive as `docker save` writes it. The image has `/bin/busybox`, `page` in `/www/index.html`, and SIGINT as its
/// stop signal.
pub fn docker_archive(name: &str, page: &str) -> Vec<u8> {
    let cache = keelyard_testbed::cache().unwrap();
    let root = tokio::runtime::Runtime::new().unwrap().block_on(cache.node_root(Arc::new(NoProgress))).unwrap();
    let busybox = std::fs::read(root.join("usr/bin/busybox")).unwrap();
    let layer = tar_of(&[("bin/busybox", &busybox), ("www/index.html", page.as_bytes())]);
    let digest = &checksum::with_checksum(&layer)[layer.len()..];
    let digest = digest.iter().fold("sha256:".to_owned(), |text, byte| format!("{text}{byte:02x}"));
    let config = json!({
        "architecture": keelyard_spec::Arch::NATIVE.to_string(),
        "os": "linux",
        "config": {"StopSignal": "SIGINT"},
        "rootfs": {"type": "layers", "diff_ids": [digest]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]);
    let config = config.to_string();
    let manifest = manifest.to_string();
    tar_of(&[("layer.tar", &layer), ("config.json", config.as_bytes()), ("manifest.json", manifest.as_bytes())])
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

fn tar_of(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let mut header = tar::Header::new_ustar();
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        builder.append_data(&mut header, name, *content).unwrap();
    }
    builder.into_inner().unwrap()
}
