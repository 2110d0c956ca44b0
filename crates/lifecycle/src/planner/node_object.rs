//! What a node's object in the API should be. keelyard creates each Node itself, so that it has its pod range, labels
//! and taints from its first moment.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use keelyard_engine::{Action, Change, diff};
use keelyard_kube::{Node, Taint, node};
use keelyard_model::cloud::UNINITIALIZED_TAINT;
use keelyard_model::{CONTROL_PLANE_LABEL, PoolPlan, UnmanagedNode};
use keelyard_protocol::{CONTAINERD_SOCKET, Phase, PhaseSelection};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::intent::Desired;
use crate::record::{ClusterRecord, NodeRecord};
use crate::refuse;
use crate::snapshot::{NodeObjects, NodeSnapshot};

const MANAGED: &str = "keelyard.io/managed";
const CRI_SOCKET: &str = "kubeadm.alpha.kubernetes.io/cri-socket";

/// The labels and taints that keelyard has put on a Node, so that it removes only its own.
#[derive(Default, Serialize, Deserialize)]
struct ManagedMetadata {
    version: u32,
    labels: BTreeSet<String>,
    /// Each taint as `key:Effect`.
    taints: BTreeSet<String>,
}

fn annotation<'a>(object: &'a Node, key: &str) -> Option<&'a str> {
    object.metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

fn taints(object: &Node) -> &[Taint] {
    object.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default()
}

/// Whether keelyard created this Node, as opposed to `kubeadm join`.
pub fn is_managed(object: &Node) -> bool {
    annotation(object, MANAGED).is_some()
}

pub fn is_control_plane(object: &Node) -> bool {
    object.metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(CONTROL_PLANE_LABEL))
}

/// Anyone may have removed the annotation, so a Node with the same name and address also counts as the record's.
fn belongs_to(object: &Node, record: &NodeRecord) -> bool {
    is_managed(object) || node::internal_address(object) == Some(record.place.address)
}

/// The Nodes that `kubeadm join` added.
pub fn unmanaged_nodes(objects: &NodeObjects, record: &ClusterRecord) -> Vec<UnmanagedNode> {
    let is_foreign = |object: &&Node| {
        !is_managed(object) && !record.node(node::name(object)).is_some_and(|known| belongs_to(object, known))
    };
    let describe = |object: &Node| {
        let pod_range = node::pod_cidr(object).and_then(|range| range.parse().ok());
        Some(UnmanagedNode { address: node::internal_address(object)?, pod_range })
    };
    objects.values().filter(is_foreign).filter_map(describe).collect()
}

/// Returns the change that a node's object needs, and the resulting object.
///
/// `cri_socket` is the one that the node has reported since its inspection, if it has.
pub fn node_object_change(
    desired: &Desired,
    node: &NodeSnapshot,
    cri_socket: Option<&str>,
    live: Option<&Node>,
) -> Result<Option<(Change, Node)>> {
    let name = node.name();
    let pool = desired.pool(&node.record.place.node.pool).with_context(|| format!("the pool of {name} is gone"))?;
    let cri_socket = cri_socket.or(node.facts().and_then(|facts| facts.cri_socket.as_deref()));
    let labelled = |object| with_labels_and_taints(object, pool, cri_socket, desired.phases);
    let created = |action| {
        // The join service creates the Nodes of a scaling group's members.
        if node.is_in_group || !desired.phases.has(Phase::RegisterNode) {
            return Ok(None);
        }
        Ok(Some((Change::new(action, "Node", name), labelled(new_object(desired, node)?))))
    };
    let Some(live) = live else { return created(Action::Create) };
    if !belongs_to(live, &node.record) {
        refuse!("the cluster has a Node {name} that keelyard did not make; delete it, or give ours another name");
    }
    // A Node from a backup may have another pod range or machine, neither of which can be changed.
    let is_another_machine = node.provider_id.as_deref().is_some_and(|id| node::provider_id(live) != Some(id));
    let pod_range = node.record.pod_range.to_string();
    // An adopted Node may have no range yet, and then it can be given one.
    let may_get_range = !node.is_in_group && desired.phases.has(Phase::RegisterNode);
    let has_other_range = node::pod_cidr(live).map_or(!may_get_range, |present| present != pod_range);
    if has_other_range || is_another_machine {
        return created(Action::Replace);
    }

    let mut wanted = labelled(without_status(live));
    wanted.spec.get_or_insert_default().pod_cidr = Some(pod_range);
    let is_same = node::pod_cidr(live).is_some()
        && wanted.metadata.labels == live.metadata.labels
        && wanted.metadata.annotations == live.metadata.annotations
        && taints(&wanted) == taints(live);
    if is_same {
        return Ok(None);
    }
    let mut change =
        Change { fields: diff(&summary(live), &summary(&wanted)), ..Change::new(Action::Update, "Node", name) };
    if taints(&wanted).iter().any(|taint| taint.effect == "NoExecute" && !taints(live).contains(taint)) {
        change.disrupted_nodes.push(name.to_owned());
    }
    Ok(Some((change, wanted)))
}

/// The status belongs to kubelet, and is by far the largest part of the object.
fn without_status(object: &Node) -> Node {
    Node { metadata: object.metadata.clone(), spec: object.spec.clone(), status: None }
}

fn new_object(desired: &Desired, node: &NodeSnapshot) -> Result<Node> {
    let record = &node.record;
    let cpus = node.facts().map_or(0, |facts| facts.cpus);
    let memory_bytes = node.facts().map_or(0, |facts| facts.memory_bytes);
    let mut object: Node =
        serde_json::from_value(record.identity().bare_node(record.place.node.arch, cpus, memory_bytes))?;
    let spec = object.spec.get_or_insert_default();
    spec.pod_cidr = Some(record.pod_range.to_string());
    spec.pod_cidrs = Some(vec![record.pod_range.to_string()]);
    if desired.spec.provider.kind().is_cloud() {
        spec.provider_id.clone_from(&node.provider_id);
        spec.taints = Some(vec![uninitialized_taint()]);
    }
    Ok(object)
}

fn uninitialized_taint() -> Taint {
    Taint {
        key: UNINITIALIZED_TAINT.into(),
        value: Some("true".into()),
        effect: "NoSchedule".into(),
        ..Taint::default()
    }
}

/// The patch that the join service puts on the Nodes of this pool.
pub fn labels_and_taints_of_member(pool: &PoolPlan) -> Value {
    let mut object = Node::default();
    object.spec.get_or_insert_default().taints = Some(vec![uninitialized_taint()]);
    let object = with_labels_and_taints(object, pool, Some(CONTAINERD_SOCKET), PhaseSelection::all());
    json!({"metadata": object.metadata, "spec": {"taints": taints(&object)}})
}

/// Returns the object with the labels, taints and annotations of these phases.
fn with_labels_and_taints(mut object: Node, pool: &PoolPlan, cri_socket: Option<&str>, phases: PhaseSelection) -> Node {
    let marks_role = phases.has(Phase::MarkControlPlane);
    let registers = phases.has(Phase::RegisterNode);
    let is_due = |key: &str| if key.split(':').next() == Some(CONTROL_PLANE_LABEL) { marks_role } else { registers };
    let stored = annotation(&object, MANAGED).and_then(|text| serde_json::from_str(text).ok());
    let mut managed: ManagedMetadata = stored.unwrap_or_default();

    let labels = object.metadata.labels.get_or_insert_default();
    labels.retain(|key, _| !(is_due(key) && managed.labels.contains(key)));
    managed.labels.retain(|key| !is_due(key));
    for (key, value) in pool.labels.iter().filter(|(key, _)| is_due(key)) {
        labels.insert(key.clone(), value.clone());
        managed.labels.insert(key.clone());
    }

    let id = |taint: &Taint| format!("{}:{}", taint.key, taint.effect);
    let same = |one: &Taint, other: &Taint| id(one) == id(other) && one.value == other.value;
    let wanted = pool.taints.iter().filter(|taint| is_due(&taint.key)).map(|taint| Taint {
        key: taint.key.clone(),
        value: (!taint.value.is_empty()).then(|| taint.value.clone()),
        effect: taint.effect.to_string(),
        ..Taint::default()
    });
    let wanted: Vec<_> = wanted.collect();
    let present = object.spec.get_or_insert_default().taints.get_or_insert_default();
    present.retain(|taint| {
        let is_ours = managed.taints.contains(&id(taint)) || wanted.iter().any(|one| id(one) == id(taint));
        !(is_due(&taint.key) && is_ours) || wanted.iter().any(|one| same(one, taint))
    });
    managed.taints.retain(|id| !is_due(id));
    for taint in wanted {
        managed.taints.insert(id(&taint));
        if !present.iter().any(|other| same(other, &taint)) {
            present.push(taint);
        }
    }

    let annotations = object.metadata.annotations.get_or_insert_default();
    annotations.insert(MANAGED.to_owned(), json!(ManagedMetadata { version: 1, ..managed }).to_string());
    if let Some(socket) = cri_socket
        && phases.has(Phase::AnnotateCriSocket)
    {
        annotations.insert(CRI_SOCKET.to_owned(), socket.to_owned());
    }
    object
}

fn summary(object: &Node) -> Value {
    json!({
        "labels": object.metadata.labels,
        "taints": taints(object),
        "criSocket": annotation(object, CRI_SOCKET),
        "podCIDR": node::pod_cidr(object),
    })
}

#[cfg(test)]
mod tests {
    use keelyard_spec::Role;

    use super::*;
    use crate::record::tests::record;

    fn pool(labels: &[(&str, &str)], taints: &[&str]) -> PoolPlan {
        PoolPlan {
            name: "a".into(),
            role: Role::Worker,
            labels: labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
            taints: taints.iter().map(|text| text.parse().unwrap()).collect(),
        }
    }

    #[test]
    fn labels_and_taints_follow_the_pool_and_those_of_others_stay() {
        let all = PhaseSelection::all();
        let first = pool(&[("tier", "db"), ("old", "x")], &["db=yes:NoSchedule", "old:NoExecute"]);
        let mut live = with_labels_and_taints(Node::default(), &first, None, all);
        live.metadata.labels.as_mut().unwrap().insert("theirs".into(), "1".into());
        let theirs = Taint { key: "theirs".into(), effect: "NoSchedule".into(), ..Taint::default() };
        live.spec.as_mut().unwrap().taints.as_mut().unwrap().push(theirs);
        assert_eq!(with_labels_and_taints(live.clone(), &first, None, all), live);

        let wanted = with_labels_and_taints(live, &pool(&[("tier", "web")], &["db=no:NoSchedule"]), None, all);
        assert_eq!(json!(wanted.metadata.labels), json!({"tier": "web", "theirs": "1"}));
        let expected =
            json!([{"key": "theirs", "effect": "NoSchedule"}, {"key": "db", "value": "no", "effect": "NoSchedule"}]);
        assert_eq!(json!(taints(&wanted)), expected);
    }

    #[test]
    fn each_phase_puts_only_its_own_labels_and_taints() {
        let control =
            pool(&[(CONTROL_PLANE_LABEL, ""), ("tier", "db")], &[&format!("{CONTROL_PLANE_LABEL}:NoSchedule")]);
        let result = |phase| {
            let created = with_labels_and_taints(
                Node::default(),
                &control,
                Some("unix:///a"),
                PhaseSelection::all().only(&[phase]),
            );
            let has_tier = created.metadata.labels.as_ref().unwrap().contains_key("tier");
            (has_tier, is_control_plane(&created), taints(&created).len(), annotation(&created, CRI_SOCKET).is_some())
        };
        assert_eq!(result(Phase::RegisterNode), (true, false, 0, false));
        assert_eq!(result(Phase::MarkControlPlane), (false, true, 1, false));
        assert_eq!(result(Phase::AnnotateCriSocket), (false, false, 0, true));
    }

    #[test]
    fn a_node_that_has_lost_its_annotation_is_known_by_its_name_and_address() {
        let record = record("name: a");
        let object = |address: &str| {
            let addresses = json!([{"type": "InternalIP", "address": address}]);
            let object = json!({"metadata": {"name": "workers-1"}, "status": {"addresses": addresses}});
            NodeObjects::from([("workers-1".to_owned(), serde_json::from_value(object).unwrap())])
        };
        assert_eq!(unmanaged_nodes(&object("192.0.2.11"), &record).len(), 0);
        assert_eq!(unmanaged_nodes(&object("192.0.2.99"), &record).len(), 1);
    }

    #[test]
    fn the_first_releases_annotation_still_says_which_labels_are_keelyards() {
        let stored = include_str!("../../../keelyard/tests/released/samples/api/node.json");
        let object: Node = serde_json::from_str(stored).unwrap();
        let managed: ManagedMetadata = serde_json::from_str(annotation(&object, MANAGED).unwrap()).unwrap();
        assert!(!managed.labels.is_empty());
        let labels =
            with_labels_and_taints(object, &pool(&[], &[]), None, PhaseSelection::all()).metadata.labels.unwrap();
        assert!(labels.contains_key("kubernetes.io/hostname"));
        assert!(managed.labels.iter().all(|key| !labels.contains_key(key)));
    }

    #[test]
    fn the_join_services_patch_keeps_its_stored_form() {
        let managed = r#"{"labels":["tier"],"taints":[],"version":1}"#;
        let expected = json!({
            "metadata": {"labels": {"tier": "db"}, "annotations": {MANAGED: managed, CRI_SOCKET: CONTAINERD_SOCKET}},
            "spec": {"taints": [{"key": UNINITIALIZED_TAINT, "value": "true", "effect": "NoSchedule"}]},
        });
        assert_eq!(labels_and_taints_of_member(&pool(&[("tier", "db")], &[])), expected);
    }
}
