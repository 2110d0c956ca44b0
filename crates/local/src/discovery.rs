//! Finds the clusters in the data folder, without their state.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use keelyard_spec::{Location, Spec};
use serde::{Deserialize, Serialize};

use crate::host::{blocking, files};
use crate::layout::{Data, Layout};
use crate::node::container;
use crate::{preflight, sweep};

/// Tells a cluster that has lost its state from one whose state is elsewhere.
#[derive(PartialEq, Serialize, Deserialize)]
struct Owner {
    /// The folder's name may have only the start of it.
    name: String,
    state: Location,
}

fn owner_file(layout: &Layout) -> PathBuf {
    layout.folder.join("owner.json")
}

/// The cluster's folder must exist. The file is only a hint, so the start of a cluster does not wait for the disk.
pub fn record_owner(layout: &Layout, spec: &Spec) -> Result<()> {
    let file = owner_file(layout);
    let owner = Owner { name: spec.name.clone(), state: spec.state.clone() };
    if files::recall::<Owner>(&file).as_ref() == Some(&owner) {
        return Ok(());
    }
    files::note(&file, &owner)?;
    files::set_mode(&file, 0o644)
}

/// A cluster that has a folder on this machine.
#[derive(Clone, Debug)]
pub struct LocalCluster {
    pub id: String,
    pub name: String,
    /// Where its state was when it was last applied. `None` if that was by a release that did not record it.
    pub state: Option<Location>,
    layout: Layout,
}

impl LocalCluster {
    /// Those in `$KEELYARD_DATA`, else /var/lib/keelyard, by name.
    pub fn all() -> Result<Vec<Self>> {
        Ok(Self::all_in(&Data::from_env()?))
    }

    /// Also finds one that runs from another data folder. The error says that this is no id.
    pub fn with_id(id: &str) -> Result<Option<Self>> {
        let data = Layout::new(Data::from_env()?, "any", id)?.data;
        Ok(Self::all_in(&data).into_iter().find(|cluster| cluster.id == id))
    }

    pub(crate) fn all_in(data: &Data) -> Vec<Self> {
        let read = |folder: &String| {
            let (name, id) = folder.rsplit_once('-')?;
            let layout = Layout::new(data.clone(), name, id).ok()?;
            let owner = files::recall::<Owner>(&owner_file(&layout));
            let (full_name, state) = owner.map(|owner| (owner.name, owner.state)).unzip();
            Some(Self { id: id.to_owned(), name: full_name.unwrap_or_else(|| name.to_owned()), state, layout })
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
    pub fn require_rights(&self) -> Result<()> {
        ensure!(preflight::is_root(), preflight::NOT_ROOT);
        Ok(())
    }

    /// Removes all that carries its id. Its backups stay.
    pub async fn destroy(self) -> Result<()> {
        blocking(move || sweep::cluster(&self.layout)).await
    }
}

/// Warnings for a cluster that is about to be made, about each other one of its name.
pub fn namesake_warnings(layout: &Layout, spec: &Spec) -> Vec<String> {
    let others = LocalCluster::all_in(&layout.data).into_iter().filter(|other| other.id != layout.id);
    let warning = |other: LocalCluster| {
        let LocalCluster { id, name, state, .. } = &other;
        let condition = if other.is_running() { "runs already" } else { "exists already, stopped" };
        let whereabouts = match state {
            Some(state) if *state != spec.state => format!(" and its state in {state}"),
            _ => ", which this state does not record".to_owned(),
        };
        format!(
            "a local cluster named {name} {condition}, with the id {id}{whereabouts}. This makes a second one; \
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
    fn a_cluster_is_found_by_its_folder_with_or_without_its_owner() {
        let data = tempfile::tempdir().unwrap();
        let own = layout(data.path());
        for folder in [&format!("demo-{ID}"), "my-old-one-aaaaaaaaaaaa", "lost+found", "demo-123"] {
            files::folder(&own.data.clusters().join(folder), files::OPEN).unwrap();
        }
        record_owner(&own, &spec("state: s3://bucket/team")).unwrap();

        let found = LocalCluster::all_in(&own.data);
        let names: Vec<_> = found.iter().map(|cluster| (cluster.name.as_str(), cluster.id.as_str())).collect();
        assert_eq!(names, [("demo", ID), ("my-old-one", "aaaaaaaaaaaa")]);
        assert_eq!(found[0].state.as_ref().unwrap().to_string(), "s3://bucket/team");
        assert_eq!(found[1].state, None);

        assert!(namesake_warnings(&own, &spec("")).is_empty());
        let second = Layout::new(own.data.clone(), "demo", "bbbbbbbbbbbb").unwrap();
        let warnings = namesake_warnings(&second, &spec(""));
        assert!(matches!(&warnings[..], [only] if only.contains(ID) && only.contains("s3://bucket/team")));
    }
}
