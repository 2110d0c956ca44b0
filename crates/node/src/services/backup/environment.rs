//! Reads the object store's settings from environment variables.

use std::collections::BTreeMap;

/// Renders the cluster's proxy as object_store settings, because a request over SSH has no proxy variables.
pub fn proxy_settings(proxy_file: &str) -> String {
    let value = |name: &str| proxy_file.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    let Some((url, exceptions)) = value("HTTPS_PROXY").zip(value("NO_PROXY")) else { return String::new() };
    let lines = |prefix| format!("{prefix}_PROXY_URL={url}\n{prefix}_PROXY_EXCLUDES={exceptions}\n");
    lines("AWS") + &lines("GOOGLE")
}

/// Returns the process's environment, overridden by the `NAME=value` lines of the file.
pub fn settings(file: &str) -> BTreeMap<String, String> {
    let inherited =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let lines = file.lines().filter_map(|line| line.trim().trim_start_matches("export ").split_once('='));
    let overrides = lines.map(|(name, value)| (name.trim().into(), value.trim().trim_matches(['"', '\'']).into()));
    inherited.chain(overrides).collect()
}

/// Returns the settings with this prefix that object_store knows, with its keys.
pub fn options<K: std::str::FromStr>(
    settings: &BTreeMap<String, String>,
    prefix: &str,
) -> impl Iterator<Item = (K, String)> {
    let named = settings.iter().filter(move |(name, _)| name.starts_with(prefix));
    named.filter_map(|(name, value)| Some((name.to_ascii_lowercase().parse().ok()?, value.clone())))
}
