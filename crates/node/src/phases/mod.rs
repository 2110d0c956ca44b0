//! The phases that change a node itself. Each looks at what is there, and changes only the difference.

mod backups;
mod containerd;
mod containerd_config;
mod credentials;
mod install;
mod join_service;
mod kubelet;
mod network;
mod preflight;
mod static_pods;
mod tree;
mod unit;

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use keelyard_engine::{Action, Change, FieldChange};
use keelyard_model::node_files::{Component, EtcdStart, paths};
use keelyard_spec::Role;
pub use tree::*;

use crate::machine::disk::{Disk, entries};
use crate::machine::{kernel, pods, resolver};
use crate::protocol::{Converge, Facts, Mode, Outcome, Setup};
use crate::tasks::members;

/// The phases that [`converge`] carries out, wholly or in part.
pub const ON_NODES: &[&str] = &[
    PREFLIGHT,
    MACHINE,
    CERTS,
    KUBECONFIG,
    ETCD,
    CONTROL_PLANE,
    KUBELET_START,
    ANNOTATE_CRI_SOCKET,
    BACKUPS,
    JOIN_SERVICE,
    TIDY,
];

pub async fn converge(request: Converge) -> Result<Outcome> {
    let Converge { setup, phases, mode, etcd, detect_afresh } = request;
    let control_plane = setup.node.role == Role::ControlPlane;
    let mut facts = Facts {
        conditions: kernel::conditions()?,
        no_resolver: !resolver::find().has_server,
        cpus: std::thread::available_parallelism()?.get(),
        memory_bytes: kernel::memory_bytes(),
        has_kubelet: Path::new(paths::KUBELET_CONFIG).exists(),
        has_etcd_data: has_etcd_data(),
        ..Facts::default()
    };
    if control_plane && mode == Mode::Inspect {
        let checks = futures::future::join_all(Component::ALL.map(pods::check)).await;
        facts.etcd_ready =
            Component::ALL.iter().zip(&checks).any(|(one, check)| *one == Component::Etcd && check.is_ok());
        // A member whose certificates have expired still calls itself ready, and lets nobody in.
        facts.etcd_ready = facts.etcd_ready && (checks.iter().all(Result::is_ok) || members::answers().await);
        facts.control_plane_ready = checks.iter().all(Result::is_ok);
    }
    let mut run = Run {
        disk: Disk::open(mode == Mode::Inspect)?,
        outcome: Outcome { facts, ..Outcome::default() },
        setup: &setup,
        phases: &phases,
        phase: String::new(),
        mode,
        etcd,
        detect_afresh,
    };
    run.step(PREFLIGHT, async |run| preflight::check(run).await).await?;
    run.step(INSTALL, async |run| install::programs(run)).await?;
    run.step(FIREWALL, async |run| network::firewall(run)).await?;
    run.step(METADATA, async |run| network::metadata_redirect(run)).await?;
    run.step(API_PROXY, async |run| network::api_proxy(run)).await?;
    run.step(RUNTIME, async |run| containerd::runtime(run)).await?;
    run.step(IMAGES, async |run| containerd::images(run)).await?;
    run.step(POD_NETWORK, async |run| network::pod_network(run).await).await?;
    run.step(CERTS, async |run| credentials::write(run, CERTS)).await?;
    run.step(KUBECONFIG, async |run| credentials::write(run, KUBECONFIG)).await?;
    if control_plane {
        let group = if phases.has(CONTROL_PLANE) { CONTROL_PLANE } else { ETCD_LOCAL };
        run.step(group, async |run| static_pods::write(run).await).await?;
        run.step(DEFRAGMENT, async |_| members::defragment().await).await?;
    }
    run.step(KUBELET_START, async |run| kubelet::start(run)).await?;
    run.step(ANNOTATE_CRI_SOCKET, async |run| kubelet::record_cri_socket(run)).await?;
    run.step(BACKUPS, async |run| backups::schedule(run)).await?;
    run.step(JOIN_SERVICE, async |run| join_service::serve(run)).await?;
    run.step(TIDY, async |run| install::tidy(run)).await?;
    run.outcome.facts.cri_socket = kubelet::recorded_cri_socket(&run.disk)?;
    let has_new_certificates =
        run.outcome.changes.iter().any(|(phase, _)| is_within(phase, CERTS) || is_within(phase, KUBECONFIG));
    if has_new_certificates && mode != Mode::Inspect {
        crate::services::metrics::publish_certificates(
            Path::new(paths::METRICS),
            &crate::tasks::report::certificates(),
        );
    }
    Ok(run.outcome)
}

pub(crate) use kubelet::recorded_cri_socket;

pub(crate) fn has_etcd_data() -> bool {
    !entries(format!("{}/member/wal", paths::ETCD_DATA)).is_empty()
}

struct Run<'a> {
    setup: &'a Setup,
    phases: &'a Selection,
    mode: Mode,
    etcd: Option<EtcdStart>,
    detect_afresh: bool,
    disk: Disk,
    outcome: Outcome,
    /// The one that is running.
    phase: String,
}

impl Run<'_> {
    async fn step(&mut self, phase: &str, work: impl AsyncFnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.phases.has(phase) {
            let started = Instant::now();
            self.phase = phase.to_owned();
            work(self).await.with_context(|| format!("phase {}", self.phase))?;
            self.outcome.timings.push((phase.to_owned(), started.elapsed()));
        }
        Ok(())
    }

    fn is_dry_run(&self) -> bool {
        self.disk.is_dry_run()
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
        self.outcome.changes.push((self.phase.clone(), change));
        self.outcome.changes.last_mut().map(|(_, change)| change)
    }

    /// Reports that a program starts or, which disturbs the node, starts anew.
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

    /// Writes a file, and reports the lines that go and come.
    fn put_showing(&mut self, path: &str, text: &str, mode: u32) -> Result<()> {
        let old = self.disk.text(path)?;
        let action = self.disk.put(path, text, mode)?;
        let only_in = |one: &str, other: &str| -> Vec<String> {
            let known: std::collections::HashSet<_> = other.lines().collect();
            one.lines().filter(|line| !known.contains(line)).map(|line| line.trim().to_owned()).collect()
        };
        let fields = old.map(|old| FieldChange::new("lines", only_in(&old, text), only_in(text, &old)));
        self.note(action, "file", path, fields.into_iter().collect());
        Ok(())
    }

    fn remove(&mut self, path: &str) -> Result<()> {
        let action = self.disk.remove(path)?;
        self.note(action, "file", path, Vec::new());
        Ok(())
    }

    /// The path of a blob in the store. A dry run asks for one that is missing.
    fn blob(&mut self, sha256: &str) -> Result<String> {
        let path = paths::stored(sha256);
        if !Path::new(&path).exists() {
            anyhow::ensure!(self.is_dry_run(), "{path} has not been uploaded");
            self.outcome.missing_blobs.push(sha256.to_owned());
        }
        Ok(path)
    }
}
