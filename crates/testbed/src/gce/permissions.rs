//! The IAM permissions that a request needs: that of its method, and those for what its body refers to.

use keelyard_kube::object::items;
use serde_json::Value;

/// `id` is the method's id, such as `compute.instances.insert`. `target` is the resource at its path, if it exists.
pub fn needed(id: &str, body: &Value, target: Option<&Value>) -> Vec<String> {
    let steps = Vec::from_iter(id.split('.'));
    let [service, .., kind, verb] = steps[..] else { return Vec::new() };
    let names: Vec<String> = match (service, verb) {
        (_, "testIamPermissions") => Vec::new(),
        (_, "getEffectiveOrgPolicy") => vec!["orgpolicy.policy.get".to_owned()],
        ("compute", _) => return of_compute(kind, verb, body, target),
        ("cloudresourcemanager", _) => vec![format!("resourcemanager.{kind}.{verb}")],
        (_, "patch") => vec![format!("{service}.{kind}.update")],
        _ => vec![format!("{service}.{kind}.{verb}")],
    };
    let record_changes =
        [("additions", "dns.resourceRecordSets.create"), ("deletions", "dns.resourceRecordSets.delete")];
    let record_changes = record_changes.into_iter().filter(|(field, _)| !items(&body[*field]).is_empty());
    names.into_iter().chain(record_changes.map(|(_, name)| name.to_owned())).collect()
}

fn of_compute(kind: &str, verb: &str, body: &Value, target: Option<&Value>) -> Vec<String> {
    let is_internal = target.unwrap_or(body)["addressType"] == "INTERNAL";
    let action = match verb {
        "insert" if is_internal => "createInternal",
        "delete" if is_internal => "deleteInternal",
        "insert" => "create",
        "aggregatedList" => "list",
        "wait" | "listInstances" | "listManagedInstances" => "get",
        "patch" | "resize" | "addInstances" | "removeInstances" | "abandonInstances" | "deleteInstances" => "update",
        other => other,
    };
    let is_public = !items(&body["networkInterfaces"][0]["accessConfigs"]).is_empty();
    let mut others = match (kind, verb) {
        ("firewalls" | "subnetworks" | "routers", "insert") | ("firewalls", "update" | "delete") => {
            vec!["networks.updatePolicy"]
        }
        ("addresses", "insert") if is_internal => vec!["subnetworks.use"],
        ("instances", "insert") | ("instanceGroupManagers", "insert" | "patch") => vec![
            "disks.create",
            "disks.setLabels",
            "images.useReadOnly",
            "instances.create",
            "instances.setLabels",
            "instances.setMetadata",
            "instances.setServiceAccount",
            "instances.setTags",
            "subnetworks.use",
        ],
        ("instanceGroupManagers", "delete") => vec!["instanceGroups.delete"],
        ("instanceGroups", "addInstances" | "removeInstances") => vec!["instances.use"],
        ("regionBackendServices", "insert" | "patch") => vec!["instanceGroups.use", "regionHealthChecks.useReadOnly"],
        ("forwardingRules", "insert") if body["subnetwork"].is_string() => {
            vec!["addresses.useInternal", "networks.use", "regionBackendServices.use", "subnetworks.use"]
        }
        ("forwardingRules", "insert") => vec!["addresses.use", "regionBackendServices.use"],
        _ => Vec::new(),
    };
    if is_public {
        others.push("subnetworks.useExternalIp");
    }
    if body["versions"].is_array() {
        others.push("instanceTemplates.useReadOnly");
    }

    let mut names = vec![format!("compute.{kind}.{action}")];
    names.extend(others.into_iter().map(|name| format!("compute.{name}")));
    if body.get("properties").unwrap_or(body)["serviceAccounts"].is_array() {
        names.push("iam.serviceAccounts.actAs".to_owned());
    }
    names
}
