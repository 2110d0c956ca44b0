//! Authentication to a registry: HTTP basic, or a bearer token from the service that the registry names.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use reqwest::blocking::{RequestBuilder, Response};
use serde::Deserialize;

use super::retry::header;
use super::urls::{parse_url, redacted};

pub struct RegistryAuth {
    login: Option<(String, String)>,
    scope: String,
    token: Mutex<Option<String>>,
}

#[derive(Deserialize)]
struct TokenResponse {
    token: Option<String>,
    access_token: Option<String>,
}

impl RegistryAuth {
    pub fn new(login: Option<(String, String)>, repository: &str) -> Self {
        Self { login, scope: format!("repository:{repository}:pull"), token: Mutex::default() }
    }

    /// Moves the user and password, if any, out of `url`.
    pub fn take_from(url: &mut Url, repository: &str) -> Self {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login =
            (!url.username().is_empty()).then(|| (decode(url.username()), decode(url.password().unwrap_or(""))));
        // These fail only for a URL with no host, which has no login either.
        let _ = url.set_password(None);
        let _ = url.set_username("");
        Self::new(login, repository)
    }

    pub(super) fn authorize(&self, request: RequestBuilder) -> RequestBuilder {
        match &*self.token.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(token) => request.bearer_auth(token),
            None => self.with_login(request),
        }
    }

    pub(super) fn with_login(&self, request: RequestBuilder) -> RequestBuilder {
        match &self.login {
            Some((user, password)) => request.basic_auth(user, Some(password)),
            None => request,
        }
    }

    /// The URL at which to get the token that a 401 response asks for, if it asks for one.
    pub(super) fn token_url(&self, unauthorized: &Response) -> Result<Option<Url>> {
        let Some(fields) = header(unauthorized, "www-authenticate").and_then(bearer_challenge) else { return Ok(None) };
        let realm = fields.get("realm").context("the registry asks for a token, but names no token service")?;
        let mut url = parse_url(realm, "the registry's token service")?;
        if self.login.is_some() && unauthorized.url().scheme() == "https" && url.scheme() != "https" {
            bail!("the token service {} would get the password without TLS", redacted(&url));
        }
        url.query_pairs_mut()
            .extend_pairs(fields.get_key_value("service"))
            .append_pair("scope", fields.get("scope").unwrap_or(&self.scope));
        Ok(Some(url))
    }

    /// Keeps the token from `body`, which is the reply of the token service at `url`.
    pub(super) fn store_token(&self, url: &Url, body: &[u8]) -> Result<()> {
        let token = serde_json::from_slice(body)
            .ok()
            .and_then(|response: TokenResponse| response.token.or(response.access_token));
        let token = token.with_context(|| format!("the token service {} returned no token", redacted(url)))?;
        *self.token.lock().unwrap_or_else(PoisonError::into_inner) = Some(token);
        Ok(())
    }
}

/// The fields of `Bearer a="b",c=d`.
fn bearer_challenge(text: &str) -> Option<BTreeMap<String, String>> {
    let (_, mut rest) = text.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?;
    let mut fields = BTreeMap::new();
    while let Some((name, tail)) = rest.split_once('=') {
        let (value, tail) = match tail.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => tail.split_once(',').unwrap_or((tail, "")),
        };
        fields.insert(name.trim_matches([',', ' ']).to_ascii_lowercase(), value.to_owned());
        rest = tail;
    }
    Some(fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_may_have_commas_in_quotes_and_bare_values() {
        let fields = bearer_challenge(r#"bearer Realm="http://a/t?x=1", service=s,scope="repository:r:pull,push""#);
        let fields: Vec<_> = fields.iter().flatten().map(|(name, value)| format!("{name} {value}")).collect();
        assert_eq!(fields, ["realm http://a/t?x=1", "scope repository:r:pull,push", "service s"]);
        assert_eq!(bearer_challenge(r#"Basic realm="r""#), None);
    }
}
