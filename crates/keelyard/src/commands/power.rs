//! `stop` and `start`.

use anyhow::Result;
use keelyard_lifecycle::Cluster;

use super::change::report;
use crate::arguments::CommonOptions;
use crate::environment::tools;
use crate::target::Target;
use crate::terminal;

pub async fn stop(common: &CommonOptions) -> Result<()> {
    let cluster = open_local("stop", common).await?;
    let name = cluster.spec().name.clone();
    let unchanged = if cluster.stop().await? { "" } else { "No changes. " };
    terminal::print_advice(format_args!("{unchanged}{}", stopped_message(&name)))
}

pub async fn start(common: &CommonOptions) -> Result<()> {
    let cluster = open_local("start", common).await?;
    let name = cluster.spec().name.clone();
    report(&name, &cluster.start().await?, common)
}

pub fn stopped_message(name: &str) -> String {
    format!("Cluster {name} is stopped; `keelyard start` brings it back.")
}

async fn open_local(command: &str, common: &CommonOptions) -> Result<Cluster> {
    let identity = Target::resolve(common).await?.identity()?;
    Cluster::open_local(&tools(common)?, &identity.state, &identity.name, command).await
}
