//! Runs mmdebstrap.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use crate::net::parse_url;
use crate::settings::SourceSettings;
use crate::store::remove_if_present;

const SUITE: &str = "trixie";
pub const PACKAGES: &str = "systemd,systemd-sysv,dbus,containerd,runc,containernetworking-plugins,etcd-server,etcd-client,\
                        nftables,iptables,iproute2,conntrack,kmod,netbase,openssh-server,sudo,curl,procps,\
                        busybox-static,catatonit,ca-certificates";
const DPKG_OPTIONS: [&str; 7] = [
    // The finished root is synced once.
    "force-unsafe-io",
    "path-exclude=/usr/share/doc/*",
    "path-include=/usr/share/doc/*/copyright",
    "path-exclude=/usr/share/info/*",
    "path-exclude=/usr/share/locale/*",
    "path-exclude=/usr/share/man/*",
    "path-include=/usr/share/man/man[1-9]",
];
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const LOG_LINES_SHOWN: usize = 12;

fn keyring(settings: &SourceSettings) -> PathBuf {
    settings.debian_keyring.clone().unwrap_or_else(|| KEYRING.into())
}

pub fn check(settings: &SourceSettings) -> Result<()> {
    require_root()?;
    let path = std::env::var_os("PATH").unwrap_or_default();
    for (binary, package) in [("mmdebstrap", "mmdebstrap"), ("setpriv", "util-linux"), ("unshare", "util-linux")] {
        ensure!(
            std::env::split_paths(&path).any(|directory| directory.join(binary).is_file()),
            "building the Debian root needs {binary}: install the package {package}, or use `keelyard bundle import`"
        );
    }
    let keyring = keyring(settings);
    ensure!(
        keyring.is_file(),
        "Debian's signing keys are not at {}: install the package debian-archive-keyring, \
         or set KEELYARD_DEBIAN_KEYRING to a file that holds them",
        keyring.display()
    );
    if let Some(mirror) = &settings.debian_mirror {
        parse_url(mirror, "KEELYARD_DEBIAN_MIRROR")?;
    }
    Ok(())
}

/// Fills `root`. `work` keeps the downloaded packages for the next attempt, and the log.
pub fn run(settings: &SourceSettings, work: &Path, root: &Path, variant: &str, packages: &str) -> Result<()> {
    let debs = work.join("debs");
    let keys = work.join("keys");
    let log_path = work.join("log");
    fs_err::create_dir_all(debs.join("partial"))?;
    // The keyring is passed as a directory of keys, because not every version of apt trusts a single file.
    let keyring = keyring(settings);
    let armored = keyring.extension().is_some_and(|extension| extension == "asc");
    remove_if_present(&keys)?;
    fs_err::create_dir(&keys)?;
    fs_err::copy(&keyring, keys.join(if armored { "debian.asc" } else { "debian.gpg" }))?;
    let log = std::fs::File::from(fs_err::File::create(&log_path)?);

    let last_hook = if variant == "extract" { variant } else { "customize" };
    // If keelyard dies, the signal terminates the PID namespace, and with it every process and mount of the build.
    let mut command = Command::new("setpriv");
    command
        .args(["--pdeathsig", "KILL", "unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"])
        .args(["mmdebstrap", "--mode=root", &format!("--variant={variant}"), "--format=directory"])
        .arg("--skip=check/signed-by,download/empty,essential/unlink")
        .arg(format!("--include={packages}"))
        .args(DPKG_OPTIONS.map(|option| format!("--dpkgopt={option}")))
        .arg(r#"--aptopt=Acquire::Retries "4""#)
        .arg(r#"--aptopt=APT::Sandbox::User "root""#)
        .arg(r#"--setup-hook=mkdir -p "$1/var/cache/apt/archives""#)
        .arg(r#"--setup-hook=mount --bind "$KEELYARD_DEBS" "$1/var/cache/apt/archives""#)
        .arg(format!(r#"--{last_hook}-hook=umount "$1/var/cache/apt/archives""#))
        .arg("--keyring")
        .arg(&keys)
        .arg(SUITE)
        .arg(root)
        .env("KEELYARD_DEBS", &debs)
        .env("LC_ALL", "C.UTF-8")
        .env_remove("KEELYARD_PASSPHRASE")
        .stdout(log.try_clone()?)
        .stderr(log)
        .stdin(Stdio::null());
    // The mirror is passed on standard input, since its URL may hold a password.
    let mirror = settings.debian_mirror.as_ref().map(|url| parse_url(url, "KEELYARD_DEBIAN_MIRROR")).transpose()?;
    if mirror.is_some() {
        command.arg("-").stdin(Stdio::piped());
    }
    let mut child = command.spawn().context("cannot start mmdebstrap")?;
    if let (Some(mut input), Some(mirror)) = (child.stdin.take(), &mirror) {
        // If mmdebstrap has already exited, its log says why.
        let _ = writeln!(input, "deb {mirror} {SUITE} main");
    }
    if !child.wait()?.success() {
        let mut log = String::from_utf8_lossy(&fs_err::read(&log_path)?).into_owned();
        if let Some(password) = mirror.as_ref().and_then(|mirror| mirror.password()) {
            log = log.replace(password, "***");
            fs_err::write(&log_path, &log)?;
        }
        let lines: Vec<_> = log.lines().collect();
        let last = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n  ");
        bail!(
            "cannot build the Debian root: {}. The end of {}:\n  {last}",
            diagnose(&log, &keyring),
            log_path.display()
        );
    }
    Ok(())
}

fn diagnose(log: &str, keyring: &Path) -> String {
    let contains_any = |phrases: &[&str]| phrases.iter().any(|phrase| log.contains(phrase));
    if contains_any(&["No space left"]) {
        "the disk is full; free 2 GB, or set KEELYARD_CACHE to a directory on another disk".into()
    } else if contains_any(&["is not signed"]) && contains_any(&["NO_PUBKEY", "Missing key"]) {
        format!(
            "{} is too old for Debian {SUITE}; install debian-archive-keyring 2023.3 or later (on an older Ubuntu, \
             Debian's own package), or set KEELYARD_DEBIAN_KEYRING to a newer keyring",
            keyring.display()
        )
    } else if contains_any(&["unshare failed", "unshare: mount", "unshare: cannot"]) {
        "this machine does not allow namespaces; in a container, run it privileged".into()
    } else if contains_any(&["Failed to fetch", "does not have a Release file"]) {
        "Debian's packages could not be fetched; check the network, http_proxy and KEELYARD_DEBIAN_MIRROR".into()
    } else {
        "mmdebstrap failed".into()
    }
}

pub fn require_root() -> Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "building the nodes' root filesystem needs root: run this command with sudo"
    );
    Ok(())
}
