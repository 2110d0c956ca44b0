//! Reads a small file on this machine that the spec names.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use keelyard_spec::yaml;

const MAX_BYTES: u64 = 4 << 20;

pub(crate) fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    // Opening a pipe would hang.
    ensure!(fs_err::metadata(path)?.is_file(), "{} is not a regular file", path.display());
    let mut bytes = Vec::new();
    fs_err::File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "{} is larger than {} MiB", path.display(), MAX_BYTES >> 20);
    Ok(bytes)
}

/// Reads a text file. The error quotes none of its content, because the file may hold a password.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let decoded = yaml::decode("", &read_bytes(path)?, &yaml::YamlLimits::SPEC).ok();
    Ok(decoded.with_context(|| format!("{} is not text", path.display()))?.text().to_owned())
}
