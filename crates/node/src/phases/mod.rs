//! The phases that change a node. Each observes what is there, and changes only the difference.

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
mod service_roll;
mod static_pods;
mod takeover;
mod unit;
mod unit_diff;

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use keelyard_engine::{Action, Change, FieldChange};
use keelyard_model::node_files::{EtcdStart, paths};
use keelyard_protocol::{Converge, Layer, Mode, Outcome, Phase, Selection, Setup, Trait};
use keelyard_spec::Role;

use crate::machine::disk::{Disk, entries};
use crate::machine::gate::{Gate, Permit};
use crate::tasks::report;

pub async fn converge(request: Converge) -> Result<Outcome> {
    let Converge { setup, phases, mode, etcd, detect_afresh } = request;
    let facts = facts::gather(&setup, mode).await?;
    let mut run = Run {
        disk: Disk::open(Gate::of(mode))?,
        outcome: Outcome { facts, ..Outcome::default() },
        setup: &setup,
        phases,
        phase: Phase::Preflight,
        mode,
        etcd,
        detect_afresh,
    };
    let mut steps = steps(phases, setup.node.role);
    let rolls_both =
        matches!(mode, Mode::Roll { .. }) && phases.has(Phase::KubeletStart) && steps.iter().any(is_static_pod);
    if rolls_both && !facts::is_kubelet_healthy().await {
        move_kubelet_before_static_pods(&mut steps);
    }
    for step in steps {
        let changes_before = run.outcome.changes.len();
        run.step(step).await?;
        if run.outcome.rolled_back.is_some() {
            run.outcome.changes.truncate(changes_before);
            break;
        }
    }
    run.outcome.facts.cri_socket = kubelet::recorded_cri_socket(&run.disk)?;
    let has_new_certificates = run.outcome.changes.iter().any(|(phase, _)| phase.layer() == Layer::Credentials);
    if has_new_certificates && let Some(permit) = run.permit() {
        report::publish_certificates(permit);
    }
    Ok(run.outcome)
}

/// Returns the selected phases that a node of this role runs, in order. Phases that run together appear as their group.
fn steps(phases: Selection, role: Role) -> Vec<Phase> {
    let mut phases = phases.with_trait(Trait::RunsOnNode);
    if role != Role::ControlPlane {
        phases = phases.minus(phases.in_layers(&[Layer::StaticPods]));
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
    step.layer() == Layer::StaticPods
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

pub(crate) use kubelet::recorded_cri_socket;

pub(crate) fn has_etcd_data() -> bool {
    !entries(format!("{}/member/wal", paths::ETCD_DATA)).is_empty()
}

/// Describes a change by the lines that are removed and those that are added.
fn changed_lines(old: &str, new: &str) -> FieldChange {
    let only_in = |one: &str, other: &str| -> Vec<String> {
        let known: HashSet<_> = other.lines().collect();
        one.lines().filter(|line| !known.contains(line)).map(|line| line.trim().to_owned()).collect()
    };
    FieldChange::new("lines", only_in(old, new), only_in(new, old))
}

/// Hides the values of flags whose names suggest a secret.
fn redact_secrets(fields: &mut [FieldChange]) {
    for field in fields {
        if ["secret", "password"].iter().any(|word| field.path.contains(word)) {
            field.redact();
        }
    }
}

struct Run<'a> {
    setup: &'a Setup,
    phases: Selection,
    mode: Mode,
    etcd: Option<EtcdStart>,
    detect_afresh: bool,
    disk: Disk,
    outcome: Outcome,
    /// The phase that is running.
    phase: Phase,
}

impl Run<'_> {
    async fn step(&mut self, step: Phase) -> Result<()> {
        let started = Instant::now();
        self.phase = step;
        let result = match step {
            Phase::Preflight => preflight::check(self).await,
            Phase::Install => install::programs(self),
            Phase::Files => pool_files::converge(self),
            Phase::Packages => pool_packages::converge(self),
            Phase::KernelModules => pool_kernel::load_modules(self),
            Phase::Sysctls => pool_kernel::set_sysctls(self),
            Phase::Firewall => network::firewall(self),
            Phase::Metadata => network::metadata_redirect(self),
            Phase::ApiProxy => network::api_proxy(self),
            Phase::Runtime => containerd::runtime(self).await,
            Phase::Images => containerd::images(self),
            Phase::PodNetwork => network::pod_network(self).await,
            Phase::Certs | Phase::Kubeconfig => credentials::write(self, step),
            Phase::EtcdLocal | Phase::ControlPlane => static_pods::write(self).await,
            Phase::Defragment => defragment::own_member(self).await,
            Phase::KubeletStart => kubelet::start(self).await,
            Phase::AnnotateCriSocket => kubelet::record_cri_socket(self),
            Phase::Maintenance => maintenance::install(self),
            Phase::Backups => backups::schedule(self),
            Phase::JoinService => join_service::serve(self),
            Phase::Tidy => install::tidy(self),
            _ => Err(anyhow::anyhow!("it does not run on a node")),
        };
        result.with_context(|| format!("phase {}", self.phase))?;
        self.outcome.timings.push((step.to_string(), started.elapsed()));
        Ok(())
    }

    /// Returns the permit that every change outside [`Self::disk`] needs. A dry run gets none.
    fn permit(&self) -> Option<Permit> {
        Gate::of(self.mode).permit()
    }

    /// Tells a phase to assume the effects of earlier phases, which a dry run has not applied. Use [`Self::permit`] to
    /// guard a change.
    fn is_dry_run(&self) -> bool {
        self.permit().is_none()
    }

    /// Reports a change, if there was one.
    fn note(
        &mut self,
        action: Option<Action>,
        kind: &str,
        name: &str,
        fields: Vec<FieldChange>,
    ) -> Option<&mut Change> {
        let change = Change { fields, ..Change::new(action?, kind, format!("{}:{name}", self.setup.node.name)) };
        self.outcome.changes.push((self.phase, change));
        self.outcome.changes.last_mut().map(|(_, change)| change)
    }

    /// Reports that a service or pod starts or restarts. A restart is disruptive for the node.
    fn note_start(&mut self, action: Action, kind: &str, name: &str, fields: Vec<FieldChange>) {
        let node = self.setup.node.name.clone();
        if let Some(change) = self.note(Some(action), kind, name, fields)
            && action == Action::Update
        {
            change.disturbs.push(node);
        }
    }

    /// Writes a file whose content no plan may show.
    fn put(&mut self, path: &str, content: impl AsRef<[u8]>, mode: u32) -> Result<()> {
        let action = self.disk.put(path, content, mode)?;
        self.note(action, "file", path, Vec::new());
        Ok(())
    }

    /// Writes a file, and reports the removed and added lines.
    fn put_showing(&mut self, path: &str, text: &str, mode: u32) -> Result<()> {
        self.put_describing(path, text, mode, |old| old.map(|old| changed_lines(old, text)).into_iter().collect())
    }

    /// Writes a file. If that is a change, `describe` builds its fields from the previous text.
    fn put_describing(
        &mut self,
        path: &str,
        text: &str,
        mode: u32,
        describe: impl FnOnce(Option<&str>) -> Vec<FieldChange>,
    ) -> Result<()> {
        let old = self.disk.text(path)?;
        if let Some(action) = self.disk.put(path, text, mode)? {
            self.note(Some(action), "file", path, describe(old.as_deref()));
        }
        Ok(())
    }

    fn remove(&mut self, path: &str) -> Result<()> {
        let action = self.disk.remove(path)?;
        self.note(action, "file", path, Vec::new());
        Ok(())
    }

    /// Returns the path of a blob in the store. A dry run reports a missing blob, so that keelyard uploads it.
    fn blob(&mut self, sha256: &str) -> Result<String> {
        let path = paths::stored(sha256);
        if !Path::new(&path).exists() {
            anyhow::ensure!(self.is_dry_run(), "{path} has not been uploaded");
            self.outcome.missing_blobs.push(sha256.to_owned());
        }
        Ok(path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_repaired_from_the_bottom_up() {
        let layers = [Layer::Runtime, Layer::Credentials, Layer::StaticPods, Layer::Kubelet, Layer::Tidy];
        let mut steps = steps(Selection::all().in_layers(&layers), Role::ControlPlane);
        move_kubelet_before_static_pods(&mut steps);
        let expected =
            [Phase::Runtime, Phase::Certs, Phase::Kubeconfig, Phase::KubeletStart, Phase::ControlPlane, Phase::Tidy];
        assert_eq!(steps, expected);
    }
}
