//! The destructive steps that the user has agreed to.

use std::collections::BTreeSet;

use crate::plan::Plan;
use crate::snapshot::Snapshot;
use crate::step::Destruction;

pub struct Approval {
    listed: BTreeSet<Destruction>,
    /// Every node that the plan could have named.
    known_nodes: BTreeSet<String>,
}

impl Approval {
    /// `snapshot` is what the confirmed plan was made from.
    pub fn of(confirmed: &Plan, snapshot: &Snapshot) -> Self {
        let nodes = snapshot.nodes.iter().map(|node| node.name());
        let members = snapshot.group_members.iter().map(|member| member.name());
        Self { listed: confirmed.destructions(), known_nodes: nodes.chain(members).map(str::to_owned).collect() }
    }

    pub fn covers(&self, destruction: &Destruction) -> bool {
        match destruction {
            Destruction::Drain(node) | Destruction::Terminate(node) if !self.known_nodes.contains(node) => {
                self.listed.contains(&Destruction::LateMembers)
            }
            _ => self.listed.contains(destruction),
        }
    }
}
