//! Checks the user's IAM policies. IAM itself would refuse an invalid one only after the network has been created.

use serde_json::{Map, Value};

use super::checker::Checker;
use crate::syntax::{self, is_alphanumeric_with, quoted};
use crate::{AwsProvider, IamPolicies, aws_partition};

/// IAM's default quota of managed policies on one role.
const DEFAULT_MANAGED_POLICY_QUOTA: usize = 10;
const DOCUMENT_KEYS: &[&str] = &["Version", "Id", "Statement"];
const STATEMENT_KEYS: &[&str] = &["Sid", "Effect", "Action", "NotAction", "Resource", "NotResource", "Condition"];

/// What is wrong with a policy document, and the fix.
type PolicyError = (String, String);

pub fn check(checker: &mut Checker, aws: &AwsProvider) {
    if let Some(arn) = &aws.permissions_boundary {
        partition(checker, aws, arn, "provider.aws.permissionsBoundary");
    }
    policies(checker, aws, &aws.extra_policies.control_plane, "provider.aws.extraPolicies.controlPlane");
    policies(checker, aws, &aws.extra_policies.workers, "provider.aws.extraPolicies.workers");
    service_account_roles(checker, aws);
}

fn service_account_roles(checker: &mut Checker, aws: &AwsProvider) {
    const PATH: &str = "provider.aws.serviceAccountRoles";
    if !aws.service_account_roles.is_empty() && !aws.irsa {
        checker
            .error(&[PATH, "provider.aws.irsa"], "AWS trusts a service account's token only in a cluster with IRSA")
            .fix("set `irsa: true`");
    }
    let roles = || aws.service_account_roles.iter().enumerate().map(|(index, role)| (role, format!("{PATH}[{index}]")));
    let named = roles().filter(|(role, _)| !role.namespace.is_empty() && !role.name.is_empty());
    checker.require_unique(
        named.map(|(role, path)| (role.account(), format!("{path}.name"))),
        |account| format!("the service account {account} has two roles"),
        "put its policies in one entry",
    );
    for (role, path) in roles() {
        if role.policies.is_empty() {
            let paths = ["policyARNs", "policy", "name"].map(|field| format!("{path}.{field}"));
            checker
                .error(&paths, format!("the role of {} has no policy", role.account()))
                .fix("add `policyARNs` or `policy`");
        }
        if role.name == "default" {
            let message = format!("every pod in {} that names no service account gets this role", role.namespace);
            checker.warning(&[format!("{path}.name")], message).fix("give the workload a service account of its own");
        }
        policies(checker, aws, &role.policies, &path);
    }
}

fn policies(checker: &mut Checker, aws: &AwsProvider, policies: &IamPolicies, path: &str) {
    let arns =
        || policies.policy_arns.iter().enumerate().map(|(index, arn)| (arn, format!("{path}.policyARNs[{index}]")));
    checker.require_unique(arns(), |arn| format!("the policy {arn} is given twice"), "remove one");
    for (arn, path) in arns() {
        partition(checker, aws, arn, &path);
    }
    if policies.policy_arns.len() > DEFAULT_MANAGED_POLICY_QUOTA {
        let message = format!("IAM's default quota is {DEFAULT_MANAGED_POLICY_QUOTA} managed policies on a role");
        checker.warning(&[format!("{path}.policyARNs")], message).fix("have the quota raised first, or merge some");
    }
    if !policies.policy.is_empty()
        && let Err((cause, fix)) = validate_document(&policies.policy)
    {
        checker.error(&[format!("{path}.policy")], format!("{path}.policy: {cause}")).fix(fix);
    }
}

fn partition(checker: &mut Checker, aws: &AwsProvider, arn: &str, path: &str) {
    let start = format!("arn:{}:", aws_partition(&aws.region));
    if !arn.starts_with(&start) {
        checker
            .error(&[path, "provider.aws.region"], format!("{} is not in the partition of {}", quoted(arn), aws.region))
            .fix(format!("use an ARN that starts `{start}`"));
    }
}

fn validate_document(document: &Map<String, Value>) -> Result<(), PolicyError> {
    validate_keys(document, DOCUMENT_KEYS)?;
    if !matches!(document.get("Version").and_then(Value::as_str), Some("2012-10-17" | "2008-10-17")) {
        return Err(policy_error("IAM does not know its `Version`", "write 2012-10-17, or leave it out"));
    }
    let statements = document.get("Statement").and_then(Value::as_array).filter(|list| !list.is_empty());
    let Some(statements) = statements else {
        return Err(policy_error(
            "it has no statement",
            "write `Statement: [{Effect: Allow, Action: …, Resource: …}]`",
        ));
    };
    for (index, statement) in statements.iter().enumerate() {
        validate_statement(statement).map_err(|(cause, fix)| (format!("in statement {}, {cause}", index + 1), fix))?;
    }
    Ok(())
}

fn validate_statement(statement: &Value) -> Result<(), PolicyError> {
    let Some(fields) = statement.as_object() else {
        return Err(policy_error("a mapping is expected", "write `{Effect: Allow, Action: …, Resource: …}`"));
    };
    if fields.contains_key("Principal") || fields.contains_key("NotPrincipal") {
        return Err(policy_error("a principal is named", "remove it, since a role's policy is for that role"));
    }
    validate_keys(fields, STATEMENT_KEYS)?;
    if !matches!(statement["Effect"].as_str(), Some("Allow" | "Deny")) {
        return Err(policy_error(
            "`Effect` is neither `Allow` nor `Deny`",
            "write one of them, with its capital letter",
        ));
    }
    if fields.get("Condition").is_some_and(|condition| !condition.is_object()) {
        return Err(policy_error("`Condition` is not a mapping", "write one such as `{StringEquals: {key: value}}`"));
    }
    if let Some(action) = values_of(fields, "Action", "NotAction")?.into_iter().find(|action| !is_action(action)) {
        return Err(policy_error(format!("{} is not an action", quoted(action)), "write one such as s3:GetObject"));
    }
    let is_resource = |text: &str| text == "*" || text.starts_with("arn:");
    match values_of(fields, "Resource", "NotResource")?.into_iter().find(|resource| !is_resource(resource)) {
        Some(resource) => {
            Err(policy_error(format!("{} is not a resource", quoted(resource)), "write an ARN, or \"*\""))
        }
        None => Ok(()),
    }
}

fn validate_keys(fields: &Map<String, Value>, known: &[&str]) -> Result<(), PolicyError> {
    match fields.keys().find(|key| !known.contains(&key.as_str())) {
        Some(key) => Err((format!("{} is not a field of an IAM policy", quoted(key)), syntax::choose(key, known))),
        None => Ok(()),
    }
}

/// The string or list of strings under `key` or `negated`, of which a statement must have exactly one.
fn values_of<'a>(statement: &'a Map<String, Value>, key: &str, negated: &str) -> Result<Vec<&'a str>, PolicyError> {
    let value = match (statement.get(key), statement.get(negated)) {
        (Some(value), None) | (None, Some(value)) => value,
        (None, None) => return Err(policy_error(format!("`{key}` is missing"), "add it")),
        (Some(_), Some(_)) => return Err(policy_error(format!("both `{key}` and `{negated}` are given"), "keep one")),
    };
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let texts: Option<Vec<&str>> = items.iter().map(Value::as_str).collect();
    let texts = texts.filter(|texts| !texts.is_empty());
    texts.ok_or_else(|| policy_error(format!("`{key}` is not text or a list of texts"), "put each value in quotes"))
}

fn is_action(text: &str) -> bool {
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "*?_-".contains(c));
    text == "*"
        || text.split_once(':').is_some_and(|(service, name)| is_alphanumeric_with(service, "-") && is_name(name))
}

fn policy_error(cause: impl Into<String>, fix: &str) -> PolicyError {
    (cause.into(), fix.to_owned())
}
