//! The lines that `-v` and `-vv` show for requests to a cloud or a bucket.

use std::time::Instant;

/// `call` is a method and an address without its query or login, since those may be secret.
/// `status` is `None` if no answer came.
pub fn log_request(call: &str, status: Option<u16>, started: Instant) {
    match status {
        Some(status) => tracing::debug!("{call}: {status} in {:.0?}", started.elapsed()),
        None => tracing::debug!("{call}: no answer in {:.0?}", started.elapsed()),
    }
}

/// It gives no message of the server's, because that can quote the request.
pub fn log_retry(call: &str, status: Option<u16>) {
    match status {
        Some(status) => tracing::info!("retrying {call}: status {status}"),
        None => tracing::info!("retrying {call}: no answer"),
    }
}
