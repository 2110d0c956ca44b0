//! The organization's constraints that new resources would violate.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use keelyard_engine::ProviderError;
use serde::Deserialize;
use serde_json::json;

use super::machines_in;
use crate::api::{ResourceManager, advice_on_constraint, ignore_forbidden};
use crate::project::Project;
use crate::{Gce, Resource};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct OrgPolicy {
    boolean_policy: Option<BooleanPolicy>,
    list_policy: Option<ListPolicy>,
}

#[derive(Deserialize)]
struct BooleanPolicy {
    #[serde(default)]
    enforced: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListPolicy {
    all_values: Option<String>,
    #[serde(default)]
    allowed_values: Vec<String>,
    #[serde(default)]
    denied_values: Vec<String>,
}

impl ListPolicy {
    fn denies(&self, value: &str) -> bool {
        let is_match = |listed: &String| listed.strip_prefix("is:").unwrap_or(listed) == value;
        // What is in a group of values or under a folder cannot be told from here.
        let is_group = |listed: &String| listed.starts_with("in:") || listed.starts_with("under:");
        let may_be_allowed = self.allowed_values.is_empty()
            || self.allowed_values.iter().any(|listed| is_match(listed) || is_group(listed));
        self.all_values.as_deref() == Some("DENY") || self.denied_values.iter().any(is_match) || !may_be_allowed
    }
}

impl OrgPolicy {
    fn forbids(&self, values: &BTreeSet<String>) -> bool {
        let is_enforced = self.boolean_policy.as_ref().is_some_and(|policy| policy.enforced);
        is_enforced || self.list_policy.as_ref().is_some_and(|list| values.iter().any(|value| list.denies(value)))
    }
}

/// The constraints that bear on these resources. One that has a list comes with the values that it must allow.
fn relevant_constraints(project: &Project, new: &[&Resource]) -> BTreeMap<&'static str, BTreeSet<String>> {
    let mut constraints = BTreeMap::<_, BTreeSet<String>>::new();
    for machine in machines_in(new) {
        constraints.entry("compute.requireOsLogin").or_default();
        if !machine.shielded {
            constraints.entry("compute.requireShieldedVm").or_default();
        }
        let image_project = machine.disk.image.split_once("/global/").map(|(owner, _)| owner.to_owned());
        constraints.entry("compute.trustedImageProjects").or_default().extend(image_project);
    }
    for resource in new {
        match resource {
            Resource::Instance(instance) if instance.machine.public_address => {
                let path = project.zonal(&instance.zone, &format!("instances/{}", instance.name));
                constraints.entry("compute.vmExternalIpAccess").or_default().insert(path);
            }
            Resource::ServiceAccount(_) => {
                constraints.entry("iam.disableServiceAccountCreation").or_default();
            }
            _ => {}
        }
    }
    constraints
}

impl Gce {
    pub(super) async fn check_org_policies(&self, new: &[&Resource]) -> Result<Vec<String>, ProviderError> {
        let constraints = relevant_constraints(&self.project, new);
        let checks: Vec<_> = constraints.iter().map(|(name, values)| self.check_constraint(name, values)).collect();
        Ok(try_join_all(checks).await?.into_iter().flatten().collect())
    }

    async fn check_constraint(&self, name: &str, values: &BTreeSet<String>) -> Result<Option<String>, ProviderError> {
        let request = ResourceManager
            .post(format!("projects/{}", self.project.id()))
            .verb("getEffectiveOrgPolicy")
            .body(json!({"constraint": format!("constraints/{name}")}));
        let policy: Option<OrgPolicy> = ignore_forbidden(self.api.send(request).await)?;
        let warning = format!("the organization's constraint {name} forbids this plan; {}", advice_on_constraint(name));
        Ok(policy.is_some_and(|policy| policy.forbids(values)).then_some(warning))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_denies_only_what_it_certainly_does() {
        for (list, is_denied) in [
            (json!({}), false),
            (json!({"allValues": "ALLOW"}), false),
            (json!({"allValues": "DENY"}), true),
            (json!({"allowedValues": ["is:projects/a"]}), false),
            (json!({"allowedValues": ["projects/b"]}), true),
            (json!({"allowedValues": ["projects/b", "under:folders/1"]}), false),
            (json!({"deniedValues": ["projects/a"]}), true),
            (json!({"deniedValues": ["projects/b"]}), false),
        ] {
            let policy: ListPolicy = serde_json::from_value(list.clone()).unwrap();
            assert_eq!(policy.denies("projects/a"), is_denied, "{list}");
        }
    }
}
