//! Turns the facts of all hosts into a survey, or into one error that lists every problem. It does no I/O.

mod address;
mod candidate;
mod checks;
pub mod modules;
mod runtime;
mod shared_addresses;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use keelyard_engine::{Action, Change, FieldChange};
use keelyard_model::Blueprint;
use keelyard_model::node_files::paths;
use keelyard_provider::{NodeEndpoint, ProviderConfig, Survey};
use keelyard_spec::DesiredNode;

use self::candidate::{Candidate, HostFindings};
use crate::facts::HostFacts;
use crate::observation::HostObservation;

const KIND: &str = "host";

/// `wanted` are the hosts that the spec lists, and `leaving` are the known hosts that it no longer lists.
pub fn check(
    cluster: &ProviderConfig,
    blueprint: &Blueprint,
    wanted: &[HostObservation],
    leaving: &[HostObservation],
) -> Result<Survey> {
    let mut preflight = Preflight {
        cluster,
        blueprint,
        survey: Survey::default(),
        problems: Vec::new(),
        owners_of_unique_values: cluster
            .known_nodes
            .iter()
            .map(|place| (("address", place.address.to_string()), &*place.node.name))
            .collect(),
    };
    // Check the cluster's own hosts first, so that of two duplicates it is the new one that is rejected.
    let (own, others): (Vec<_>, Vec<_>) = wanted.iter().partition(|observation| preflight.owns(observation));
    for observation in own.into_iter().chain(others) {
        preflight.check_wanted(observation);
    }
    for observation in leaving {
        preflight.check_leaving(observation);
    }

    let Preflight { mut survey, problems, .. } = preflight;
    ensure!(problems.is_empty(), "not every host can be a node, so none was changed:\n  {}", problems.join("\n  "));
    let problems = shared_addresses::problems(cluster, wanted);
    ensure!(
        problems.is_empty(),
        "the hosts cannot share these addresses, so none was changed:\n  {}",
        problems.join("\n  ")
    );
    let order: BTreeMap<_, _> = wanted.iter().map(|observation| &observation.node.name).zip(0..).collect();
    survey.node_endpoints.sort_by_key(|place| order.get(&place.node.name).copied());
    Ok(survey)
}

struct Preflight<'a> {
    cluster: &'a ProviderConfig,
    blueprint: &'a Blueprint,
    survey: Survey,
    problems: Vec<String>,
    /// Which node has each value that must be unique, such as an address or a machine id.
    owners_of_unique_values: BTreeMap<(&'static str, String), &'a str>,
}

impl<'a> Preflight<'a> {
    fn known(&self, name: &str) -> Option<&'a NodeEndpoint> {
        self.cluster.known_nodes.iter().find(|place| place.node.name == name)
    }

    fn owns(&self, observation: &HostObservation) -> bool {
        observation.facts.as_ref().is_ok_and(|facts| {
            facts.owner.as_ref() == Some(&self.cluster.id)
                && facts.name.as_ref().is_none_or(|name| *name == observation.node.name)
        })
    }

    fn add_problem(&mut self, observation: &HostObservation, text: &str) {
        self.problems.push(format!("{} ({}): {text}", observation.node.name, observation.route));
    }

    /// The facts of a host that this cluster may use, or why it may not.
    fn usable_facts(&self, observation: &'a HostObservation) -> Result<&'a HostFacts, String> {
        let facts = observation.facts.as_ref().map_err(String::clone)?;
        match &facts.owner {
            Some(owner) if *owner != self.cluster.id => Err(format!(
                "it belongs to another keelyard cluster, whose id is {owner}; \
                 take it out of that one, or run `{} reset` on it",
                paths::NODE_BINARY
            )),
            _ => Ok(facts),
        }
    }

    fn check_wanted(&mut self, observation: &'a HostObservation) {
        let node = &observation.node;
        let known = self.known(&node.name);
        if let Some(problem) = known.and_then(|known| forbidden_change(known, node)) {
            return self.add_problem(observation, &problem);
        }
        let facts = match (self.usable_facts(observation), known) {
            (Ok(facts), _) => facts,
            (Err(cause), None) => return self.add_problem(observation, &cause),
            (Err(cause), Some(known)) => {
                self.survey.unreachable.insert(node.name.clone(), format!("{}: {cause}", observation.route));
                return self.survey.node_endpoints.push(NodeEndpoint { node: node.clone(), ..known.clone() });
            }
        };
        if let Some(problem) = self.node_name_conflict(observation, facts) {
            return self.add_problem(observation, &problem);
        }

        let mut findings = HostFindings::default();
        let address = match known {
            Some(known) => Some(known.address),
            None => match address::choose(node, facts, &self.cluster.spec.network) {
                Ok(address) => Some(address),
                Err(problem) => {
                    findings.problems.push(problem);
                    None
                }
            },
        };
        if let Some(address) = address.filter(|address| !facts.has_address(*address)) {
            findings.problems.push(format!(
                "it lacks the node's address {address}, which cannot change; give it that address, or another `name`"
            ));
        }
        let is_ours = self.owns(observation);
        let is_running = is_ours && facts.is_set_up;
        let candidate = Candidate { blueprint: self.blueprint, node, facts, address };
        candidate.check(&mut findings);
        if !is_running {
            candidate.check_before_setup(&mut findings);
        }
        let unique = [
            ("address", address.map(|address| address.to_string()), "give each its own `internalAddress`"),
            (
                "machine id",
                Some(facts.machine_id.clone()),
                "list a machine once, and give a clone a new /etc/machine-id",
            ),
            ("name", Some(node.name.to_ascii_lowercase()), "give each its own `name`"),
        ];
        for (what, value, fix) in unique {
            let Some(value) = value.filter(|value| !value.is_empty()) else { continue };
            let holder = *self.owners_of_unique_values.entry((what, value.clone())).or_insert(&node.name);
            if holder != node.name {
                findings.problems.push(format!("it has the same {what} as {holder}, {value}; {fix}"));
            }
        }

        if is_running {
            findings.warnings.append(&mut findings.problems);
        }
        for problem in &findings.problems {
            self.add_problem(observation, problem);
        }
        if known.is_some() && !is_ours {
            findings
                .warnings
                .push("it is no longer marked as this cluster's host, so it is set up from scratch".into());
        }
        self.survey.warnings.extend(findings.warnings.iter().map(|warning| format!("{}: {warning}", node.name)));
        let Some(address) = address else { return };
        if !is_ours {
            let fields = vec![FieldChange::new("address", (), address.to_string())];
            self.survey.changes.push(Change { fields, ..Change::new(Action::Create, KIND, &node.name) });
            self.survey.absent.insert(node.name.clone());
        }
        self.survey.node_endpoints.push(NodeEndpoint {
            node: node.clone(),
            address,
            ssh_ports: address::ssh_ports(facts),
        });
    }

    fn node_name_conflict(&self, observation: &HostObservation, facts: &HostFacts) -> Option<String> {
        let name = facts.name.as_ref().filter(|name| facts.owner.is_some() && **name != observation.node.name)?;
        if self.known(name).is_some() {
            return Some(format!(
                "it is already the node {name}, and a node cannot be renamed; \
                 take it out of the spec and apply, then list it under the new name"
            ));
        }
        let fix = format!("run `{} reset` on it", paths::NODE_BINARY);
        facts.is_set_up.then(|| format!("it is still set up as {name}, which has left the cluster; {fix}"))
    }

    fn check_leaving(&mut self, observation: &'a HostObservation) {
        let name = &observation.node.name;
        self.survey
            .changes
            .push(Change { disrupted_nodes: vec![name.clone()], ..Change::new(Action::Delete, KIND, name) });
        let cause = match self.usable_facts(observation) {
            Ok(_) if self.owns(observation) => return,
            Ok(_) => "it no longer carries this node's claim".to_owned(),
            Err(cause) => cause,
        };
        self.survey.unreachable.insert(name.clone(), format!("{}: {cause}", observation.route));
    }
}

fn forbidden_change(known: &NodeEndpoint, node: &DesiredNode) -> Option<String> {
    let address = node.host.as_ref().and_then(|host| host.internal_address).unwrap_or(known.address);
    let change = if node.role != known.node.role {
        format!("role cannot change from {} to {}", known.node.role, node.role)
    } else if address != known.address {
        format!("address cannot change from {} to {address}", known.address)
    } else {
        return None;
    };
    Some(format!("a node's {change}; take it out of the spec and apply, then list it again"))
}
