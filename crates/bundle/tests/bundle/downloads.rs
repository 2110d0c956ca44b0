//! One file through every way that a transfer can go wrong.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use keelyard_bundle::{Blob, Cache, Pinned};
use keelyard_spec::Mirrors;
use tempfile::TempDir;

use crate::server::{Fault, Server};
use crate::support::{Recorder, Seen, assert_refused, content, count, empty_cache, quiet, sha256};

struct Scene {
    _dir: TempDir,
    cache: Cache,
    server: Server,
    file: Pinned,
    body: Vec<u8>,
}

impl Scene {
    fn new(faults: impl IntoIterator<Item = Fault>) -> Self {
        let ((_dir, cache), server) = (empty_cache(), Server::start());
        let body: Vec<u8> = (0..250_u32).flat_map(u32::to_le_bytes).collect();
        server.put("/a.yaml", body.clone());
        server.state().faults.extend(faults);
        let file = Pinned { url: format!("{}/a.yaml", server.url), sha256: sha256(&body) };
        Self { _dir, cache, server, file, body }
    }

    async fn fetch(&self) -> anyhow::Result<Blob> {
        self.cache.pinned(&self.file, &Mirrors::default(), quiet()).await
    }

    /// Fetches, and tells where each request since the last call started.
    async fn offsets(&self) -> Vec<usize> {
        assert_eq!(content(&self.fetch().await.unwrap()), self.body);
        self.server.take_requests().into_iter().map(|(_, from)| from).collect()
    }

    fn leave(&self, path: &str, bytes: &[u8]) {
        let path = self.cache.dir().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
}

#[tokio::test]
async fn a_file_is_fetched_once_with_progress_and_stored_read_only() {
    let (scene, recorder) = (Scene::new([]), Recorder::default());
    assert_eq!(scene.cache.cached_pinned(&scene.file), None);
    let blob = scene.cache.pinned(&scene.file, &Mirrors::default(), Arc::new(recorder.clone())).await.unwrap();
    assert_eq!(*recorder.0.lock().unwrap(), [Seen { total: Some(1000), done: 1000, finished: 1 }]);
    assert_eq!(blob.path.metadata().unwrap().permissions().mode() & 0o7777, 0o555);
    assert_eq!(scene.offsets().await, [0]);
    assert_eq!(count(&scene.cache.dir().join("downloads")), 0);
}

#[tokio::test]
async fn a_transfer_resumes_as_often_as_it_gets_further() {
    let scene = Scene::new((0..7).map(|_| Fault::Cut(100)));
    assert_eq!(scene.offsets().await, [0, 100, 200, 300, 400, 500, 600, 700]);
}

#[tokio::test]
async fn a_server_that_ignores_ranges_is_read_from_the_start() {
    assert_eq!(Scene::new([Fault::Cut(100), Fault::IgnoreRange]).offsets().await, [0, 100]);
}

#[tokio::test]
async fn the_next_run_resumes_what_a_failed_one_left() {
    let scene = Scene::new([Fault::Cut(300), Fault::Status(404)]);
    assert_refused(scene.fetch().await, "404");
    assert_eq!(scene.offsets().await, [0, 300, 300]);
}

#[tokio::test]
async fn a_wrong_leftover_is_dropped() {
    for size in [10, 1000, 2000] {
        let scene = Scene::new([]);
        scene.leave(&format!("downloads/{}", scene.file.sha256), &vec![7; size]);
        assert_eq!(scene.offsets().await, [size, 0]);
    }
}

#[tokio::test]
async fn passing_faults_are_retried_but_not_for_ever() {
    assert_eq!(Scene::new([Fault::Status(503), Fault::Status(429)]).offsets().await, [0, 0, 0]);
    let scene = Scene::new((0..5).map(|_| Fault::Status(500)));
    assert_refused(scene.fetch().await, "gave up after 5 attempts");
}

#[tokio::test]
async fn a_corrupt_download_is_refused_and_not_kept() {
    let scene = Scene::new([]);
    scene.server.corrupt("a.yaml");
    assert_refused(scene.fetch().await, &format!("but should be {}", scene.file.sha256));
    assert_eq!(count(&scene.cache.dir().join("blobs")), 0);
    scene.server.put("/a.yaml", scene.body.clone());
    assert_eq!(scene.offsets().await, [0, 0]);
}

#[tokio::test]
async fn errors_name_the_mirror_without_its_secrets() {
    let scene = Scene::new([]);
    let files = Some(format!("{}/m?key=hunter2", scene.server.url.replace("//", "//me:hunter2@")));
    let outcome = scene.cache.pinned(&scene.file, &Mirrors { files, images: None }, quiet()).await;
    let message = assert_refused(outcome, &format!("{}/m/127.0.0.1/a.yaml", scene.server.url));
    assert!(!message.contains("hunter2"), "{message}");
}

#[tokio::test]
async fn a_digest_cannot_be_a_path() {
    let mut scene = Scene::new([]);
    scene.file.sha256 = "../format".into();
    assert_refused(scene.fetch().await, "is not a SHA-256 digest");
}

#[tokio::test]
async fn only_our_own_temporary_files_are_swept_up() {
    let scene = Scene::new([]);
    scene.leave("scratch/.keelyard-abc123", b"half");
    scene.leave("scratch/notes", b"mine");
    scene.fetch().await.unwrap();
    assert_eq!(count(&scene.cache.dir().join("scratch")), 1);
    assert!(scene.cache.dir().join("scratch/notes").exists());
}

#[test]
fn a_newer_cache_is_refused() {
    let scene = Scene::new([]);
    scene.leave("format", b"2\n");
    assert_refused(Cache::open(scene.cache.dir()), "newer keelyard");
}
