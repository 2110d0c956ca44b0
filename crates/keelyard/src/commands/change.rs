//! `plan`, `apply`, `delete` and `unlock`.

use std::process::ExitCode;

use anyhow::Result;
use keelyard_lifecycle::{ApplyOptions, ApplyOutcome, Cluster, require_node_binaries};
use keelyard_spec::SpecIdentity;

use crate::arguments::{ApplyScope, ClusterPart, CommonOptions, OutputOptions};
use crate::end_of_life;
use crate::environment::{confirming_tools, tools};
use crate::exit::HAS_CHANGES;
use crate::target::Target;
use crate::terminal::{self, shell_quote};

fn options(scope: ApplyScope) -> ApplyOptions {
    ApplyOptions {
        skip_phases: scope.skip_phases,
        only_infrastructure: scope.only == Some(ClusterPart::Infrastructure),
        delete_volumes: scope.volumes.delete_volumes,
        update_images: scope.update_image,
    }
}

pub async fn plan(
    scope: ApplyScope,
    output: OutputOptions,
    exit_code: bool,
    common: &CommonOptions,
) -> Result<ExitCode> {
    let options = options(scope);
    let loaded = Target::resolve(common).await?.load(options.purpose(), common).await?;
    end_of_life::warn(loaded.blueprint.spec());
    let tools = tools(common)?;
    if let Err(missing) = require_node_binaries(&tools, &loaded, &options) {
        tools.observer.warn(&missing.to_string());
    }
    let plan = keelyard_lifecycle::plan(&tools, &loaded, &options).await?;
    if output.is_json() {
        terminal::print_json(&plan)?;
    } else {
        terminal::print_line(terminal::plan::describe(&plan))?;
    }
    Ok(if exit_code && !plan.is_empty() { HAS_CHANGES.into() } else { ExitCode::SUCCESS })
}

pub async fn apply(scope: ApplyScope, common: &CommonOptions) -> Result<()> {
    let options = options(scope);
    let loaded = Target::resolve(common).await?.load(options.purpose(), common).await?;
    end_of_life::warn_before_apply(&loaded);
    let tools = confirming_tools(common, "apply")?;
    require_node_binaries(&tools, &loaded, &options)?;
    let applied = keelyard_lifecycle::apply(&tools, &loaded, &options).await?;
    report(&loaded.blueprint.spec().name, &applied, common)?;
    match &applied.user_files {
        Some(files) if applied.changed_anything => terminal::print_line(format_args!(
            "To use it: export KUBECONFIG={}",
            shell_quote(&files.kubeconfig.to_string_lossy())
        )),
        _ => Ok(()),
    }
}

/// Prints the result of a command that converges the cluster.
pub fn report(name: &str, applied: &ApplyOutcome, common: &CommonOptions) -> Result<()> {
    if common.timings {
        terminal::eprint_line(terminal::timings::describe(&applied.timings));
    }
    let unchanged = if applied.changed_anything { "" } else { "No changes. " };
    match &applied.not_ready_reason {
        Some(why) => terminal::print_advice(format_args!("{unchanged}{why}")),
        None => terminal::print_line(format_args!("{unchanged}Cluster {name} is Ready.")),
    }
}

pub async fn delete(common: &CommonOptions) -> Result<()> {
    let SpecIdentity { name, state } = Target::resolve(common).await?.identity()?;
    let tools = confirming_tools(common, "delete")?;
    super::listing::warn_of_orphans_named(&name, &state).await?;
    // A missing cluster is no error, since an earlier `delete` may have been killed just before it exited.
    if !Cluster::exists(&state, &name).await? {
        return terminal::print_line(format_args!("There is no cluster {name} in {state}, so nothing was deleted."));
    }
    Cluster::open(&tools, &state, &name).await?.delete().await?;
    terminal::print_line(format_args!("Cluster {name} is deleted."))
}

pub async fn unlock(common: &CommonOptions) -> Result<()> {
    let SpecIdentity { name, state } = Target::resolve(common).await?.identity()?;
    match keelyard_lifecycle::unlock(&state, &name).await? {
        Some(holder) => terminal::print_line(format_args!("Broke the lock of {holder}.")),
        None => terminal::print_line(format_args!("Cluster {name} is not locked.")),
    }
}
