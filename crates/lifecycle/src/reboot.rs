//! The state of `keelyard reboot`: which nodes it selects, and how far it has got. The planner decides its steps.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use keelyard_spec::DesiredNode;
use serde::{Deserialize, Serialize};

/// An older reboot starts over, because the nodes that it has rebooted may have been patched again since.
const RESUME_WINDOW: SignedDuration = SignedDuration::from_hours(24);

/// Selects the named nodes and the nodes of the named pools. If both sets are empty, it selects every node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeSelection {
    pub nodes: BTreeSet<String>,
    pub pools: BTreeSet<String>,
}

impl NodeSelection {
    pub fn includes(&self, node: &DesiredNode) -> bool {
        let is_all = self.nodes.is_empty() && self.pools.is_empty();
        is_all || self.nodes.contains(&node.name) || self.pools.contains(&node.pool)
    }
}

/// The progress of an unfinished reboot, as state stores it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RebootProgress {
    pub selection: NodeSelection,
    pub began: Timestamp,
    /// The nodes that have been drained and are not back yet, each with its boot id from before the reboot.
    #[serde(rename = "underWay")]
    pub in_progress: BTreeMap<String, String>,
    pub done: BTreeSet<String>,
}

impl RebootProgress {
    /// Whether a command with this selection resumes this reboot, and so skips the nodes that are done.
    pub fn is_resumed_by(&self, selection: &NodeSelection, now: Timestamp) -> bool {
        self.selection == *selection && now.duration_since(self.began) < RESUME_WINDOW
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum RebootChange {
    Begin(NodeSelection, Timestamp),
    InProgress { node: String, boot_id: String },
    Done { node: String },
    Finish,
}

impl RebootChange {
    pub fn apply(&self, stored: &mut Option<RebootProgress>) {
        match self {
            Self::Begin(selection, began) => {
                *stored = Some(RebootProgress {
                    selection: selection.clone(),
                    began: *began,
                    in_progress: BTreeMap::new(),
                    done: BTreeSet::new(),
                });
            }
            Self::InProgress { node, boot_id } => {
                if let Some(progress) = stored {
                    progress.in_progress.insert(node.clone(), boot_id.clone());
                }
            }
            Self::Done { node } => {
                if let Some(progress) = stored {
                    progress.in_progress.remove(node);
                    progress.done.insert(node.clone());
                }
            }
            Self::Finish => *stored = None,
        }
    }
}
