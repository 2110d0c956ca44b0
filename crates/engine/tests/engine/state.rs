use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use keelyard_engine::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Nodes(Vec<u32>);

impl StateDocument for Nodes {
    const NAME: &'static str = "nodes";
    const VERSION: u32 = 2;

    fn upgrade(_version: u32, data: Value) -> anyhow::Result<Value> {
        Ok(json!([data]))
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct BackupKey(u64);

impl StateDocument for BackupKey {
    const NAME: &'static str = "backup-key";
    const VERSION: u32 = 1;
    const SECRET: bool = true;
    const OUTLIVES_CLUSTER: bool = true;
}

pub fn demo() -> (TempDir, ClusterState) {
    let root = tempdir().unwrap();
    let state = StateStore::open(root.path()).unwrap().cluster("demo").unwrap();
    (root, state)
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[tokio::test]
async fn reading_creates_nothing() {
    let parent = tempdir().unwrap();
    let store = StateStore::open(parent.path().join("state")).unwrap();
    let state = store.cluster("demo").unwrap();
    assert!(store.list().await.unwrap().is_empty() && !state.exists().await.unwrap());
    assert_eq!((state.read::<Nodes>().await.unwrap(), state.unlock().await.unwrap()), (None, None));
    state.remove::<Nodes>().await.unwrap();
    assert_eq!(fs::read_dir(&parent).unwrap().count(), 0);
}

#[tokio::test]
async fn documents_are_private_and_a_kept_one_is_not_listed_as_a_cluster() {
    let (root, state) = demo();
    fs::write(root.path().join("stray"), "").unwrap();
    state.write(&Nodes(vec![1])).await.unwrap();
    state.write(&BackupKey(7)).await.unwrap();
    assert_eq!(state.read().await.unwrap(), Some(Nodes(vec![1])));
    assert_eq!((mode(&root.path().join("demo")), mode(&root.path().join("demo/nodes.state.json"))), (0o700, 0o600));
    let store = StateStore::open(&root).unwrap();
    assert_eq!(store.list().await.unwrap(), ["demo"]);
    state.remove::<Nodes>().await.unwrap();
    assert!(store.list().await.unwrap().is_empty());
    assert_eq!(state.read().await.unwrap(), Some(BackupKey(7)));
}

#[tokio::test]
async fn older_formats_are_upgraded_and_newer_or_damaged_ones_refused() {
    let (root, state) = demo();
    fs::create_dir(root.path().join("demo")).unwrap();
    let read = async |text: &str| {
        fs::write(root.path().join("demo/nodes.state.json"), text).unwrap();
        state.read::<Nodes>().await.map_err(|error| error.to_string())
    };
    assert_eq!(read(r#"{"version": 1, "data": 3}"#).await, Ok(Some(Nodes(vec![3]))));
    assert!(read(r#"{"version": 3}"#).await.unwrap_err().contains("newer keelyard"));
    for text in ["", "[]", r#"{"data": []}"#, r#"{"version": 2, "data": "x"}"#] {
        assert!(read(text).await.unwrap_err().contains("nodes.state.json is damaged"), "{text}");
    }
    fs::write(root.path().join("demo/backup-key.kept.json"), r#"{"version": 1, "data": "hunter2"}"#).unwrap();
    assert!(!format!("{:?}", state.read::<BackupKey>().await.unwrap_err()).contains("hunter2"));
}

#[tokio::test]
async fn a_passphrase_encrypts_from_the_next_write_on() {
    let (root, plain) = demo();
    let with = |passphrase: &str| {
        StateStore::open(&root).unwrap().with_passphrase(Some(passphrase.into())).cluster("demo").unwrap()
    };
    let cause = |error: anyhow::Error| error.downcast::<PassphraseError>().unwrap();
    plain.write(&BackupKey(7)).await.unwrap();
    assert_eq!(cause(with("").write(&BackupKey(7)).await.unwrap_err()), PassphraseError::Empty);
    assert_eq!(with("right").read().await.unwrap(), Some(BackupKey(7)));
    with("right").write(&BackupKey(8)).await.unwrap();
    assert!(fs::read(root.path().join("demo/backup-key.kept.json")).unwrap().starts_with(b"age-encryption.org/v1\n"));
    assert!(matches!(cause(plain.read::<BackupKey>().await.unwrap_err()), PassphraseError::Missing(_)));
    assert!(matches!(cause(plain.write(&BackupKey(9)).await.unwrap_err()), PassphraseError::Missing(_)));
    assert!(matches!(cause(with("wrong").write(&BackupKey(9)).await.unwrap_err()), PassphraseError::Wrong(_)));
    assert_eq!(with("right").read().await.unwrap(), Some(BackupKey(8)));
}

#[test]
fn bad_names_and_locations_are_refused() {
    for name in ["", "..", "a/b", "/a", "A"] {
        assert!(StateStore::open("state").unwrap().cluster(name).is_err(), "{name}");
    }
    assert!(StateStore::open("s3://bucket").is_err() && StateStore::open("").is_err());
}

#[test]
fn an_atomic_write_sets_the_mode_and_leaves_nothing_else() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("file");
    write_atomically(&path, "the old text", 0o600).unwrap();
    write_atomically(&path, "new", 0o666).unwrap();
    assert_eq!((fs::read_to_string(&path).unwrap().as_str(), mode(&path)), ("new", 0o666));
    fs::create_dir(directory.path().join("taken")).unwrap();
    assert!(write_atomically(directory.path().join("taken"), "x", 0o600).unwrap_err().to_string().contains("taken"));
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 2);
}
