//! The phases that change a node. Each observes what is there, and changes only the difference.

mod agent;
mod backups;
mod containerd;
mod containerd_config;
mod containerd_unit;
mod credentials;
mod defragment;
mod facts;
mod host_settings;
mod image_archives;
mod install;
mod join_service;
mod kubelet;
mod maintenance;
mod network;
mod pool_files;
mod pool_kernel;
mod pool_packages;
mod preflight;
mod proxy;
mod registry_diff;
mod run;
mod service_roll;
mod static_pods;
mod takeover;
mod tidy;
mod unit;
mod unit_diff;

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{Context, Result};
use keelyard_protocol::{Converge, ConvergeMode, ConvergeReply, Phase, PhaseLayer, PhaseSelection, PhaseTrait};
use keelyard_spec::Role;

use self::run::PhaseRun;
use crate::machine::disk::Disk;
use crate::machine::gate::Gate;
use crate::machine::runtime;
use crate::services::certificate_expiry;

pub async fn converge(request: Converge) -> Result<ConvergeReply> {
    let Converge { setup, phases, mode, etcd, redetect_cri_socket } = request;
    let facts = facts::gather(&setup, mode).await?;
    let mut run = PhaseRun {
        disk: Disk::open(Gate::of(mode))?,
        outcome: ConvergeReply { facts, ..ConvergeReply::default() },
        setup: &setup,
        phases,
        phase: Phase::Preflight,
        mode,
        etcd,
        redetect_cri_socket,
    };
    let mut steps = steps(phases, setup.node.role);
    let rolls_both =
        matches!(mode, ConvergeMode::Roll { .. }) && phases.has(Phase::KubeletStart) && steps.iter().any(is_static_pod);
    if rolls_both && !facts::is_kubelet_healthy().await {
        move_kubelet_before_static_pods(&mut steps);
    }
    for step in steps {
        let changes_before = run.outcome.changes.len();
        run_step(&mut run, step).await?;
        if run.outcome.rolled_back.is_some() {
            run.outcome.changes.truncate(changes_before);
            break;
        }
    }
    run.outcome.facts.cri_socket = runtime::recorded_cri_socket(&run.disk)?;
    let has_new_certificates = run.outcome.changes.iter().any(|(phase, _)| phase.layer() == PhaseLayer::Credentials);
    if has_new_certificates && let Some(permit) = run.permit() {
        certificate_expiry::publish(permit);
    }
    Ok(run.outcome)
}

async fn run_step(run: &mut PhaseRun<'_>, step: Phase) -> Result<()> {
    let started = Instant::now();
    run.phase = step;
    let result = match step {
        Phase::Preflight => preflight::check(run).await,
        Phase::Install => install::binaries(run),
        Phase::Files => pool_files::converge(run),
        Phase::Packages => pool_packages::converge(run),
        Phase::KernelModules => pool_kernel::load_modules(run),
        Phase::Sysctls => pool_kernel::set_sysctls(run),
        Phase::Firewall => network::firewall(run),
        Phase::Metadata => network::metadata_redirect(run),
        Phase::ApiProxy => network::api_proxy(run),
        Phase::Runtime => containerd::runtime(run).await,
        Phase::Images => containerd::images(run),
        Phase::PodNetwork => network::pod_network(run).await,
        Phase::Certs | Phase::Kubeconfig => credentials::write(run, step),
        Phase::EtcdLocal | Phase::ControlPlane => static_pods::write(run).await,
        Phase::Defragment => defragment::own_member(run).await,
        Phase::KubeletStart => kubelet::start(run).await,
        Phase::AnnotateCriSocket => kubelet::record_cri_socket(run),
        Phase::Maintenance => maintenance::install(run),
        Phase::Backups => backups::schedule(run),
        Phase::JoinService => join_service::serve(run),
        Phase::Tidy => tidy::remove_unused(run),
        _ => Err(anyhow::anyhow!("it does not run on a node")),
    };
    result.with_context(|| format!("phase {}", run.phase))?;
    run.outcome.timings.push((step.to_string(), started.elapsed()));
    Ok(())
}

/// Returns the selected phases that a node of this role runs, in order. Phases that run together appear as their group.
fn steps(phases: PhaseSelection, role: Role) -> Vec<Phase> {
    let mut phases = phases.with_trait(PhaseTrait::RunsOnNode);
    if role != Role::ControlPlane {
        phases = phases.minus(phases.in_layers(&[PhaseLayer::StaticPods]));
    }
    if phases.has(Phase::ControlPlane) {
        // One roll covers etcd and the control plane, since the API server stops while its etcd restarts.
        phases = phases.without(&[Phase::EtcdLocal]);
    }
    let groups = [Phase::Certs, Phase::Kubeconfig, Phase::ControlPlane];
    let step_of = |leaf: Phase| groups.into_iter().find(|group| leaf.is_within(*group)).unwrap_or(leaf);
    let steps: BTreeSet<_> = phases.iter().map(step_of).collect();
    steps.into_iter().collect()
}

fn is_static_pod(step: &Phase) -> bool {
    step.layer() == PhaseLayer::StaticPods
}

/// Static pods cannot roll without a kubelet, so a broken one is repaired first.
///
/// A healthy kubelet is rolled after them, because it must never be newer than the API server.
fn move_kubelet_before_static_pods(steps: &mut [Phase]) {
    let first_pod = steps.iter().position(is_static_pod);
    let kubelet = steps.iter().position(|step| *step == Phase::KubeletStart);
    if let Some((first_pod, kubelet)) = first_pod.zip(kubelet) {
        steps[first_pod..=kubelet].rotate_right(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_repaired_from_the_bottom_up() {
        let layers = [
            PhaseLayer::Runtime,
            PhaseLayer::Credentials,
            PhaseLayer::StaticPods,
            PhaseLayer::Kubelet,
            PhaseLayer::Tidy,
        ];
        let mut steps = steps(PhaseSelection::all().in_layers(&layers), Role::ControlPlane);
        move_kubelet_before_static_pods(&mut steps);
        let expected =
            [Phase::Runtime, Phase::Certs, Phase::Kubeconfig, Phase::KubeletStart, Phase::ControlPlane, Phase::Tidy];
        assert_eq!(steps, expected);
    }
}
