//! The image that machines boot from: Debian with cloud-init, and no container runtime.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use crate::shell::{output, sha256};

const RECIPE: &str = include_str!("image.sh");

/// Its layers, the top one first. It is built once, and kept in keelyard's cache.
pub fn layers() -> Result<[PathBuf; 2]> {
    let root = crate::node_root()?;
    // Beside the root, where no other user sees its setuid programs, and whence the two are removed together.
    let mut name = root.file_name().context("the root has no name")?.to_owned();
    name.push(format!("-cloud-{:.12}", sha256(RECIPE)));
    let layer = root.with_file_name(name);
    let lock = fs_err::File::create(layer.with_extension("lock"))?.into_parts().0;
    lock.lock()?;
    if !layer.exists() {
        let folder = layer.with_extension("unfinished");
        if folder.exists() {
            fs_err::remove_dir_all(&folder)?;
        }
        fs_err::create_dir(&folder)?;
        let mut build = Command::new("setpriv");
        build.args(["--pdeathsig", "KILL", "unshare", "--mount", "--pid", "--fork", "--kill-child"]);
        build.args(["sh", "-c", RECIPE, "sh"]).arg(&root).current_dir(&folder).stdin(Stdio::null());
        output(&mut build).context("cannot install cloud-init")?;
        fs_err::rename(folder.join("layer"), &layer)?;
        fs_err::remove_dir_all(folder)?;
    }
    Ok([layer, root])
}
