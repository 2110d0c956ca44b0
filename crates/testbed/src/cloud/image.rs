//! The image that machines boot from: Debian with cloud-init, and no container runtime.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use crate::shell::{output, sha256};

const BUILD_SCRIPT: &str = include_str!("image.sh");

/// The image's layers, the top one first. The image is built once, and kept in keelyard's cache.
pub fn layers() -> Result<[PathBuf; 2]> {
    let root = crate::node_root()?;
    // Keep the layer beside the root, so that other users cannot reach its setuid binaries, and both are removed
    // together.
    let mut name = root.file_name().context("the root has no name")?.to_owned();
    name.push(format!("-cloud-{:.12}", sha256(BUILD_SCRIPT)));
    let layer = root.with_file_name(name);
    let lock = fs_err::File::create(layer.with_extension("lock"))?.into_parts().0;
    lock.lock()?;
    if !layer.exists() {
        let directory = layer.with_extension("unfinished");
        if directory.exists() {
            fs_err::remove_dir_all(&directory)?;
        }
        fs_err::create_dir(&directory)?;
        let mut build = Command::new("setpriv");
        build.args(["--pdeathsig", "KILL", "unshare", "--mount", "--pid", "--fork", "--kill-child"]);
        build.args(["sh", "-c", BUILD_SCRIPT, "sh"]).arg(&root).current_dir(&directory).stdin(Stdio::null());
        output(&mut build).context("cannot install cloud-init")?;
        fs_err::rename(directory.join("layer"), &layer)?;
        fs_err::remove_dir_all(directory)?;
    }
    Ok([layer, root])
}
