//! HTTP with retries, and downloads that resume.

mod auth;
mod download;

use std::io::Read;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use keelyard_spec::format_duration;
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::{StatusCode, Url};

pub use auth::Auth;
pub use download::{Download, Downloads};

use crate::digest::BUFFER_SIZE;

const ATTEMPTS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// For each read, not for the whole transfer.
const SILENCE_LIMIT: Duration = Duration::from_secs(60);
/// For what is read into memory: checksums, tokens and manifests.
pub const SMALL_LIMIT: u64 = 4 << 20;

pub enum Failure {
    /// Worth another attempt, after at least this long.
    Transient(anyhow::Error, Duration),
    /// The transfer broke off, but got further than before.
    Interrupted,
    Fatal(anyhow::Error),
}

impl Failure {
    fn transient(error: impl Into<anyhow::Error>) -> Self {
        Self::Transient(error.into(), Duration::ZERO)
    }
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Fatal(error.into())
    }
}

/// The server wants a login, or has no such path.
#[derive(Debug)]
pub struct Rejected(pub StatusCode);

impl std::fmt::Display for Rejected {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let advice = match self.0 {
            StatusCode::NOT_FOUND => "check the version, and that a mirror holds this path",
            _ => "check the name, and the user and password in a mirror's URL",
        };
        write!(f, "the server answered {}: {advice}", self.0)
    }
}

impl std::error::Error for Rejected {}

fn retrying<T>(url: &Url, mut attempt: impl FnMut() -> Result<T, Failure>) -> Result<T> {
    let mut failures = 0;
    let error = loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(Failure::Interrupted) => failures = 0,
            Err(Failure::Fatal(error)) => break error,
            Err(Failure::Transient(error, _)) if failures + 1 == ATTEMPTS => {
                break error.context(format!("gave up after {ATTEMPTS} attempts"));
            }
            Err(Failure::Transient(_, asked)) => {
                std::thread::sleep(asked.clamp(FIRST_PAUSE * (1 << failures), LONGEST_PAUSE));
                failures += 1;
            }
        }
    };
    Err(error.context(shown(url)))
}

/// The address without what may be secret.
pub fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

/// Reads a user's address. `setting` names it in errors, which never repeat the text.
pub fn parse_url(text: &str, setting: &str) -> Result<Url> {
    let url = Url::parse(text).with_context(|| format!("{setting} is not a URL"))?;
    ensure!(matches!(url.scheme(), "http" | "https"), "{setting} must start with https:// or http://");
    Ok(url)
}

/// `base` with `path` added to its own.
pub fn below(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}/{path}", base.path().trim_end_matches('/')));
    url
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
}

/// Clients are made on first use, since loading the trust store is slow.
#[derive(Default)]
pub struct Http {
    proxied: OnceLock<Client>,
    direct: OnceLock<Client>,
    /// When it was made, and how long all its requests together may take.
    time_limit: Option<(Instant, Duration)>,
}

impl Http {
    /// The limit is looked at before each request and each read, and none of those waits longer than the limit.
    pub fn with_time_limit(limit: Duration) -> Self {
        Self { time_limit: Some((Instant::now(), limit)), ..Self::default() }
    }

    fn require_time_left(&self) -> Result<()> {
        let Some((start, limit)) = self.time_limit else { return Ok(()) };
        ensure!(start.elapsed() < limit, "it took longer than {}, which --timeout sets", format_duration(limit));
        Ok(())
    }

    fn request(&self, url: &Url) -> Result<RequestBuilder> {
        self.require_time_left()?;
        // A proxy's loopback is not ours.
        let local = is_loopback(url);
        let slot = if local { &self.direct } else { &self.proxied };
        if let Some(client) = slot.get() {
            return Ok(client.get(url.clone()));
        }
        let builder = Client::builder()
            .user_agent(concat!("keelyard/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(15))
            .timeout(self.time_limit.map_or(SILENCE_LIMIT, |(_, limit)| limit.min(SILENCE_LIMIT)));
        let client = if local { builder.no_proxy() } else { builder }.build();
        let client = client.context("cannot set up HTTPS: install ca-certificates, or set SSL_CERT_FILE")?;
        Ok(slot.get_or_init(|| client).get(url.clone()))
    }

    /// One GET, repeated once with credentials if the server asks for them.
    fn send(&self, url: &Url, headers: &[(&str, &str)], auth: Option<&Auth>) -> Result<Response, Failure> {
        let once = || {
            let request =
                headers.iter().fold(self.request(url)?, |request, (name, value)| request.header(*name, *value));
            send(auth.into_iter().fold(request, |request, auth| auth.sign(request)))
        };
        let response = once()?;
        match auth {
            Some(auth) if response.status() == StatusCode::UNAUTHORIZED => {
                auth.answer(self, &response)?;
                once()
            }
            _ => Ok(response),
        }
    }

    /// Reads a small document, and gives it to `check` with its headers.
    pub fn read<T>(
        &self,
        url: &Url,
        headers: &[(&str, &str)],
        auth: Option<&Auth>,
        check: impl Fn(Vec<u8>, &reqwest::header::HeaderMap) -> Result<T>,
    ) -> Result<T> {
        self.read_up_to(SMALL_LIMIT, url, headers, auth, check)
    }

    /// Like [`Self::read`], for a document of at most `limit` bytes.
    pub fn read_up_to<T>(
        &self,
        limit: u64,
        url: &Url,
        headers: &[(&str, &str)],
        auth: Option<&Auth>,
        check: impl Fn(Vec<u8>, &reqwest::header::HeaderMap) -> Result<T>,
    ) -> Result<T> {
        retrying(url, || {
            let response = successful(self.send(url, headers, auth)?)?;
            let headers = response.headers().clone();
            Ok(check(self.body(response, limit)?, &headers)?)
        })
    }

    fn body(&self, mut response: Response, limit: u64) -> Result<Vec<u8>, Failure> {
        let announced = response.content_length().unwrap_or(0);
        let mut body = Vec::new();
        let mut buffer = vec![0; BUFFER_SIZE];
        while announced.max(body.len() as u64) <= limit {
            match response.read(&mut buffer).map_err(Failure::transient)? {
                0 => return Ok(body),
                count => body.extend_from_slice(&buffer[..count]),
            }
            self.require_time_left()?;
        }
        Err(anyhow!("the answer is larger than {} MiB", limit >> 20).into())
    }

    /// Asks once, with no login. A server that wants TLS answers 400, or hangs up.
    pub fn speaks_plain_http(&self, url: &Url) -> bool {
        let answer = self.request(url).ok().and_then(|request| request.send().ok());
        answer.is_some_and(|response| response.status() != StatusCode::BAD_REQUEST)
    }
}

fn send(request: RequestBuilder) -> Result<Response, Failure> {
    request.send().map_err(|error| match error.without_url() {
        error if error.is_builder() || error.is_redirect() => error.into(),
        error => {
            Failure::transient(anyhow!(error).context("no answer (check the network, HTTPS_PROXY and any mirror)"))
        }
    })
}

fn successful(response: Response) -> Result<Response, Failure> {
    let status = response.status();
    let error = || anyhow!("the server answered {status}");
    match status.as_u16() {
        200..=299 => Ok(response),
        408 | 429 | 500..=599 => {
            let seconds = header(&response, "retry-after").and_then(|value| value.parse().ok());
            Err(Failure::Transient(error(), Duration::from_secs(seconds.unwrap_or(0))))
        }
        401 | 403 | 404 => Err(Rejected(status).into()),
        _ => Err(error().into()),
    }
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}
