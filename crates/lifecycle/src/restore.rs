//! Brings a cluster back from a backup, onto whatever machines its spec now names.

use std::path::Path;

use anyhow::{Context, Result};
use keelyard_engine::{Action, Change, ClusterState, Plan};
use keelyard_model::node_files::paths;
use keelyard_node::phases::{self as phase, ON_NODES};
use keelyard_node::protocol::{Mode, Request};
use keelyard_node::services::backup::{self, Identity, Opened};
use keelyard_spec::{Role, Version};

use crate::converge::{self, Applied, Draft, Goal, Options, Run};
use crate::keys::{BackupKey, Keys};
use crate::record::{Record, Stage};
use crate::timeline::Timeline;
use crate::{Loaded, Tools, providers, refuse, together};

/// The cluster need not exist. `key_file` holds the backups' key, for when state has been lost.
pub async fn restore(tools: &Tools, loaded: &Loaded, file: &Path, key_file: Option<&Path>) -> Result<Applied> {
    let (state, timeline, spec) = (converge::state_of(tools, loaded)?, Timeline::start(tools), loaded.blueprint.spec());
    let _lock = state.lock("restore").await?;
    let scratch = tempfile::tempdir()?;
    let snapshot = scratch.path().join("snapshot.db");
    let identity = identity(&state, key_file).await?;
    let Opened { metadata, keys } = match backup::open(file, &identity, Some(&snapshot)) {
        Ok(opened) => opened,
        Err(error) => refuse!("{error:#}"),
    };
    let (saved, pod_ranges) = Keys::from_backup(&keys)?;
    require_fitting(metadata.cluster.kubernetes_version.parse()?, spec.kubernetes.version)?;

    // Whatever was under way ended with the data that it was about.
    let mut record = Record { upgrade: None, founded: false, ..converge::record_for(&state, loaded).await? };
    for node in record.nodes.iter_mut().filter(|node| node.is_control_plane()) {
        node.stage = Stage::Joining;
    }
    // If only state was lost, the hosts that the spec names still carry the backup's id. Machines that keelyard makes
    // get a new one: with the old, it would take over a cluster that some other state still manages.
    if record.nodes.is_empty() && !providers::has_infrastructure(spec) && metadata.cluster.name == spec.name {
        record.id.clone_from(&metadata.cluster.id);
    }
    let goal = converge::goal(tools, &state, loaded, &Options::default(), &timeline)?;
    let goal = Goal { passes_over_unreachable: true, ..goal };
    let mut draft = Draft::look(goal.clone(), record).await?;
    let control_plane: Vec<_> = draft
        .survey
        .places
        .iter()
        .map(|place| place.node.clone())
        .filter(|node| node.role == Role::ControlPlane)
        .collect();
    if let Some(node) = control_plane.iter().find(|node| draft.survey.unreachable.contains_key(&node.name)) {
        refuse!("a restore needs every control-plane node; bring {} back, or name another host in the spec", node.name);
    }
    if tools.observer.asks() {
        let replaced = control_plane.iter().map(|node| Change::new(Action::Replace, "etcd-data", &node.name));
        let plan = Plan { changes: draft.survey.changes.iter().cloned().chain(replaced).collect() };
        let (of, from) = (&metadata.cluster.name, metadata.created.strftime("%F %T UTC"));
        tools.observer.confirm(&format!("Put {} back to the backup of {of} from {from}?", spec.name), &plan)?;
    }

    // Nodes and people know the present CAs. The data knows only the keys that sealed its Secrets and signed its tokens.
    draft.adopted_keys = Some(match draft.keys.clone() {
        Some(own) => Keys { service_account: saved.service_account, encryption: saved.encryption, ..own },
        None => saved,
    });
    if state.read::<BackupKey>().await?.is_none() {
        state.write(&BackupKey { identity: identity.expose() }).await?;
    }
    if draft.is_new() {
        draft.record.give_back(&pod_ranges);
    }
    draft.record.restoring = true;
    let mut run = draft.equip().await?;
    put_data_in_place(&mut run, &snapshot).await?;
    let applied = Draft::look(goal, run.record()).await?.equip().await?.finish().await?;
    Ok(Applied { timings: timeline.timings(), ..applied })
}

async fn put_data_in_place(run: &mut Run<'_>, snapshot: &Path) -> Result<()> {
    run.make_machines().await?;
    run.supply().await?;
    let run = &*run;
    run.step("stopping the control plane, and setting its data aside");
    let without_control_plane =
        run.only(ON_NODES).without(&[phase::ETCD, phase::CONTROL_PLANE, phase::BACKUPS, phase::TIDY]);
    let control_plane = run.nodes.iter().filter(|node| node.is_control_plane());
    together(control_plane.map(async |node| {
        run.carry_out(node, without_control_plane.clone(), Mode::Start, None).await?;
        node.remote.call::<()>(&Request::SetDataAside).await
    }))
    .await?;
    // Or the other nodes would go on talking to its API server.
    for node in run.leaving.iter().filter(|node| node.is_control_plane() && node.is_seen()) {
        node.remote.call::<()>(&Request::SetDataAside).await?;
    }

    let founder = run.founder()?;
    run.step(format!("restoring etcd on {}", founder.name()));
    founder.remote.machine.put(snapshot, paths::RESTORE_SNAPSHOT, 0o600).await?;
    founder.remote.call::<()>(&Request::RestoreSnapshot(Box::new(run.settings(founder)))).await?;
    run.note_founded(founder).await?;
    run.note(|record| record.restoring = false).await
}

async fn identity(state: &ClusterState, key_file: Option<&Path>) -> Result<Identity> {
    let Some(path) = key_file else {
        let Some(stored) = state.read::<BackupKey>().await? else {
            refuse!("state has no key for the backups of {}; give the file with their key as `--key`", state.name());
        };
        return stored.identity.parse();
    };
    let read = fs_err::read_to_string(path).map_err(anyhow::Error::from).and_then(|text| {
        let line = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
        line.unwrap_or_default().parse().with_context(|| format!("{} holds no key for backups", path.display()))
    });
    read.or_else(|error| refuse!("{error:#}"))
}

/// An API server reads what its own minor version, or the one before, has stored.
fn require_fitting(backup: Version, spec: Version) -> Result<()> {
    if spec.minor < backup.minor || spec.minor > backup.minor + 1 {
        refuse!(
            "the backup is of Kubernetes {backup}, which {spec} cannot read; restore it into a new cluster of {backup}"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backup_fits_its_own_minor_version_and_the_next() {
        let fits = |minor| require_fitting(Version::new(1, 33, 4), Version::new(1, minor, 0)).is_ok();
        assert_eq!([32, 33, 34, 35].map(fits), [false, true, true, false]);
    }
}
