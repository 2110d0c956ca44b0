//! Checks of the add-ons' objects: what the API server would refuse, and what would never become ready.

mod autoscalers;
mod budgets;
mod closed_ports;
mod definitions;
mod findings;
mod locate;
mod namespaces;
mod scheduling;
mod schemas;
mod selectors;
mod storage;
mod webhooks;

use self::definitions::Definitions;
pub(crate) use self::findings::Findings;
use crate::inventory::Inventory;
use crate::{Blueprint, Flow};

pub(crate) fn run<'a>(blueprint: &'a Blueprint, inventory: &Inventory<'a>, flows: &[Flow], findings: &mut Findings) {
    let definitions = Definitions::new(blueprint, inventory);
    schemas::check(blueprint, inventory, &definitions, findings);
    selectors::check_workloads(inventory, findings);
    scheduling::check(inventory, findings);
    // An add-on that could not be read may hold just what another one seems to lack.
    if !blueprint.has_all_user_addons() {
        return;
    }
    definitions.warn_of_unknown_kinds(inventory, findings);
    namespaces::check(blueprint, inventory, &definitions, findings);
    selectors::check_services(inventory, &definitions, findings);
    storage::check(inventory, findings);
    autoscalers::check(inventory, findings);
    budgets::check(inventory, findings);
    webhooks::check(inventory, findings);
    closed_ports::check(blueprint, inventory, flows, findings);
}
