//! Recognizes a step in the log of `-v` by its fields, so that no test depends on the wording of a message.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug)]
pub struct StepMatch<'a> {
    action: &'a str,
    condition: Option<&'a str>,
    phase: Option<&'a str>,
    node: NodeMatch<'a>,
}

#[derive(Clone, Copy, Debug)]
enum NodeMatch<'a> {
    Any,
    Named(&'a str),
    InPool(&'a str),
}

impl<'a> StepMatch<'a> {
    pub fn action(action: &'a str) -> Self {
        Self { action, condition: None, phase: None, node: NodeMatch::Any }
    }

    pub fn wait_for(condition: &'a str) -> Self {
        Self { condition: Some(condition), ..Self::action("wait") }
    }

    /// The roll of a node that includes this top-level phase.
    pub fn roll_of(phase: &'a str) -> Self {
        Self { phase: Some(phase), ..Self::action("roll") }
    }

    pub fn on(self, node: &'a str) -> Self {
        Self { node: NodeMatch::Named(node), ..self }
    }

    pub fn in_pool(self, pool: &'a str) -> Self {
        Self { node: NodeMatch::InPool(pool), ..self }
    }

    pub fn matches(&self, line: &str) -> bool {
        let fields = trailing_fields(line);
        let values = |name: &str| fields.get(name).into_iter().flat_map(|list| list.split(','));
        let has = |name: &str, wanted: &str| values(name).any(|value| value == wanted);
        let has_node = match self.node {
            NodeMatch::Any => true,
            NodeMatch::Named(node) => has("nodes", node),
            NodeMatch::InPool(pool) => {
                values("nodes").any(|node| node.rsplit_once('-').is_some_and(|(own, _)| own == pool))
            }
        };
        has_node
            && has("action", self.action)
            && self.condition.is_none_or(|condition| has("condition", condition))
            && self.phase.is_none_or(|phase| has("phases", phase))
    }
}

/// The `name=value` words that end a line.
fn trailing_fields(line: &str) -> BTreeMap<&str, &str> {
    line.split_whitespace().rev().map_while(|word| word.split_once('=')).collect()
}
