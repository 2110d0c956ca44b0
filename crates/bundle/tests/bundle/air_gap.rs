use std::path::PathBuf;

use keelyard_bundle::{AddonFiles, Bundle, BundleRequest, PinnedFile};
use keelyard_spec::Arch;
use tempfile::TempDir;

use crate::mirror::Mirror;
use crate::support::{assert_refused, content, count, empty_cache, no_progress, overwrite, sha256, tar};

struct Exported {
    dir: TempDir,
    archive: PathBuf,
    requests: [BundleRequest; 2],
    file: PinnedFile,
    bundle: Bundle,
}

async fn export() -> Exported {
    let (dir, cache) = empty_cache();
    let mut mirror = Mirror::start();
    mirror.add_image("team/extra", "1", Arch::ALL, false);
    mirror.server.put("/files/files.example/a.yaml", "kind: A");
    let file = PinnedFile { url: "https://files.example/a.yaml".into(), sha256: sha256("kind: A") };
    let request = |arch| BundleRequest { extra_images: vec!["team/extra:1".into()], ..mirror.request(arch) };
    let requests = [Arch::Amd64, Arch::Arm64].map(request);
    let archive = dir.path().join("out.tar");
    // A damaged blob must not be exported.
    let bundle = cache.fetch(&requests[0], no_progress()).await.unwrap();
    overwrite(bundle.file("runc").unwrap(), b"RUNC FOR AMD64");
    cache.export(&requests, &AddonFiles::new(vec![file.clone()]), false, &archive, no_progress()).await.unwrap();
    Exported { dir, archive, requests, file, bundle }
}

#[tokio::test]
async fn an_import_fills_and_repairs_the_cache() {
    let exported = export().await;
    let (_dir, cache) = empty_cache();
    assert_eq!(count(exported.dir.path()), 2, "the cache and the archive");
    cache.import(&exported.archive, no_progress()).await.unwrap();
    let [amd64, arm64] = exported.requests.each_ref().map(|request| cache.cached(request).unwrap());
    let archives = |bundle: &Bundle| Vec::from_iter(bundle.images.iter().map(|image| content(&image.archive)));
    assert_eq!(archives(&amd64), archives(&exported.bundle));
    assert_eq!(content(&cache.cached_pinned(&exported.file).unwrap()), b"kind: A");

    overwrite(arm64.file("runc").unwrap(), b"RUNC FOR ARM64");
    cache.import(&exported.archive, no_progress()).await.unwrap();
    assert_eq!([amd64, arm64].map(|bundle| content(&bundle.files["runc"])), [b"runc for amd64", b"runc for arm64"]);
}

#[tokio::test]
async fn a_bad_archive_is_refused_and_adds_no_bundle() {
    let exported = export().await;
    let whole = std::fs::read(&exported.archive).unwrap();
    let flipped = |text: &[u8]| {
        let mut bytes = whole.clone();
        bytes[whole.windows(text.len()).position(|window| window == text).unwrap()] ^= 1;
        bytes
    };
    let only = |manifest: &str| tar(&[(&format!("keelyard-bundle/{}", sha256(manifest)), manifest.as_bytes())]);
    let escaping = r#"{"version":1,"records":{"../x":{"files":{},"images":{}}},"roots":{}}"#;
    for (bytes, message_part) in [
        (flipped(b"kubelet for arm64"), "damaged"),
        (flipped(b"kubelet\""), "damaged"),
        (whole[..whole.len() / 2].to_vec(), "cut short"),
        (whole[..whole.len() / 1024 * 512].to_vec(), "cut short"),
        (Vec::new(), "not an archive from"),
        (b"name: demo\n".repeat(100), "not an archive from"),
        (only(r#"{"version":2}"#), "newer keelyard"),
        (only(escaping), "not a record's name"),
    ] {
        let (_dir, cache) = empty_cache();
        std::fs::write(&exported.archive, bytes).unwrap();
        assert_refused(cache.import(&exported.archive, no_progress()).await, message_part);
        assert_eq!(count(&cache.dir().join("records")), 0);
    }
}

#[tokio::test]
async fn a_failed_export_leaves_the_old_file() {
    let (dir, cache) = empty_cache();
    let mirror = Mirror::start();
    let requests = [mirror.request(Arch::Amd64)];
    let archive = dir.path().join("out.tar");
    assert_refused(
        cache.export(&requests, &AddonFiles::default(), false, dir.path(), no_progress()).await,
        "not a regular file",
    );
    std::fs::write(&archive, "old").unwrap();
    mirror.server.corrupt("runc.amd64");
    assert_refused(cache.export(&requests, &AddonFiles::default(), false, &archive, no_progress()).await, "corrupt");
    assert_eq!((std::fs::read_to_string(&archive).unwrap().as_str(), count(dir.path())), ("old", 2));
}
