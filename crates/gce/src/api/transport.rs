//! One request to Google, and what its errors mean.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use keelyard_engine::{Failure, log_request, log_retry};
use reqwest::RequestBuilder;
use serde_json::Value;

use super::credentials::LOG_IN;

/// The pauses between them add up to 13 s.
const ATTEMPTS: u32 = 8;

/// An error of a request, or of the operation that it started.
#[derive(Debug)]
pub struct Fault {
    status: u64,
    /// In lower case and without `_`, since requests say `resourceNotReady` and operations `RESOURCE_NOT_READY`.
    reason: String,
    message: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message.trim_end_matches('.'))?;
        match (self.status, self.reason.as_str()) {
            (401, _) | (_, "invalidgrant") => write!(f, "; {LOG_IN}"),
            (_, "quotaexceeded") => f.write_str("; ask for more quota, or for less in the spec"),
            (403, "forbidden" | "permissiondenied") => f.write_str("; docs/gce.md lists the roles that keelyard needs"),
            _ => Ok(()),
        }
    }
}

impl std::error::Error for Fault {}

impl Fault {
    /// Reads `error`, which each of Google's APIs words a little differently.
    pub fn new(status: u64, reply: &Value) -> Self {
        let (error, first) = (&reply["error"], &reply["error"]["errors"][0]);
        let reason = [&first["reason"], &first["code"], &error["status"], error].into_iter().find_map(Value::as_str);
        let each: Vec<_> = crate::json::items(&error["errors"]).filter_map(|one| one["message"].as_str()).collect();
        let message = error["message"].as_str().or(reply["error_description"].as_str()).map(str::to_owned);
        let message = message.or((!each.is_empty()).then(|| each.join(" ")));
        Self {
            status,
            reason: reason.unwrap_or_default().to_ascii_lowercase().replace('_', ""),
            message: message.unwrap_or_else(|| format!("HTTP status {status}")),
        }
    }

    pub fn into_failure(self) -> Failure {
        let message = self.message.to_ascii_lowercase();
        // IAM tells the other services of a new account or role only after a while.
        let is_new = (message.contains("service account") || message.contains("role ("))
            && ["does not exist", "not found"].iter().any(|words| message.contains(words));
        match (self.status, self.reason.as_str()) {
            (429, _) | (_, "ratelimitexceeded" | "userratelimitexceeded" | "resourceoperationrateexceeded") => {
                Failure::Throttled(Duration::from_secs(2))
            }
            (_, "alreadyexists" | "resourcealreadyexists" | "memberalreadyexists") => Failure::Uncertain(self.into()),
            (412, _) if message.contains("uniform bucket-level access") => {
                Failure::Fatal(anyhow::Error::from(self).context(
                    "the bucket of the backups needs `gcloud storage buckets update --uniform-bucket-level-access`",
                ))
            }
            (409 | 412, _) | (_, "resourcenotready" | "conditionnotmet" | "serviceaccountnotfound") => {
                Failure::NotYet { last_seen: self.message }
            }
            (400, _) if is_new => Failure::NotYet { last_seen: self.message },
            (_, reason) if reason.starts_with("zoneresourcepoolexhausted") => Failure::Fatal(self.into()),
            (408 | 500.., _) => Failure::Uncertain(self.into()),
            _ => Failure::Fatal(self.into()),
        }
    }
}

fn fault(failure: &Failure) -> Option<&Fault> {
    if let Failure::Fatal(error) | Failure::Uncertain(error) = failure { error.downcast_ref() } else { None }
}

/// `None` in place of "not found".
pub fn unless_missing<T>(result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Err(failure) if fault(&failure).is_some_and(|fault| fault.status == 404) => Ok(None),
        other => other.map(Some),
    }
}

/// What uses a resource may be on its way out if it is the cluster's. Anything else will stay.
pub fn awaiting_own_users(failure: Failure, id: &str) -> Failure {
    let in_use = fault(&failure).filter(|fault| fault.reason == "resourceinusebyanotherresource");
    match in_use.and_then(|fault| Some((fault, fault.message.split_once("used by")?.1))) {
        Some((fault, user)) if user.contains(id) => Failure::NotYet { last_seen: fault.message.clone() },
        Some((fault, _)) => anyhow!("{fault}; that is not the cluster's, so remove it yourself").into(),
        None => failure,
    }
}

/// Sends a request that is safe to repeat, again while it is throttled, meets a server's error or gets no reply.
pub async fn exchange(request: RequestBuilder) -> Result<Value, Failure> {
    let (client, request) = request.build_split();
    let request = request?;
    let host = request.url().host_str().unwrap_or_default();
    let call = format!("GCE {} {host}{}", request.method(), request.url().path());
    let mut attempt = 0;
    loop {
        attempt += 1;
        let copy = request.try_clone().ok_or_else(|| anyhow!("the request cannot be repeated"))?;
        let sent = async {
            let response = client.execute(copy).await?;
            reqwest::Result::Ok((response.status(), response.bytes().await?))
        };
        let started = Instant::now();
        let answer = sent.await;
        let status = answer.as_ref().ok().map(|(status, _)| status.as_u16());
        log_request(&call, status, started);
        let (failure, may_pass) = match answer {
            Ok((status, body)) if status.is_success() => {
                return serde_json::from_slice(&body).map_err(|_| anyhow!("the reply of {host} is not JSON").into());
            }
            Ok((status, body)) => {
                let reply = serde_json::from_slice(&body).unwrap_or_default();
                let failure = Fault::new(status.as_u16().into(), &reply).into_failure();
                let may_pass = status.is_server_error() || matches!(failure, Failure::Throttled(_));
                (failure, may_pass)
            }
            Err(error) => {
                let kind = if error.is_connect() { Failure::Fatal } else { Failure::Uncertain };
                (kind(anyhow::Error::from(error.without_url()).context(format!("{host} does not answer"))), true)
            }
        };
        if !may_pass || attempt == ATTEMPTS {
            return Err(failure);
        }
        log_retry(&call, status);
        tokio::time::sleep(Duration::from_millis(50 << attempt)).await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn meaning(status: u64, error: Value) -> &'static str {
        match awaiting_own_users(Fault::new(status, &json!({"error": error})).into_failure(), "0123456789ab") {
            Failure::NotYet { .. } => "not yet",
            Failure::Throttled(_) => "throttled",
            Failure::Uncertain(_) => "uncertain",
            Failure::Fatal(_) => "fatal",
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
