//! conda-forge packages, pinned and read with no conda tool.

use std::collections::BTreeMap;
use std::io::BufReader;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rattler_conda_types::ChannelConfig;
use tempfile::NamedTempFile;

use crate::digest::Sha256;
use crate::download::Download;
use crate::job::Job;
use crate::net::{join_path, parse_url};
use crate::store::BlobRef;
use crate::unpack;

/// The output of `sha256sum` for each package, in the channel's `linux-64` directory.
const PINS: &str = include_str!("conda.sha256");

#[derive(Clone, Copy)]
pub struct Package {
    file: &'static str,
    sha256: &'static str,
}

impl Package {
    pub fn find(name: &str, version: impl std::fmt::Display) -> Result<Self> {
        let prefix = format!("{name}-{version}-");
        let mut pins =
            PINS.lines().filter_map(|line| line.split_once("  ")).map(|(sha256, file)| Self { file, sha256 });
        pins.find(|pin| pin.file.starts_with(&prefix))
            .with_context(|| format!("no package is pinned for {name} {version}"))
    }

    /// Downloads the package, and extracts the binaries `names` as temporary files.
    pub fn binaries(&self, job: &Job, names: &[&str]) -> Result<BTreeMap<String, (NamedTempFile, BlobRef)>> {
        let channel = match &job.settings.conda_channel {
            Some(channel) => parse_url(channel, "KEELYARD_CONDA_CHANNEL")?,
            None => join_path(&ChannelConfig::default_with_root_dir(PathBuf::new()).channel_alias, "conda-forge"),
        };
        let label = self.file.rsplit_once('-').map_or(self.file, |(name, _build)| name);
        let url = join_path(&channel, &format!("linux-64/{}", self.file));
        let file = Download { label, url, sha256: &Sha256::parse(self.sha256)?, size: None, auth: None }.fetch(job)?;

        let _task = job.task(&format!("unpacking {label}"), None);
        let to_temp_file = |binary: &mut dyn std::io::Read| job.store.copy_to_temp(binary);
        let Some(stem) = self.file.strip_suffix(".conda") else {
            return unpack::extract(bzip2::read::BzDecoder::new(file), "bin/", names, to_temp_file);
        };
        // Each decoder's window takes tens of megabytes, so only one runs at a time.
        let _lock = job.store.lock("zstd")?;
        let mut zip = zip::ZipArchive::new(BufReader::new(file))?;
        let payload = zip.by_name(&format!("pkg-{stem}.tar.zst"))?;
        unpack::extract(zstd::Decoder::new(payload)?, "bin/", names, to_temp_file)
    }
}
