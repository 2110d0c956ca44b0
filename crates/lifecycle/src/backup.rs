//! A backup on demand, to this machine.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};
use jiff::Timestamp;
use keelyard_model::node_files::paths;
use keelyard_node::protocol::Request;
use keelyard_node::services::backup::{self, EXTENSION};

use crate::keys::BackupKey;
use crate::remote::Remote;
use crate::{Cluster, refuse};

impl Cluster {
    /// Writes a verified, encrypted backup, by default into the current folder, and gives its path.
    pub async fn backup(&self, out: Option<&Path>) -> Result<PathBuf> {
        let name = format!("{}-{}.{EXTENSION}", self.spec().name, Timestamp::now().strftime("%Y%m%dT%H%M%SZ"));
        let path = match out {
            Some(out) if !out.is_dir() => out.to_owned(),
            folder => folder.unwrap_or(Path::new("")).join(name),
        };
        if path.exists() && backup::peek(&path).is_err() {
            refuse!("{} exists and is no backup; name another file", path.display());
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let unfinished = match tempfile::NamedTempFile::new_in(folder) {
            Ok(file) => file,
            Err(error) => refuse!("cannot write to {}: {}", folder.display(), error.kind()),
        };
        let identity = self.backup_key().await?.parse()?;

        let mut failures = Vec::new();
        for (_, remote) in self.remotes()?.into_iter().filter(|(node, _)| node.is_control_plane()) {
            match download(&remote, unfinished.path()).await {
                Err(error) => failures.push(format!("{error:#}")),
                Ok(()) => {
                    backup::open(unfinished.path(), &identity, None)?;
                    unfinished.as_file().sync_all()?;
                    unfinished.persist(&path).with_context(|| format!("cannot write {}", path.display()))?;
                    return Ok(path);
                }
            }
        }
        anyhow::bail!("no control-plane node could make a backup:\n{}", failures.join("\n"))
    }

    /// The secret that opens this cluster's backups, to be kept apart from state.
    pub async fn backup_key(&self) -> Result<String> {
        Ok(self.state.read::<BackupKey>().await?.context("state has no key for backups")?.identity)
    }
}

async fn download(remote: &Remote, to: &Path) -> Result<()> {
    // A member that cannot list the others may be cut off, and its data old.
    remote.call::<serde_json::Value>(&Request::Members).await?;
    let program = remote.program_path();
    let mut command = remote.machine.command(&[&program, "backup", "--config", paths::BACKUP_CONFIG], false);
    command.stdin(Stdio::null()).stdout(std::fs::File::create(to)?).stderr(Stdio::piped()).kill_on_drop(true);
    let output = command.spawn()?.wait_with_output().await?;
    if output.status.success() {
        return Ok(());
    }
    Err(remote.machine.failure(output.status, &String::from_utf8_lossy(&output.stderr)))
}
