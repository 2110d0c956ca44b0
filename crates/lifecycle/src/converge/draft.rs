//! The first look at a cluster: which nodes it will have, and whether the change can be made at all.

use anyhow::{Result, bail};
use keelyard_engine::ClusterState;
use keelyard_kube::{Kind, Scope};
use keelyard_model::Blueprint;
use keelyard_node::phases::{self as phase, Selection};
use keelyard_provider::{Provider, Survey};
use keelyard_spec::{Role, Spec};

use super::node_objects;
use crate::access::Connection;
use crate::files::Files;
use crate::keys::Keys;
use crate::record::{Record, Stage, Upgrade};
use crate::timeline::Timeline;
use crate::{Tools, providers, refuse};

/// What to converge to.
#[derive(Clone)]
pub struct Goal<'a> {
    pub tools: &'a Tools,
    pub state: &'a ClusterState,
    pub blueprint: &'a Blueprint,
    pub files: &'a Files,
    pub phases: Selection,
    pub timeline: &'a Timeline,
    /// A repair does what it can without the nodes that do not answer. Anything else stops before it begins.
    pub passes_over_unreachable: bool,
}

pub struct Draft<'a> {
    pub goal: Goal<'a>,
    /// As it was found.
    pub before: Record,
    /// With the new spec and its nodes.
    pub record: Record,
    /// `None` until the first run has made them.
    pub keys: Option<Keys>,
    /// A backup's, which take their place.
    pub adopted_keys: Option<Keys>,
    pub provider: Box<dyn Provider>,
    pub survey: Survey,
}

impl<'a> Draft<'a> {
    pub async fn look(goal: Goal<'a>, before: Record) -> Result<Self> {
        let (tools, spec) = (goal.tools, goal.blueprint.spec());
        let keys = goal.state.read::<Keys>().await?;
        if keys.is_none() && before.founded {
            bail!("state has no keys for {}; if a `keelyard delete` was cut off, run it again", spec.name);
        }
        let mut record = Record { spec: spec.clone(), ..before.clone() };
        record.spec.network.node_cidr = spec.network.node_cidr.or(before.spec.network.node_cidr);
        note_upgrade(&mut record, &before)?;
        let api_comes_first = goal.phases.covers(&[phase::ETCD, phase::CONTROL_PLANE]);
        if record.upgrade.is_some() && goal.phases.has(phase::KUBELET_START) && !api_comes_first {
            refuse!("during an upgrade, kubelet cannot change without etcd and the control plane; run a whole `apply`");
        }

        let provider = providers::pick(&tools.cache, &record.spec, &before)?;
        let survey = goal.timeline.time("look at the machines", provider.survey()).await?;
        survey.warnings.iter().for_each(|warning| tools.warn(warning));
        record.spec.network.node_cidr = record.spec.network.node_cidr.or(survey.node_cidr);
        let mut draft = Self { goal, before, record, keys, adopted_keys: None, provider, survey };
        draft.require_answers()?;
        draft.count_guests().await;
        draft.record.admit(&draft.survey.places)?;
        Ok(draft)
    }

    pub fn is_new(&self) -> bool {
        self.before.nodes.is_empty()
    }

    fn require_answers(&self) -> Result<()> {
        let is_awaited = |name: &str| {
            self.survey.places.iter().any(|place| place.node.name == name)
                && self.record.node(name).is_none_or(|node| node.stage != Stage::Condemned)
        };
        let silent = self.survey.unreachable.iter().filter(|(name, _)| is_awaited(name));
        let silent: Vec<_> = silent.map(|(name, cause)| format!("{name} does not answer: {cause}")).collect();
        if !silent.is_empty() && !self.goal.passes_over_unreachable {
            bail!("{}\nNothing was changed. Bring it back, or take it out of the spec.", silent.join("\n"));
        }
        silent.iter().for_each(|text| self.goal.tools.warn(format!("{text}; run `keelyard apply` when it is back")));
        Ok(())
    }

    /// Guests have pod ranges that new nodes must not get. While the API is down, none can have come or gone.
    async fn count_guests(&mut self) {
        let Some(keys) = self.keys.as_ref().filter(|_| self.record.guests_invited) else { return };
        let running = self.before.control_plane().filter(|node| !self.survey.absent.contains(node.name()));
        let machines = running.filter_map(|node| self.provider.machine(&node.place).ok());
        if let Ok(api) = Connection::to_any(machines, keys).await
            && let Ok(nodes) = api.list(&Kind::NODE, &Scope::all()).await
        {
            self.record.guests = node_objects::guests(&nodes);
        }
    }
}

fn note_upgrade(record: &mut Record, before: &Record) -> Result<()> {
    let (was, now) = (before.spec.kubernetes.version, record.spec.kubernetes.version);
    if was == now || !before.founded {
        return Ok(());
    }
    if let Some(upgrade) = &before.upgrade {
        refuse!("the upgrade from {} to {was} is not finished; apply `version: {was}` first", upgrade.from);
    }
    let control_plane = |spec: &Spec| {
        let nodes = spec.nodes().into_iter().filter(|node| node.role == Role::ControlPlane);
        nodes.map(|node| node.name).collect::<std::collections::BTreeSet<_>>()
    };
    let wanted = control_plane(&record.spec);
    let settled = before.control_plane().filter(|node| node.stage == Stage::Settled && wanted.contains(node.name()));
    if settled.count() != wanted.len() || before.control_plane().count() != wanted.len() {
        refuse!(
            "the control plane cannot gain or lose nodes during an upgrade; apply its nodes with `version: {was}` first"
        );
    }
    record.upgrade = Some(Upgrade { from: was, committed: false });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::tests::{record, spec};

    fn upgrade(before: &Record, version: &str, count: u8) -> Result<Record> {
        let pools = format!("[{{name: control, role: control-plane, count: {count}}}]");
        let spec = spec(&format!("{{name: a, kubernetes: {{version: {version}}}, pools: {pools}}}"));
        let mut record = Record { spec, ..before.clone() };
        note_upgrade(&mut record, before).map(|()| record)
    }

    #[test]
    fn an_upgrade_begins_only_on_a_settled_control_plane_and_after_the_last_one() {
        let mut before = record("{name: a, kubernetes: {version: 1.32.3}}");
        assert_eq!(upgrade(&before, "1.33.4", 1).unwrap().upgrade, None);
        before.founded = true;
        before.set_stage("control-1", Stage::Settled);
        assert!(upgrade(&before, "1.33.4", 3).unwrap_err().to_string().contains("gain or lose"));
        let begun = upgrade(&before, "1.33.4", 1).unwrap();
        assert_eq!(begun.upgrade.as_ref().unwrap().from.minor, 32);
        assert_eq!(upgrade(&begun, "1.33.4", 1).unwrap().upgrade, begun.upgrade);
        assert!(upgrade(&begun, "1.34.3", 1).unwrap_err().to_string().contains("is not finished"));
    }
}
