//! The locations of backups: a directory on this machine, directories on control-plane nodes, and buckets.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use futures::future::join_all;
use keelyard_protocol::files::unless_missing;
use keelyard_protocol::request;
use keelyard_provider::Machine;
use keelyard_spec::{Location, Spec};
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt};

use super::info::{BackupInfo, is_directory_of};
use super::{WriteFailed, save_output};
use crate::remote::RemoteNode;
use crate::{Cluster, CommandContext, buckets, providers};

/// Prints the size and path of each backup under the directory `$1`.
/// It needs no `keelyard-node`, which `delete` removes.
const LIST_DIRECTORY: &str = r#"for file in "$1"/*/*.kybackup; do stat -c '%s %n' "$file" 2>/dev/null; done; true"#;

#[derive(Default)]
pub struct BackupLocations {
    name: String,
    /// Where the local provider keeps what its nodes write to a directory.
    on_this_machine: Option<PathBuf>,
    /// `backups.to`, as it was applied and as the spec has it now.
    destinations: Vec<Location>,
    /// The control-plane machines that have directories of their own.
    machines: Vec<Arc<dyn Machine>>,
    /// The nodes that may hold a bucket's credentials, which this machine may lack.
    remotes: Vec<RemoteNode>,
    /// Keeps the provider alive, and with it the connections to its machines.
    _cluster: Option<Cluster>,
}

#[derive(Default)]
pub struct BackupListing {
    /// Oldest first.
    pub backups: Vec<BackupInfo>,
    pub locations_read: usize,
    pub failures: Vec<String>,
}

impl BackupLocations {
    pub async fn find(tools: &CommandContext, state: &Location, name: &str, spec: Option<&Spec>) -> Result<Self> {
        let cluster = match open_if_exists(tools, state, name).await {
            Ok(cluster) => cluster,
            // A backup is needed most when state is damaged, and the spec also says where to look.
            Err(error) if spec.is_some() => {
                tools.warn(format!("{error:#}"));
                None
            }
            Err(error) => return Err(error),
        };
        let mut sources = Self { name: name.to_owned(), ..Self::default() };
        let applied = cluster.as_ref().map(Cluster::spec);
        let id = cluster.as_ref().map(|cluster| cluster.record.id.as_str());
        sources.on_this_machine = providers::backups_on_this_machine(applied.or(spec), name, id)?;
        sources.add_destination(applied.map(|spec| spec.backups.to.clone()));
        sources.add_destination(spec.map(|spec| spec.backups.to.clone()));
        if let Some(cluster) = &cluster {
            sources.remotes = cluster.control_plane_remotes()?;
        }
        if sources.on_this_machine.is_none() {
            sources.machines = sources.remotes.iter().map(|remote| remote.machine.clone()).collect();
            let mut hosts = spec.map(providers::control_plane_hosts).transpose()?.unwrap_or_default();
            hosts.retain(|host| sources.machines.iter().all(|known| known.name() != host.name()));
            sources.machines.extend(hosts);
        }
        Ok(Self { _cluster: cluster, ..sources })
    }

    pub fn add_destination(&mut self, destination: Option<Location>) {
        if let Some(destination) = destination
            && !self.destinations.contains(&destination)
        {
            self.destinations.push(destination);
        }
    }

    pub async fn list(&self) -> BackupListing {
        let mut replies = Vec::new();
        if let Some(directory) = &self.on_this_machine {
            replies.push(list_local(directory, &self.name));
        }
        for destination in &self.destinations {
            match destination {
                Location::Directory(directory) => {
                    let asked = self.machines.iter().map(|machine| list_on_node(&**machine, directory, &self.name));
                    replies.extend(join_all(asked).await);
                }
                bucket => replies.push(self.list_bucket(bucket).await),
            }
        }
        let mut listing = BackupListing::default();
        for reply in replies {
            match reply {
                Ok(backups) => {
                    listing.locations_read += 1;
                    listing.backups.extend(backups);
                }
                Err(error) => listing.failures.push(format!("{error:#}")),
            }
        }
        listing.backups.sort_by_key(|backup| backup.created);
        listing
    }

    /// Returns the backup's own path if it is on this machine. Otherwise it downloads the backup, and returns `to`.
    pub async fn download(&self, backup: &BackupInfo, to: &Path) -> Result<PathBuf> {
        let holder = self.machines.iter().find(|machine| Some(machine.name()) == backup.node.as_deref());
        match holder {
            Some(machine) => save_output(&**machine, &["cat", &backup.location], to, to).await?,
            None if backup.location.starts_with('/') => return Ok(backup.location.clone().into()),
            None => self.download_object(&backup.location, to).await?,
        }
        Ok(to.to_owned())
    }

    /// Tries the nodes' credentials, with which the backup was written, and then this machine's.
    pub async fn download_object(&self, url: &str, to: &Path) -> Result<()> {
        let object: Location = url.parse().map_err(|_| anyhow!("{url} is not an s3:// or gs:// URL"))?;
        let mut failures = Vec::new();
        for remote in &self.remotes {
            match download_through(remote, url, to).await {
                Err(error) if !error.is::<WriteFailed>() => failures.push(format!("{error:#}\n")),
                outcome => return outcome,
            }
        }
        let direct = async { download_from(&*buckets::connect(&object).await?, &key_of(&object)?, to).await };
        direct.await.with_context(|| format!("{}cannot download {url} from this machine", failures.concat()))
    }

    async fn list_bucket(&self, bucket: &Location) -> Result<Vec<BackupInfo>> {
        let mut failures = Vec::new();
        for remote in &self.remotes {
            match remote.call(request::ListBackups { to: bucket.to_string() }).await {
                Ok(stored) => {
                    let listed =
                        stored.iter().filter_map(|one| BackupInfo::at(&one.location, one.bytes, None, &self.name));
                    return Ok(listed.collect());
                }
                Err(error) => failures.push(format!("{error:#}\n")),
            }
        }
        let direct = async { list_objects(&*buckets::connect(bucket).await?, bucket, &self.name).await };
        direct.await.with_context(|| format!("{}cannot list {bucket} from this machine", failures.concat()))
    }
}

async fn open_if_exists(tools: &CommandContext, state: &Location, name: &str) -> Result<Option<Cluster>> {
    if Cluster::exists(state, name).await? { Cluster::open(tools, state, name).await.map(Some) } else { Ok(None) }
}

fn list_local(root: &Path, cluster: &str) -> Result<Vec<BackupInfo>> {
    let mut backups = Vec::new();
    for directory in unless_missing(fs_err::read_dir(root))?.into_iter().flatten() {
        let directory = directory?;
        if !is_directory_of(cluster, &directory.file_name().to_string_lossy()) {
            continue;
        }
        for file in fs_err::read_dir(directory.path())? {
            let file = file?;
            // A node may remove an old backup at any moment.
            let Some(found) = unless_missing(file.metadata())? else { continue };
            backups.extend(BackupInfo::at(&file.path().to_string_lossy(), found.len(), None, cluster));
        }
    }
    Ok(backups)
}

async fn list_on_node(machine: &dyn Machine, directory: &Path, cluster: &str) -> Result<Vec<BackupInfo>> {
    let directory = directory.to_string_lossy();
    let output = machine.run(&["sh", "-c", LIST_DIRECTORY, "sh", directory.trim_end_matches('/')], &[]).await?;
    let parse = |line: &str| {
        let (bytes, path) = line.split_once(' ')?;
        BackupInfo::at(path, bytes.parse().ok()?, Some(machine.name()), cluster)
    };
    Ok(String::from_utf8_lossy(&output).lines().filter_map(parse).collect())
}

async fn list_objects(store: &dyn ObjectStore, bucket: &Location, cluster: &str) -> Result<Vec<BackupInfo>> {
    let mut backups = Vec::new();
    for directory in store.list_with_delimiter(Some(&key_of(bucket)?)).await?.common_prefixes {
        let Some(directory_name) = directory.filename().filter(|name| is_directory_of(cluster, name)) else { continue };
        for object in store.list_with_delimiter(Some(&directory)).await?.objects {
            let url = format!("{bucket}/{directory_name}/{}", object.location.filename().unwrap_or_default());
            backups.extend(BackupInfo::at(&url, object.size, None, cluster));
        }
    }
    Ok(backups)
}

async fn download_through(remote: &RemoteNode, url: &str, to: &Path) -> Result<()> {
    let on_node = remote.call(request::DownloadBackup { url: url.to_owned() }).await?;
    let args = ["sh", "-c", r#"exec < "$1" && rm "$1" && exec cat"#, "sh", &on_node];
    save_output(&*remote.machine, &args, to, to).await
}

async fn download_from(store: &dyn ObjectStore, key: &Key, to: &Path) -> Result<()> {
    /// The client limits the time of each request, so a large backup takes several.
    const PART: u64 = 8 << 20;
    let size = store.head(key).await?.size;
    let mut file = fs_err::File::create(to)?;
    for start in (0..size).step_by(PART as usize) {
        file.write_all(&store.get_range(key, start..size.min(start + PART)).await?)?;
    }
    Ok(())
}

fn key_of(location: &Location) -> Result<Key> {
    match location {
        Location::S3 { prefix, .. } | Location::Gs { prefix, .. } => Ok(Key::parse(prefix)?),
        Location::Directory(_) => bail!("{location} is in no bucket"),
    }
}

#[cfg(test)]
mod tests {
    use object_store::memory::InMemory;

    use super::super::tests::LocalMachine;
    use super::*;

    const OLDER: &str = "demo-ffffffffffff/20250102T030405Z.kybackup";
    const NEWER: &str = "demo-0123456789ab/20260102T030405Z.kybackup";
    const STRANGERS: [&str; 2] = ["other-0123456789ab/20260102T030405Z.kybackup", "demo-0123456789ab/notes.txt"];

    /// Each file holds its own name.
    fn directory_of_backups() -> tempfile::TempDir {
        let directory = tempfile::Builder::new().prefix("my backups").tempdir().unwrap();
        for name in [NEWER, OLDER].into_iter().chain(STRANGERS) {
            let path = directory.path().join(name);
            fs_err::create_dir_all(path.parent().unwrap()).unwrap();
            fs_err::write(path, name).unwrap();
        }
        directory
    }

    #[tokio::test]
    async fn backups_are_listed_and_read_on_this_machine_and_on_nodes() {
        let directory = directory_of_backups();
        let here = BackupLocations {
            name: "demo".into(),
            on_this_machine: Some(directory.path().into()),
            ..BackupLocations::default()
        };
        let on_node = BackupLocations {
            name: "demo".into(),
            destinations: vec![
                Location::Directory(directory.path().into()),
                Location::Directory(directory.path().join("absent")),
            ],
            machines: vec![Arc::new(LocalMachine)],
            ..BackupLocations::default()
        };
        for (sources, node) in [(here, None), (on_node, Some("control-1"))] {
            let BackupListing { backups, failures, .. } = sources.list().await;
            assert_eq!(failures, [] as [String; 0]);
            let expected = [OLDER, NEWER].map(|name| {
                BackupInfo::at(directory.path().join(name).to_str().unwrap(), name.len() as u64, node, "demo").unwrap()
            });
            assert_eq!(backups, expected);
            let file = sources.download(&backups[1], &directory.path().join("download")).await.unwrap();
            assert_eq!(fs_err::read_to_string(file).unwrap(), NEWER);
        }
    }

    #[tokio::test]
    async fn a_listed_url_leads_back_to_its_object() {
        let store = InMemory::new();
        for name in [NEWER].into_iter().chain(STRANGERS) {
            store.put(&Key::from(format!("prefix/{name}")), name.into()).await.unwrap();
        }
        let backups = list_objects(&store, &"s3://bucket/prefix".parse().unwrap(), "demo").await.unwrap();
        assert_eq!(Vec::from_iter(backups.iter().map(BackupInfo::place)), [format!("s3://bucket/prefix/{NEWER}")]);

        let file = tempfile::NamedTempFile::new().unwrap();
        download_from(&store, &key_of(&backups[0].location.parse().unwrap()).unwrap(), file.path()).await.unwrap();
        assert_eq!(fs_err::read_to_string(file.path()).unwrap(), NEWER);
    }
}
