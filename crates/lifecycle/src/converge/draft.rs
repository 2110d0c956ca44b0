//! The first look at a cluster: which nodes it will have, and whether the change can be made at all.

use anyhow::{Result, bail};
use ipnet::Ipv4Net;
use keelyard_cloud::Aim;
use keelyard_engine::ClusterState;
use keelyard_kube::object::text;
use keelyard_kube::{Kind, Scope};
use keelyard_model::Blueprint;
use keelyard_node::phases::{self as phase, Selection};
use keelyard_provider::{Infrastructure, Provider, Survey};
use keelyard_spec::{Role, Spec};
use serde_json::Value;

use super::{node_objects, roster};
use crate::access::Connection;
use crate::files::Files;
use crate::keys::{BackupKey, Keys};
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
    /// Connects to no machine.
    pub only_infrastructure: bool,
    /// A member of a scaling group that is to make way for a new one.
    pub replacing: Option<String>,
}

pub struct Draft<'a> {
    pub goal: Goal<'a>,
    /// As it was found.
    pub before: Record,
    /// With the new spec and its nodes.
    pub record: Record,
    /// `None` until the first run has made them.
    pub keys: Option<Keys>,
    /// A backup's, which take their place, or a new cloud cluster's, from which some of its resources are derived.
    pub adopted_keys: Option<Keys>,
    pub provider: Box<dyn Provider>,
    pub survey: Survey,
    /// The members of scaling groups. `None` if there are groups, and the API was not there to tell about them.
    pub roster: Option<Vec<roster::Entry>>,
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

        let is_cloud = spec.provider.kind().is_cloud();
        let adopted_keys = (is_cloud && keys.is_none()).then(Keys::provisional).transpose()?;
        let aim = keys.as_ref().or(adopted_keys.as_ref()).filter(|_| is_cloud).map(|keys| goal.aim(&before, keys));
        let provider = providers::pick(&tools.cache, goal.state, &record.spec, &before, aim)?;
        let survey = goal.timeline.time("look at the machines", provider.survey()).await?;
        survey.warnings.iter().for_each(|warning| tools.warn(warning));
        record.spec.network.node_cidr = record.spec.network.node_cidr.or(survey.node_cidr);
        let mut draft = Self { goal, before, record, keys, adopted_keys, provider, survey, roster: Some(Vec::new()) };
        draft.require_answers()?;
        draft.require_replaceable()?;
        let ranges = draft.count_others().await;
        match draft.scaling() {
            Some(_) => draft.record.admit_beside(&draft.survey.places, Some(&ranges))?,
            None => draft.record.admit(&draft.survey.places)?,
        }
        Ok(draft)
    }

    /// Whether no machine has anything to tell. On a cloud, there may be only infrastructure so far.
    pub fn is_new(&self) -> bool {
        self.before.nodes.is_empty() || self.provider.infrastructure().is_some() && !self.before.founded
    }

    fn scaling(&self) -> Option<&dyn Infrastructure> {
        self.provider.infrastructure().filter(|cloud| cloud.join_authority().is_some())
    }

    fn require_replaceable(&self) -> Result<()> {
        let control_plane: Vec<_> =
            self.survey.places.iter().filter(|place| place.node.role == Role::ControlPlane).collect();
        if let [only] = control_plane[..]
            && self.survey.outdated.contains(&only.node.name)
            && !self.goal.only_infrastructure
        {
            refuse!(
                "this change needs a new machine for {}, which holds etcd's only copy of the cluster. Apply it with \
                 `count: 3` for the control plane, and then go back to 1",
                only.node.name
            );
        }
        Ok(())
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

    /// Finds the guests and the groups' members, and gives the pod ranges that new nodes must therefore not get.
    /// While the API is down, none can have come or gone.
    async fn count_others(&mut self) -> Vec<Ipv4Net> {
        let groups = self.scaling().filter(|_| self.before.founded).map(|cloud| cloud.groups());
        if self.goal.only_infrastructure && self.scaling().is_some() || groups.is_none() && !self.record.guests_invited
        {
            return Vec::new();
        }
        let Some(nodes) = self.live_nodes().await else {
            self.roster.take_if(|_| groups.is_some());
            return Vec::new();
        };
        if self.record.guests_invited {
            self.record.guests = node_objects::guests(&nodes);
        }
        if let Some(groups) = groups {
            self.roster = Some(roster::judge(&self.record.spec, &groups, &nodes, self.goal.replacing.as_slice()));
        }
        nodes.iter().filter_map(|object| text(&object["spec"]["podCIDR"]).parse().ok()).collect()
    }

    async fn live_nodes(&self) -> Option<Vec<Value>> {
        let running = self.before.control_plane().filter(|node| !self.survey.absent.contains(node.name()));
        let machines = running.filter_map(|node| self.provider.machine(&node.place).ok());
        Connection::to_any(machines, self.keys.as_ref()?).await.ok()?.list(&Kind::NODE, &Scope::all()).await.ok()
    }

    /// Stores the id and the keys, before anything carries them. Needs the lock.
    pub async fn store_identity(&self) -> Result<()> {
        let mut record = self.record.clone().revocable();
        if !record.founded {
            record.nodes.retain(|node| self.survey.places.iter().any(|place| place.node.name == node.name()));
        }
        if self.goal.state.read::<Record>().await?.as_ref() != Some(&record) {
            self.goal.state.write(&record).await?;
        }
        self.goal.store_secrets(self.keys.as_ref(), self.adopted_keys.clone().or(self.keys.clone())).await.map(drop)
    }

    /// All that can be made without a bundle or a machine that answers.
    pub async fn make_infrastructure(self) -> Result<()> {
        let Some(cloud) = self.provider.infrastructure() else {
            return match providers::has_infrastructure(&self.record.spec) {
                true => self.equip().await?.make_machines().await,
                false => Ok(()),
            };
        };
        self.store_identity().await?;
        cloud.build(&self.survey, self.goal.tools.progress()).await?;
        if self.before.founded { Ok(()) } else { cloud.tidy(self.goal.tools.progress()).await }
    }
}

impl Goal<'_> {
    pub fn aim(&self, record: &Record, keys: &Keys) -> Aim {
        let joining = record.nodes.iter().filter(|node| node.stage == Stage::Joining);
        Aim {
            blueprint: self.blueprint.clone(),
            service_account_key: keys.service_account.public.clone(),
            founded: record.founded || record.restoring,
            joining: joining.map(|node| node.name().to_owned()).collect(),
            only_infrastructure: self.only_infrastructure,
            is_whole: self.phases.has(phase::LISTED_ADDONS),
            patience: self.tools.patience,
        }
    }

    /// Stores `keys`, or new ones, and the spec's files.
    pub async fn store_secrets(&self, stored: Option<&Keys>, keys: Option<Keys>) -> Result<Keys> {
        let backup_recipient = match stored {
            Some(stored) => stored.backup_recipient.clone(),
            None => BackupKey::read_or_make(self.state).await?.recipient(),
        };
        let keys = match keys {
            Some(keys) => Keys { backup_recipient, ..keys },
            None => tokio::task::spawn_blocking(|| Keys::generate(backup_recipient)).await??,
        };
        if stored != Some(&keys) {
            self.state.write(&keys).await?;
        }
        if self.state.read::<Files>().await?.unwrap_or_default() != *self.files {
            self.state.write(self.files).await?;
        }
        Ok(keys)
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
    let settled = before.control_plane().filter(|node| node.stage == Stage::Settled);
    if wanted != control_plane(&before.spec)
        || settled.count() != wanted.len()
        || before.control_plane().count() != wanted.len()
    {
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
