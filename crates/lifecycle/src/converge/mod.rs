//! Brings a cluster from whatever state it is in to what its blueprint says.
//!
//! A [`Draft`] is the record and the provider's survey. With its bundle and keys it becomes a [`Run`], which can say
//! what it would change, and change it.

mod addons;
mod control_plane;
mod draft;
mod groups;
mod join;
mod kubelets;
mod node_objects;
mod order;
mod plan;
mod probes;
mod ready;
mod removal;
mod roster;
mod run;
mod setup;
mod single_phase;
mod system_objects;
mod trial;
mod user_files;

use anyhow::Result;
use keelyard_engine::{ClusterState, Plan};
use keelyard_node::phases::Selection;

pub use self::draft::{Draft, Goal};
pub use self::node_objects::is_ours;
pub use self::run::{Node, Run};
pub use self::user_files::UserFiles;
use crate::record::Record;
use crate::timeline::{Timeline, Timing};
use crate::{Loaded, Tools, load, refuse};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Phases to leave out, with their sub-phases.
    pub skip_phases: Vec<String>,
    /// Stops before any machine is touched.
    pub only_infrastructure: bool,
}

/// How an `apply` ended.
#[derive(Clone, Debug, Default)]
pub struct Applied {
    /// Why it did not wait until the cluster was Ready, as a sentence. `None` if the cluster is.
    pub short_of_ready: Option<String>,
    pub changed_anything: bool,
    /// Where the provider has a place for them.
    pub user_files: Option<UserFiles>,
    pub timings: Vec<Timing>,
}

/// What [`apply`] would do. It takes no lock, and changes nothing but the cache and the nodes' copy of keelyard-node.
pub async fn plan(tools: &Tools, loaded: &Loaded, options: &Options) -> Result<Plan> {
    let (state, timeline) = (state_of(tools, loaded)?, Timeline::start(tools));
    let draft =
        Draft::look(goal(tools, &state, loaded, options, &timeline)?, record_for(&state, loaded).await?).await?;
    if options.only_infrastructure {
        return Ok(draft.infrastructure_plan());
    }
    if draft.is_new() { draft.first_plan().await } else { draft.equip().await?.plan().await }
}

/// Makes the cluster what its spec says, and returns when it is Ready.
pub async fn apply(tools: &Tools, loaded: &Loaded, options: &Options) -> Result<Applied> {
    let (state, timeline) = (state_of(tools, loaded)?, Timeline::start(tools));
    let goal = goal(tools, &state, loaded, options, &timeline)?;
    let _lock = state.lock("apply").await?;
    let record = record_for(&state, loaded).await?;
    if record.restoring {
        refuse!("a restore of {} was cut off; run `keelyard restore` again", record.spec.name);
    }
    let draft = Draft::look(goal, record).await?;
    let ask = |plan: Plan| match plan.is_empty() {
        true => Ok(()),
        false => tools.observer.confirm(&format!("Apply this to {}?", loaded.blueprint.spec().name), &plan),
    };
    let asks = tools.observer.asks();
    let mut applied = if options.only_infrastructure {
        let plan = draft.infrastructure_plan();
        let changed_anything = !plan.is_empty();
        if asks {
            ask(plan)?;
        }
        draft.make_infrastructure().await?;
        Applied {
            short_of_ready: Some("Only infrastructure was asked for.".into()),
            changed_anything,
            ..Applied::default()
        }
    } else {
        let is_new = draft.is_new();
        if asks && is_new {
            ask(draft.first_plan().await?)?;
        }
        let run = draft.equip().await?;
        if asks && !is_new {
            ask(run.plan().await?)?;
        }
        run.finish().await?
    };
    applied.timings = timeline.timings();
    Ok(applied)
}

pub(crate) fn state_of(tools: &Tools, loaded: &Loaded) -> Result<ClusterState> {
    let spec = loaded.blueprint.spec();
    load::state(&spec.state, &spec.name, tools.passphrase.clone())
}

pub(crate) fn goal<'a>(
    tools: &'a Tools,
    state: &'a ClusterState,
    loaded: &'a Loaded,
    options: &Options,
    timeline: &'a Timeline,
) -> Result<Goal<'a>> {
    let phases = match Selection::skipping(&options.skip_phases) {
        Ok(phases) => phases,
        Err(unknown) => refuse!("{unknown}"),
    };
    let (blueprint, files) = (&loaded.blueprint, &loaded.files);
    let (passes_over_unreachable, only_infrastructure) = (false, options.only_infrastructure);
    Ok(Goal {
        tools,
        state,
        blueprint,
        files,
        phases,
        timeline,
        passes_over_unreachable,
        only_infrastructure,
        replacing: None,
    })
}

/// The record in state, or a fresh one.
pub(crate) async fn record_for(state: &ClusterState, loaded: &Loaded) -> Result<Record> {
    let record = state.read::<Record>().await?;
    let without_place = |spec: &keelyard_spec::Spec| keelyard_spec::Spec {
        state: loaded.blueprint.spec().state.clone(),
        ..spec.clone()
    };
    if record.as_ref().map(|record| without_place(&record.spec)) != loaded.previous.as_ref().map(without_place) {
        refuse!("another command changed {} while this one read the spec; run it again", state.name());
    }
    record.map_or_else(|| Record::new(loaded.blueprint.spec()), Ok)
}
