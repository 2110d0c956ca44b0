//! The grammar of addresses, paths and flags. Much of this text ends up in commands and config files.

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Component, Path, PathBuf};

use crate::syntax::{self, InvalidValue, is_alphanumeric_with, is_dns_name, require};

fn is_numeric(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_digit() || c == '.')
}

/// Whether this is an IPv4 address or a DNS name. Any other text of only digits and dots is a mistyped address.
fn is_host(text: &str) -> bool {
    text.parse::<Ipv4Addr>().is_ok() || (!is_numeric(text) && is_dns_name(&text.to_ascii_lowercase()))
}

fn is_host_and_port(text: &str) -> bool {
    text.split_once(':').map_or_else(|| is_host(text), |(host, port)| is_host(host) && syntax::port(port).is_ok())
}

fn is_url(text: &str, schemes: &[&str]) -> bool {
    let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    schemes.contains(&scheme)
        && is_host_and_port(authority)
        && path.chars().all(|c| c.is_ascii_alphanumeric() || "/-._~%+:=".contains(c))
}

pub fn endpoint(text: &str) -> Result<String, InvalidValue> {
    let fix = "write a DNS name or IPv4 address, and `:port` if needed, with no scheme or path";
    require(is_host_and_port(text), text, "a host or host:port", fix).map(|text| text.to_ascii_lowercase())
}

pub fn http_url(text: &str) -> Result<String, InvalidValue> {
    require(is_url(text, &["http", "https"]), text, "a plain URL", "write https://host[:port][/path]")
}

pub fn https_url(text: &str) -> Result<String, InvalidValue> {
    require(is_url(text, &["https"]), text, "a plain https URL", "write https://host[:port][/path]")
}

pub fn registry(text: &str) -> Result<String, InvalidValue> {
    require(is_url(text, &["", "http", "https"]), text, "a registry's address", "write [https://]host[:port][/path]")
}

pub fn registry_url(text: &str) -> Result<String, InvalidValue> {
    registry(text).map(|text| if text.contains("://") { text } else { format!("https://{text}") })
}

pub fn certificate_name(text: &str) -> Result<String, InvalidValue> {
    let valid = text.parse::<IpAddr>().is_ok() || is_host(text.strip_prefix("*.").unwrap_or(text));
    let fix = "write one name or address per item, with no scheme or port";
    require(valid, text, "a DNS name or an IP address", fix).map(|text| text.to_ascii_lowercase())
}

/// A fully qualified name, in lower case and without the trailing dot.
pub fn full_dns_name(text: &str) -> Result<String, InvalidValue> {
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let valid = name.contains('.') && !is_numeric(&name) && is_dns_name(&name);
    let fix = "write a name such as api.example.com, with no scheme, port or wildcard";
    require(valid, text, "a full DNS name", fix).map(|_| name)
}

pub fn ssh_address(text: &str) -> Result<String, InvalidValue> {
    let valid = text.parse::<IpAddr>().is_ok()
        || (!is_numeric(text) && is_alphanumeric_with(text.trim_end_matches('.'), "-._"));
    let fix = "give the host alone; a user goes in `user`, and a port in `port`";
    require(valid, text, "an IP address, a DNS name or an SSH alias", fix)
}

pub fn ssh_user(text: &str) -> Result<String, InvalidValue> {
    let valid = is_alphanumeric_with(text.trim_matches('_'), "-._@");
    require(valid, text, "a user name", "use letters, digits, `-`, `.`, `_` and `@`")
}

pub fn ssh_jump(text: &str) -> Result<String, InvalidValue> {
    let hops: Vec<&str> = text.split(',').map(str::trim).collect();
    let is_hop = |hop: &&str| is_alphanumeric_with(hop.trim_start_matches(['[', '_']).trim_end_matches(']'), "-._@:[]");
    let fix = "write [user@]host[:port], with commas between several";
    require(hops.iter().all(is_hop), text, "a jump host", fix).map(|_| hops.join(","))
}

pub fn public_key(text: &str) -> Result<String, InvalidValue> {
    let is_key = text.split(' ').any(|word| word.starts_with("AAAA")) && !text.contains(char::is_control);
    if is_key {
        return Ok(text.to_owned());
    }
    // The error does not quote the text, in case it is a private key.
    Err(InvalidValue {
        cause: "this is not an SSH public key".to_owned(),
        fix: "paste the one line of the .pub file, such as `ssh-ed25519 AAAA...`".to_owned(),
    })
}

pub fn node_name(text: &str) -> Result<String, InvalidValue> {
    let name = text.to_ascii_lowercase();
    let fix = "use up to 63 letters, digits, `-` and `.`, with a letter or digit at each end";
    require(name.len() <= 63 && is_dns_name(&name), text, "a valid node name", fix).map(|_| name)
}

/// A node name for a host that has none. It fits in the `kubernetes.io/hostname` label.
pub fn name_for_address(address: &str) -> String {
    let name = match address.parse::<IpAddr>() {
        Ok(ip) => format!("host-{ip}").replace(['.', ':'], "-"),
        Err(_) => address.trim_end_matches('.').to_ascii_lowercase().replace('_', "-"),
    };
    let name = if name.len() <= 63 && is_dns_name(&name) { &name } else { name.split('.').next().unwrap_or(&name) };
    name[..name.floor_char_boundary(63)].trim_end_matches('-').to_owned()
}

pub fn node_path(text: &str) -> Result<PathBuf, InvalidValue> {
    let path = Path::new(text);
    let valid = path.is_absolute()
        && path.file_name().is_some()
        && !path.components().any(|part| part == Component::ParentDir)
        && !text.contains(char::is_control);
    let fix = "this path is on the nodes: start it with `/`, and use no `~` or `..`";
    require(valid, text, "an absolute path below /", fix).map(|_| path.components().collect())
}

pub fn socket(text: &str) -> Result<String, InvalidValue> {
    let path = text.strip_prefix("unix://").unwrap_or(text);
    let valid = path.strip_prefix('/').is_some_and(|path| is_alphanumeric_with(path, "/-._@"));
    let fix = "write one such as unix:///run/containerd/containerd.sock";
    require(valid, text, "a Unix socket's path", fix).map(|_| format!("unix://{path}"))
}

pub fn flag_name(text: &str) -> Result<String, InvalidValue> {
    let name = text.trim_start_matches('-');
    require(is_alphanumeric_with(name, "-_."), text, "a flag's name", "write `name: value`, such as `max-pods: 200`")
        .map(|_| name.to_owned())
}

/// Text on one line, which may be empty.
pub fn free_text(text: &str) -> Result<String, InvalidValue> {
    if text.is_empty() { Ok(String::new()) } else { syntax::line(text) }
}

/// The name or id of a cloud resource.
pub fn identifier(text: &str) -> Result<String, InvalidValue> {
    require(
        is_alphanumeric_with(text, "-._:/"),
        text,
        "a valid identifier",
        "use letters, digits, `-`, `.`, `_`, `:` and `/`",
    )
}

pub fn rule_name(text: &str) -> Result<String, InvalidValue> {
    let fix = "use up to 63 letters, digits, spaces, `-`, `.` and `_`";
    require(text.len() <= 63 && is_alphanumeric_with(text, " -._"), text, "a valid rule name", fix)
}
