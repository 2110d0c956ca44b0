use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use aws_lc_rs::digest::{SHA256, digest};
use keelyard_bundle::{Blob, Cache, Image, NoProgress, Progress, Task};
use serde_json::Value;
use tempfile::TempDir;

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(digest(&SHA256, bytes.as_ref()))
}

pub fn empty_cache() -> (TempDir, Cache) {
    let dir = tempfile::tempdir().unwrap();
    let cache = Cache::open(dir.path().join("the cache")).unwrap();
    (dir, cache)
}

pub fn no_progress() -> Arc<dyn Progress> {
    Arc::new(NoProgress)
}

#[track_caller]
pub fn assert_refused<T>(result: anyhow::Result<T>, message_part: &str) -> String {
    let message = format!("{:#}", result.err().expect("it should have been refused"));
    assert!(message.contains(message_part), "{message}");
    message
}

pub fn content(blob: &Blob) -> Vec<u8> {
    std::fs::read(&blob.path).unwrap()
}

pub fn overwrite(blob: &Blob, bytes: &[u8]) {
    std::fs::set_permissions(&blob.path, PermissionsExt::from_mode(0o755)).unwrap();
    std::fs::write(&blob.path, bytes).unwrap();
}

pub fn count(directory: &Path) -> usize {
    directory.read_dir().unwrap().count()
}

#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{command:?}\n{text}\n{}", String::from_utf8_lossy(&output.stderr));
    text
}

pub fn tar(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (path, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o755);
        header.set_uid(0);
        header.set_gid(0);
        tar.append_data(&mut header, path, *bytes).unwrap();
    }
    tar.into_inner().unwrap()
}

pub fn untar(bytes: &[u8]) -> BTreeMap<String, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in tar::Archive::new(bytes).entries().unwrap() {
        let mut entry = entry.unwrap();
        let content = files.entry(entry.path().unwrap().display().to_string()).or_default();
        entry.read_to_end(content).unwrap();
    }
    files
}

/// An OCI archive whose blobs have been checked against their names.
pub struct OpenedImage {
    files: BTreeMap<String, Vec<u8>>,
    pub top: Value,
}

impl OpenedImage {
    pub fn new(image: &Image) -> Self {
        let files = untar(&content(&image.archive));
        for (path, bytes) in &files {
            assert!(path.strip_prefix("blobs/sha256/").is_none_or(|name| name == sha256(bytes)), "{path}");
        }
        let top = serde_json::from_slice::<Value>(&files["index.json"]).unwrap()["manifests"][0].take();
        assert_eq!(top["annotations"]["io.containerd.image.name"], image.reference);
        Self { files, top }
    }

    pub fn blob(&self, descriptor: &Value) -> &[u8] {
        &self.files[&format!("blobs/{}", descriptor["digest"].as_str().unwrap().replace(':', "/"))]
    }

    pub fn json(&self, descriptor: &Value) -> Value {
        serde_json::from_slice(self.blob(descriptor)).unwrap()
    }

    pub fn config(&self) -> Value {
        self.json(&self.json(&self.top)["config"])
    }

    pub fn layers(&self) -> Vec<&[u8]> {
        self.json(&self.top)["layers"].as_array().unwrap().iter().map(|layer| self.blob(layer)).collect()
    }
}

#[derive(Clone, Default)]
pub struct Recorder(pub Arc<Mutex<Vec<RecordedTask>>>);

#[derive(Debug, PartialEq)]
pub struct RecordedTask {
    pub total: Option<u64>,
    pub done: u64,
    pub finished: u32,
}

struct TaskRecorder(Recorder, usize);

impl Progress for Recorder {
    fn start(&self, _: &str, total: Option<u64>) -> Box<dyn Task> {
        let mut tasks = self.0.lock().unwrap();
        tasks.push(RecordedTask { total, done: 0, finished: 0 });
        Box::new(TaskRecorder(self.clone(), tasks.len() - 1))
    }
}

impl Task for TaskRecorder {
    fn advance(&self, bytes: u64) {
        self.0.0.lock().unwrap()[self.1].done += bytes;
    }

    fn finish(&self) {
        self.0.0.lock().unwrap()[self.1].finished += 1;
    }
}
