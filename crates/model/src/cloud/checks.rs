//! Checks that the cloud credentials which a spec asks for can be granted.

use std::collections::BTreeMap;

use keelyard_spec::{Pool, Report, Role, Spans};

use super::{AUTOSCALER, CloudFacts, CloudPermissions, Principal, credentials, iam, principal_name};
use crate::Blueprint;
use crate::addon::default_namespace;
use crate::catalog::NAMESPACE;

pub(crate) fn run(blueprint: &Blueprint, spans: &Spans, report: &mut Report) {
    let spec = blueprint.spec();
    if blueprint.has_addon(AUTOSCALER) && !spec.pools.iter().any(Pool::is_autoscaled) {
        report
            .warning(format!("{AUTOSCALER} has no pool to scale"))
            .field(spans, "addons", "")
            .fix("give a worker pool a `minCount` and a `maxCount`");
    }
    if spec.uses_irsa() {
        no_workload_uses_the_default_account(blueprint, report);
        accounts_have_one_role(blueprint, spans, report);
    }
    policies_fit(blueprint, spans, report);
}

fn no_workload_uses_the_default_account(blueprint: &Blueprint, report: &mut Report) {
    for (addon, objects) in blueprint.user_addons().filter(|(addon, _)| addon.needs_cloud_credentials) {
        for object in objects.iter().filter(|object| credentials::account(object) == Some("default")) {
            let message = format!(
                "{object} runs as the service account `default`, so any pod beside it would get the role of {}",
                addon.name
            );
            object.mark(report.error(message).fix("give it a ServiceAccount, and set serviceAccountName"), "");
        }
    }
}

fn accounts_have_one_role(blueprint: &Blueprint, spans: &Spans, report: &mut Report) {
    let mut taken = BTreeMap::new();
    for builtin in blueprint.builtin_addons(blueprint.running_network()) {
        let accounts = builtin.components.iter().map(|component| component.name).chain([builtin.name]);
        taken.extend(accounts.map(|account| (credentials::subject(NAMESPACE, account), builtin.name)));
    }
    let mut user_subjects: BTreeMap<String, &str> = BTreeMap::new();
    for (addon, objects) in blueprint.user_addons().filter(|(addon, _)| addon.needs_cloud_credentials) {
        for subject in credentials::subjects(objects, default_namespace(addon)) {
            user_subjects.insert(subject, addon.name.as_str());
        }
    }

    for (index, role) in blueprint.spec().service_account_roles().iter().enumerate() {
        let subject = credentials::subject(&role.namespace, &role.name);
        let account = role.account();
        let (message, fix) = if let Some(addon) = taken.get(&subject) {
            // The add-on's pods would wait for the webhook, which may itself be waiting for them.
            (format!("{account} is the service account of keelyard's add-on {addon}"), "remove this entry")
        } else if let Some(addon) = user_subjects.get(&subject) {
            let fix = "remove this entry, or the add-on's `needsCloudCredentials` and `cloudPermissions`";
            (format!("{account} has a role already, as a part of the add-on {addon}"), fix)
        } else {
            continue;
        };
        report.error(message).field(spans, &format!("provider.aws.serviceAccountRoles[{index}].name"), "").fix(fix);
    }
}

fn policies_fit(blueprint: &Blueprint, spans: &Spans, report: &mut Report) {
    let mut sizes: BTreeMap<Principal, usize> = BTreeMap::new();
    for grant in blueprint.grants(CloudFacts::PLACEHOLDER_ID) {
        if let CloudPermissions::Iam(document) = grant.permissions {
            *sizes.entry(grant.principal).or_default() += document.to_string().len();
        }
    }
    for (principal, size) in sizes.into_iter().filter(|(_, size)| *size > iam::ROLE_LIMIT) {
        let (owner, path, fix) = source_of_policies(blueprint, &principal);
        report
            .error(format!(
                "the policies of the {owner} role have {size} characters, but IAM allows only {}",
                iam::ROLE_LIMIT
            ))
            .field(spans, &path, "")
            .fix(fix);
    }
}

/// The role's owner, the spec field that its policies come from, and how to make its inline policies shorter.
fn source_of_policies(blueprint: &Blueprint, principal: &Principal) -> (String, String, &'static str) {
    const USE_MANAGED: &str = "move statements from `policy` to a managed policy, and list that in `policyARNs`";
    let spec = blueprint.spec();
    match principal {
        Principal::Machines(Role::Worker) => {
            (Role::Worker.to_string(), "provider.aws.extraPolicies.workers.policy".to_owned(), USE_MANAGED)
        }
        Principal::Machines(role) if spec.uses_irsa() => {
            (role.to_string(), "provider.aws.extraPolicies.controlPlane.policy".to_owned(), USE_MANAGED)
        }
        Principal::Machines(role) => {
            (role.to_string(), "addons".to_owned(), "set provider.aws.irsa, which gives each add-on its own role")
        }
        Principal::ServiceAccounts { addon, .. } => {
            let mut roles = spec.service_account_roles().iter().enumerate();
            match roles.find(|(_, role)| principal_name(role) == *addon) {
                Some((index, role)) => {
                    (role.account(), format!("provider.aws.serviceAccountRoles[{index}].policy"), USE_MANAGED)
                }
                None => (addon.clone(), "addons".to_owned(), "shorten its cloudPermissions, as in `s3:Get*`"),
            }
        }
    }
}
