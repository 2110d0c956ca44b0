//! Reads IAM policies on AWS, and service accounts on GCE.

use serde_json::{Map, Value};

use super::field::{Field, Fields};
use crate::syntax::{self, InvalidValue, is_alphanumeric_with, is_dns_name, require};
use crate::types::*;

/// IAM attaches at most this many managed policies to a role, even with a raised quota.
const MAX_MANAGED_POLICIES: usize = 25;
/// One CEL expression of the admission webhook lists all the roles, and the API server limits its length.
const MAX_ROLES: usize = 250;
/// Without this version, IAM treats a variable such as `${aws:username}` as plain text.
const POLICY_VERSION: &str = "2012-10-17";

pub fn extra_policies(field: &Field) -> ExtraPolicies {
    field.object(|fields| ExtraPolicies {
        control_plane: fields.get("controlPlane").object(policies),
        workers: fields.get("workers").object(policies),
    })
}

pub fn service_account_roles(field: &Field) -> Vec<ServiceAccountRole> {
    let role = |fields: &mut Fields| ServiceAccountRole {
        namespace: fields.required("namespace", "shop").parse_with(syntax::short_name).unwrap_or_default(),
        name: fields.required("name", "uploader").parse_with(account_name).unwrap_or_default(),
        policies: policies(fields),
    };
    field.list_up_to(MAX_ROLES, |item| Some(item.object(role))).unwrap_or_default()
}

pub fn service_accounts(field: &Field) -> ServiceAccounts {
    field.object(|fields| ServiceAccounts {
        control_plane: fields.get("controlPlane").parse_with(account_email),
        workers: fields.get("workers").parse_with(account_email),
    })
}

fn policies(fields: &mut Fields) -> IamPolicies {
    let arns = fields.get("policyARNs").list_up_to(MAX_MANAGED_POLICIES, |item| item.parse_with(policy_arn));
    IamPolicies { policy_arns: arns.unwrap_or_default(), policy: policy_document(&fields.get("policy")) }
}

/// Reads a mapping, or JSON text as in kOps and Terraform. The result has a `Version`, and its `Statement` is a list.
fn policy_document(field: &Field) -> Map<String, Value> {
    let Some(node) = field.node() else { return Map::new() };
    let written = if node.as_str().is_some() { field.parse_with(json) } else { Some(node.to_json()) };
    let mut document = match written {
        Some(Value::Object(document)) => document,
        Some(statements @ Value::Array(_)) => Map::from_iter([("Statement".to_owned(), statements)]),
        _ => {
            let fix = "write `Statement: [{Effect: Allow, Action: …, Resource: …}]` under it";
            return field.refuse("this is not a policy document", fix).unwrap_or_default();
        }
    };
    if document.is_empty() {
        return document;
    }
    document.entry("Version").or_insert_with(|| POLICY_VERSION.into());
    if let Some(statement) = document.get_mut("Statement").filter(|statement| statement.is_object()) {
        *statement = Value::Array(vec![statement.take()]);
    }
    document
}

fn json(text: &str) -> Result<Value, InvalidValue> {
    serde_json::from_str(text).map_err(|error| InvalidValue {
        cause: format!("the policy's text is not JSON: {error}"),
        fix: "write the policy document itself; a managed policy's ARN goes in `policyARNs`".to_owned(),
    })
}

pub fn policy_arn(text: &str) -> Result<String, InvalidValue> {
    let is_account = |id: &str| id == "aws" || (id.len() == 12 && id.chars().all(|c| c.is_ascii_digit()));
    let is_path = |path: &str| {
        let is_plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "/+=,.@_-".contains(c));
        is_plain && !path.is_empty() && !path.ends_with('/')
    };
    let valid = match text.split(':').collect::<Vec<_>>()[..] {
        ["arn", partition, "iam", "", account, resource] => {
            is_alphanumeric_with(partition, "-")
                && is_account(account)
                && resource.strip_prefix("policy/").is_some_and(is_path)
        }
        _ => false,
    };
    let fix = "write one such as arn:aws:iam::123456789012:policy/uploads";
    require(valid && text.len() <= 2048, text, "a managed policy's ARN", fix)
}

fn account_name(text: &str) -> Result<String, InvalidValue> {
    let fix = "use lower-case letters, digits, `-` and `.`, with no wildcard; the namespace goes in `namespace`";
    require(is_dns_name(text), text, "a service account's name", fix)
}

fn account_email(text: &str) -> Result<String, InvalidValue> {
    let email = text.strip_prefix("serviceAccount:").unwrap_or(text).to_ascii_lowercase();
    let valid = email.split_once('@').is_some_and(|(name, domain)| {
        is_alphanumeric_with(name, "-._") && is_dns_name(domain) && domain.ends_with(".gserviceaccount.com")
    });
    let fix = "write one such as nodes@my-project.iam.gserviceaccount.com";
    require(valid, text, "a service account's email address", fix).map(|_| email)
}
