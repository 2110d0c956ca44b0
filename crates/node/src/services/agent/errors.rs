//! How the agent's parts treat errors that they retry.

use std::time::Duration;

use anyhow::{Result, ensure};
use keelyard_kube::StatusError;
use tokio::time::Instant;

/// An API server that has just started may refuse a good token for a moment.
const UNAUTHORIZED_LIMIT: Duration = Duration::from_secs(30);

/// Logs an error when it first appears, and not at every retry.
#[derive(Default)]
pub struct ErrorLog(Option<String>);

impl ErrorLog {
    pub fn record<T>(&mut self, result: Result<T>) -> Option<T> {
        let latest = result.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(message) = &latest
            && latest != self.0
        {
            eprintln!("{message}");
        }
        self.0 = latest;
        result.ok()
    }
}

/// Tracks the errors of one watch.
#[derive(Default)]
pub struct WatchErrors {
    log: ErrorLog,
    unauthorized: Unauthorized,
}

impl WatchErrors {
    /// Logs an interruption and returns `None`. Fails if the API keeps refusing the agent's credentials.
    pub fn check<T>(&mut self, listed: Result<T>) -> Result<Option<T>> {
        ensure!(
            !self.unauthorized.persists(listed.as_ref().err(), Instant::now()),
            "the API server has refused the agent's credentials for {UNAUTHORIZED_LIMIT:?}; exiting to be restarted"
        );
        Ok(self.log.record(listed))
    }
}

/// The time since which every response of the API has been 401.
#[derive(Default)]
struct Unauthorized(Option<Instant>);

impl Unauthorized {
    /// Records the latest request's error, if it had one, and returns whether 401 has lasted too long.
    fn persists(&mut self, error: Option<&anyhow::Error>, now: Instant) -> bool {
        let is_refused = error.and_then(StatusError::of).is_some_and(|refusal| refusal.code == 401);
        if !is_refused {
            self.0 = None;
            return false;
        }
        let since = *self.0.get_or_insert(now);
        now - since >= UNAUTHORIZED_LIMIT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the agent exits after these answers, which are 20 seconds apart.
    fn exits_after(codes: &[u16]) -> bool {
        let mut unauthorized = Unauthorized::default();
        let mut now = Instant::now();
        codes.iter().any(|&code| {
            now += Duration::from_secs(20);
            let refusal = StatusError { code, reason: String::new(), message: String::new(), causes: Vec::new() };
            let error = anyhow::Error::new(refusal).context("cannot watch nodes");
            unauthorized.persists((code != 200).then_some(&error), now)
        })
    }

    #[test]
    fn only_an_unbroken_run_of_401_stops_the_agent() {
        assert!(exits_after(&[200, 401, 401, 401]));
        assert!(!exits_after(&[401, 401, 200, 401, 401]));
        assert!(!exits_after(&[401, 503, 503, 503, 401]));
    }
}
