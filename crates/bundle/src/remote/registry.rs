//! Charts from an OCI registry, where each version is a tag and the archive is a layer.

use anyhow::{Context, Result, bail};
use keelyard_spec::{OCI_SCHEME, VersionRange};
use reqwest::Url;
use reqwest::header::HeaderMap;
use serde::Deserialize;

use super::client::{Client, FetchedFile, MAX_DOWNLOAD_SIZE, choose_version, error_with_fix, require_digest};
use crate::net::{MAX_DOCUMENT_SIZE, RegistryAuth, is_loopback, join_path, parse_url};
use crate::oci::{self, Manifest};

/// The current media type of a chart's layer, and the one from before Helm 3.7.
const CHART_LAYERS: [&str; 2] = ["application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip"];
const MAX_TAGS: usize = 200_000;

pub(super) fn pull(client: &Client, address: &str, range: &VersionRange) -> Result<FetchedFile> {
    let repository = Repository::locate(client, address)?;
    let version = if range.is_exact() {
        // Some registries do not allow listing tags, so an exact version is fetched directly.
        range.to_string()
    } else {
        let versions = repository.versions()?;
        choose_version(range, &Vec::from_iter(versions.iter().map(String::as_str)))?.to_owned()
    };
    let content = repository.archive(&version)?;
    Ok(FetchedFile { version: Some(version), content })
}

struct Repository<'a> {
    client: &'a Client<'a>,
    /// `…/v2/NAME`
    url: Url,
    auth: RegistryAuth,
}

impl<'a> Repository<'a> {
    fn locate(client: &'a Client<'a>, address: &str) -> Result<Self> {
        let (host, name) = address.trim_start_matches(OCI_SCHEME).split_once('/').context("it names no chart")?;
        let host = if host == "docker.io" { "registry-1.docker.io" } else { host };
        let root = |scheme: &str| parse_url(&format!("{scheme}://{host}/v2/"), "the registry");
        let plain = root("http")?;
        // As for Docker, a registry on this machine needs no certificate.
        let is_plain = client.access.plain_http || (is_loopback(&plain) && client.http.speaks_plain_http(&plain));
        let root = if is_plain { plain } else { root("https")? };
        Ok(Self { client, url: join_path(&root, name), auth: RegistryAuth::new(client.access.login.clone(), name) })
    }

    fn versions(&self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Page {
            tags: Option<Vec<String>>,
        }
        let mut versions = Vec::new();
        let mut next = Some(join_path(&self.url, "tags/list"));
        while let Some(url) = next {
            let if_missing = "check the chart's address";
            let (body, headers) = self.client.get(&url, &[], Some(&self.auth), MAX_DOCUMENT_SIZE, if_missing)?;
            let page: Page = serde_json::from_slice(&body).context("the registry's list of tags cannot be read")?;
            // A tag cannot hold a `+`, so Helm writes `_`.
            versions.extend(page.tags.into_iter().flatten().map(|tag| tag.replace('_', "+")));
            if versions.len() > MAX_TAGS {
                bail!("the registry lists more than {MAX_TAGS} tags; give an exact `version`");
            }
            next = next_page(&url, &headers);
        }
        Ok(versions)
    }

    fn archive(&self, version: &str) -> Result<Vec<u8>> {
        let url = join_path(&self.url, &format!("manifests/{}", version.replace('+', "_")));
        let accept = format!("{}, {}", oci::MANIFEST, oci::DOCKER_MANIFEST);
        let if_missing = "check the chart's address and `version`; the version must be spelt as its tag is";
        let (body, _) =
            self.client.get(&url, &[("accept", &accept)], Some(&self.auth), MAX_DOCUMENT_SIZE, if_missing)?;
        let layers = serde_json::from_slice(&body).map(|manifest: Manifest| manifest.layers).unwrap_or_default();
        let Some(layer) = layers.iter().find(|layer| CHART_LAYERS.contains(&layer.media_type.as_str())) else {
            return Err(error_with_fix(
                "this is not a Helm chart",
                "check that the address is the chart's, not an image's",
            ));
        };
        let sha256 = layer.sha256()?;
        let url = join_path(&self.url, &format!("blobs/{}", sha256.prefixed()));
        let if_missing = "the registry has lost the chart's archive; push it again";
        let (content, _) = self.client.get(&url, &[], Some(&self.auth), MAX_DOWNLOAD_SIZE, if_missing)?;
        require_digest(&content, &sha256)?;
        Ok(content)
    }
}

/// Reads the next page's URL from `Link: </v2/…?last=x>; rel="next"`. Another server is not followed, since it would
/// get the login.
fn next_page(current: &Url, headers: &HeaderMap) -> Option<Url> {
    let links = headers.get("link")?.to_str().ok()?;
    let link = links.split(',').find(|link| link.rsplit('>').next().is_some_and(|rest| rest.contains("next")))?;
    let (target, _) = link.trim().strip_prefix('<')?.split_once('>')?;
    current.join(target).ok().filter(|next| next.origin() == current.origin() && next != current)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_page_of_tags_is_on_the_same_server() {
        let current = Url::parse("https://r.test/v2/a/tags/list").unwrap();
        let next = |link: &str| {
            let headers = HeaderMap::from_iter([(reqwest::header::LINK, link.parse().unwrap())]);
            next_page(&current, &headers).map(String::from)
        };
        assert_eq!(next(r#"</v2/a/tags/list?last=1>; rel="next""#).unwrap(), "https://r.test/v2/a/tags/list?last=1");
        assert_eq!(next(r#"<https://other.test/v2/a>; rel="next""#), None);
        assert_eq!(next(r#"</v2/next/tags/list>; rel="prev""#), None);
    }
}
