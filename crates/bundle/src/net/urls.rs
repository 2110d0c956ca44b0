//! Parses, joins and redacts URLs.

use anyhow::{Context, Result, ensure};
use reqwest::Url;

/// The URL without its credentials and query, which may be secret.
pub fn redacted(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

/// Parses a URL that the user gave. `setting` names it in errors, which never repeat the text.
pub fn parse_url(text: &str, setting: &str) -> Result<Url> {
    let url = Url::parse(text).with_context(|| format!("{setting} is not a URL"))?;
    ensure!(matches!(url.scheme(), "http" | "https"), "{setting} must start with https:// or http://");
    Ok(url)
}

/// Appends `path` to the path of `base`, and keeps its query.
pub fn join_path(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}/{path}", base.path().trim_end_matches('/')));
    url
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
}
