//! Classifies failed requests, and retries the transient ones with exponential backoff.

use std::time::Duration;

use anyhow::{Result, anyhow};
use reqwest::blocking::Response;
use reqwest::{StatusCode, Url};

use super::urls::redacted;

const ATTEMPTS: u32 = 5;
const INITIAL_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

pub enum RequestError {
    /// The request may be retried, after at least this long.
    Transient(anyhow::Error, Duration),
    /// The transfer broke off, but got further than before.
    Interrupted,
    Fatal(anyhow::Error),
}

impl RequestError {
    pub fn transient(error: impl Into<anyhow::Error>) -> Self {
        Self::Transient(error.into(), Duration::ZERO)
    }
}

impl<E: Into<anyhow::Error>> From<E> for RequestError {
    fn from(error: E) -> Self {
        Self::Fatal(error.into())
    }
}

/// The server wants a login, or has no such path.
#[derive(Debug)]
pub struct HttpRejection(pub StatusCode);

impl std::fmt::Display for HttpRejection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let advice = match self.0 {
            StatusCode::NOT_FOUND => "check the version, and that a mirror holds this path",
            _ => "check the name, and the user and password in a mirror's URL",
        };
        write!(f, "the server answered {}: {advice}", self.0)
    }
}

impl std::error::Error for HttpRejection {}

pub fn with_retries<T>(url: &Url, mut attempt: impl FnMut() -> Result<T, RequestError>) -> Result<T> {
    let mut failures = 0;
    let error = loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(RequestError::Interrupted) => failures = 0,
            Err(RequestError::Fatal(error)) => break error,
            Err(RequestError::Transient(error, _)) if failures + 1 == ATTEMPTS => {
                break error.context(format!("gave up after {ATTEMPTS} attempts"));
            }
            Err(RequestError::Transient(_, retry_after)) => {
                std::thread::sleep(retry_after.clamp(INITIAL_BACKOFF * (1 << failures), MAX_BACKOFF));
                failures += 1;
            }
        }
    };
    Err(error.context(redacted(url)))
}

pub fn check_status(response: Response) -> Result<Response, RequestError> {
    let status = response.status();
    let error = || anyhow!("the server answered {status}");
    match status.as_u16() {
        200..=299 => Ok(response),
        408 | 429 | 500..=599 => {
            let seconds = header(&response, "retry-after").and_then(|value| value.parse().ok());
            Err(RequestError::Transient(error(), Duration::from_secs(seconds.unwrap_or(0))))
        }
        401 | 403 | 404 => Err(HttpRejection(status).into()),
        _ => Err(error().into()),
    }
}

pub fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}
