//! What Google's errors mean.

use std::fmt;
use std::time::Duration;

use anyhow::anyhow;
use keelyard_engine::ProviderError;
use serde::Deserialize;

use super::credentials::LOG_IN;

pub const ROLE_LIMIT_ADVICE: &str = "deleted roles count until Google purges them, so wait, or use another project";

/// An error of a request, or of the operation that it started.
#[derive(Debug)]
pub struct ApiError {
    status: u16,
    /// In lower case and without `_`, since requests say `resourceNotReady` and operations `RESOURCE_NOT_READY`.
    reason: String,
    message: String,
}

/// The value of `error`. Each of Google's APIs fills in other fields of it.
#[derive(Default, Deserialize)]
pub struct ErrorList {
    #[serde(default)]
    errors: Vec<ErrorItem>,
    message: Option<String>,
    status: Option<String>,
}

impl ErrorList {
    pub fn is_empty(&self) -> bool {
        self.errors.is_empty()
    }
}

#[derive(Deserialize)]
struct ErrorItem {
    reason: Option<String>,
    code: Option<String>,
    message: Option<String>,
}

#[derive(Deserialize)]
struct ErrorReply {
    error: ErrorList,
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message.trim_end_matches('.'))?;
        match self.advice() {
            Some(advice) => write!(f, "; {advice}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for ApiError {}

impl ApiError {
    /// The body may be a proxy's page, and no JSON at all.
    pub fn from_body(status: u16, body: &[u8]) -> Self {
        let list = serde_json::from_slice::<ErrorReply>(body).map(|reply| reply.error).unwrap_or_default();
        Self::from_list(status, &list)
    }

    pub fn from_list(status: u16, list: &ErrorList) -> Self {
        let first_reason = list.errors.first().and_then(|item| item.reason.as_deref().or(item.code.as_deref()));
        let reason = first_reason.or(list.status.as_deref()).unwrap_or_default();
        let messages: Vec<_> = list.errors.iter().filter_map(|item| item.message.as_deref()).collect();
        let message = match &list.message {
            Some(message) => message.clone(),
            None if messages.is_empty() => format!("HTTP status {status}"),
            None => messages.join(" "),
        };
        Self { status, reason: reason.to_ascii_lowercase().replace('_', ""), message }
    }

    fn message_contains(&self, fragment: &str) -> bool {
        self.message.to_ascii_lowercase().contains(fragment)
    }

    /// Google reports a violation with the same status as a stale fingerprint, which would be retried.
    fn is_policy_violation(&self) -> bool {
        self.message_contains("constraint") && self.message_contains("violat")
    }

    /// Google reports a project's limit on roles or accounts with the status of too many requests.
    fn is_fixed_limit(&self) -> bool {
        self.status == 429 && self.message_contains("maximum number of")
    }

    /// IAM tells the other services of a new account or role only after a while.
    pub fn is_iam_delay(&self) -> bool {
        let names_either = self.message_contains("service account") || self.message_contains("role (");
        let is_unknown = self.message_contains("does not exist") || self.message_contains("not found");
        self.reason == "serviceaccountnotfound"
            || self.message_contains("of type 'serviceaccount' was not found")
            || (self.status == 400 && names_either && is_unknown)
    }

    pub fn is_stockout(&self) -> bool {
        self.reason.starts_with("zoneresourcepoolexhausted")
    }

    fn advice(&self) -> Option<&'static str> {
        match (self.status, self.reason.as_str()) {
            _ if self.is_policy_violation() => Some(advice_on_constraint(&self.message)),
            _ if self.is_fixed_limit() && self.message_contains("roles") => Some(ROLE_LIMIT_ADVICE),
            _ if self.is_stockout() => Some("try again later, or choose another `machineType` or other `zones`"),
            (401, _) => Some(LOG_IN),
            (_, "quotaexceeded") => Some("ask for more quota, or make the cluster smaller"),
            (403, "forbidden" | "permissiondenied") => {
                Some("`keelyard explain permissions` prints what keelyard needs")
            }
            _ => None,
        }
    }

    pub fn into_failure(self) -> ProviderError {
        match (self.status, self.reason.as_str()) {
            _ if self.is_policy_violation() || self.is_fixed_limit() || self.is_stockout() => {
                ProviderError::Fatal(self.into())
            }
            _ if self.is_iam_delay() => ProviderError::NotYet { last_seen: self.message },
            (429, _) | (_, "ratelimitexceeded" | "userratelimitexceeded" | "resourceoperationrateexceeded") => {
                ProviderError::Throttled { retry_after: Duration::from_secs(2), reason: self.message }
            }
            (_, "alreadyexists" | "resourcealreadyexists" | "memberalreadyexists") => {
                ProviderError::Uncertain(self.into())
            }
            (412, _) if self.message_contains("uniform bucket-level access") => {
                ProviderError::Fatal(anyhow::Error::from(self).context(
                    "the bucket of the backups needs `gcloud storage buckets update --uniform-bucket-level-access`",
                ))
            }
            (409 | 412, _) | (_, "resourcenotready" | "conditionnotmet") => {
                ProviderError::NotYet { last_seen: self.message }
            }
            (408 | 500.., _) => ProviderError::Uncertain(self.into()),
            _ => ProviderError::Fatal(self.into()),
        }
    }
}

/// How to satisfy the organization policy constraint that this text names.
pub fn advice_on_constraint(text: &str) -> &'static str {
    let known = [
        ("compute.requireShieldedVm", "set `provider.gce.shieldedVM: true`"),
        ("compute.vmExternalIpAccess", "set `provider.gce.privateAPI: true`"),
        ("compute.trustedImageProjects", "give each pool an `image` from a trusted project"),
        ("iam.disableServiceAccountCreation", "name existing accounts in `provider.gce.serviceAccounts`"),
        ("compute.requireOsLogin", "keelyard logs in with a key of its own, so the project needs an exception"),
    ];
    let advice = known.into_iter().find(|(constraint, _)| text.contains(constraint));
    advice.map_or("ask the organization's administrator for an exception", |(_, advice)| advice)
}

fn api_error(failure: &ProviderError) -> Option<&ApiError> {
    if let ProviderError::Fatal(error) | ProviderError::Uncertain(error) = failure {
        error.downcast_ref()
    } else {
        None
    }
}

/// Turns "not found" into `None`.
pub fn ignore_not_found<T>(result: Result<T, ProviderError>) -> Result<Option<T>, ProviderError> {
    match result {
        Err(failure) if api_error(&failure).is_some_and(|error| error.status == 404) => Ok(None),
        other => other.map(Some),
    }
}

/// Turns "permission denied" into `None`, for a check that is not worth a permission of its own.
pub fn ignore_forbidden<T>(result: Result<T, ProviderError>) -> Result<Option<T>, ProviderError> {
    match result {
        Err(failure) if api_error(&failure).is_some_and(|error| error.status == 403) => Ok(None),
        other => other.map(Some),
    }
}

/// IAM answers alike if the caller lacks a permission, and if the account is deleted or very new.
pub fn is_denied_or_missing(failure: &ProviderError) -> bool {
    api_error(failure).is_some_and(|error| error.status == 403 && error.message_contains("may not exist"))
}

/// A deletion is retried while another resource of the cluster uses this one, since that may be being deleted too. Any
/// other user will stay, so the deletion fails.
pub fn classify_in_use(failure: ProviderError, cluster_id: &str) -> ProviderError {
    let in_use = api_error(&failure).filter(|error| error.reason == "resourceinusebyanotherresource");
    match in_use.and_then(|error| Some((error, error.message.split_once("used by")?.1))) {
        Some((error, user)) if user.contains(cluster_id) => ProviderError::NotYet { last_seen: error.message.clone() },
        Some((error, _)) => {
            anyhow!("{error}; that resource does not belong to the cluster, so remove it yourself").into()
        }
        None => failure,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn meaning(status: u16, error: Value) -> &'static str {
        let error = ApiError::from_body(status, json!({"error": error}).to_string().as_bytes());
        match classify_in_use(error.into_failure(), "0123456789ab") {
            ProviderError::NotYet { .. } => "not yet",
            ProviderError::Throttled { .. } => "throttled",
            ProviderError::Uncertain(_) => "uncertain",
            ProviderError::Fatal(_) => "fatal",
        }
    }

    #[test]
    fn an_error_says_whether_to_try_again() {
        let of_request = |reason: &str, message: &str| json!({"message": message, "errors": [{"reason": reason}]});
        let of_operation = |code: &str| json!({"errors": [{"code": code, "message": "no"}]});
        let in_use =
            |user: &str| of_request("resourceInUseByAnotherResource", &format!("a-0123456789ab used by {user}"));
        for (status, error, expected) in [
            (403, of_request("rateLimitExceeded", ""), "throttled"),
            (403, of_request("forbidden", ""), "fatal"),
            (400, of_request("resourceNotReady", ""), "not yet"),
            (400, of_operation("RESOURCE_NOT_READY"), "not yet"),
            (412, of_request("conditionNotMet", ""), "not yet"),
            (412, of_request("conditionNotMet", "To set IAM conditions, enable uniform bucket-level access"), "fatal"),
            (412, of_request("conditionNotMet", "Constraint constraints/compute.requireShieldedVm violated"), "fatal"),
            (
                412,
                of_request("conditionNotMet", "ZONE:z violates constraint constraints/gcp.resourceLocations"),
                "fatal",
            ),
            (429, of_request("rateLimitExceeded", "Maximum number of roles reached. Maximum is: 300"), "fatal"),
            (429, of_request("rateLimitExceeded", "Service accounts created per minute per project"), "throttled"),
            (404, of_request("notFound", "The resource 'a@b' of type 'serviceAccount' was not found."), "not yet"),
            (409, of_request("alreadyExists", ""), "uncertain"),
            (409, json!({"status": "ABORTED"}), "not yet"),
            (400, json!({"status": "INVALID_ARGUMENT", "message": "Service account a@b does not exist."}), "not yet"),
            (403, of_operation("QUOTA_EXCEEDED"), "fatal"),
            (503, of_operation("ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS"), "fatal"),
            (503, of_operation("INTERNAL_ERROR"), "uncertain"),
            (400, in_use("b-0123456789ab"), "not yet"),
            (400, in_use("database"), "fatal"),
        ] {
            assert_eq!(meaning(status, error.clone()), expected, "{error}");
        }
    }
}
