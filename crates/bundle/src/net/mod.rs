//! A blocking HTTP client, with retries and registry authentication.

mod auth;
mod http;
mod retry;
mod urls;

pub use auth::RegistryAuth;
pub use http::{Http, MAX_DOCUMENT_SIZE};
pub use retry::{HttpRejection, RequestError, check_status, header, with_retries};
pub use urls::{is_loopback, join_path, parse_url, redacted};
