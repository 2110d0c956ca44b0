//! Runs the node agent as a service, in a cluster that has no DaemonSet for it.

use anyhow::Result;
use keelyard_model::node_files::{paths, units};

use super::run::PhaseRun;
use super::{host_settings, unit};

pub fn converge(run: &mut PhaseRun) -> Result<()> {
    let Some(service) = &run.setup.agent else { return unit::remove(run, units::AGENT) };
    for directory in &service.directories {
        run.disk.create_directory(directory)?;
    }
    let netfilter_for = host_settings::netfilter_range(run.setup);
    unit::install(run, units::AGENT, &units::agent(service, netfilter_for))?;
    unit::keep_running(run, units::AGENT, &[paths::NODE_BINARY])
}
