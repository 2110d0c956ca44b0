//! Tests state whose files are damaged, lost or partly written, and a passphrase that is set later.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use keelyard_engine::*;
use serde::{Deserialize, Serialize};
use tempfile::{TempDir, tempdir};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Nodes(u32);

impl StateDocument for Nodes {
    const NAME: &'static str = "nodes";
    const VERSION: u32 = 1;
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Token(String);

impl StateDocument for Token {
    const NAME: &'static str = "token";
    const VERSION: u32 = 1;
    const SECRET: bool = true;
}

const NODES: &str = "nodes.state.json";
const NODES_COPY: &str = "nodes.state.json.copy";
const TOKEN: &str = "token.state.json";
const TOKEN_COPY: &str = "token.state.json.copy";

fn token() -> Token {
    Token("hunter2".into())
}

struct StateDirectory {
    root: TempDir,
    warnings: Arc<Mutex<Vec<String>>>,
}

impl StateDirectory {
    fn new() -> Self {
        Self { root: tempdir().unwrap(), warnings: Arc::default() }
    }

    fn open(&self, passphrase: Option<&str>) -> ClusterState {
        let warnings = self.warnings.clone();
        let store = StateStore::open(&self.root).unwrap().with_passphrase(passphrase.map(Into::into));
        store.with_warnings_to(move |text| warnings.lock().unwrap().push(text.into())).cluster("demo").unwrap()
    }

    fn path(&self, file: &str) -> PathBuf {
        self.root.path().join("demo").join(file)
    }

    fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.path(file)).unwrap()
    }

    fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(file), content).unwrap();
    }

    fn take_warnings(&self) -> String {
        std::mem::take(&mut *self.warnings.lock().unwrap()).join("\n")
    }

    fn files_with(&self, text: &str) -> usize {
        let contents = fs::read_dir(self.path("")).unwrap().map(|entry| fs::read(entry.unwrap().path()).unwrap());
        contents.filter(|content| String::from_utf8_lossy(content).contains(text)).count()
    }
}

#[tokio::test]
async fn the_copy_is_read_for_a_damaged_file_and_only_the_lock_holder_repairs_it() {
    for damage in ["", r#"{"version": 1, "da"#, r#"{"version": 1, "data": "a typo"}"#] {
        let directory = StateDirectory::new();
        let state = directory.open(None);
        state.write(&Nodes(1)).await.unwrap();
        state.write(&Nodes(2)).await.unwrap();
        directory.write(NODES, damage);

        drop(state.lock("apply").await.unwrap());
        assert_eq!(state.read().await.unwrap(), Some(Nodes(2)));
        assert!(directory.take_warnings().contains("nodes.state.json is damaged"));
        assert_eq!(directory.read(NODES), damage.as_bytes());

        let _lock = state.lock("apply").await.unwrap();
        assert_eq!(state.clone().read().await.unwrap(), Some(Nodes(2)));
        assert!(directory.take_warnings().contains("has been restored"));
        assert_eq!(directory.read(NODES), directory.read(NODES_COPY));
        assert_eq!(directory.read("nodes.state.json.replaced"), damage.as_bytes());
    }
}

#[tokio::test]
async fn a_lost_file_is_read_from_its_copy_and_the_lock_restores_it() {
    let directory = StateDirectory::new();
    let state = directory.open(None);
    state.write(&Nodes(1)).await.unwrap();
    fs::remove_file(directory.path(NODES)).unwrap();
    assert!(state.exists().await.unwrap());
    assert_eq!(state.read().await.unwrap(), Some(Nodes(1)));
    assert!(directory.take_warnings().contains("nodes.state.json is missing"));

    let _lock = state.lock("apply").await.unwrap();
    assert!(directory.take_warnings().contains("was missing"));
    assert_eq!(directory.read(NODES), directory.read(NODES_COPY));
}

#[tokio::test]
async fn a_copy_that_is_missing_or_behind_is_current_before_anyone_acts_on_the_file() {
    let directory = StateDirectory::new();
    let state = directory.open(None);
    state.write(&Nodes(1)).await.unwrap();
    state.write(&token()).await.unwrap();
    let behind = directory.read(NODES_COPY);
    directory.write(NODES, r#"{"version": 1, "data": 2}"#);
    fs::remove_file(directory.path(TOKEN_COPY)).unwrap();

    let _lock = state.lock("apply").await.unwrap();
    assert_eq!(directory.read(TOKEN_COPY), directory.read(TOKEN));
    assert_eq!(state.read().await.unwrap(), Some(Nodes(2)));
    assert_eq!(directory.read(NODES_COPY), directory.read(NODES));
    assert_eq!(directory.read("nodes.state.json.replaced"), behind);
    assert_eq!(directory.take_warnings(), "");
}

#[tokio::test]
async fn the_copy_is_not_used_for_a_newer_format_or_an_unreadable_file() {
    let directory = StateDirectory::new();
    let state = directory.open(None);
    state.write(&Nodes(1)).await.unwrap();
    directory.write(NODES, r#"{"version": 2, "data": 2}"#);
    assert!(state.read::<Nodes>().await.unwrap_err().to_string().contains("newer keelyard"));
    fs::remove_file(directory.path(NODES)).unwrap();
    fs::create_dir(directory.path(NODES)).unwrap();
    assert!(!state.read::<Nodes>().await.unwrap_err().is::<DamagedDocument>());
    assert_eq!(directory.take_warnings(), "");
}

#[tokio::test]
async fn a_document_with_no_good_content_is_damaged_and_never_taken_for_unwritten() {
    let directory = StateDirectory::new();
    let state = directory.open(None);
    state.write(&Nodes(1)).await.unwrap();
    directory.write(NODES, "{");
    directory.write(NODES_COPY, "");
    assert!(state.read::<Nodes>().await.unwrap_err().is::<DamagedDocument>());
    fs::remove_file(directory.path(NODES)).unwrap();
    assert!(state.read::<Nodes>().await.unwrap_err().is::<DamagedDocument>());
}

#[tokio::test]
async fn a_removal_that_stops_midway_leaves_no_lone_copy_and_the_next_leaves_nothing() {
    let directory = StateDirectory::new();
    let state = directory.open(None);
    state.write(&Nodes(1)).await.unwrap();
    directory.write("nodes.state.json.replaced", "{");
    // A directory in the copy's place makes the removal fail at that point.
    fs::remove_file(directory.path(NODES_COPY)).unwrap();
    fs::create_dir(directory.path(NODES_COPY)).unwrap();
    state.remove::<Nodes>().await.unwrap_err();
    fs::remove_dir(directory.path(NODES_COPY)).unwrap();

    let lock = state.lock("delete").await.unwrap();
    assert_eq!(state.read().await.unwrap(), Some(Nodes(1)));
    state.remove::<Nodes>().await.unwrap();
    drop(lock);
    assert_eq!(fs::read_dir(&directory.root).unwrap().count(), 0);
    assert_eq!(directory.take_warnings(), "");
}

#[tokio::test]
async fn damage_to_an_encrypted_file_is_told_from_a_wrong_passphrase() {
    let directory = StateDirectory::new();
    let state = directory.open(Some("right"));
    state.write(&token()).await.unwrap();
    let whole = directory.read(TOKEN);
    let mut other_salt = whole.clone();
    let salt = "age-encryption.org/v1\n-> scrypt ".len();
    other_salt[salt] = if whole[salt] == b'A' { b'B' } else { b'A' };
    for damaged in [&whole[..5], &whole[..40], &whole[..whole.len() - 1], &other_salt] {
        directory.write(TOKEN, damaged);
        assert_eq!(state.read().await.unwrap(), Some(token()));
        assert!(directory.take_warnings().contains("is damaged"));
        assert!(directory.open(None).read::<Token>().await.unwrap_err().is::<PassphraseError>());
        assert!(directory.open(None).write(&token()).await.unwrap_err().is::<PassphraseError>());
    }
    assert!(directory.open(Some("wrong")).read::<Token>().await.unwrap_err().is::<PassphraseError>());
    state.write(&token()).await.unwrap();
}

#[tokio::test]
async fn a_late_passphrase_encrypts_every_secret_and_every_copy_of_one() {
    let directory = StateDirectory::new();
    let plaintext = directory.open(None);
    plaintext.write(&Nodes(1)).await.unwrap();
    plaintext.write(&token()).await.unwrap();
    directory.write("token.state.json.replaced", r#"{"version": 1, "data": "hunter2"#);
    directory.write("keys.state.json", r#"{"version": 1, "data": "hunter2, from before secrets were marked"}"#);
    for without in [plaintext, directory.open(Some(""))] {
        assert!(!without.has_unencrypted_secrets().await.unwrap());
        assert!(!without.encrypt_secrets().await.unwrap());
    }

    let state = directory.open(Some("right"));
    let _lock = state.lock("apply").await.unwrap();
    assert!(state.has_unencrypted_secrets().await.unwrap());
    assert_eq!(directory.files_with("hunter2"), 5);
    assert!(state.encrypt_secrets().await.unwrap());
    assert_eq!(directory.files_with("hunter2"), 0);
    assert!(!state.has_unencrypted_secrets().await.unwrap());
    assert!(!state.encrypt_secrets().await.unwrap());
    assert_eq!(state.read().await.unwrap(), Some(token()));
    assert_eq!(directory.open(None).read().await.unwrap(), Some(Nodes(1)));
}

#[tokio::test]
async fn encryption_that_was_killed_is_finished_only_with_the_same_passphrase() {
    let directory = StateDirectory::new();
    directory.open(None).write(&token()).await.unwrap();
    let plaintext = directory.read(TOKEN);
    let state = directory.open(Some("right"));
    state.encrypt_secrets().await.unwrap();
    directory.write(TOKEN_COPY, &plaintext);

    let wrong = directory.open(Some("wrong"));
    assert!(wrong.read::<Token>().await.unwrap_err().is::<PassphraseError>());
    assert!(wrong.encrypt_secrets().await.unwrap_err().is::<PassphraseError>());
    assert!(state.encrypt_secrets().await.unwrap());
    assert_eq!(directory.files_with("hunter2"), 0);

    // Users remove or change a passphrase by decrypting the file by hand.
    directory.write(TOKEN, &plaintext);
    directory.open(None).write(&token()).await.unwrap();
    assert_eq!(directory.files_with("hunter2"), 2);
}
