use anyhow::Result;
use keelyard_lifecycle::{Purpose, bundles};
use keelyard_model::Blueprint;

use super::up;
use crate::arguments::{Bundle, Common};
use crate::surroundings::tools;
use crate::target::Target;
use crate::terminal;

pub async fn run(what: Bundle, common: &Common) -> Result<()> {
    let tools = tools(common)?;
    let cache = tools.cache.dir().display();
    match what {
        Bundle::Fetch => {
            let blueprint = blueprint(common).await?;
            bundles::fetch(&tools, &blueprint).await?;
            let kubernetes = &blueprint.spec().kubernetes;
            terminal::print_line(format_args!(
                "Kubernetes {} ({}) is in {cache}.",
                kubernetes.version, kubernetes.source
            ))
        }
        Bundle::Export { archive } => {
            bundles::export(&tools, &blueprint(common).await?, &archive).await?;
            terminal::print_line(archive.display())
        }
        Bundle::Import { archive } => {
            super::nodes::require_file(&archive)?;
            tools.cache.import(&archive, tools.observer.clone()).await?;
            terminal::print_line(format_args!("The content of {} is in {cache}.", archive.display()))
        }
    }
}

/// The named spec's or, with none, the one of `up`.
async fn blueprint(common: &Common) -> Result<Blueprint> {
    let target = match Target::if_any(common)? {
        Some(target) => target,
        None => Target::made_up(up::new_spec(up::DEFAULT_NAME, None).to_string())?,
    };
    Ok(target.load(Purpose::Describe, common).await?.blueprint)
}
