//! AWS's error replies, and what they mean.

use std::fmt;

use reqwest::StatusCode;
use serde_json::Value;

use super::xml::Xml;

/// The errors for a resource that does not exist, or is not visible yet.
pub const NOT_FOUND: &[&str] = &["NotFound", "NoSuch", "DoesNotExist", "NonExistent"];
pub const IN_USE: &[&str] = &["DependencyViolation", "InUse", "DeleteConflict", "ScalingActivityInProgress"];

/// The errors for a call that no policy allows.
pub const DENIED: &[&str] = &["AccessDenied", "UnauthorizedOperation"];

const THROTTLED: &[&str] = &[
    "Throttling",
    "ThrottlingException",
    "ThrottledException",
    "RequestThrottled",
    "RequestThrottledException",
    "RequestLimitExceeded",
    "EC2ThrottledException",
    "TooManyRequestsException",
    "SlowDown",
    "PriorRequestNotComplete",
    "ResourceContention",
    "ConcurrentModification",
    "ConcurrentModificationException",
    "OperationAborted",
];

const BAD_CREDENTIALS: &[&str] = &[
    "AuthFailure",
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
];

#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    code: String,
    message: String,
}

impl ApiError {
    pub fn read(status: StatusCode, body: &str) -> Self {
        let (code, message) = match (Xml::parse(body), serde_json::from_str::<Value>(body)) {
            (_, Ok(json)) => {
                let text = |name: &str| json[name].as_str().unwrap_or_default();
                let code = text("__type").rsplit('#').next().unwrap_or_default();
                (code.to_owned(), [text("message"), text("Message")].concat())
            }
            (Ok(root), _) => {
                let error = root.find("Errors/Error").or(root.find("Error")).unwrap_or(&root);
                let text = |name: &str| error.find(name).map(|field| field.text.clone()).unwrap_or_default();
                (text("Code"), text("Message"))
            }
            _ => (String::new(), body.trim().chars().take(200).collect()),
        };
        Self { status, code, message }
    }

    /// Each pattern is a part of an error code, or has the form `Code: part of the message in lower case`.
    pub fn matches_any(&self, patterns: &[&str]) -> bool {
        patterns.iter().any(|pattern| {
            let (code, fragment) = pattern.split_once(": ").unwrap_or((pattern, ""));
            self.code.contains(code) && self.message.to_lowercase().contains(fragment)
        })
    }

    pub fn is_throttling(&self) -> bool {
        self.status == StatusCode::TOO_MANY_REQUESTS || THROTTLED.contains(&self.code.as_str())
    }

    /// Whether the request may have been carried out all the same.
    pub fn is_uncertain(&self) -> bool {
        self.status.is_server_error() && !self.code.starts_with("Insufficient")
    }

    fn fix(&self) -> Option<&'static str> {
        if BAD_CREDENTIALS.contains(&self.code.as_str()) {
            Some("check the credentials with `aws sts get-caller-identity`, and this machine's clock")
        } else if self.matches_any(&["AccessDenied: blockpublicpolicy"]) {
            Some("S3 Block Public Access is on for the account or its organization, and `irsa` needs a public bucket")
        } else if self.matches_any(DENIED) {
            Some("`keelyard explain permissions` prints the policy that keelyard needs")
        } else if self.matches_any(&["LimitExceeded", "TooMany"]) && !self.is_throttling() {
            Some("free some, or raise the quota in Service Quotas")
        } else {
            None
        }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.code.as_str() {
            "" => write!(f, "HTTP {} {}", self.status, self.message)?,
            code => write!(f, "{code}: {}", self.message)?,
        }
        self.fix().map_or(Ok(()), |fix| write!(f, " ({fix})"))
    }
}
