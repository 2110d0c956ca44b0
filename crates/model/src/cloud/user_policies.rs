//! The grants for the IAM policies that a spec gives to machines and to service accounts.

use keelyard_spec::{IamPolicies, ProviderSpec, Role, ServiceAccountRole, Spec};
use serde_json::Value;

use super::{CloudPermissions, Grant, Principal, credentials, short_hash};

pub(super) fn grants(spec: &Spec) -> Vec<Grant> {
    let ProviderSpec::Aws(aws) = &spec.provider else { return Vec::new() };
    let mut grants = Vec::new();
    for &role in Role::ALL {
        grants.extend(grants_of(aws.extra_policies.of(role), &machines_purpose(role), &Principal::Machines(role)));
    }
    for role in &aws.service_account_roles {
        let subjects = vec![credentials::subject(&role.namespace, &role.name)];
        let holder = Principal::ServiceAccounts { addon: principal_name(role), subjects };
        grants.extend(grants_of(&role.policies, &role.account(), &holder));
    }
    grants
}

/// The [`Grant::purpose`] of `extraPolicies`.
pub(super) fn machines_purpose(role: Role) -> String {
    format!("extraPolicies of {role} machines")
}

/// The name that takes the place of an add-on's in [`CloudNames::addon_role`](super::Names::addon_role) for a service
/// account.
///
/// The name is short and sanitized, since it also goes into tags and Terraform addresses. The hash keeps `a-b/c` and
/// `a/b-c` distinct.
pub(crate) fn principal_name(role: &ServiceAccountRole) -> String {
    const LONGEST_STEM: usize = 40;
    let account = role.account();
    let stem: String = account.replace(['/', '.'], "-").chars().take(LONGEST_STEM).collect();
    format!("{}-{}", stem.trim_end_matches('-'), short_hash(&account))
}

/// A managed policy's grant is named after its ARN, so that reordering the list changes nothing.
fn grants_of(policies: &IamPolicies, purpose: &str, holder: &Principal) -> Vec<Grant> {
    let grant =
        |name: String, permissions| Grant { name, purpose: purpose.to_owned(), principal: holder.clone(), permissions };
    let mut grants = Vec::new();
    if !policies.policy.is_empty() {
        grants.push(grant("custom".to_owned(), CloudPermissions::Iam(Value::Object(policies.policy.clone()))));
    }
    for arn in &policies.policy_arns {
        grants.push(grant(format!("managed-{}", short_hash(arn)), CloudPermissions::Managed(arn.clone())));
    }
    grants
}
