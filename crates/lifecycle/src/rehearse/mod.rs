//! Runs a small local twin of a spec, and finds out whether it does what the model says.

mod addons;
mod probes;

use anyhow::{Context, Result};
use keelyard_model::{Blueprint, Flow, Options, twin};
use keelyard_node::phases::{self, Selection};
use keelyard_spec::{Location, Spans};
use serde::Serialize;

use crate::converge::{Draft, Goal};
use crate::record::Record;
use crate::timeline::Timeline;
use crate::{Cluster, Loaded, Tools, load, refuse};

#[derive(Clone, Debug, Serialize)]
pub struct Rehearsal {
    /// The twin's name, under which it can be used and deleted if it was kept.
    pub twin: String,
    /// Whether no check failed. One that was not run neither passed nor failed.
    pub passed: bool,
    /// How the twin differs from the cluster.
    pub notes: Vec<String>,
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: String,
    pub verdict: Verdict,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Passed,
    Failed,
    NotRun,
}

impl Check {
    fn new(name: impl Into<String>, verdict: Verdict, detail: impl Into<String>) -> Self {
        Self { name: name.into(), verdict, detail: detail.into() }
    }

    fn of(name: impl Into<String>, result: Result<String>) -> Self {
        match result {
            Ok(detail) => Self::new(name, Verdict::Passed, detail),
            Err(error) => Self::new(name, Verdict::Failed, format!("{error:#}")),
        }
    }
}

/// The twin's state lies beside the cluster's or, if that is in a bucket, in `local_state`.
pub async fn rehearse(tools: &Tools, loaded: &Loaded, local_state: &Location, keep: bool) -> Result<Rehearsal> {
    rehearse_without(tools, loaded, local_state, keep, |_| false).await
}

/// Like [`rehearse`], but the twin's firewall lacks some flows. It shows what their loss would break.
pub async fn rehearse_without(
    tools: &Tools,
    loaded: &Loaded,
    local_state: &Location,
    keep: bool,
    is_lost: impl FnMut(&Flow) -> bool,
) -> Result<Rehearsal> {
    let (mut twin, mut user_objects) = (twin(loaded.blueprint.spec()), loaded.user_objects.clone());
    twin.fit(&mut user_objects);
    if !matches!(twin.spec.state, Location::Folder(_)) {
        twin.spec.state = local_state.clone();
    }
    if !matches!(twin.spec.backups.to, Location::Folder(_)) {
        twin.spec.backups.to = Location::Folder("/var/backups/keelyard".into());
    }
    let (name, location) = (twin.spec.name.clone(), twin.spec.state.clone());
    let expected = Blueprint::with_options(&twin.spec, &Spans::none(), user_objects, Options::REHEARSAL)?;
    let mut enforced = expected.clone();
    enforced.remove_flows(is_lost);

    let state = load::state(&location, &name, tools.passphrase.clone())?;
    let _lock = state.lock("rehearse").await?;
    let remove_twin = async || match state.read::<Record>().await? {
        Some(record) if !record.rehearsal => refuse!("the twin would be named {name}, which is a cluster of yours"),
        Some(_) => Cluster::open(tools, &location, &name).await?.destroy().await,
        None => Ok(()),
    };
    remove_twin().await?;
    let (timeline, files) = (Timeline::start(tools), &loaded.files);
    let phases = Selection::all().without(&[phases::LISTED_ADDONS]);
    let goal = Goal {
        tools,
        state: &state,
        blueprint: &enforced,
        files,
        phases,
        timeline: &timeline,
        passes_over_unreachable: false,
        only_infrastructure: false,
        replacing: None,
    };
    let checks = perform(goal, &expected, &loaded.blueprint).await;
    if !keep {
        remove_twin().await?;
        state.remove::<crate::keys::BackupKey>().await?;
    }
    let checks = checks?;
    let passed = checks.iter().all(|check| check.verdict != Verdict::Failed);
    Ok(Rehearsal { twin: name.clone(), passed, notes: twin.notes, checks })
}

async fn perform(goal: Goal<'_>, expected: &Blueprint, original: &Blueprint) -> Result<Vec<Check>> {
    // DNS comes later, since over a broken pod network it would only time out, and name no flow.
    let without_dns = Goal { phases: goal.phases.without(&[phases::COREDNS]), ..goal.clone() };
    let first = Draft::look(without_dns, Record { rehearsal: true, ..Record::new(expected.spec())? }).await?;
    let mut first = first.equip().await?;
    first.make_machines().await?;
    let count = first.nodes.len();
    let mut checks = vec![Check::of("cluster", first.set_up().await.map(|_| format!("{count} nodes are up")))];
    if checks[0].verdict == Verdict::Failed {
        return Ok(checks);
    }

    let run =
        Draft::look(goal.clone(), goal.state.read().await?.context("the twin has no record")?).await?.equip().await?;
    let api = run.connect().await?;
    run.step("probing ports and pods");
    checks.extend(probes::probe(&run, &api, expected).await?);
    let site = run.site();
    let pods_work = checks.iter().any(|check| check.name == probes::POD_TRAFFIC && check.verdict == Verdict::Passed);
    checks.push(match pods_work {
        true => Check::of("DNS", run.finish().await.map(|_| "answers on every node".to_owned())),
        false => Check::new("DNS", Verdict::NotRun, "it needs pod traffic"),
    });
    checks.extend(addons::try_all(&goal, original, &api, &site, pods_work).await);
    Ok(checks)
}
