//! Host settings that every pod network needs: kernel limits, IP forwarding, and rules in the host's firewall.

use std::path::Path;

use anyhow::Result;
use ipnet::Ipv4Net;
use keelyard_engine::Action;
use keelyard_model::node_files::{network_managers, paths, units};
use keelyard_protocol::NodeSetup;
use keelyard_spec::Cni;

use super::run::PhaseRun;
use super::unit;
use crate::machine::files::PUBLIC;
use crate::machine::{inotify, kernel, systemd};

const NETWORK_MANAGER: &str = "NetworkManager.service";

pub fn converge(run: &mut PhaseRun) -> Result<()> {
    if !run.outcome.facts.conditions.in_container {
        raise_inotify_limits(run)?;
    }
    run.put_with_diff(paths::FORWARDING_SYSCTLS, kernel::FORWARDING_SYSCTLS, PUBLIC)?;
    configure_network_managers(run)?;
    run_netfilter_service(run)
}

pub fn raise_inotify_limits(run: &mut PhaseRun) -> Result<()> {
    let too_low = inotify::too_low(&run.disk)?;
    let previous = run.disk.text(paths::INOTIFY_SYSCTLS)?.unwrap_or_default();
    if let Some(text) = inotify::sysctl_file(&too_low, &previous) {
        run.put_with_diff(paths::INOTIFY_SYSCTLS, &text, PUBLIC)?;
    }
    for limit in too_low {
        if let Some(permit) = run.permit() {
            limit.raise(permit, &mut run.disk.journal)?;
        }
        run.record_change(Some(Action::Update), "sysctl", limit.name, Vec::new());
    }
    Ok(())
}

fn configure_network_managers(run: &mut PhaseRun) -> Result<()> {
    let cni = run.setup.node.network.cni;
    // networkd needs no reload, because it reads the file whenever it would otherwise remove routes or rules.
    if let Some(text) = network_managers::networkd(cni) {
        run.put_with_diff(paths::NETWORKD_CONFIG, text, PUBLIC)?;
    }
    if !Path::new("/etc/NetworkManager").is_dir() {
        return Ok(());
    }
    let Some(text) = network_managers::network_manager(cni) else { return Ok(()) };
    run.put_with_diff(paths::NETWORK_MANAGER_CONFIG, &text, PUBLIC)?;
    // On a node that runs pods, the file applies at NetworkManager's next start, so that no device in use is disturbed.
    if let Some(permit) = run.permit()
        && !unit::was_ever_started(run, units::KUBELET)?
        && systemd::is_active(NETWORK_MANAGER)
    {
        systemd::control(permit, "reload", NETWORK_MANAGER)?;
    }
    Ok(())
}

/// The pods' range, if keelyard keeps the host's firewall open for it.
///
/// The user's own network may enforce its policies in iptables' FORWARD chain, where an accept would undo them.
pub fn netfilter_range(setup: &NodeSetup) -> Option<Ipv4Net> {
    let network = &setup.node.network;
    (network.cni != Cni::None).then_some(network.pod_cidr)
}

fn run_netfilter_service(run: &mut PhaseRun) -> Result<()> {
    let Some(pod_cidr) = netfilter_range(run.setup) else { return Ok(()) };
    // The node agent's service does this work too, which saves starting a second one.
    let service = if run.setup.agent.is_some() { units::AGENT } else { units::NETFILTER };
    // The service turns forwarding on without a journal, so the machine's own value is recorded before it first starts.
    if let Some(permit) = run.permit()
        && !unit::was_ever_started(run, service)?
    {
        kernel::allow_forwarding(permit, &mut run.disk.journal)?;
    }
    if service == units::AGENT {
        return unit::remove(run, units::NETFILTER);
    }
    unit::install(run, units::NETFILTER, &units::netfilter(pod_cidr))?;
    unit::keep_running(run, units::NETFILTER, &[paths::NODE_BINARY])
}
