//! Finds the clusters in the data directory, without their state.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use keelyard_spec::{Location, Spec};
use serde::{Deserialize, Serialize};

use crate::host::{blocking, files};
use crate::layout::{DataDir, Layout};
use crate::node::container;
use crate::{cleanup, preflight};

/// Records where a cluster's state is, which distinguishes a cluster that has lost its state from one whose state is
/// elsewhere.
#[derive(PartialEq, Serialize, Deserialize)]
struct OwnerRecord {
    /// The cluster's full name, which may be truncated in the directory's name.
    name: String,
    state: Location,
}

fn owner_file(layout: &Layout) -> PathBuf {
    layout.directory.join("owner.json")
}

/// The cluster's directory must exist. The file is only a hint, so it is not synced, which would slow the cluster's
/// start.
pub fn record_owner(layout: &Layout, spec: &Spec) -> Result<()> {
    let file = owner_file(layout);
    let owner = OwnerRecord { name: spec.name.clone(), state: spec.state.clone() };
    if files::load_volatile::<OwnerRecord>(&file).as_ref() == Some(&owner) {
        return Ok(());
    }
    files::save_volatile(&file, &owner)?;
    files::set_mode(&file, 0o644)
}

/// A cluster that has a directory on this machine.
#[derive(Clone, Debug)]
pub struct LocalCluster {
    pub id: String,
    pub name: String,
    /// Where its state was when it was last applied. Older releases did not record this.
    pub state: Option<Location>,
    layout: Layout,
}

impl LocalCluster {
    /// Lists the clusters in `$KEELYARD_DATA` (by default /var/lib/keelyard), sorted by name.
    pub fn all() -> Result<Vec<Self>> {
        Ok(Self::all_in(&DataDir::from_env()?))
    }

    /// Finds a cluster by id, even if it runs from another data directory. Fails if `id` is malformed.
    pub fn with_id(id: &str) -> Result<Option<Self>> {
        let data = Layout::new(DataDir::from_env()?, "any", id)?.data;
        Ok(Self::all_in(&data).into_iter().find(|cluster| cluster.id == id))
    }

    pub(crate) fn all_in(data: &DataDir) -> Vec<Self> {
        let read = |directory: &String| {
            let (name, id) = directory.rsplit_once('-')?;
            let layout = Layout::new(data.clone(), name, id).ok()?;
            let owner = files::load_volatile::<OwnerRecord>(&owner_file(&layout));
            let (name, state) = match owner {
                Some(owner) => (owner.name, Some(owner.state)),
                None => (name.to_owned(), None),
            };
            Some(Self { id: id.to_owned(), name, state, layout })
        };
        files::names(&data.clusters()).iter().filter_map(read).collect()
    }

    /// The nodes that have a disk. Only root sees them.
    pub fn nodes(&self) -> Vec<String> {
        self.layout.nodes().into_iter().map(|node| node.name).collect()
    }

    pub fn is_running(&self) -> bool {
        if preflight::is_root() {
            return self.layout.nodes().iter().any(|node| container::running(node).is_some());
        }
        // Other users cannot see the nodes, but the link to them lasts until a reboot.
        Path::new("/sys/class/net").join(self.layout.link()).exists()
    }

    /// Fails unless this user may [`destroy`](Self::destroy) it.
    pub fn require_root(&self) -> Result<()> {
        ensure!(preflight::is_root(), preflight::NOT_ROOT);
        Ok(())
    }

    /// Removes everything that carries the cluster's id, except its backups.
    pub async fn destroy(self) -> Result<()> {
        blocking(move || cleanup::cluster(&self.layout)).await
    }
}

/// Returns a warning for each other local cluster that has the name of the one about to be created.
pub fn duplicate_name_warnings(layout: &Layout, spec: &Spec) -> Vec<String> {
    let others = LocalCluster::all_in(&layout.data).into_iter().filter(|other| other.id != layout.id);
    let warning = |other: LocalCluster| {
        let LocalCluster { id, name, state, .. } = &other;
        let condition = if other.is_running() { "runs already" } else { "exists already, stopped" };
        let state_location = match state {
            Some(state) if *state != spec.state => format!(" and its state in {state}"),
            _ => ", which this state does not record".to_owned(),
        };
        format!(
            "a local cluster named {name} {condition}, with the id {id}{state_location}. This creates a second one; \
             if the first has lost its state, `keelyard delete --id {id}` removes it"
        )
    };
    others.filter(|other| other.name == spec.name).map(warning).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{ID, layout, spec};

    #[test]
    fn a_cluster_is_found_by_its_directory_with_or_without_its_owner() {
        let data = tempfile::tempdir().unwrap();
        let own = layout(data.path());
        for directory in [&format!("demo-{ID}"), "my-old-one-aaaaaaaaaaaa", "lost+found", "demo-123"] {
            files::create_dir(&own.data.clusters().join(directory), files::PUBLIC_DIR).unwrap();
        }
        record_owner(&own, &spec("state: s3://bucket/team")).unwrap();

        let clusters = LocalCluster::all_in(&own.data);
        let names: Vec<_> = clusters.iter().map(|cluster| (cluster.name.as_str(), cluster.id.as_str())).collect();
        assert_eq!(names, [("demo", ID), ("my-old-one", "aaaaaaaaaaaa")]);
        assert_eq!(clusters[0].state.as_ref().unwrap().to_string(), "s3://bucket/team");
        assert_eq!(clusters[1].state, None);

        assert!(duplicate_name_warnings(&own, &spec("")).is_empty());
        let second = Layout::new(own.data.clone(), "demo", "bbbbbbbbbbbb").unwrap();
        let warnings = duplicate_name_warnings(&second, &spec(""));
        assert!(matches!(&warnings[..], [only] if only.contains(ID) && only.contains("s3://bucket/team")));
    }
}
