//! The state that all phases of one request share, and the helpers that write files and report changes.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use keelyard_engine::{Action, Change, FieldChange};
use keelyard_model::node_files::{EtcdStart, paths};
use keelyard_protocol::{ConvergeMode, ConvergeReply, NodeSetup, Phase, PhaseSelection};

use crate::machine::disk::Disk;
use crate::machine::gate::{Gate, Permit};

pub struct PhaseRun<'a> {
    pub setup: &'a NodeSetup,
    pub phases: PhaseSelection,
    pub mode: ConvergeMode,
    pub etcd: Option<EtcdStart>,
    pub redetect_cri_socket: bool,
    pub disk: Disk,
    pub outcome: ConvergeReply,
    /// The phase that is running.
    pub phase: Phase,
}

impl PhaseRun<'_> {
    /// Returns the permit that every change outside [`Self::disk`] needs. A dry run gets none.
    pub fn permit(&self) -> Option<Permit> {
        Gate::of(self.mode).permit()
    }

    /// Tells a phase to assume the effects of earlier phases, which a dry run has not applied. Use [`Self::permit`] to
    /// guard a change.
    pub fn is_dry_run(&self) -> bool {
        self.permit().is_none()
    }

    /// Reports a change, if there was one.
    pub fn record_change(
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
    pub fn record_start(&mut self, action: Action, kind: &str, name: &str, fields: Vec<FieldChange>) {
        let node = self.setup.node.name.clone();
        if let Some(change) = self.record_change(Some(action), kind, name, fields)
            && action == Action::Update
        {
            change.disrupted_nodes.push(node);
        }
    }

    /// Writes a file whose content no plan may show.
    pub fn put(&mut self, path: &str, content: impl AsRef<[u8]>, mode: u32) -> Result<()> {
        let action = self.disk.put(path, content, mode)?;
        self.record_change(action, "file", path, Vec::new());
        Ok(())
    }

    /// Writes a file, and reports the removed and added lines.
    pub fn put_with_diff(&mut self, path: &str, text: &str, mode: u32) -> Result<()> {
        self.put_with_fields(path, text, mode, |old| old.map(|old| changed_lines(old, text)).into_iter().collect())
    }

    /// Writes a file. If that is a change, `describe` builds its fields from the previous text.
    pub fn put_with_fields(
        &mut self,
        path: &str,
        text: &str,
        mode: u32,
        describe: impl FnOnce(Option<&str>) -> Vec<FieldChange>,
    ) -> Result<()> {
        let old = self.disk.text(path)?;
        if let Some(action) = self.disk.put(path, text, mode)? {
            self.record_change(Some(action), "file", path, describe(old.as_deref()));
        }
        Ok(())
    }

    pub fn remove(&mut self, path: &str) -> Result<()> {
        let action = self.disk.remove(path)?;
        self.record_change(action, "file", path, Vec::new());
        Ok(())
    }

    /// Returns the path of a blob in the store. A dry run reports a missing blob, so that keelyard uploads it.
    pub fn blob(&mut self, sha256: &str) -> Result<String> {
        let path = paths::stored(sha256);
        if !Path::new(&path).exists() {
            anyhow::ensure!(self.is_dry_run(), "{path} has not been uploaded");
            self.outcome.missing_blobs.push(sha256.to_owned());
        }
        Ok(path)
    }
}

/// Describes a change by the lines that are removed and those that are added.
pub fn changed_lines(old: &str, new: &str) -> FieldChange {
    let only_in = |one: &str, other: &str| -> Vec<String> {
        let known: HashSet<_> = other.lines().collect();
        one.lines().filter(|line| !known.contains(line)).map(|line| line.trim().to_owned()).collect()
    };
    FieldChange::new("lines", only_in(old, new), only_in(new, old))
}

/// Hides the values of flags whose names suggest a secret.
pub fn redact_secrets(fields: &mut [FieldChange]) {
    for field in fields {
        if ["secret", "password"].iter().any(|word| field.path.contains(word)) {
            field.redact();
        }
    }
}
