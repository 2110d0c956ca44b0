//! A service account for each role, with the model's grants and no more.

use std::collections::BTreeMap;

use keelyard_cloud::ResourceKind;
use keelyard_model::Blueprint;
use keelyard_model::cloud::{CloudPermissions, Principal, gcs_condition};
use keelyard_spec::Role;

use crate::kinds::machine::short_digest;
use crate::kinds::{CustomRole, Resource, RoleBinding, ServiceAccount};
use crate::policy::PolicyScope;
use crate::project::Project;

const MAX_ROLE_ID_LENGTH: usize = 64;
const MAX_DISPLAY_NAME_LENGTH: usize = 100;

pub fn resources(blueprint: &Blueprint, project: &Project) -> Vec<Resource> {
    let account = |role: &Role| {
        let display_name =
            format!("{role} of {}", blueprint.spec().name).chars().take(MAX_DISPLAY_NAME_LENGTH).collect();
        Resource::from(ServiceAccount { name: project.own_account(*role), display_name, disabled: false })
    };
    let own = Role::ALL.iter().filter(|role| project.settings.service_accounts.of(**role).is_none());
    let mut all: Vec<Resource> = own.map(account).collect();
    // Two grants may ask for the same binding.
    let mut bindings = BTreeMap::<String, RoleBinding>::new();
    for grant in blueprint.grants(&project.cluster_id) {
        let Principal::Machines(holder) = grant.principal else { continue };
        let mut bind = |scope: PolicyScope, role: &str, condition: Option<String>| {
            let new = RoleBinding::new(scope, project.account(holder), role, condition);
            let conditions = new.conditions.clone();
            bindings.entry(new.name()).or_insert(new).conditions.extend(conditions);
        };
        match grant.permissions {
            CloudPermissions::CustomRole(permissions) => {
                let name = role_id(project, &format!("{holder}-{}", grant.name));
                bind(PolicyScope::Project, &name, None);
                all.push(
                    CustomRole { name, permissions: permissions.into_iter().collect(), stage: "GA".to_owned() }.into(),
                );
            }
            CloudPermissions::UseNodeAccounts => {
                for role in Role::ALL {
                    bind(PolicyScope::Account(project.account(*role)), RoleBinding::ACCOUNT_USER, None);
                }
            }
            CloudPermissions::Objects { bucket, prefix } => {
                let condition = gcs_condition(&bucket, &prefix);
                bind(PolicyScope::Bucket(bucket), RoleBinding::OBJECT_USER, Some(condition));
            }
            CloudPermissions::Iam(_) | CloudPermissions::Managed(_) => {}
        }
    }
    all.extend(bindings.into_values().map(Resource::from));
    all
}

fn role_id(project: &Project, name: &str) -> String {
    let id = format!("{}{}", project.role_prefix(), name.replace('-', "_"));
    if id.len() <= MAX_ROLE_ID_LENGTH {
        id
    } else {
        format!("{id:.0$}_{1}", MAX_ROLE_ID_LENGTH - 9, short_digest(name))
    }
}
