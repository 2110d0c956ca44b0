//! Decides which members of the scaling groups stay. No I/O.

use std::collections::BTreeMap;

use keelyard_engine::{Action, Change, FieldChange};
use keelyard_kube::object::{holds, name, text};
use keelyard_provider::{Groups, Member};
use keelyard_spec::{ManagedBy, Spec};
use serde_json::{Value, json};

use crate::record::{NodeRecord, Stage};
use crate::status::kubelet_version;

#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    Stays,
    /// A new member takes its place first. With what differs.
    Replaced(FieldChange),
    /// Its pool has too many, or is gone.
    Removed,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub member: Member,
    /// Once its kubelet has reported.
    pub joined: Option<NodeRecord>,
    pub is_ready: bool,
    pub fate: Fate,
}

impl Entry {
    pub fn name(&self) -> &str {
        &self.member.place.node.name
    }

    pub fn change(&self) -> Option<Change> {
        let (action, fields) = match &self.fate {
            Fate::Stays => return None,
            Fate::Replaced(field) => (Action::Replace, vec![field.clone()]),
            Fate::Removed => (Action::Delete, Vec::new()),
        };
        Some(Change { fields, disturbs: vec![self.name().to_owned()], ..Change::new(action, "Node", self.name()) })
    }
}

/// The Nodes that have a provider id, by that.
pub fn by_provider_id(nodes: &[Value]) -> BTreeMap<&str, &Value> {
    nodes.iter().filter_map(|object| Some((object["spec"]["providerID"].as_str()?, object))).collect()
}

/// Every member. Of those that go, the surplus comes first, and in each case those that serve no one.
pub fn judge(spec: &Spec, groups: &Groups, nodes: &[Value], condemned: &[String]) -> Vec<Entry> {
    let objects = by_provider_id(nodes);
    let entry = |member: &Member| {
        let object =
            objects.get(member.provider_id.as_str()).copied().filter(|one| name(one) == member.place.node.name);
        let (running, wanted) = (object.map(kubelet_version).unwrap_or_default(), spec.kubernetes.version.to_string());
        let fate = if spec.pool(&member.place.node.pool).is_none() {
            Fate::Removed
        } else if !running.is_empty() && running != wanted {
            Fate::Replaced(FieldChange::new("version", running.as_str(), wanted))
        } else if member.is_outdated {
            Fate::Replaced(FieldChange::new("template", "a former one", "the pool's"))
        } else if member.is_detached || condemned.contains(&member.place.node.name) {
            Fate::Replaced(FieldChange::new("machine", "this one", "a new one"))
        } else {
            Fate::Stays
        };
        let joined = object.filter(|_| !running.is_empty()).and_then(|object| record_of(member, object));
        Entry { member: member.clone(), joined, is_ready: object.is_some_and(|object| holds(object, "Ready")), fate }
    };
    let mut entries: Vec<_> = groups.members.iter().map(entry).collect();
    entries.sort_by_key(|entry| (entry.is_ready, entry.fate == Fate::Stays, entry.name().to_owned()));

    // The sizes of Terraform's groups are Terraform's to change.
    let may_shrink = spec.provider.cloud().is_some_and(|cloud| cloud.managed_by == ManagedBy::Keelyard);
    for pool in spec.pools.iter().filter(|_| may_shrink) {
        let Some(&size) = groups.sizes.get(&pool.name) else { continue };
        let surplus = size.saturating_sub(pool.size_from(Some(size)));
        let counted =
            entries.iter_mut().filter(|entry| entry.member.place.node.pool == pool.name && !entry.member.is_detached);
        let counted: Vec<_> = counted.collect();
        // Those that the group has yet to start need no drain.
        let unstarted = (size as usize).saturating_sub(counted.len());
        counted
            .into_iter()
            .take((surplus as usize).saturating_sub(unstarted))
            .for_each(|entry| entry.fate = Fate::Removed);
    }
    entries.sort_by_key(|entry| (entry.fate != Fate::Removed, entry.is_ready, !entry.member.is_detached));
    entries
}

fn record_of(member: &Member, object: &Value) -> Option<NodeRecord> {
    let mut place = member.place.clone();
    // Its pool may have another by now.
    let arch = serde_json::from_value(json!(object["status"]["nodeInfo"]["architecture"]));
    place.node.arch = arch.unwrap_or(place.node.arch);
    Some(NodeRecord { place, pod_range: text(&object["spec"]["podCIDR"]).parse().ok()?, stage: Stage::Settled })
}

#[cfg(test)]
mod tests {
    use keelyard_provider::Place;
    use keelyard_spec::{Arch, Node, Role};

    use super::*;
    use crate::record::tests::spec;

    fn member(name: &str, pool: &str) -> Member {
        let node = Node { name: name.into(), pool: pool.into(), role: Role::Worker, arch: Arch::Amd64, host: None };
        let place = Place { node, address: [10, 0, 0, 9].into(), ssh_ports: Vec::new() };
        Member { place, provider_id: format!("aws:///z/{name}"), is_outdated: false, is_detached: false }
    }

    fn node(name: &str, version: &str, ready: &str) -> Value {
        json!({
            "metadata": {"name": name},
            "spec": {"providerID": format!("aws:///z/{name}"), "podCIDR": "10.244.0.0/24"},
            "status": {"nodeInfo": {"kubeletVersion": version}, "conditions": [{"type": "Ready", "status": ready}]},
        })
    }

    fn fates(pool: &str, size: u32, members: Vec<Member>, nodes: &[Value]) -> Vec<String> {
        let spec = spec(&format!(
            "{{name: a, kubernetes: {{version: 1.34.3, source: packages}}, firewall: {{sshAccess: [192.0.2.0/24]}},\
             provider: {{aws: {{region: eu-west-1, zones: [eu-west-1a]}}}},\
             pools: [{{name: c, role: control-plane}}, {{name: w, {pool}}}]}}"
        ));
        let entries = judge(&spec, &Groups { members, sizes: [("w".to_owned(), size)].into() }, nodes, &[]);
        entries.iter().filter_map(Entry::change).map(|change| format!("{} {}", change.action, change.name)).collect()
    }

    #[test]
    fn members_of_another_version_template_or_pool_go_and_the_dead_go_first() {
        let outdated = Member { is_outdated: true, ..member("never-joined", "w") };
        let detached = Member { is_detached: true, ..member("z-detached", "w") };
        let members = vec![member("old", "w"), member("good", "w"), outdated, detached, member("orphan", "gone")];
        let nodes = [("old", "v1.33.4"), ("good", "v1.34.3"), ("z-detached", "v1.34.3"), ("orphan", "v1.34.3")];
        let nodes = nodes.map(|(name, version)| node(name, version, "True"));
        let expected = ["delete orphan", "replace never-joined", "replace z-detached", "replace old"];
        assert_eq!(fates("count: 3", 3, members, &nodes), expected);
    }

    #[test]
    fn a_smaller_pool_loses_its_least_useful_members_and_an_autoscaled_one_none() {
        let members = || ["a", "b", "c"].map(|name| member(name, "w")).to_vec();
        let nodes = [node("a", "v1.34.3", "True"), node("b", "v1.34.3", "False"), node("c", "v1.33.4", "True")];
        assert_eq!(fates("count: 1", 3, members(), &nodes), ["delete b", "delete c"]);
        assert_eq!(fates("count: 3", 5, members(), &nodes), ["replace c"]);
        assert_eq!(fates("count: 1, maxCount: 5", 3, members(), &nodes), ["replace c"]);
    }
}
