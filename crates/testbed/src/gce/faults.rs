//! Faults that a test can inject, such as the reasons for which Google refuses to create an instance.

use std::collections::{BTreeMap, BTreeSet};

use keelyard_kube::object::{items, text};
use serde_json::{Value, json};

use super::paths::{attribute, name_of};

const GPU_SERIES: [&str; 6] = ["a2", "a3", "a4", "a4x", "g2", "g4"];
const HYPERDISK_SERIES: [&str; 3] = ["c4", "c4a", "n4"];

#[derive(Default)]
pub struct InjectedFaults {
    /// The organization's constraints, such as `compute.requireShieldedVm`. One with a list denies every value.
    pub constraints: BTreeSet<String>,
    /// The machine types that are out of stock in every zone.
    pub out_of_stock: BTreeSet<String>,
    /// By name, the images that were deleted (`None`), or that have this state of deprecation.
    pub retired_images: BTreeMap<String, Option<&'static str>>,
    pub unreachable_zones: BTreeSet<String>,
    /// By metric, the limit and the usage of the region's quotas.
    pub quotas: BTreeMap<String, (u32, u32)>,
    /// By address, how many more attempts Compute Engine fails before it knows a new service account.
    pub(super) unknown_accounts: BTreeMap<String, u32>,
}

/// The failure of an operation, or of a group's last attempt to create a member.
#[derive(Clone)]
pub(super) struct CreationError {
    pub status: u16,
    code: &'static str,
    message: String,
}

impl CreationError {
    pub fn errors(&self) -> Value {
        json!({"errors": [{"code": self.code, "message": self.message}]})
    }
}

impl InjectedFaults {
    /// Why this attempt to create an instance with these properties fails, if it does.
    pub(super) fn deny(&mut self, machine: &Value) -> Option<CreationError> {
        let denial = |status, code, message| Some(CreationError { status, code, message });
        let machine_type = name_of(text(&machine["machineType"]));
        let series = machine_type.split('-').next().unwrap_or_default();
        let disk = &machine["disks"][0]["initializeParams"];
        let disk_type = name_of(text(&disk["diskType"]));

        if let Some(constraint) = self.violated_constraint(machine) {
            let message = format!("Constraint constraints/{constraint} violated for project 1234567890.");
            return denial(412, "CONDITION_NOT_MET", message);
        }
        if GPU_SERIES.contains(&series) && machine["scheduling"]["onHostMaintenance"] != "TERMINATE" {
            let message = "Instances with guest accelerators do not support live migration.";
            return denial(400, "UNSUPPORTED_OPERATION", message.to_owned());
        }
        if HYPERDISK_SERIES.contains(&series) && disk_type.starts_with("pd-") {
            let message = format!("{disk_type} disk type cannot be used by {machine_type} machine type.");
            return denial(400, "UNSUPPORTED_OPERATION", message);
        }
        let image = text(&disk["sourceImage"]);
        if self.retired_images.get(name_of(image)).is_some_and(|state| *state != Some("DEPRECATED")) {
            return denial(404, "RESOURCE_NOT_FOUND", format!("The resource '{image}' was not found"));
        }
        let email = text(&machine["serviceAccounts"][0]["email"]);
        if let Some(attempts) = self.unknown_accounts.get_mut(email).filter(|attempts| **attempts > 0) {
            *attempts -= 1;
            let message = format!("The resource '{email}' of type 'serviceAccount' was not found.");
            return denial(400, "EXTERNAL_RESOURCE_NOT_FOUND", message);
        }
        if self.out_of_stock.contains(machine_type) {
            let message = "The zone does not have enough resources available to fulfill the request.";
            return denial(503, "ZONE_RESOURCE_POOL_EXHAUSTED", message.to_owned());
        }
        None
    }

    fn violated_constraint(&self, machine: &Value) -> Option<&String> {
        self.constraints.iter().find(|constraint| match constraint.as_str() {
            "compute.requireShieldedVm" => machine["shieldedInstanceConfig"]["enableSecureBoot"] != true,
            "compute.vmExternalIpAccess" => !items(&machine["networkInterfaces"][0]["accessConfigs"]).is_empty(),
            "compute.requireOsLogin" => attribute(machine, "enable-oslogin") == Some("FALSE"),
            "compute.trustedImageProjects" => true,
            _ => false,
        })
    }

    /// The reply to `getEffectiveOrgPolicy`.
    pub(super) fn effective_policy(&self, constraint: &str) -> Value {
        let name = constraint.trim_start_matches("constraints/");
        let is_enforced = self.constraints.contains(name);
        if ["compute.vmExternalIpAccess", "compute.trustedImageProjects"].contains(&name) {
            return json!({"constraint": constraint, "listPolicy": {"allValues": if is_enforced { "DENY" } else { "ALLOW" }}});
        }
        json!({"constraint": constraint, "booleanPolicy": if is_enforced { json!({"enforced": true}) } else { json!({}) }})
    }

    pub(super) fn region_quotas(&self) -> Value {
        let quota = |(metric, (limit, usage)): (&String, &(u32, u32))| json!({"metric": metric, "limit": limit, "usage": usage});
        self.quotas.iter().map(quota).collect()
    }
}
