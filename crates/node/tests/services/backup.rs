use std::path::Path;
use std::process::{Command, Stdio};

use keelyard_node::services::backup::{
    self, BackupOutcome, BackupSecretKey, BackupSource, BackupStore, Config, NodeBackupStatus, StoredBackup,
};

use crate::etcd::{Etcd, Server};
use crate::support::{Process, eventually, free_address, this_test_again};

fn config(etcd: &Etcd, server: &Server, identity: &BackupSecretKey, to: &str) -> Config {
    let keys_file = etcd.directory.path().join("keys.json");
    fs_err::write(&keys_file, "the keys").unwrap();
    Config {
        version: backup::CONFIG_VERSION,
        cluster: BackupSource { name: "demo".into(), id: "abc123".into(), kubernetes_version: "1.34.3".into() },
        etcd: etcd.access(&[server]),
        recipient: identity.recipient(),
        keys_file,
        to: to.into(),
        aws_region: None,
        keep: 2.try_into().unwrap(),
        status_file: etcd.directory.path().join(server.name).join("status.json"),
    }
}

/// Takes a backup, in a later second than the one before.
async fn take_backup(config: &Config) -> StoredBackup {
    if let Some(last) = NodeBackupStatus::read(&config.status_file).unwrap().last_success {
        eventually("the next second", async || jiff::Timestamp::now().as_second() > last.created.as_second()).await;
    }
    match backup::run_scheduled(config).await.unwrap() {
        BackupOutcome::Written(stored) => stored,
        BackupOutcome::NotLeader => panic!("the leader made no backup"),
    }
}

fn assert_restores(etcd: &Etcd, file: &Path, identity: &BackupSecretKey, value: &[u8]) {
    let snapshot = etcd.directory.path().join("snapshot.db");
    let opened = backup::open(file, identity, Some(&snapshot)).unwrap();
    assert_eq!(opened.keys, b"the keys");
    assert!(opened.metadata.revision >= 2);
    assert!(etcd.restore(&snapshot).windows(value.len()).any(|window| window == value));
}

#[tokio::test]
#[ignore = "needs the bundle's etcd"]
async fn only_the_leader_backs_up_and_only_its_own_old_backups_go() {
    let (etcd, first) = Etcd::start().await;
    let identity = BackupSecretKey::generate();
    let client = etcd.client(&[&first]);
    let second = etcd.join(&client, "second").await;
    let to = etcd.directory.path().join("backups");
    let [leader, follower] = [&first, &second].map(|server| config(&etcd, server, &identity, to.to_str().unwrap()));
    assert_eq!(backup::run_scheduled(&follower).await.unwrap(), BackupOutcome::NotLeader);
    assert!(!to.exists());

    let directory = to.join("demo-abc123");
    fs_err::create_dir_all(&directory).unwrap();
    let foreign_files =
        ["20010101T000000Z.kybackup", "20020101T000000Z.kybackup", "notes.txt"].map(|name| directory.join(name));
    foreign_files.iter().for_each(|file| fs_err::write(file, "not a backup").unwrap());
    let other = BackupSource { id: "another".into(), ..leader.cluster.clone() };
    backup::write_backup(&client, &other, b"", &leader.recipient, fs_err::File::create(&foreign_files[0]).unwrap())
        .await
        .unwrap();
    let partial = directory.join(".keelyard-partial-killed");
    std::fs::File::create(&partial).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();

    etcd.put(&first, "key", b"precious value").await;
    let backups = [take_backup(&leader).await, take_backup(&leader).await, take_backup(&leader).await];
    let store = leader.store().await.unwrap();
    assert_eq!(store.list().await.unwrap()[2..], backups[1..]);
    assert!(foreign_files.iter().all(|file| file.exists()) && !partial.exists());
    assert_restores(&etcd, Path::new(&backups[2].location), &identity, b"precious value");

    drop(first);
    let stricter = Config { keep: 1.try_into().unwrap(), ..leader };
    backup::run_scheduled(&stricter).await.unwrap_err();
    assert_eq!(store.list().await.unwrap()[2..], backups[1..]);
    let status = NodeBackupStatus::read(&stricter.status_file).unwrap();
    assert_eq!(status.last_success.as_ref(), backups.last());
    assert!(status.last_failure.unwrap().error.contains("does not answer"));
}

#[tokio::test]
#[ignore = "needs the bundle's etcd, and moto_server on PATH"]
async fn backups_go_to_s3_and_come_back() {
    if std::env::var_os("S3_IS_UP").is_none() {
        return with_s3_server().await;
    }
    let (etcd, server) = Etcd::start().await;
    let identity = BackupSecretKey::generate();
    let config = config(&etcd, &server, &identity, "s3://backups/some prefix/");
    etcd.put(&server, "key", b"precious value").await;
    let mut backups = vec![take_backup(&config).await, take_backup(&config).await];
    for part in 0..6 {
        etcd.put(&server, &format!("large-{part}"), &vec![1; 1 << 20]).await;
    }
    backups.push(take_backup(&config).await);
    assert!(backups[2].bytes > 5 << 20, "too small for an upload in parts");
    assert!(backups[2].location.starts_with("s3://backups/some prefix/demo-abc123/"));
    assert_eq!(config.store().await.unwrap().list().await.unwrap(), backups[1..]);
    let beside_status = fs_err::read_dir(config.status_file.parent().unwrap()).unwrap();
    let mut left: Vec<_> = beside_status.map(|entry| entry.unwrap().file_name()).collect();
    left.sort();
    assert_eq!(left, ["metrics", "status.json"]);

    let download = etcd.directory.path().join("download");
    let gone = backup::fetch(&backups[0].location, &download, None).await.unwrap_err();
    assert!(gone.to_string().contains(&backups[0].location) && !download.exists());
    assert_restores(
        &etcd,
        &backup::fetch(&backups[1].location, &download, None).await.unwrap(),
        &identity,
        b"precious value",
    );

    let error = backup::run_scheduled(&Config { to: "s3://missing".into(), ..config }).await.unwrap_err();
    assert!(format!("{error:#}").contains("NoSuchBucket"), "{error:#}");
}

/// Credentials come from the environment, so the test proper gets one of its own.
async fn with_s3_server() {
    let address = free_address();
    let mut moto = Command::new("moto_server");
    moto.args(["-H", "127.0.0.1", "-p", &address.port().to_string()]).stdout(Stdio::null()).stderr(Stdio::null());
    let _moto = Process(moto.spawn().expect("this test needs moto_server"));
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let create = || http.put(format!("http://{address}/backups")).send();
    eventually("a bucket", async || create().await.is_ok_and(|response| response.status().is_success())).await;

    let mut test = this_test_again();
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("AWS_")) {
        test.env_remove(name);
    }
    test.env("S3_IS_UP", "1").env("AWS_ENDPOINT_URL", format!("http://{address}"));
    test.envs([("AWS_ACCESS_KEY_ID", "dummy"), ("AWS_SECRET_ACCESS_KEY", "dummy")]);
    test.envs([("AWS_EC2_METADATA_DISABLED", "true"), ("NO_PROXY", "127.0.0.1")]);
    assert!(test.status().unwrap().success());
}

#[tokio::test]
async fn a_destination_that_cannot_work_is_refused() {
    let cluster = BackupSource { name: "demo".into(), id: "abc123".into(), kubernetes_version: "1.34.3".into() };
    for (to, cause) in
        [("backups", "absolute path"), ("ftp://bucket", "s3:// or gs://"), ("s3:///x", "name of a bucket")]
    {
        assert!(BackupStore::open(to, &cluster, None).await.err().unwrap().to_string().contains(cause), "{to}");
    }
}
