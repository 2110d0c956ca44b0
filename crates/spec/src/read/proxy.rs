//! Reads `kubernetes.proxy`.

use std::net::IpAddr;

use ipnet::IpNet;

use super::field::Field;
use super::grammar;
use crate::syntax::{InvalidValue, is_alphanumeric_with, require};
use crate::types::{HttpProxySpec, Kubernetes, ProviderKind, ProxyLogins};

pub fn read(field: &Field, provider_kind: ProviderKind, previous: Option<&Kubernetes>) -> Option<HttpProxySpec> {
    field.node()?;
    // A proxy that is added later must not change the user data of a cluster's machines.
    let was_at_first_boot = |previous: &Kubernetes| previous.proxy.as_ref()?.at_first_boot;
    let at_first_boot = previous.map_or(Some(true), was_at_first_boot).unwrap_or(false);
    let proxy = field.object(|fields| {
        let (http, http_login) = fields.get("http").parse_with(url).unzip();
        let (https, https_login) = fields.get("https").parse_with(url).unzip();
        HttpProxySpec {
            http,
            https,
            no_proxy: fields.get("noProxy").list(|item| item.parse_with(no_proxy_entries)).unwrap_or_default().concat(),
            credentials_file: fields.get("credentialsFile").path(),
            at_first_boot: fields.get("atFirstBoot").boolean().or(provider_kind.is_cloud().then_some(at_first_boot)),
            logins: ProxyLogins { http: http_login.flatten(), https: https_login.flatten() },
        }
    });
    Some(proxy)
}

/// Returns the URL without its login, and the login. The error never quotes the text, which may hold a password.
fn url(text: &str) -> Result<(String, Option<String>), InvalidValue> {
    let invalid = || InvalidValue {
        cause: "this is not a proxy's URL".to_owned(),
        fix: "write http://host:port, or http://user:password@host:port".to_owned(),
    };
    let (scheme, rest) = text.split_once("://").ok_or_else(invalid)?;
    let (login, authority) = rest.rsplit_once('@').map_or((None, rest), |(login, host)| (Some(login), host));
    let authority = grammar::endpoint(authority.trim_end_matches('/')).map_err(|_| invalid())?;
    if !["http", "https"].contains(&scheme) || login.is_some_and(|login| login.contains(char::is_control)) {
        return Err(invalid());
    }
    Ok((format!("{scheme}://{authority}"), login.map(str::to_owned)))
}

/// People paste the value of `$NO_PROXY`, so an item may hold several with commas between them.
fn no_proxy_entries(text: &str) -> Result<Vec<String>, InvalidValue> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(no_proxy_entry).collect()
}

fn no_proxy_entry(text: &str) -> Result<String, InvalidValue> {
    // Go reads `*.example.com` as `.example.com`, and other programs know only the latter.
    let item = text.strip_prefix('*').filter(|rest| rest.starts_with('.')).unwrap_or(text);
    let is_address = item.parse::<IpAddr>().is_ok() || item.parse::<IpNet>().is_ok();
    let is_name = is_alphanumeric_with(item.strip_prefix('.').unwrap_or(item), "-_.:");
    let fix = "write a name, a domain such as `.example.com`, an address, or a range such as 192.0.2.0/24";
    require(is_address || is_name, text, "a valid `noProxy` entry", fix).map(|_| item.to_ascii_lowercase())
}
