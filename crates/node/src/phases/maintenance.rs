//! Sets up the service by which a node renews its certificates and defragments etcd.

use std::collections::BTreeMap;

use anyhow::Result;
use keelyard_model::node_files::{self, paths, units};
use keelyard_protocol::{NodeSetup, etcd};
use keelyard_spec::Role;

use super::run::PhaseRun;
use super::unit;
use crate::machine::files::SECRET;
use crate::services::maintenance::{Config, FORMAT_VERSION};

pub fn install(run: &mut PhaseRun) -> Result<()> {
    let config = config(run.setup);
    if config.lifetime.is_none() {
        for path in [paths::RENEWAL_CERT, paths::RENEWAL_KEY] {
            run.remove(path)?;
        }
    }
    if config.lifetime.is_none() && config.etcd_quota.is_none() {
        unit::remove(run, units::MAINTENANCE)?;
        run.disk.remove_unjournaled(paths::MAINTENANCE_STATE)?;
        return run.remove(paths::MAINTENANCE_CONFIG);
    }
    run.put_with_diff(paths::MAINTENANCE_CONFIG, &serde_json::to_string_pretty(&config)?, SECRET)?;
    unit::install(run, units::MAINTENANCE, &units::maintenance())?;
    // The service reads its settings before each check, so a change to them needs no restart.
    unit::keep_running(run, units::MAINTENANCE, &[paths::NODE_BINARY])
}

fn config(setup: &NodeSetup) -> Config {
    let node = &setup.node;
    let is_control_plane = node.role == Role::ControlPlane;
    let mut static_pod_inputs = BTreeMap::new();
    if is_control_plane {
        for pod in [node_files::api_server(node), node_files::controller_manager(node), node_files::scheduler(node)] {
            static_pod_inputs.insert(pod.component, pod.inputs);
        }
    }
    let defragments = is_control_plane && setup.etcd.auto_defragment;
    Config {
        version: FORMAT_VERSION,
        node: node.name.clone(),
        role: node.role,
        lifetime: setup.certificates.auto_renew.then_some(setup.certificates.lifetime),
        etcd_quota: defragments.then(|| etcd::quota(&node.kubernetes.extra_args.etcd)),
        static_pod_inputs,
    }
}
