//! The Nodes in the API: made by keelyard, so that each has its range, labels and taints from its first moment.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use keelyard_engine::{Action, Change, diff};
use keelyard_kube::object::{items, name, text};
use keelyard_kube::{Api, Kind, Refusal, Scope};
use keelyard_model::cloud::UNINITIALIZED;
use keelyard_model::{CONTROL_PLANE_LABEL, Guest, PoolPlan};
use keelyard_node::phases::{self as phase, Selection};
use keelyard_node::protocol::{CONTAINERD_SOCKET, Facts};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::run::{Node, Run};
use crate::record::NodeRecord;
use crate::together;

const MANAGED: &str = "keelyard.io/managed";
const CRI_SOCKET: &str = "kubeadm.alpha.kubernetes.io/cri-socket";

/// What keelyard has put on a Node, so that it takes away its own labels and taints and nobody else's.
#[derive(Default, Serialize, Deserialize)]
struct Managed {
    version: u32,
    labels: BTreeSet<String>,
    /// As `key:Effect`.
    taints: BTreeSet<String>,
}

pub fn is_ours(object: &Value) -> bool {
    object["metadata"]["annotations"][MANAGED].is_string()
}

pub fn guests(objects: &[Value]) -> Vec<Guest> {
    let guest = |object: &Value| {
        let internal = items(&object["status"]["addresses"]).iter().filter(|one| one["type"] == "InternalIP");
        let address = internal.filter_map(|one| text(&one["address"]).parse().ok()).next()?;
        Some(Guest { address, pod_range: text(&object["spec"]["podCIDR"]).parse().ok() })
    };
    objects.iter().filter(|object| !is_ours(object)).filter_map(guest).collect()
}

fn bare(node: &NodeRecord, facts: &Facts) -> Value {
    let mut object = node.identity().bare_node(node.place.node.arch, facts.cpus, facts.memory_bytes);
    object["spec"] = json!({"podCIDR": node.pod_range, "podCIDRs": [node.pod_range]});
    object
}

fn awaiting_the_cloud() -> Value {
    json!([{"key": UNINITIALIZED, "value": "true", "effect": "NoSchedule"}])
}

/// What the join service puts on the Nodes of this pool.
pub fn marks_of_member(pool: &PoolPlan) -> Value {
    marked(json!({"spec": {"taints": awaiting_the_cloud()}}), pool, Some(CONTAINERD_SOCKET), &Selection::all())
}

/// The object with what these phases put on it.
fn marked(mut object: Value, pool: &PoolPlan, cri_socket: Option<&str>, phases: &Selection) -> Value {
    let is_due = |key: &str| {
        let is_role = key.split(':').next() == Some(CONTROL_PLANE_LABEL);
        phases.has(if is_role { phase::MARK_CONTROL_PLANE } else { phase::REGISTER_NODE })
    };
    let mut managed: Managed =
        serde_json::from_str(text(&object["metadata"]["annotations"][MANAGED])).unwrap_or_default();

    let mut labels = object["metadata"]["labels"].as_object().cloned().unwrap_or_default();
    labels.retain(|key, _| !(is_due(key) && managed.labels.remove(key)));
    managed.labels.retain(|key| !is_due(key));
    for (key, value) in pool.labels.iter().filter(|(key, _)| is_due(key)) {
        labels.insert(key.clone(), json!(value));
        managed.labels.insert(key.clone());
    }

    let id = |taint: &Value| format!("{}:{}", text(&taint["key"]), text(&taint["effect"]));
    let wanted = pool.taints.iter().filter(|taint| is_due(&taint.key)).map(|taint| match taint.value.as_str() {
        "" => json!({"key": taint.key, "effect": taint.effect}),
        value => json!({"key": taint.key, "value": value, "effect": taint.effect}),
    });
    let (wanted, mut taints): (Vec<_>, _) = (wanted.collect(), items(&object["spec"]["taints"]).to_vec());
    let same = |one: &Value, other: &Value| id(one) == id(other) && one["value"] == other["value"];
    taints.retain(|taint| {
        let is_claimed = managed.taints.contains(&id(taint)) || wanted.iter().any(|one| id(one) == id(taint));
        !(is_due(&id(taint)) && is_claimed) || wanted.iter().any(|one| same(one, taint))
    });
    managed.taints.retain(|id| !is_due(id));
    for taint in wanted {
        managed.taints.insert(id(&taint));
        if !taints.iter().any(|present| same(present, &taint)) {
            taints.push(taint);
        }
    }

    object["metadata"]["labels"] = labels.into();
    object["spec"]["taints"] = taints.into();
    let annotations = &mut object["metadata"]["annotations"];
    annotations[MANAGED] = json!(Managed { version: 1, ..managed }).to_string().into();
    if let Some(socket) = cri_socket.filter(|_| phases.has(phase::ANNOTATE_CRI_SOCKET)) {
        annotations[CRI_SOCKET] = socket.into();
    }
    object
}

fn summary(object: &Value) -> Value {
    let metadata = &object["metadata"];
    json!({"labels": metadata["labels"], "taints": object["spec"]["taints"], "criSocket": metadata["annotations"][CRI_SOCKET]})
}

impl Run<'_> {
    /// What must happen to a node's object, and the object that results.
    fn node_change(&self, node: &Node, live: Option<&Value>, phases: &Selection) -> Result<Option<(Change, Value)>> {
        let name = node.name();
        let pool = self.goal.blueprint.pool(&node.record.place.node.pool).context("the node's pool is gone")?;
        let mark = |object| marked(object, pool, node.facts().cri_socket.as_deref(), phases);
        let provider_id = self.provider_id(name);
        let made = |action| {
            let mut object = bare(&node.record, &node.facts());
            if self.provider.infrastructure().is_some() {
                object["spec"]["providerID"] = json!(provider_id);
                object["spec"]["taints"] = awaiting_the_cloud();
            }
            // A member's Node is the join service's to make.
            let is_due = phases.has(phase::REGISTER_NODE) && !self.is_in_group(node);
            is_due.then(|| (Change::new(action, "Node", name), mark(object)))
        };
        let Some(live) = live else { return Ok(made(Action::Create)) };
        if !is_ours(live) {
            bail!("the cluster has a Node {name} that keelyard did not make; delete it, or give ours another name");
        }
        // A Node from a backup may have another range or machine, neither of which can be changed.
        let is_another_machine = provider_id.as_ref().is_some_and(|id| live["spec"]["providerID"] != *id);
        if live["spec"]["podCIDR"] != node.record.pod_range.to_string() || is_another_machine {
            return Ok(made(Action::Replace));
        }
        let wanted = mark(live.clone());
        let fields = diff(&summary(live), &summary(&wanted));
        let is_same = fields.is_empty() && wanted["metadata"]["annotations"] == live["metadata"]["annotations"];
        let mut change = Change { fields, ..Change::new(Action::Update, "Node", name) };
        let evicts = |taint: &Value| taint["effect"] == "NoExecute" && !items(&live["spec"]["taints"]).contains(taint);
        if items(&wanted["spec"]["taints"]).iter().any(evicts) {
            change.disturbs.push(name.to_owned());
        }
        Ok((!is_same).then_some((change, wanted)))
    }

    /// Ours that no record knows, as after a restore.
    fn strays<'v>(&self, live: &'v [Value]) -> Vec<&'v Value> {
        let record = self.record();
        let is_stray = |object: &&Value| {
            is_ours(object)
                && record.node(name(object)).is_none()
                && !(self.scaling().is_some() && super::groups::is_members(object))
        };
        live.iter().filter(|_| self.goal.phases.has(phase::REGISTER_NODE)).filter(is_stray).collect()
    }

    pub async fn plan_nodes(&self, api: &Api) -> Result<Vec<Change>> {
        let live = api.list(&Kind::NODE, &Scope::all()).await?;
        let mut changes = Vec::new();
        for node in &self.nodes {
            let object = live.iter().find(|object| name(object) == node.name());
            changes.extend(self.node_change(node, object, &self.goal.phases)?.map(|(change, _)| change));
            if object.is_some_and(|object| object["metadata"]["annotations"]["keelyard.io/cordoned"].is_string()) {
                let fields = vec![keelyard_engine::FieldChange::new("unschedulable", true, false)];
                changes.push(Change { fields, ..Change::new(Action::Update, "Node", node.name()) });
            }
        }
        changes.extend(self.strays(&live).into_iter().map(|object| Change::new(Action::Delete, "Node", name(object))));
        Ok(changes)
    }

    pub async fn register_nodes(&self, api: &Api) -> Result<()> {
        let live = api.list(&Kind::NODE, &Scope::all()).await?;
        together(self.strays(&live).into_iter().map(|object| api.delete_exactly(object))).await?;
        let object = |node: &Node| live.iter().find(|object| name(object) == node.name()).cloned();
        together(self.nodes.iter().map(|node| self.converge_node(api, node, object(node)))).await.map(drop)
    }

    /// A node learns its socket only as it is set up, which may be after it was registered.
    pub async fn annotate_nodes(&self, api: &Api) -> Result<()> {
        let annotate =
            async |node: &Node| self.converge_node(api, node, api.get(&Kind::NODE, "", node.name()).await?).await;
        together(self.nodes.iter().filter(|node| node.was_changed.get()).map(annotate)).await.map(drop)
    }

    pub async fn converge_node(&self, api: &Api, node: &Node, mut live: Option<Value>) -> Result<Option<Change>> {
        let mut attempts = 0;
        loop {
            let Some((change, wanted)) = self.node_change(node, live.as_ref(), &self.goal.phases)? else {
                return Ok(None);
            };
            self.changed_anything.set(true);
            let written = match &live {
                Some(live) if change.action == Action::Update => {
                    api.merge_patch(&Kind::NODE, "", node.name(), &patch(live, &wanted)).await
                }
                Some(live) => {
                    api.delete_exactly(live).await?;
                    api.create(&wanted).await
                }
                None => api.create(&wanted).await,
            };
            attempts += 1;
            match written {
                // kubelet and the controllers write to it too.
                Err(error) if attempts < 20 && Refusal::of(&error).is_some_and(|refusal| refusal.code == 409) => {}
                written => return written.map(|_| Some(change)),
            }
            live = api.get(&Kind::NODE, "", node.name()).await?;
        }
    }
}

fn patch(live: &Value, wanted: &Value) -> Value {
    let (metadata, mut labels) = (&wanted["metadata"], wanted["metadata"]["labels"].clone());
    for key in live["metadata"]["labels"].as_object().into_iter().flatten().map(|(key, _)| key) {
        // A label that is to go becomes null.
        labels[key] = metadata["labels"][key].clone();
    }
    json!({
        "metadata": {"resourceVersion": metadata["resourceVersion"], "labels": labels, "annotations": metadata["annotations"]},
        "spec": {"taints": wanted["spec"]["taints"]},
    })
}

#[cfg(test)]
mod tests {
    use keelyard_spec::Role;

    use super::*;
    use crate::record::tests::record;

    fn pool(labels: &[(&str, &str)], taints: &[&str]) -> PoolPlan {
        let labels = labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        PoolPlan {
            name: "a".into(),
            role: Role::Worker,
            labels,
            taints: taints.iter().map(|text| text.parse().unwrap()).collect(),
        }
    }

    #[test]
    fn labels_and_taints_follow_the_pool_and_those_of_others_stay() {
        let (all, first) =
            (Selection::all(), pool(&[("tier", "db"), ("old", "x")], &["db=yes:NoSchedule", "old:NoExecute"]));
        let mut live = marked(bare(&record("name: a").nodes[1], &Facts::default()), &first, None, &all);
        live["metadata"]["labels"]["theirs"] = json!("1");
        live["spec"]["taints"].as_array_mut().unwrap().push(json!({"key": "theirs", "effect": "NoSchedule"}));
        assert_eq!(marked(live.clone(), &first, None, &all), live);

        let wanted = marked(live.clone(), &pool(&[("tier", "web")], &["db=no:NoSchedule"]), None, &all);
        let sent = patch(&live, &wanted);
        let labels = sent["metadata"]["labels"].as_object().unwrap();
        assert_eq!([&labels["tier"], &labels["theirs"], &labels["old"]], [&json!("web"), &json!("1"), &Value::Null]);
        let taints =
            json!([{"key": "theirs", "effect": "NoSchedule"}, {"key": "db", "value": "no", "effect": "NoSchedule"}]);
        assert_eq!(sent["spec"]["taints"], taints);
    }

    #[test]
    fn each_phase_puts_only_its_own_marks() {
        let control =
            pool(&[(CONTROL_PLANE_LABEL, ""), ("tier", "db")], &[&format!("{CONTROL_PLANE_LABEL}:NoSchedule")]);
        let marks = |phase| {
            let made = marked(
                bare(&record("name: a").nodes[0], &Facts::default()),
                &control,
                Some("unix:///a"),
                &Selection::named(phase).unwrap(),
            );
            let (labels, socket) = (&made["metadata"]["labels"], &made["metadata"]["annotations"][CRI_SOCKET]);
            let taints = items(&made["spec"]["taints"]).len();
            (labels["tier"].is_string(), labels[CONTROL_PLANE_LABEL].is_string(), taints, socket.is_string())
        };
        assert_eq!(marks(phase::REGISTER_NODE), (true, false, 0, false));
        assert_eq!(marks(phase::MARK_CONTROL_PLANE), (false, true, 1, false));
        assert_eq!(marks(phase::ANNOTATE_CRI_SOCKET), (false, false, 0, true));
    }
}
