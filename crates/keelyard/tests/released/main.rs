//! What the first release has stored, or made, keeps working.
#![allow(clippy::unwrap_used)]

mod damaged_state;
mod formats;
#[path = "../harness/mod.rs"]
mod harness;
#[allow(dead_code, reason = "this test binary uses a part of it")]
#[path = "../cli/sandbox.rs"]
mod sandbox;
mod takeover;

use std::path::{Path, PathBuf};

use sandbox::Sandbox;

/// The id of the local cluster `sample`.
const ID: &str = "8037a1d94d04";

/// One of the files that `samples/README.md` describes.
fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released/samples").join(name)
}

fn sandbox_with(samples: &[&str]) -> Sandbox {
    fn copy(name: &Path, to: &Sandbox) {
        let text = name.to_str().unwrap();
        if sample(text).is_file() {
            to.write(text, fs_err::read(sample(text)).unwrap());
            return;
        }
        for entry in fs_err::read_dir(sample(text)).unwrap() {
            copy(&name.join(entry.unwrap().file_name()), to);
        }
    }
    let sandbox = Sandbox::empty();
    samples.iter().for_each(|name| copy(Path::new(name), &sandbox));
    sandbox
}
