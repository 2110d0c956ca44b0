//! `bundle fetch`, `bundle export` and `bundle import`.

use anyhow::Result;
use keelyard_lifecycle::{LoadPurpose, bundles};
use keelyard_model::Blueprint;

use super::up;
use crate::arguments::{BundleCommand, CommonOptions};
use crate::environment::tools;
use crate::target::Target;
use crate::terminal;

pub async fn run(what: BundleCommand, common: &CommonOptions) -> Result<()> {
    let tools = tools(common)?;
    let cache = tools.cache.dir().display();
    match what {
        BundleCommand::Fetch => {
            let blueprint = blueprint(common).await?;
            bundles::fetch(&tools, &blueprint).await?;
            let kubernetes = &blueprint.spec().kubernetes;
            terminal::print_line(format_args!(
                "Kubernetes {} ({}) is in {cache}.",
                kubernetes.version, kubernetes.source
            ))
        }
        BundleCommand::Export { archive } => {
            bundles::export(&tools, &blueprint(common).await?, &archive).await?;
            terminal::print_line(archive.display())
        }
        BundleCommand::Import { archive } => {
            super::nodes::require_file(&archive)?;
            tools.cache.import(&archive, tools.observer.clone()).await?;
            terminal::print_line(format_args!("The content of {} is in {cache}.", archive.display()))
        }
    }
}

/// The Blueprint of the spec that the command line names or, if there is none, of the default spec of `up`.
async fn blueprint(common: &CommonOptions) -> Result<Blueprint> {
    let target = match Target::find(common)? {
        Some(target) => target,
        None => Target::generated(up::new_spec(up::DEFAULT_NAME, None).to_string())?,
    };
    Ok(target.load(LoadPurpose::Describe, common).await?.blueprint)
}
