//! `keelyard backup`: takes a backup on demand, and downloads it to this machine.

mod catalog;
mod info;
mod sources;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use futures::future::join_all;
use jiff::Timestamp;
use keelyard_model::node_files::paths;
use keelyard_protocol::backup;
use keelyard_protocol::etcd::SnapshotFreshness;
use keelyard_protocol::request;
use keelyard_provider::Machine;
use tokio::io::AsyncReadExt;

pub use self::catalog::{fetch, list};
pub use self::info::BackupInfo;
use crate::keys::BackupKey;
use crate::remote::RemoteNode;
use crate::{Cluster, refuse};

/// Writing a file on this machine failed, so another node would do no better.
#[derive(Debug, thiserror::Error)]
#[error("cannot write {} on this machine", .path.display())]
struct WriteFailed {
    path: PathBuf,
    source: std::io::Error,
}

impl Cluster {
    /// Writes a verified, encrypted backup, by default into the current directory, and returns its path.
    pub async fn backup(&self, out: Option<&Path>) -> Result<PathBuf> {
        let name = format!("{}-{}", self.spec().name, backup::file_name(Timestamp::now()));
        let path = match out {
            Some(out) if !out.is_dir() => out.to_owned(),
            directory => directory.unwrap_or(Path::new("")).join(name),
        };
        if path.exists() && backup::peek(&path).is_err() {
            refuse!("{} exists and is not a backup; name another file", path.display());
        }
        let directory = path.parent().filter(|directory| !directory.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let unfinished = match tempfile::NamedTempFile::new_in(directory) {
            Ok(file) => file,
            Err(error) => refuse!("cannot write to {}: {}", directory.display(), error.kind()),
        };
        let identity = self.backup_key().await?.parse()?;

        let stale_warning = self.download_from_best_member(unfinished.path(), &path).await?;
        backup::open(unfinished.path(), &identity, None)?;
        let failed = || format!("cannot write {} on this machine", path.display());
        unfinished.as_file().sync_all().with_context(failed)?;
        unfinished.persist(&path).with_context(failed)?;
        if let Some(warning) = stale_warning {
            self.tools.warn(warning);
        }
        Ok(path)
    }

    /// Returns the secret key that decrypts this cluster's backups. The user should keep a copy outside state.
    pub async fn backup_key(&self) -> Result<String> {
        Ok(self.state.read::<BackupKey>().await?.context("state has no key for backups")?.identity)
    }

    /// Returns a warning if the backup may be stale. Error messages call the file `shown_as`.
    async fn download_from_best_member(&self, to: &Path, shown_as: &Path) -> Result<Option<String>> {
        let remotes = self.control_plane_remotes()?;
        let replies = join_all(remotes.iter().map(|remote| remote.call(request::ReadEtcdFreshness))).await;
        let mut members = Vec::new();
        let mut failures = Vec::new();
        for (remote, reply) in remotes.iter().zip(replies) {
            match reply {
                Ok(freshness) => members.push((remote, freshness)),
                Err(error) => failures.push(format!("{error:#}")),
            }
        }
        if members.is_empty() && remotes.len() > 1 {
            failures.push("If etcd has lost most of its members for good, `keelyard recover` brings it back.".into());
        }
        for (remote, freshness) in candidates(members) {
            let binary = remote.binary_path();
            let mut args = vec![binary.as_str(), "backup", "--config", paths::BACKUP_CONFIG];
            if !freshness.has_quorum {
                args.push("--allow-stale");
            }
            match save_output(&*remote.machine, &args, to, shown_as).await {
                Ok(()) => return Ok(stale_warning(remote.name(), freshness)),
                Err(error) if error.is::<WriteFailed>() => return Err(error),
                Err(error) => failures.push(format!("{error:#}")),
            }
        }
        bail!("no control-plane node could make a backup:\n{}", failures.join("\n"))
    }

    fn control_plane_remotes(&self) -> Result<Vec<RemoteNode>> {
        let control_plane = self.remotes()?.into_iter().filter(|(node, _)| node.is_control_plane());
        Ok(control_plane.map(|(_, remote)| remote).collect())
    }
}

/// The members to try, in order: those that have quorum or, if none has, all of them from the highest revision down.
fn candidates<T>(mut members: Vec<(T, SnapshotFreshness)>) -> Vec<(T, SnapshotFreshness)> {
    if members.iter().any(|(_, member)| member.has_quorum) {
        members.retain(|(_, member)| member.has_quorum);
    } else {
        members.sort_by_key(|(_, member)| std::cmp::Reverse(member.revision));
    }
    members
}

fn stale_warning(node: &str, SnapshotFreshness { has_quorum, revision }: SnapshotFreshness) -> Option<String> {
    if has_quorum {
        return None;
    }
    Some(format!(
        "THIS BACKUP MAY BE STALE. No etcd member that answers has a quorum, so it holds what {node} has, up to \
         revision {revision}. If the other members are lost for good, use `keelyard recover` and not `restore`: it \
         keeps every write that a surviving member holds"
    ))
}

/// Runs a command on a machine, and writes its stdout to the file `to`. Error messages call the file `shown_as`.
async fn save_output(machine: &dyn Machine, args: &[&str], to: &Path, shown_as: &Path) -> Result<()> {
    let write_failed = |source| WriteFailed { path: shown_as.to_owned(), source };
    let mut file = File::create(to).map_err(write_failed)?;
    let mut command = machine.command(args, false);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().with_context(|| format!("cannot reach {}", machine.name()))?;
    let mut stdout = child.stdout.take().context("the command has no output")?;
    // The bytes are copied by this process, so that a full local disk is not reported as a broken pipe on the node.
    let copy = async {
        let mut buffer = vec![0; 1 << 16];
        loop {
            match stdout.read(&mut buffer).await? {
                0 => return anyhow::Ok(()),
                count => file.write_all(&buffer[..count]).map_err(write_failed)?,
            }
        }
    };
    let ((), output) = tokio::try_join!(copy, async { Ok(child.wait_with_output().await?) })?;
    if output.status.success() {
        return Ok(());
    }
    Err(machine.failure(output.status, &String::from_utf8_lossy(&output.stderr)))
}

#[cfg(test)]
mod tests {
    use std::process::ExitStatus;

    use keelyard_provider::PortForward;

    use super::*;

    /// Runs commands on this machine.
    pub struct LocalMachine;

    #[async_trait::async_trait]
    impl Machine for LocalMachine {
        fn name(&self) -> &str {
            "control-1"
        }

        fn command(&self, args: &[&str], _: bool) -> tokio::process::Command {
            let mut command = tokio::process::Command::new(args[0]);
            command.args(&args[1..]);
            command
        }

        async fn put(&self, _: &Path, _: &str, _: u32) -> Result<()> {
            bail!("finding a backup must put nothing on a machine")
        }

        async fn forward(&self, _: u16) -> Result<PortForward> {
            bail!("finding a backup needs no port")
        }

        fn why_unreachable(&self, _: ExitStatus, _: &str) -> Option<String> {
            None
        }
    }

    fn order(members: &[(bool, u64)]) -> Vec<usize> {
        let members = members.iter().map(|&(has_quorum, revision)| SnapshotFreshness { has_quorum, revision });
        candidates(members.enumerate().collect()).into_iter().map(|(index, _)| index).collect()
    }

    #[test]
    fn a_member_that_is_cut_off_is_never_used_while_another_has_a_quorum() {
        assert_eq!(order(&[(false, 2147), (true, 2179), (true, 2179)]), [1, 2]);
        assert_eq!(stale_warning("control-2", SnapshotFreshness { has_quorum: true, revision: 2179 }), None);
    }

    #[test]
    fn without_a_quorum_the_freshest_member_is_used_with_a_warning() {
        assert_eq!(order(&[(false, 5), (false, 9), (false, 7)]), [1, 2, 0]);
        let warning = stale_warning("control-2", SnapshotFreshness { has_quorum: false, revision: 9 }).unwrap();
        for expected in ["MAY BE STALE", "control-2", "revision 9", "`keelyard recover`"] {
            assert!(warning.contains(expected), "{warning}");
        }
    }

    #[tokio::test]
    async fn a_full_disk_is_blamed_on_this_machine_and_a_failed_program_on_its_node() {
        let full = Path::new("/dev/full");
        let error = save_output(&LocalMachine, &["yes"], full, Path::new("monday.kybackup")).await.unwrap_err();
        assert!(error.is::<WriteFailed>());
        assert!(format!("{error:#}").starts_with("cannot write monday.kybackup on this machine: No space left"));

        let error =
            save_output(&LocalMachine, &["sh", "-c", "echo no etcd >&2; exit 1"], full, full).await.unwrap_err();
        assert_eq!(error.to_string(), "on control-1: no etcd");
    }
}
