//! keelyard as it is installed, away from the checkout.
#![allow(clippy::unwrap_used)]

mod built;
#[path = "../harness/mod.rs"]
mod harness;
mod installed;

use std::path::Path;
use std::process::Command;

use harness::{Cluster, NO_UPLINK, pools, run};
use installed::{Prefix, only_file};
use tempfile::TempDir;

const KEELYARD: &str = env!("CARGO_BIN_EXE_keelyard");
const NODE_BINARY: &str = env!("CARGO_BIN_EXE_keelyard-node");

#[test]
#[ignore = "needs root and dpkg"]
fn the_package_brings_up_a_cluster_and_the_archive_holds_the_same() {
    let dist = TempDir::new().unwrap();
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/dist"));
    script.arg("--from").arg(Path::new(KEELYARD).parent().unwrap()).arg("--out").arg(dist.path());
    // The script would write as the user behind sudo, who cannot enter the directory.
    run(script.env_remove("SUDO_USER"), "").ok();
    run(Command::new("sha256sum").args(["--check", "SHA256SUMS"]).current_dir(&dist), "").ok();

    let package = Prefix::of_package(&only_file(dist.path(), ".deb"));
    let archive = Prefix::of_archive(&only_file(dist.path(), ".tar.gz"));
    for (prefix, zsh) in [(&package, "vendor-completions"), (&archive, "site-functions")] {
        for file in [
            "bash-completion/completions/keelyard",
            &format!("zsh/{zsh}/_keelyard"),
            "fish/vendor_completions.d/keelyard.fish",
            "man/man1/keelyard.1.gz",
            "man/man1/keelyard-apply.1.gz",
            "doc/keelyard/LICENSE",
            "doc/keelyard/docs/guides/troubleshooting.md",
        ] {
            assert!(prefix.path.join("share").join(file).metadata().is_ok_and(|file| file.len() > 100), "no {file}");
        }
        run(Command::new(prefix.path.join("bin/keelyard-node")).arg("--version"), "").ok();
    }
    run(Command::new("diff").arg("-r").args([package.path.join("lib"), archive.path.join("lib")]), "").ok();

    package.runs_a_cluster("keelyard-node");
    package.purge();
}

#[test]
#[ignore = "needs root"]
fn a_keelyard_node_for_a_newer_c_library_is_refused_with_a_way_out() {
    let prefix = Prefix::empty();
    let bin = prefix.path.join("bin");
    std::fs::create_dir(&bin).unwrap();
    std::fs::copy(KEELYARD, bin.join("keelyard")).unwrap();
    let mut binary = std::fs::read(NODE_BINARY).unwrap();
    let version = binary.windows(7).position(|bytes| bytes == b"GLIBC_2").unwrap();
    binary[version + 6] = b'9';
    std::fs::write(bin.join("keelyard-node"), binary).unwrap();

    let cluster = Cluster::new("libc", &(NO_UPLINK.to_owned() + &pools(1, 0)));
    // The second run finds the binary on the node already.
    for _ in 0..2 {
        let output = prefix.keelyard(&cluster, "apply --yes").exits(1).says("GLIBC_9");
        output.says("does not fit the C library of control-1").says("scripts/dist");
    }
}
