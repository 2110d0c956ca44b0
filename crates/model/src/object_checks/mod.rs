//! Checks of the add-ons' objects: what the API server would refuse, and what would never become ready.

mod autoscalers;
mod budgets;
mod closed_ports;
mod definitions;
mod namespaces;
mod scheduling;
mod schemas;
mod selectors;
mod storage;
mod webhooks;

use self::definitions::Definitions;
use crate::object_findings::ObjectFindings;
use crate::object_index::ObjectIndex;
use crate::{Blueprint, Flow};

pub(crate) fn run<'a>(
    blueprint: &'a Blueprint,
    index: &ObjectIndex<'a>,
    flows: &[Flow],
    findings: &mut ObjectFindings,
) {
    let definitions = Definitions::new(blueprint, index);
    schemas::check(blueprint, index, &definitions, findings);
    selectors::check_workloads(index, findings);
    scheduling::check(index, findings);
    // The remaining checks report what is missing, and an add-on that could not be read may hold exactly that.
    if !blueprint.has_all_user_addons() {
        return;
    }
    definitions.warn_of_unknown_kinds(index, findings);
    namespaces::check(blueprint, index, &definitions, findings);
    selectors::check_services(index, &definitions, findings);
    storage::check(index, findings);
    autoscalers::check(index, findings);
    budgets::check(index, findings);
    webhooks::check(index, findings);
    closed_ports::check(blueprint, index, flows, findings);
}
