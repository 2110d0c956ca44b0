//! Image names.

use std::fmt;

use anyhow::{Context, Result, ensure};

use crate::digest::Sha256;

#[derive(Clone, Debug)]
pub struct Reference {
    pub registry: String,
    pub repository: String,
    /// The tag is ignored if there is a digest, as it is by containerd.
    tag: String,
    pub digest: Option<Sha256>,
}

impl Reference {
    /// Completes a short name as container runtimes do.
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = || format!("{text:?} is not an image name such as registry.example/team/app:1.0");
        let (name, digest) = match text.split_once('@') {
            Some((name, digest)) => (name, Some(Sha256::parse_prefixed(digest).with_context(invalid)?)),
            None => (text, None),
        };
        let (name, tag) = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
        let is_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
        let (registry, path) = name.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or(("docker.io", name));
        let made_of = |text: &str, others: &str| {
            text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
        };
        let plain_path = path.split('/').all(|part| made_of(part, "._-")) && path == path.to_ascii_lowercase();
        ensure!(made_of(registry, ".-:") && made_of(tag, "._-") && plain_path, invalid());
        let library = if registry == "docker.io" && !path.contains('/') { "library/" } else { "" };
        Ok(Self { registry: registry.to_owned(), repository: format!("{library}{path}"), tag: tag.to_owned(), digest })
    }

    /// The digest or tag to ask the registry for.
    pub fn selector(&self) -> String {
        self.digest.as_ref().map_or_else(|| self.tag.clone(), Sha256::prefixed)
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.digest.is_some() { '@' } else { ':' };
        write!(formatter, "{}/{}{separator}{}", self.registry, self.repository, self.selector())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_are_completed() {
        let digest = Sha256::of("").prefixed();
        for (text, full) in [
            ("busybox", "docker.io/library/busybox:latest"),
            ("calico/node:v3", "docker.io/calico/node:v3"),
            ("localhost/a", "localhost/a:latest"),
            ("host:5000/a/b", "host:5000/a/b:latest"),
            (&format!("quay.io/a/b:1@{digest}"), &format!("quay.io/a/b@{digest}")),
        ] {
            assert_eq!(Reference::parse(text).unwrap().to_string(), full);
        }
    }

    #[test]
    fn what_would_change_the_url_is_refused() {
        for text in ["", "a/../b", "a//b", "a:1?x", "A", "a:", "a b", "a@sha256:12", "https://h.io/a", "u@h.io/a"] {
            assert!(Reference::parse(text).is_err(), "{text}");
        }
    }
}
