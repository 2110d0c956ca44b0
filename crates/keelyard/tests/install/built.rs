//! What `scripts/test --dist` has built.

use std::path::{Path, PathBuf};
use std::process::Command;

use keelyard_spec::Arch;

use crate::harness::run;
use crate::installed::{Prefix, only_file};

fn built(name: &str) -> PathBuf {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    assert!(directory.exists(), "there is no {}; `scripts/test --dist` makes it", directory.display());
    directory
}

#[test]
#[ignore = "needs root, and the builds of scripts/test --dist"]
fn the_packages_static_keelyard_node_runs_the_nodes() {
    let package = Prefix::of_package(&only_file(&built("dist"), ".deb"));
    for (arch, processor) in [("amd64", "X86-64"), ("arm64", "AArch64")] {
        let binary = package.path.join(format!("lib/keelyard/keelyard-node-{arch}"));
        let headers = run(Command::new("readelf").args(["-hld"]).arg(binary), "").ok().says(processor).out;
        assert!(!headers.contains("INTERP") && !headers.contains("NEEDED"), "{headers}");
    }
    package.runs_a_cluster(&format!("keelyard-node-{}", Arch::NATIVE));
    package.purge();
}

#[test]
#[ignore = "needs root, and the builds of scripts/test --dist"]
fn cargo_install_gives_all_that_up_needs() {
    let prefix = Prefix::empty();
    run(Command::new("cp").arg("-r").args([&built("cargo-install").join("bin"), &prefix.path]), "").ok();
    prefix.runs_a_cluster("keelyard-node");
}
