//! Add-ons' charts and manifests, downloaded and kept by digest.
//!
//! A chart's archive is stored as it came, and never unpacked.

mod index;
mod registry;

use std::time::Duration;

use anyhow::{Result, anyhow};
use keelyard_spec::{Invalid, Pin, Remote, VersionRange, newest_first};
use reqwest::header::HeaderMap;
use reqwest::{StatusCode, Url};

use crate::Blob;
use crate::digest::Sha256;
use crate::job::Job;
use crate::net::{Auth, Http, Rejected, parse_url, shown};
use crate::store::{Record, Store, Stored, remove_if_present};

/// For a manifest, a chart's archive or a repository's index.
const SIZE_LIMIT: u64 = 64 << 20;

/// How a server is reached. It has no `Debug`, since it may hold a password.
#[derive(Clone)]
pub struct Access {
    /// A user and a password.
    pub login: Option<(String, String)>,
    /// Whether the login also goes to another server, if a repository's index has the chart there.
    pub passes_login_on: bool,
    /// Whether an OCI registry is reached without TLS.
    pub plain_http: bool,
    /// For the whole download, with its lookups and retries.
    pub time_limit: Duration,
}

/// What a server gave.
struct Fetched {
    /// `None` for a plain file.
    version: Option<String>,
    content: Vec<u8>,
}

/// The name of the record that lists a file of this digest.
pub fn key(sha256: &Sha256) -> String {
    format!("pinned-{sha256}")
}

/// The file, if the cache has it undamaged.
pub fn cached(store: &Store, sha256: &Sha256) -> Option<Blob> {
    let record = store.complete(&key(sha256))?;
    let blob = store.blob(record.blobs().next()?);
    let found = Sha256::of_stream(std::fs::File::open(&blob.path).ok()?).ok()?;
    (found == *sha256).then_some(blob)
}

/// Downloads the pinned version, or else the newest that fits, and keeps it unless it differs from the pin.
pub fn download(job: &Job, remote: &Remote, pinned: Option<&Pin>, access: &Access) -> Result<(Pin, Blob)> {
    let _task = job.task(&format!("downloading {remote}"), None);
    let client = Client { http: Http::with_time_limit(access.time_limit), access };
    let range =
        |requested: &str| pinned.and_then(|pin| pin.version.as_deref()).unwrap_or(requested).parse::<VersionRange>();
    let Fetched { version, content } = match remote {
        Remote::File { url } => client.file(url)?,
        Remote::Chart { repository, name, version } => index::pull(&client, repository, name, &range(version)?)?,
        Remote::Oci { address, version } => registry::pull(&client, address, &range(version)?)?,
    };
    let sha256 = Sha256::of(&content);
    let requested = remote.requested_version().map(str::to_owned);
    let pin = Pin { source: remote.source(), requested, version, digest: sha256.prefixed() };
    if let Some(pinned) = pinned.filter(|pinned| pinned.digest != pin.digest) {
        return Err(DigestChanged { pinned: pinned.digest.clone(), found: pin.digest }.into());
    }
    let stored = keep(job, &sha256, &content)?;
    Ok((pin, job.store.blob(&stored)))
}

/// A server has other content than a pin says.
#[derive(Debug)]
pub struct DigestChanged {
    pub pinned: String,
    pub found: String,
}

impl std::fmt::Display for DigestChanged {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "its digest has changed: it is pinned as {}, and the server now has {}", self.pinned, self.found)
    }
}

impl std::error::Error for DigestChanged {}

fn keep(job: &Job, sha256: &Sha256, content: &[u8]) -> Result<Stored> {
    let _lock = job.store.lock(&key(sha256))?;
    let path = job.store.blob_path(sha256);
    if std::fs::read(&path).is_ok_and(|present| present != content) {
        remove_if_present(&path)?;
    }
    let stored = job.store.add(content)?;
    job.store.save(&key(sha256), &Record::of_file("download", stored.clone()))?;
    Ok(stored)
}

struct Client<'a> {
    http: Http,
    access: &'a Access,
}

impl Client<'_> {
    fn file(&self, url: &str) -> Result<Fetched> {
        let url = parse_url(url, "the address")?;
        let (content, headers) = self.get(&url, &[], self.basic_login().as_ref(), SIZE_LIMIT, "check the URL")?;
        let is_html = headers.get("content-type").is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
        if is_html && content.trim_ascii_start().starts_with(b"<") {
            let fix = "give the URL of the raw file, not of a page that shows it";
            return Err(refusal(format!("{} is a web page", shown(&url)), fix));
        }
        Ok(Fetched { version: None, content })
    }

    fn basic_login(&self) -> Option<Auth> {
        self.access.login.clone().map(|login| Auth::new(Some(login), ""))
    }

    /// `if_missing` is the fix for a 404.
    fn get(
        &self,
        url: &Url,
        headers: &[(&str, &str)],
        auth: Option<&Auth>,
        limit: u64,
        if_missing: &str,
    ) -> Result<(Vec<u8>, HeaderMap)> {
        let read = self.http.read_up_to(limit, url, headers, auth, |body, headers| Ok((body, headers.clone())));
        read.map_err(|error| {
            let Some(Rejected(status)) = error.downcast_ref::<Rejected>() else { return error };
            let fix = match *status {
                StatusCode::NOT_FOUND => if_missing,
                _ if self.access.login.is_some() => "check the address, and that the login is right and may read it",
                _ => {
                    "check the address. If it is private, give the add-on a `credentialsFile`, or log in with \
                     `helm repo add`, `helm registry login` or `docker login`"
                }
            };
            refusal(format!("{} answered {status}", shown(url)), fix)
        })
    }
}

/// An error that knows its fix.
fn refusal(cause: impl Into<String>, fix: impl Into<String>) -> anyhow::Error {
    anyhow!(Invalid { cause: cause.into(), fix: fix.into() })
}

fn choose_version<'a>(range: &VersionRange, offered: &[&'a str]) -> Result<&'a str> {
    range.choose(offered).ok_or_else(|| {
        let newest: Vec<_> = newest_first(offered).into_iter().take(5).collect();
        let fix = match newest.as_slice() {
            [] => "check the chart's name; it has no versions at all".to_owned(),
            _ => format!("the newest are {}; set `version`, or run `keelyard addons update`", newest.join(", ")),
        };
        refusal(format!("the server has no version that fits `{range}`"), fix)
    })
}

/// `stated` is what the server's own index or manifest says.
fn require_digest(content: &[u8], stated: &Sha256) -> Result<()> {
    let found = Sha256::of(content);
    if found == *stated {
        return Ok(());
    }
    let cause = format!("the archive's digest is sha256:{found}, but its server lists it as sha256:{stated}");
    Err(refusal(cause, "it was changed or damaged after it was published; ask its publisher"))
}
