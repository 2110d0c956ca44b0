//! Charts from a repository: a web server with an `index.yaml` that lists their archives.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use keelyard_spec::{VersionRange, suggest};
use reqwest::Url;
use serde::Deserialize;

use super::client::{Client, FetchedFile, MAX_DOWNLOAD_SIZE, choose_version, error_with_fix, require_digest};
use crate::digest::Sha256;
use crate::net::{join_path, parse_url, redacted};

const CHECK_REPOSITORY: &str = "check `repository`: it is the URL that `helm repo add` takes";

#[derive(Deserialize)]
struct ChartIndex {
    /// Like Helm, this skips an entry that is empty.
    entries: BTreeMap<String, Option<Vec<Option<ChartVersion>>>>,
}

#[derive(Deserialize)]
struct ChartVersion {
    version: Option<String>,
    urls: Option<Vec<String>>,
    digest: Option<String>,
}

pub(super) fn pull(client: &Client, repository: &str, name: &str, range: &VersionRange) -> Result<FetchedFile> {
    let repository = parse_url(repository, "the repository")?;
    let login = client.basic_login();
    let index_url = join_path(&repository, "index.yaml");
    let (text, _) = client.get(&index_url, &[], login.as_ref(), MAX_DOWNLOAD_SIZE, CHECK_REPOSITORY)?;
    let index = ChartIndex::parse(&text).map_err(|error| {
        error_with_fix(
            format!("{} is not a chart repository's index: {error:.200}", redacted(&index_url)),
            CHECK_REPOSITORY,
        )
    })?;
    let entry = index.find(name, range)?;
    let link = entry.urls.iter().flatten().next().context("the index gives no URL for this version")?;
    if link.starts_with(keelyard_spec::OCI_SCHEME) {
        let fix = format!("remove `repository`, and write `chart: {}`", link.escape_debug());
        return Err(error_with_fix("the repository has moved this chart to an OCI registry", fix));
    }
    let url = archive_url(&repository, link)?;
    let may_see_login = url.origin() == repository.origin() || client.access.pass_credentials;
    let archive_login = if may_see_login { login.as_ref() } else { None };
    let if_missing = "the repository lists an archive that is not there; ask its publisher, or take another version";
    let (content, _) = client.get(&url, &[], archive_login, MAX_DOWNLOAD_SIZE, if_missing)?;
    let stated = entry.digest.as_deref().and_then(|digest| Sha256::parse(digest.trim_start_matches("sha256:")).ok());
    if let Some(stated) = stated {
        require_digest(&content, &stated)?;
    }
    Ok(FetchedFile { version: entry.version.clone(), content })
}

impl ChartIndex {
    fn parse(bytes: &[u8]) -> Result<Self, String> {
        // The default budget is for small files. The download's size limit already bounds these counts, and the limits
        // on aliases stay at their defaults.
        let limit = MAX_DOWNLOAD_SIZE as usize;
        let options = serde_saphyr::options! {
            budget: serde_saphyr::budget! { max_events: limit, max_nodes: limit, max_total_scalar_bytes: limit },
            with_snippet: false,
        };
        serde_saphyr::from_slice_with_options(bytes, options).map_err(|error| error.to_string())
    }

    fn find(&self, name: &str, range: &VersionRange) -> Result<&ChartVersion> {
        let Some(entries) = self.entries.get(name) else {
            let fix = match suggest(name, self.entries.keys().map(String::as_str)) {
                Some(meant) => format!("did you mean `{}`?", meant.escape_debug()),
                None => "check `chart` and `repository`".to_owned(),
            };
            return Err(error_with_fix(format!("the repository has no chart named {name}"), fix));
        };
        let entries = entries.iter().flatten().flatten();
        let by_version: BTreeMap<_, _> = entries.filter_map(|entry| Some((entry.version.as_deref()?, entry))).collect();
        let version = choose_version(range, &Vec::from_iter(by_version.keys().copied()))?;
        Ok(by_version[version])
    }
}

/// A relative link starts from the repository's directory, and keeps its query, which may be a signature.
fn archive_url(repository: &Url, link: &str) -> Result<Url> {
    let mut url = join_path(repository, "").join(link).context("the index gives no valid URL for this version")?;
    if Url::parse(link).is_err() && url.origin() == repository.origin() && url.query().is_none() {
        url.set_query(repository.query());
    }
    ensure!(matches!(url.scheme(), "http" | "https"), "the index has this version at a {} address", url.scheme());
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_relative_to_the_repositorys_directory() {
        let repository = Url::parse("https://r.test/stable?sig=1").unwrap();
        let url = |link| archive_url(&repository, link).map(String::from).ok();
        assert_eq!(url("a.tgz").unwrap(), "https://r.test/stable/a.tgz?sig=1");
        assert_eq!(url("https://other.test/a.tgz").unwrap(), "https://other.test/a.tgz");
        assert_eq!(url("//other.test/a.tgz").unwrap(), "https://other.test/a.tgz");
        assert_eq!(url("file:///a.tgz"), None);
    }

    #[test]
    fn an_index_may_be_json_and_have_gaps_and_unquoted_versions() {
        let yaml =
            "apiVersion: v1\nentries:\n  old:\n  shop:\n  -\n  - {version: 1.10, urls: [a.tgz], keywords: [b]}\n";
        let json = r#"{"entries": {"shop": [{"version": "1.9.0"}, {"version": "1.10", "digest": null}]}}"#;
        for text in [yaml, json] {
            let index = ChartIndex::parse(text.as_bytes()).unwrap();
            assert_eq!(index.find("shop", &"*".parse().unwrap()).unwrap().version.as_deref(), Some("1.10"));
        }
    }
}
