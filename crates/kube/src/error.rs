//! Failures, and whether trying again can help.

use std::fmt;

use serde_json::Value;

use crate::object::{items, text};

/// The API server answered, and said no. Find it in an error with [`Refusal::of`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The HTTP status.
    pub code: u16,
    /// Such as `AlreadyExists` or `Invalid`; may be empty.
    pub reason: String,
    pub message: String,
    /// Details that the message does not already give.
    pub causes: Vec<String>,
}

impl Refusal {
    pub fn of(error: &anyhow::Error) -> Option<&Self> {
        error.downcast_ref()
    }

    pub(crate) fn has_code(error: &anyhow::Error, code: u16) -> bool {
        Self::of(error).is_some_and(|refusal| refusal.code == code)
    }

    pub(crate) fn from_body(code: u16, body: &[u8]) -> Self {
        match serde_json::from_slice::<Value>(body) {
            Ok(status) if status["kind"] == "Status" => Self::from_status(code, &status),
            _ => {
                // A failing /readyz lists dozens of checks, of which only the failed ones matter.
                let body = String::from_utf8_lossy(body);
                let lines: Vec<_> = body.lines().filter(|line| !line.starts_with("[+]")).take(10).collect();
                Self { code, reason: String::new(), message: lines.join("; "), causes: Vec::new() }
            }
        }
    }

    pub(crate) fn from_status(code: u16, status: &Value) -> Self {
        let message = text(&status["message"]).to_owned();
        let causes = items(&status["details"]["causes"]).iter().map(|cause| text(&cause["message"]));
        let causes = causes.filter(|cause| !message.contains(cause)).map(str::to_owned).collect();
        Self { code, reason: text(&status["reason"]).to_owned(), message, causes }
    }

    fn is_passing(&self) -> bool {
        // The server reports these mistakes of the caller's as internal errors.
        const LASTING: [&str; 2] = ["failed to create typed", "more than one PodDisruptionBudget"];
        matches!(self.code, 408 | 429 | 500..) && !LASTING.iter().any(|words| self.message.contains(words))
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.message.as_str() {
            "" => write!(f, "the API server answered with status {}", self.code)?,
            message => f.write_str(message)?,
        }
        self.causes.iter().try_for_each(|cause| write!(f, " ({cause})"))
    }
}

impl std::error::Error for Refusal {}

/// No answer came.
#[derive(Debug)]
pub(crate) struct Unreachable {
    server: String,
    cause: String,
}

impl Unreachable {
    pub(crate) fn new(server: &str, error: &(dyn std::error::Error + 'static)) -> Self {
        // The outer layers only repeat that a request failed.
        let cause = anyhow::Chain::new(error).last().map(ToString::to_string).unwrap_or_default();
        Self { server: server.to_owned(), cause }
    }
}

impl fmt::Display for Unreachable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "no answer from the API server at {}: {}", self.server, self.cause)
    }
}

impl std::error::Error for Unreachable {}

/// Whether the same request may succeed later: the server was away, overloaded or without an etcd leader.
pub fn is_passing(error: &anyhow::Error) -> bool {
    match error.downcast_ref::<Unreachable>() {
        Some(unreachable) => !unreachable.cause.contains("invalid peer certificate"),
        None => Refusal::of(error).is_some_and(Refusal::is_passing),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn refused(code: u16, message: &str) -> anyhow::Error {
        anyhow::Error::new(Refusal::from_status(code, &json!({"message": message}))).context("cannot apply")
    }

    #[test]
    fn only_the_servers_own_troubles_pass() {
        assert!(is_passing(&refused(500, "etcdserver: leader changed")));
        assert!(is_passing(&refused(429, "too many requests")));
        assert!(!is_passing(&refused(500, "failed to create typed patch object: field not declared in schema")));
        assert!(!is_passing(&refused(403, "forbidden")));
    }

    #[test]
    fn a_health_report_keeps_its_failed_checks() {
        let refusal = Refusal::from_body(500, b"[+]ping ok\n[-]etcd failed: reason withheld\nreadyz check failed\n");
        assert_eq!(refusal.to_string(), "[-]etcd failed: reason withheld; readyz check failed");
    }
}
