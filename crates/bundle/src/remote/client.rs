//! What downloads from a plain URL, a chart repository and an OCI registry have in common.

use std::time::Duration;

use anyhow::{Result, anyhow};
use keelyard_spec::{InvalidValue, VersionRange, newest_first};
use reqwest::header::HeaderMap;
use reqwest::{StatusCode, Url};

use crate::digest::Sha256;
use crate::net::{Http, HttpRejection, RegistryAuth, parse_url, redacted};

/// The size limit for a manifest, a chart's archive or a repository's index.
pub const MAX_DOWNLOAD_SIZE: u64 = 64 << 20;

/// How a server is reached. It has no `Debug`, since it may hold a password.
#[derive(Clone)]
pub struct RemoteAccess {
    /// A user and a password.
    pub login: Option<(String, String)>,
    /// Whether the login also goes to another server, if a repository's index has the chart there.
    pub pass_credentials: bool,
    /// Whether an OCI registry is reached without TLS.
    pub plain_http: bool,
    /// The timeout of the whole download, with its lookups and retries.
    pub timeout: Duration,
}

/// A downloaded chart or manifest.
pub struct FetchedFile {
    /// The chart's version. A plain file has none.
    pub version: Option<String>,
    pub content: Vec<u8>,
}

pub struct Client<'a> {
    pub http: Http,
    pub access: &'a RemoteAccess,
}

impl Client<'_> {
    pub fn file(&self, url: &str) -> Result<FetchedFile> {
        let url = parse_url(url, "the address")?;
        let (content, headers) =
            self.get(&url, &[], self.basic_login().as_ref(), MAX_DOWNLOAD_SIZE, "check the URL")?;
        let is_html = headers.get("content-type").is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
        if is_html && content.trim_ascii_start().starts_with(b"<") {
            let fix = "give the URL of the raw file, not of a page that shows it";
            return Err(error_with_fix(format!("{} is a web page", redacted(&url)), fix));
        }
        Ok(FetchedFile { version: None, content })
    }

    pub fn basic_login(&self) -> Option<RegistryAuth> {
        self.access.login.clone().map(|login| RegistryAuth::new(Some(login), ""))
    }

    /// `if_missing` is the fix for a 404.
    pub fn get(
        &self,
        url: &Url,
        headers: &[(&str, &str)],
        auth: Option<&RegistryAuth>,
        limit: u64,
        if_missing: &str,
    ) -> Result<(Vec<u8>, HeaderMap)> {
        let read = self.http.read_up_to(limit, url, headers, auth, |body, headers| Ok((body, headers.clone())));
        read.map_err(|error| {
            let Some(HttpRejection(status)) = error.downcast_ref::<HttpRejection>() else { return error };
            let fix = match *status {
                StatusCode::NOT_FOUND => if_missing,
                _ if self.access.login.is_some() => "check the address, and that the login is right and may read it",
                _ => {
                    "check the address. If it is private, give the add-on a `credentialsFile`, or log in with \
                     `helm repo add`, `helm registry login` or `docker login`"
                }
            };
            error_with_fix(format!("{} answered {status}", redacted(url)), fix)
        })
    }
}

/// Builds an error that carries its fix separately from its cause.
pub fn error_with_fix(cause: impl Into<String>, fix: impl Into<String>) -> anyhow::Error {
    anyhow!(InvalidValue { cause: cause.into(), fix: fix.into() })
}

pub fn choose_version<'a>(range: &VersionRange, offered: &[&'a str]) -> Result<&'a str> {
    range.choose(offered).ok_or_else(|| {
        let newest: Vec<_> = newest_first(offered).into_iter().take(5).collect();
        let fix = match newest.as_slice() {
            [] => "check the chart's name; it has no versions at all".to_owned(),
            _ => format!("the newest are {}; set `version`, or run `keelyard addons update`", newest.join(", ")),
        };
        error_with_fix(format!("the server has no version that fits `{range}`"), fix)
    })
}

/// `stated` is what the server's own index or manifest says.
pub fn require_digest(content: &[u8], stated: &Sha256) -> Result<()> {
    let found = Sha256::of(content);
    if found == *stated {
        return Ok(());
    }
    let cause = format!("the archive's digest is sha256:{found}, but its server lists it as sha256:{stated}");
    Err(error_with_fix(cause, "it was changed or damaged after it was published; ask its publisher"))
}
