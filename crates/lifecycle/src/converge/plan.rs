//! What a run would change.

use anyhow::Result;
use keelyard_engine::{Action, Change, Plan, diff};
use keelyard_kube::object::{full_name, text};
use keelyard_model::Site;
use keelyard_node::phases::ON_NODES;
use keelyard_provider::Survey;
use keelyard_spec::Spec;
use serde_json::json;

use super::run::Run;
use super::{Draft, Goal};
use crate::access::Connection;
use crate::providers;
use crate::record::{NodeRecord, Record, Stage};

impl Draft<'_> {
    pub fn infrastructure_plan(&self) -> Plan {
        if self.provider.infrastructure().is_some() {
            return Plan { changes: self.survey.changes.clone() };
        }
        // A node must leave the cluster before its machine goes, and that touches machines.
        let made = self.survey.changes.iter().filter(|change| change.action != Action::Delete);
        Plan { changes: made.filter(|_| providers::has_infrastructure(&self.record.spec)).cloned().collect() }
    }

    /// For a cluster that has never had an API. It needs no bundle.
    pub async fn first_plan(&self) -> Result<Plan> {
        Ok(Plan {
            changes: [self.survey.changes.clone(), all_new(&self.goal, &self.record, &self.survey).await?].concat(),
        })
    }
}

async fn all_new(goal: &Goal<'_>, record: &Record, survey: &Survey) -> Result<Vec<Change>> {
    let spec = goal.blueprint.spec();
    let mut changes: Vec<_> =
        survey.places.iter().map(|place| Change::new(Action::Create, "Node", &place.node.name)).collect();
    let site = Site { nodes: record.nodes.iter().map(NodeRecord::on_site).collect(), ..Site::placeholder(spec) };
    for object in goal.addons(&site).await?.iter().flat_map(|addon| &addon.objects) {
        changes.push(Change::new(Action::Create, text(&object["kind"]), full_name(object)));
    }
    Ok(changes)
}

impl Run<'_> {
    pub async fn plan(&self) -> Result<Plan> {
        let (record, mut changes) = (self.record(), self.survey.changes.clone());
        // The settings that no node or object shows.
        let own =
            |spec: &Spec| json!({"deletionProtection": spec.deletion_protection, "version": spec.kubernetes.version});
        let fields = diff(&own(&self.before.spec), &own(self.spec()));
        changes.extend(
            (!fields.is_empty())
                .then(|| Change { fields, ..Change::new(Action::Update, "cluster", &record.spec.name) }),
        );
        changes.extend(self.nodes.iter().flat_map(|node| node.pending(ON_NODES)));
        if !record.founded {
            changes.extend(all_new(&self.goal, &record, &self.survey).await?);
            return Ok(Plan { changes });
        }

        let joins = |node: &&super::run::Node| {
            node.is_control_plane() && (node.record.stage == Stage::Joining || node.is_seen() && !node.is_member())
        };
        changes.extend(
            self.nodes.iter().filter(joins).map(|node| Change::new(Action::Create, "etcd-member", node.name())),
        );
        for node in &self.leaving {
            let action = if node.record.stage == Stage::Condemned { Action::Replace } else { Action::Delete };
            changes.push(Change { disturbs: vec![node.name().to_owned()], ..Change::new(action, "Node", node.name()) });
            changes.extend(node.is_control_plane().then(|| Change::new(action, "etcd-member", node.name())));
        }

        changes.extend(self.roster.iter().flatten().filter_map(super::roster::Entry::change));

        let members = self.nodes.iter().chain(&self.leaving).filter(|node| node.is_member());
        match Connection::to_any(members.map(|node| node.remote.machine.clone()), self.keys()?).await {
            Ok(api) => {
                let (nodes, objects, addons) =
                    tokio::try_join!(self.plan_nodes(&api), self.plan_system_objects(&api), self.plan_addons(&api))?;
                changes.extend([nodes, objects, addons].concat());
            }
            Err(error) => self.goal.tools.warn(format!("the plan leaves out Nodes and add-ons: {error:#}")),
        }
        Ok(Plan { changes })
    }
}
