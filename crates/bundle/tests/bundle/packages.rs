//! Builds source `packages` from the real repositories. These tests share the user's cache, so that only the first run
//! downloads.

use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use keelyard_bundle::{AddonFiles, Bundle, BundleRequest, Cache, SourceSettings};
use keelyard_spec::{Arch, BundleSource, Version, release};

use crate::server::Server;
use crate::support::{assert_refused, count, empty_cache, no_progress, run};

fn shared_cache() -> Cache {
    Cache::open(Cache::default_dir().unwrap()).unwrap()
}

fn request(version: Version) -> BundleRequest {
    BundleRequest::new(BundleSource::Packages, version, Arch::Amd64)
}

fn newest() -> BundleRequest {
    request(release::newest(BundleSource::Packages))
}

fn digests(bundle: &Bundle) -> Vec<&str> {
    let blobs = bundle.files.values().chain(bundle.images.iter().map(|image| &image.archive));
    blobs.map(|blob| blob.sha256.as_str()).collect()
}

fn assert_ready_for_nodes(root: &Path) {
    for binary in ["sbin/sshd", "sbin/nft", "sbin/ip", "bin/containerd", "bin/etcd", "bin/curl", "lib/systemd/systemd"]
    {
        assert!(root.join("usr").join(binary).exists(), "{binary}");
    }
    for path in ["etc/machine-id", "etc/resolv.conf"] {
        assert_eq!(std::fs::read(root.join(path)).unwrap(), b"", "{path}");
    }
    for path in ["etc/ssh/ssh_host_ed25519_key", "var/lib/etcd", "usr/share/man/man1/curl.1.gz"] {
        assert!(!root.join(path).exists(), "{path}");
    }
    let enabled = ["list-unit-files", "--state=enabled", "--no-legend"];
    let enabled = run(Command::new("chroot").arg(root).args(["systemctl", "--root=/"]).args(enabled));
    assert!(enabled.lines().all(|line| line.starts_with("sshd-keygen.service")), "{enabled}");
    let owned = |path: &str| root.join(path).metadata().map(|found| (found.mode() & 0o7777, found.gid())).unwrap();
    assert_eq!(
        ["", "tmp", "usr/bin/sudo", "etc/shadow"].map(owned),
        [(0o755, 0), (0o1777, 0), (0o4755, 0), (0o640, 42)]
    );
    assert_eq!(owned("..").0, 0o700);
}

#[tokio::test]
#[ignore = "needs root, mmdebstrap and downloads"]
async fn every_version_runs_under_its_own_containerd() {
    let cache = shared_cache();
    for version in release::known(BundleSource::Packages) {
        let bundle = cache.fetch(&request(*version), no_progress()).await.unwrap();
        let dir = tempfile::tempdir().unwrap();
        for (name, flag) in [("kubelet", "--version"), ("kubeadm", "version"), ("kubectl", "version --client")] {
            let output = run(Command::new(&bundle.file(name).unwrap().path).args(flag.split(' ')));
            assert!(output.contains(&format!("v{version}")), "{output}");
        }
        let node = cache.node_image(&bundle, Path::new("/bin/sh")).await.unwrap().1;
        let images = bundle.images.iter().chain([&node]).map(|image| ("images", &image.archive.sha256, &image.archive));
        for (directory, name, blob) in bundle.files.iter().map(|(name, blob)| ("bin", name, blob)).chain(images) {
            std::fs::create_dir_all(dir.path().join(directory)).unwrap();
            symlink(&blob.path, dir.path().join(directory).join(name)).unwrap();
        }
        run(Command::new("unshare")
            .args(["--mount", "--net", "--pid", "--fork", "--mount-proc", "sh", "-c", include_str!("run_images.sh")])
            .args(["sh", &version.to_string(), &node.reference])
            .arg(cache.node_root(no_progress()).await.unwrap())
            .current_dir(&dir));
    }
}

#[tokio::test]
#[ignore = "needs root, mmdebstrap and downloads"]
async fn an_export_carries_the_root_from_which_the_same_bytes_are_built_again() {
    let shared = shared_cache();
    let (dir, cache) = empty_cache();
    let archive = dir.path().join("out.tar");
    shared.export(&[newest()], &AddonFiles::default(), false, &archive, no_progress()).await.unwrap();
    cache.import(&archive, no_progress()).await.unwrap();
    let imported = cache.cached(&newest()).unwrap();
    assert_ready_for_nodes(&cache.cached_node_root().unwrap());

    std::fs::remove_dir_all(cache.dir().join("blobs")).unwrap();
    let server = Server::start();
    let settings =
        SourceSettings { conda_channel: Some(format!("{}/channel", server.url)), ..SourceSettings::default() };
    assert_refused(cache.clone().with_settings(settings).fetch(&newest(), no_progress()).await, "/channel/linux-64/");
    assert_eq!(digests(&cache.fetch(&newest(), no_progress()).await.unwrap()), digests(&imported));
}

fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(600);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// This test is also the process that the next test kills.
#[tokio::test]
#[ignore = "needs root, mmdebstrap and downloads"]
async fn the_root_is_ready_for_nodes() {
    assert_ready_for_nodes(&shared_cache().node_root(no_progress()).await.unwrap());
}

#[tokio::test]
#[ignore = "needs root, mmdebstrap and downloads"]
async fn a_killed_build_of_the_root_leaves_no_mount_or_process_and_is_finished() {
    let (dir, cache) = empty_cache();
    let roots = cache.dir().join("roots");
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args(["--ignored", "--exact", "packages::the_root_is_ready_for_nodes"])
        .env("KEELYARD_CACHE", cache.dir())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let entries = |path: &Path| path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    wait_until("dpkg is unpacked", || entries(&roots).any(|root| root.join("usr/bin/dpkg").exists()));
    child.kill().unwrap();
    child.wait().unwrap();

    let name = dir.path().file_name().unwrap().to_str().unwrap();
    let mentions =
        |path: std::path::PathBuf| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).contains(name);
    assert!(!mentions("/proc/self/mountinfo".into()));
    wait_until("its processes have exited", || {
        !entries(Path::new("/proc")).any(|process| mentions(process.join("cmdline")))
    });
    assert_eq!(cache.cached_node_root(), None);
    assert!(count(&roots.join("mmdebstrap/debs")) > 10);
    assert_ready_for_nodes(&cache.node_root(no_progress()).await.unwrap());
    assert_eq!(count(&roots), 1);
}

#[tokio::test]
#[ignore = "needs root, mmdebstrap and downloads"]
async fn a_bad_keyring_or_mirror_is_named() {
    let (dir, cache) = empty_cache();
    let server = Server::start();
    let build = async |settings| cache.clone().with_settings(settings).node_root(no_progress()).await;
    let with_keyring = |path: &Path| SourceSettings { debian_keyring: Some(path.into()), ..SourceSettings::from_env() };
    assert_refused(build(with_keyring(&dir.path().join("none"))).await, "install the package debian-archive-keyring");
    let retired = Path::new("/usr/share/keyrings/debian-archive-removed-keys.gpg");
    assert_refused(build(with_keyring(retired)).await, "is too old for Debian trixie");

    let debian_mirror = Some(format!("{}/debian", server.url.replace("//", "//me:hunter2@")));
    let message = assert_refused(
        build(SourceSettings { debian_mirror, ..SourceSettings::from_env() }).await,
        "KEELYARD_DEBIAN_MIRROR",
    );
    assert!(!message.contains("hunter2"), "{message}");
    assert!(server.take_requests()[0].0.starts_with("/debian/dists/trixie/"));
}
