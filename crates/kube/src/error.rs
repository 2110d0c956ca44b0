//! The errors of requests, and whether a retry can help.

use std::fmt;

use serde_json::Value;

use crate::object::{items, text};

/// The API server responded with an error status. Find it in an error with [`StatusError::of`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StatusError {
    /// The HTTP status.
    pub code: u16,
    /// Such as `AlreadyExists` or `Invalid`; may be empty.
    pub reason: String,
    pub message: String,
    /// Details that are not already in the message.
    pub causes: Vec<String>,
}

impl StatusError {
    pub fn of(error: &anyhow::Error) -> Option<&Self> {
        error.downcast_ref()
    }

    pub fn has_code(error: &anyhow::Error, code: u16) -> bool {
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

    fn is_transient(&self) -> bool {
        // The server reports these as internal errors, although a retry cannot help.
        const PERMANENT_ERRORS: [&str; 7] = [
            "failed to create typed",
            "failed to convert new object",
            "more than one PodDisruptionBudget",
            "database space exceeded",
            "request is too large",
            "larger than max",
            "denied the request",
        ];
        if self.unreachable_webhook().is_some()
            || PERMANENT_ERRORS.iter().any(|fragment| self.message.contains(fragment))
        {
            return false;
        }
        match self.code {
            // Admission plugins return this until their caches have synced.
            403 => self.message.contains("not yet ready to handle request"),
            408 | 429 | 500 | 502.. => true,
            _ => false,
        }
    }

    fn unreachable_webhook(&self) -> Option<&str> {
        if self.code < 500 {
            return None;
        }
        match self.message.split_once("failed calling webhook \"") {
            Some((_, rest)) => rest.split('"').next(),
            // A conversion webhook has no name, so it is identified by the API version that it converts.
            None => self.message.split_once("conversion webhook for ")?.1.split(',').next(),
        }
    }
}

impl fmt::Display for StatusError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.message.as_str() {
            "" => write!(f, "the API server answered with status {}", self.code)?,
            message => f.write_str(message)?,
        }
        self.causes.iter().try_for_each(|cause| write!(f, " ({cause})"))
    }
}

impl std::error::Error for StatusError {}

/// The API server could not be reached, or did not respond in time.
#[derive(Debug)]
pub(crate) struct ConnectionError {
    server: String,
    cause: String,
}

impl ConnectionError {
    pub(crate) fn new(server: &str, error: &(dyn std::error::Error + 'static)) -> Self {
        // The outer layers only repeat that a request failed.
        let cause = anyhow::Chain::new(error).last().map(ToString::to_string).unwrap_or_default();
        Self { server: server.to_owned(), cause }
    }
}

impl fmt::Display for ConnectionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "no answer from the API server at {}: {}", self.server, self.cause)
    }
}

impl std::error::Error for ConnectionError {}

/// Whether the same request may succeed later, because the server was unreachable, overloaded or without an etcd
/// leader.
pub fn is_transient(error: &anyhow::Error) -> bool {
    match error.downcast_ref::<ConnectionError>() {
        Some(unreachable) => !unreachable.cause.contains("invalid peer certificate"),
        None => StatusError::of(error).is_some_and(StatusError::is_transient),
    }
}

/// The name of the webhook that the server could not call, if that is why a request failed.
pub fn unreachable_webhook(error: &anyhow::Error) -> Option<&str> {
    StatusError::of(error)?.unreachable_webhook()
}

/// The cause of a failure without the server's message, which can quote the object that was sent.
pub(crate) fn loggable_cause(error: &anyhow::Error) -> String {
    if let Some(unreachable) = error.downcast_ref::<ConnectionError>() {
        return unreachable.cause.clone();
    }
    let Some(refusal) = StatusError::of(error) else { return "the answer is malformed".to_owned() };
    match refusal.unreachable_webhook() {
        Some(webhook) => format!("webhook {webhook} cannot be called"),
        None if refusal.message.starts_with("etcdserver: ") => refusal.message.clone(),
        None => format!("status {}", refusal.code),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn status_error(code: u16, message: &str) -> anyhow::Error {
        anyhow::Error::new(StatusError::from_status(code, &json!({"message": message}))).context("cannot apply")
    }

    #[test]
    fn a_slow_or_unreachable_server_is_transient() {
        for (code, message) in [
            (500, "etcdserver: request timed out"),
            (500, "etcdserver: leader changed"),
            (429, "too many requests"),
            (503, "apiserver is shutting down"),
            (504, "Timeout: request did not complete within requested timeout"),
            (403, "pods \"a\" is forbidden: not yet ready to handle request"),
        ] {
            assert!(is_transient(&status_error(code, message)), "{message}");
        }
        let reset = std::io::Error::from(std::io::ErrorKind::ConnectionReset);
        assert!(is_transient(&ConnectionError::new("server", &reset).into()));
    }

    #[test]
    fn an_error_that_needs_an_operator_is_not_transient() {
        for (code, message) in [
            (500, "failed to create typed patch object: field not declared in schema"),
            (500, "etcdserver: mvcc: database space exceeded"),
            (500, "admission webhook \"a.io\" denied the request: no"),
            (403, "forbidden"),
        ] {
            assert!(!is_transient(&status_error(code, message)), "{message}");
        }
        let dead = status_error(500, "Internal error occurred: failed calling webhook \"a.io\": connection refused");
        assert!(!is_transient(&dead));
        assert_eq!(unreachable_webhook(&dead), Some("a.io"));
    }

    #[test]
    fn the_log_does_not_quote_what_the_server_quotes() {
        assert_eq!(loggable_cause(&status_error(500, "cannot store \"hunter2\"")), "status 500");
    }

    #[test]
    fn a_health_report_keeps_its_failed_checks() {
        let refusal =
            StatusError::from_body(500, b"[+]ping ok\n[-]etcd failed: reason withheld\nreadyz check failed\n");
        assert_eq!(refusal.to_string(), "[-]etcd failed: reason withheld; readyz check failed");
    }
}
