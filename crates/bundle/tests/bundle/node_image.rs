use std::path::Path;

use keelyard_bundle::{Bundle, CNI_PLUGINS, Cache};
use keelyard_spec::Arch;
use keelyard_spec::release::CoreImage;
use tempfile::TempDir;

use crate::mirror::Mirror;
use crate::support::{OpenedImage, assert_refused, content, count, empty_cache, no_progress, untar};

async fn filled_cache(arch: Arch) -> (TempDir, Cache, Bundle) {
    let (dir, cache) = empty_cache();
    let bundle = cache.fetch(&Mirror::start().request(arch), no_progress()).await.unwrap();
    (dir, cache, bundle)
}

/// Writes the header of a static arm64 binary with no segments, then `tail`.
fn write_arm_binary(path: &Path, tail: &[u8]) {
    let mut header = [0; 64];
    header[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
    header[18] = 183;
    std::fs::write(path, [&header, tail].concat()).unwrap();
}

#[tokio::test]
async fn the_image_is_kube_proxys_base_with_the_plugins_and_the_binary() {
    let (dir, cache, bundle) = filled_cache(Arch::Arm64).await;
    let path = dir.path().join("node");
    write_arm_binary(&path, b"");
    let (binary, image) = cache.node_image(&bundle, &path).await.unwrap();
    let opened = OpenedImage::new(&image);
    let proxy = OpenedImage::new(bundle.image(CoreImage::KubeProxy).unwrap());
    let [base, plugins, top] = opened.layers()[..] else { panic!("three layers") };
    assert_eq!(base, proxy.layers()[0]);
    assert!(CNI_PLUGINS.iter().all(|name| untar(plugins).contains_key(&format!("opt/cni/bin/{name}"))));
    assert_eq!(untar(top)["usr/local/bin/keelyard-node"], content(&binary));
    assert_eq!(opened.config()["config"]["Entrypoint"], serde_json::json!(["/usr/local/bin/keelyard-node"]));
    assert_eq!(image.reference, format!("localhost/keelyard/node:{}", &opened.top["digest"].as_str().unwrap()[7..19]));

    let copy = dir.path().join("copy");
    std::fs::copy(&path, &copy).unwrap();
    assert_eq!(cache.node_image(&bundle, &copy).await.unwrap(), (binary, image));
}

#[tokio::test]
async fn a_changed_binary_gets_a_new_image_and_old_ones_are_pruned() {
    let (dir, cache, bundle) = filled_cache(Arch::Arm64).await;
    let path = dir.path().join("node");
    let blobs = cache.dir().join("blobs");
    let before = count(&blobs);
    let mut references = std::collections::BTreeSet::new();
    for size in 0..9 {
        write_arm_binary(&path, &vec![0; size]);
        references.insert(cache.node_image(&bundle, &path).await.unwrap().1.reference);
    }
    assert_eq!((references.len(), count(&blobs)), (9, before + 6 * 2));
}

#[tokio::test]
async fn a_dynamic_binary_brings_its_loader_and_libraries() {
    let (_dir, cache, bundle) = filled_cache(Arch::NATIVE).await;
    let opened = OpenedImage::new(&cache.node_image(&bundle, Path::new("/bin/sh")).await.unwrap().1);
    let top = untar(opened.layers()[2]);
    assert!(top.contains_key(&opened.config()["config"]["Entrypoint"][0].as_str().unwrap()[1..]));
    assert!(top.contains_key("opt/keelyard/lib/libc.so.6"), "{:?}", top.keys());
}

#[tokio::test]
async fn the_wrong_binary_is_refused_with_a_way_to_get_the_right_one() {
    let (dir, cache, bundle) = filled_cache(Arch::Amd64).await;
    let path = dir.path().join("node");
    let fix = "put keelyard-node-amd64 beside keelyard";
    assert_refused(cache.node_image(&bundle, &path).await, fix);
    std::fs::write(&path, "#!/bin/sh\n").unwrap();
    assert_refused(cache.node_image(&bundle, &path).await, "not a 64-bit Linux binary");
    write_arm_binary(&path, b"");
    assert!(
        assert_refused(cache.node_image(&bundle, &path).await, "is for arm64, but the nodes are amd64").contains(fix)
    );
}
