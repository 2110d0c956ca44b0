//! Downloads one file, with every way that a transfer can go wrong.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use keelyard_bundle::{Blob, Cache, PinnedFile};
use keelyard_spec::Mirrors;
use tempfile::TempDir;

use crate::server::{InjectedFault, Server};
use crate::support::{RecordedTask, Recorder, assert_refused, content, count, empty_cache, no_progress, sha256};

struct Fixture {
    _dir: TempDir,
    cache: Cache,
    server: Server,
    file: PinnedFile,
    body: Vec<u8>,
}

impl Fixture {
    fn new(faults: impl IntoIterator<Item = InjectedFault>) -> Self {
        let (_dir, cache) = empty_cache();
        let server = Server::start();
        let body: Vec<u8> = (0..250_u32).flat_map(u32::to_le_bytes).collect();
        server.put("/a.yaml", body.clone());
        server.state().faults.extend(faults);
        let file = PinnedFile { url: format!("{}/a.yaml", server.url), sha256: sha256(&body) };
        Self { _dir, cache, server, file, body }
    }

    async fn fetch(&self) -> anyhow::Result<Blob> {
        self.cache.pinned(&self.file, &Mirrors::default(), no_progress()).await
    }

    /// Fetches, and returns the offset at which each request since the last call started.
    async fn offsets(&self) -> Vec<usize> {
        assert_eq!(content(&self.fetch().await.unwrap()), self.body);
        self.server.take_requests().into_iter().map(|(_, from)| from).collect()
    }

    fn write_in_cache(&self, path: &str, bytes: &[u8]) {
        let path = self.cache.dir().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
}

#[tokio::test]
async fn a_file_is_fetched_once_with_progress_and_stored_read_only() {
    let fixture = Fixture::new([]);
    let recorder = Recorder::default();
    assert_eq!(fixture.cache.cached_pinned(&fixture.file), None);
    let blob = fixture.cache.pinned(&fixture.file, &Mirrors::default(), Arc::new(recorder.clone())).await.unwrap();
    assert_eq!(*recorder.0.lock().unwrap(), [RecordedTask { total: Some(1000), done: 1000, finished: 1 }]);
    assert_eq!(blob.path.metadata().unwrap().permissions().mode() & 0o7777, 0o555);
    assert_eq!(fixture.offsets().await, [0]);
    assert_eq!(count(&fixture.cache.dir().join("downloads")), 0);
}

#[tokio::test]
async fn a_transfer_resumes_as_often_as_it_gets_further() {
    let fixture = Fixture::new((0..7).map(|_| InjectedFault::Cut(100)));
    assert_eq!(fixture.offsets().await, [0, 100, 200, 300, 400, 500, 600, 700]);
}

#[tokio::test]
async fn a_server_that_ignores_ranges_is_read_from_the_start() {
    assert_eq!(Fixture::new([InjectedFault::Cut(100), InjectedFault::IgnoreRange]).offsets().await, [0, 100]);
}

#[tokio::test]
async fn the_next_run_resumes_what_a_failed_one_left() {
    let fixture = Fixture::new([InjectedFault::Cut(300), InjectedFault::Status(404)]);
    assert_refused(fixture.fetch().await, "404");
    assert_eq!(fixture.offsets().await, [0, 300, 300]);
}

#[tokio::test]
async fn a_wrong_leftover_is_dropped() {
    for size in [10, 1000, 2000] {
        let fixture = Fixture::new([]);
        fixture.write_in_cache(&format!("downloads/{}", fixture.file.sha256), &vec![7; size]);
        assert_eq!(fixture.offsets().await, [size, 0]);
    }
}

#[tokio::test]
async fn transient_errors_are_retried_a_limited_number_of_times() {
    assert_eq!(Fixture::new([InjectedFault::Status(503), InjectedFault::Status(429)]).offsets().await, [0, 0, 0]);
    let fixture = Fixture::new((0..5).map(|_| InjectedFault::Status(500)));
    assert_refused(fixture.fetch().await, "gave up after 5 attempts");
}

#[tokio::test]
async fn a_corrupt_download_is_refused_and_not_kept() {
    let fixture = Fixture::new([]);
    fixture.server.corrupt("a.yaml");
    assert_refused(fixture.fetch().await, &format!("but should be {}", fixture.file.sha256));
    assert_eq!(count(&fixture.cache.dir().join("blobs")), 0);
    fixture.server.put("/a.yaml", fixture.body.clone());
    assert_eq!(fixture.offsets().await, [0, 0]);
}

#[tokio::test]
async fn errors_name_the_mirror_without_its_secrets() {
    let fixture = Fixture::new([]);
    let files = Some(format!("{}/m?key=hunter2", fixture.server.url.replace("//", "//me:hunter2@")));
    let result = fixture.cache.pinned(&fixture.file, &Mirrors { files, images: None }, no_progress()).await;
    let message = assert_refused(result, &format!("{}/m/127.0.0.1/a.yaml", fixture.server.url));
    assert!(!message.contains("hunter2"), "{message}");
}

#[tokio::test]
async fn a_digest_cannot_be_a_path() {
    let mut fixture = Fixture::new([]);
    fixture.file.sha256 = "../format".into();
    assert_refused(fixture.fetch().await, "is not a SHA-256 digest");
}

#[tokio::test]
async fn only_our_own_temporary_files_are_cleaned_up() {
    let fixture = Fixture::new([]);
    fixture.write_in_cache("scratch/.keelyard-abc123", b"half");
    fixture.write_in_cache("scratch/notes", b"mine");
    fixture.fetch().await.unwrap();
    assert_eq!(count(&fixture.cache.dir().join("scratch")), 1);
    assert!(fixture.cache.dir().join("scratch/notes").exists());
}

#[test]
fn a_newer_cache_is_refused() {
    let fixture = Fixture::new([]);
    fixture.write_in_cache("format", b"2\n");
    assert_refused(Cache::open(fixture.cache.dir()), "newer keelyard");
}
