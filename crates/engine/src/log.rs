//! The lines that `-v` and `-vv` show for requests to a cloud or a bucket.

use std::time::Instant;

/// Logs a finished request. `call` is its method and URL without the query or credentials, which may be secret.
/// `status` is `None` if there was no response.
pub fn log_request(call: &str, status: Option<u16>, started: Instant) {
    match status {
        Some(status) => tracing::debug!("{call}: {status} in {:.0?}", started.elapsed()),
        None => tracing::debug!("{call}: no answer in {:.0?}", started.elapsed()),
    }
}

/// Logs a retry. The server's message is left out, because it can quote the request.
pub fn log_retry(call: &str, status: Option<u16>) {
    match status {
        Some(status) => tracing::info!("retrying {call}: status {status}"),
        None => tracing::info!("retrying {call}: no answer"),
    }
}
