//! Decides which members of the scaling groups are kept, replaced or removed.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use keelyard_engine::FieldChange;
use keelyard_kube::{Node, node};
use keelyard_provider::{ScalingGroupMember, ScalingGroups};
use keelyard_spec::ManagedBy;

use super::context::UpgradeState;
use super::zones;
use crate::intent::{Desired, Intent};
use crate::plan::{Checkpoint, RunProgress};
use crate::record::{ClusterRecord, NodeRecord, NodeStage};
use crate::snapshot::{GroupMember, MemberAction, NodeObjects, Orphans};

const JOIN_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);

pub struct MemberRules<'a> {
    desired: &'a Desired,
    /// Whether members are replaced when they differ from the spec.
    follows_spec: bool,
    /// The members that are replaced even if they match the spec.
    named: BTreeSet<String>,
    /// Which members are replaced although they are not known to be outdated.
    precaution: Precaution,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Precaution {
    None,
    /// Members that are still joining, because they get the version that the upgrade is about to replace.
    Joining,
    /// The API cannot tell yet which members are outdated, so the forecast lists them all.
    All,
}

impl<'a> MemberRules<'a> {
    pub fn new(
        desired: &'a Desired,
        intent: &Intent,
        target: &ClusterRecord,
        progress: &RunProgress,
        api_answers: bool,
        orphans: Orphans,
    ) -> Self {
        let mut named = orphans;
        if let Intent::Replace(name) = intent {
            named.insert(name.clone());
        }
        let will_restore = matches!(intent, Intent::Restore { .. }) && !progress.has_passed(&Checkpoint::EtcdReplaced);
        let precaution = match UpgradeState::of(desired, target) {
            _ if will_restore => Precaution::All,
            _ if !intent.applies_spec() => Precaution::None,
            UpgradeState::Starting | UpgradeState::InProgress if !api_answers => Precaution::All,
            UpgradeState::Starting => Precaution::Joining,
            UpgradeState::InProgress | UpgradeState::NotUpgrading => Precaution::None,
        };
        Self { desired, follows_spec: intent.applies_spec(), named, precaution }
    }

    /// The rules for checking the groups between two steps.
    pub fn of_spec(desired: &'a Desired) -> Self {
        Self { desired, follows_spec: true, named: BTreeSet::new(), precaution: Precaution::None }
    }

    /// Returns every member with its action. Surplus members come first, and within each kind those that are not Ready.
    pub fn classify(&self, groups: &ScalingGroups, objects: &NodeObjects) -> Vec<GroupMember> {
        let wanted_version = self.desired.spec.kubernetes.version.to_string();
        let classify = |member: &ScalingGroupMember| {
            let object = objects.get(&member.place.node.name);
            let object = object.filter(|object| node::provider_id(object) == Some(&member.provider_id));
            let has_pool = self.desired.pool(&member.place.node.pool).is_some();
            let action = self.action(member, object.and_then(node::kubelet_version), &wanted_version);
            // A member whose pool the spec lacks has no settings to be compared with.
            let record = if has_pool || action != MemberAction::Keep { record_of(member, object) } else { None };
            GroupMember { instance: member.clone(), record, is_ready: object.is_some_and(node::is_ready), action }
        };
        let mut members: Vec<_> = groups.members.iter().map(classify).collect();
        members.sort_by_cached_key(|member| {
            (member.is_ready, member.action == MemberAction::Keep, member.name().to_owned())
        });
        if self.follows_spec {
            self.remove_surplus(groups, &mut members);
        }
        members.sort_by_key(|member| {
            (member.action != MemberAction::Remove, member.is_ready, !member.instance.is_detached)
        });
        members
    }

    fn action(&self, member: &ScalingGroupMember, running: Option<&str>, wanted: &str) -> MemberAction {
        let new_machine = || MemberAction::Replace(FieldChange::new("machine", "this one", "a new one"));
        let is_named = self.named.contains(&member.place.node.name);
        if !self.follows_spec {
            return if is_named { new_machine() } else { MemberAction::Keep };
        }
        let is_precaution =
            self.precaution == Precaution::All || self.precaution == Precaution::Joining && running.is_none();
        match running {
            _ if self.desired.pool(&member.place.node.pool).is_none() => MemberAction::Remove,
            Some(running) if running != wanted => MemberAction::Replace(FieldChange::new("version", running, wanted)),
            _ if member.is_outdated => {
                MemberAction::Replace(FieldChange::new("template", "a former one", "the pool's"))
            }
            _ if member.is_detached || is_named || is_precaution => new_machine(),
            _ => MemberAction::Keep,
        }
    }

    fn remove_surplus(&self, groups: &ScalingGroups, members: &mut [GroupMember]) {
        let spec = &self.desired.spec;
        // The sizes of Terraform's groups are Terraform's to change.
        if spec.provider.cloud().is_none_or(|cloud| cloud.managed_by != ManagedBy::Keelyard) {
            return;
        }
        for pool in &spec.pools {
            let Some(&size) = groups.sizes.get(&pool.name) else { continue };
            let surplus = size.saturating_sub(pool.desired_size(Some(size))) as usize;
            let mut counted: Vec<_> = members
                .iter_mut()
                .filter(|member| member.pool() == pool.name && !member.instance.is_detached)
                .collect();
            // Members that the group has not started yet need no drain.
            let unstarted = (size as usize).saturating_sub(counted.len());
            let candidates: Vec<&GroupMember> = counted.iter().map(|member| &**member).collect();
            for position in zones::surplus(pool, &candidates, surplus.saturating_sub(unstarted)) {
                counted[position].action = MemberAction::Remove;
            }
        }
    }
}

/// The Nodes that the join service created long ago, and whose kubelets have never reported.
///
/// Such a member may have been given settings that the spec has since corrected. It runs no pods, so it is replaced.
pub fn stalled_members(objects: &NodeObjects, now: Timestamp) -> impl Iterator<Item = String> {
    let is_stalled = move |object: &Node| {
        let created = object.metadata.creation_timestamp.as_ref();
        node::kubelet_version(object).is_none()
            && created.is_some_and(|created| now.duration_since(created.0) > JOIN_TIMEOUT)
    };
    objects.iter().filter(move |(_, object)| is_stalled(object)).map(|(name, _)| name.clone())
}

fn record_of(member: &ScalingGroupMember, object: Option<&Node>) -> Option<NodeRecord> {
    let object = object?;
    node::kubelet_version(object)?;
    let mut place = member.place.clone();
    // Its pool may have another architecture by now.
    let reported = object.status.as_ref()?.node_info.as_ref()?.architecture.parse();
    place.node.arch = reported.unwrap_or(place.node.arch);
    Some(NodeRecord { place, pod_range: node::pod_cidr(object)?.parse().ok()?, stage: NodeStage::Joined })
}

/// Fails with what a pool still lacks. Members in `ignoring` need not be Ready.
pub fn check_pool_complete(
    desired: &Desired,
    groups: &ScalingGroups,
    members: &[GroupMember],
    pool: &str,
    ignoring: &BTreeSet<&str>,
) -> Result<(), String> {
    let counted = || members.iter().filter(|member| member.pool() == pool && !member.instance.is_detached);
    let size = groups.sizes.get(pool).copied().unwrap_or_default();
    let count = counted().count();
    if count < size as usize {
        return Err(format!(
            "the group of pool {pool} runs {count} of {size} machines; its activity in the cloud's console says why"
        ));
    }
    let is_up = |member: &GroupMember| member.is_ready || member.record.is_some() && !desired.has_pod_network;
    match counted()
        .find(|member| member.action == MemberAction::Keep && !is_up(member) && !ignoring.contains(member.name()))
    {
        Some(member) if member.record.is_some() => Err(format!("{} is not Ready", member.name())),
        Some(member) => Err(format!("{} has not joined", member.name())),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use keelyard_model::{Blueprint, UserObjects};
    use keelyard_protocol::PhaseSelection;
    use keelyard_provider::NodeEndpoint;
    use keelyard_spec::{Arch, Role, Spans};
    use serde_json::json;

    use super::*;
    use crate::record::tests::spec;

    fn member(name: &str, pool: &str) -> ScalingGroupMember {
        let node = keelyard_spec::DesiredNode {
            name: name.into(),
            pool: pool.into(),
            role: Role::Worker,
            arch: Arch::Amd64,
            host: None,
        };
        let place = NodeEndpoint { node, address: [10, 0, 0, 9].into(), ssh_ports: Vec::new() };
        ScalingGroupMember {
            place,
            provider_id: format!("aws:///z/{name}"),
            zone: None,
            is_outdated: false,
            is_detached: false,
        }
    }

    fn object(name: &str, version: &str, ready: &str) -> (String, Node) {
        let object = json!({
            "metadata": {"name": name},
            "spec": {"providerID": format!("aws:///z/{name}"), "podCIDR": "10.244.0.0/24"},
            "status": {"nodeInfo": {"kubeletVersion": version}, "conditions": [{"type": "Ready", "status": ready}]},
        });
        (name.to_owned(), serde_json::from_value(object).unwrap())
    }

    fn actions(pool: &str, size: u32, members: Vec<ScalingGroupMember>, objects: &NodeObjects) -> Vec<String> {
        let spec = spec(&format!(
            "{{name: a, kubernetes: {{version: 1.34.3, source: packages}}, firewall: {{sshAccess: [192.0.2.0/24]}},\
             provider: {{aws: {{region: eu-west-1, zones: [eu-west-1a]}}}},\
             pools: [{{name: c, role: control-plane}}, {{name: w, {pool}}}]}}"
        ));
        let desired =
            Desired::new(&Blueprint::new(&spec, &Spans::none(), UserObjects::new()).unwrap(), PhaseSelection::all());
        let groups = ScalingGroups { members, sizes: [("w".to_owned(), size)].into() };
        let describe = |member: &GroupMember| match member.action {
            MemberAction::Keep => None,
            MemberAction::Replace(_) => Some(format!("replace {}", member.name())),
            MemberAction::Remove => Some(format!("delete {}", member.name())),
        };
        MemberRules::of_spec(&desired).classify(&groups, objects).iter().filter_map(describe).collect()
    }

    #[test]
    fn members_of_another_version_template_or_pool_go_and_the_dead_go_first() {
        let outdated = ScalingGroupMember { is_outdated: true, ..member("never-joined", "w") };
        let detached = ScalingGroupMember { is_detached: true, ..member("z-detached", "w") };
        let members = vec![member("old", "w"), member("good", "w"), outdated, detached, member("orphan", "gone")];
        let versions = [("old", "v1.33.4"), ("good", "v1.34.3"), ("z-detached", "v1.34.3"), ("orphan", "v1.34.3")];
        let objects = versions.map(|(name, version)| object(name, version, "True")).into();
        let expected = ["delete orphan", "replace never-joined", "replace z-detached", "replace old"];
        assert_eq!(actions("count: 3", 3, members, &objects), expected);
    }

    #[test]
    fn a_smaller_pool_loses_its_least_useful_members_and_an_autoscaled_one_none() {
        let members = || ["a", "b", "c"].map(|name| member(name, "w")).to_vec();
        let objects =
            [object("a", "v1.34.3", "True"), object("b", "v1.34.3", "False"), object("c", "v1.33.4", "True")].into();
        assert_eq!(actions("count: 1", 3, members(), &objects), ["delete b", "delete c"]);
        assert_eq!(actions("count: 3", 5, members(), &objects), ["replace c"]);
        assert_eq!(actions("count: 1, maxCount: 5", 3, members(), &objects), ["replace c"]);
    }
}
