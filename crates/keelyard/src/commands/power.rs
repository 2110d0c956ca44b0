//! `stop` and `start`.

use anyhow::Result;
use keelyard_lifecycle::Cluster;

use super::change::report;
use crate::arguments::Common;
use crate::surroundings::tools;
use crate::target::Target;
use crate::terminal;

pub async fn stop(common: &Common) -> Result<()> {
    let cluster = open_local("stop", common).await?;
    let name = cluster.spec().name.clone();
    let unchanged = if cluster.stop().await? { "" } else { "No changes. " };
    terminal::print_advice(format_args!("{unchanged}{}", is_stopped(&name)))
}

pub async fn start(common: &Common) -> Result<()> {
    let cluster = open_local("start", common).await?;
    let name = cluster.spec().name.clone();
    report(&name, &cluster.start().await?, common)
}

pub fn is_stopped(name: &str) -> String {
    format!("Cluster {name} is stopped; `keelyard start` brings it back.")
}

async fn open_local(command: &str, common: &Common) -> Result<Cluster> {
    let identity = Target::of(common).await?.identity()?;
    Cluster::open_local(&tools(common)?, &identity.state, &identity.name, command).await
}
