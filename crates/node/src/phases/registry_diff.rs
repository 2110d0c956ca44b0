//! Describes a change to containerd's files by the registry that it concerns. It never shows a login.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use keelyard_engine::{FieldChange, diff};
use keelyard_protocol::RegistrySetup;
use serde_json::{Value, json};
use toml_edit::{DocumentMut, Item};

use super::containerd_config::{DEFAULT_DIRECTORY, login_host};
use crate::machine::fingerprint;

/// Describes a change to a file in a registry's directory. `None` stands for a file that does not exist.
pub fn of_host_file(path: &str, old: Option<&str>, new: Option<&str>) -> Vec<FieldChange> {
    let path = Path::new(path);
    let directory = path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    let registry = if directory == DEFAULT_DIRECTORY { keelyard_spec::ANY_REGISTRY } else { &directory };
    let summary = |text: Option<&str>| match text {
        Some(pem) if path.ends_with("ca.crt") => json!({"ca": format!("fingerprint {}", fingerprint([pem]))}),
        Some(hosts) => summarize_hosts(hosts),
        None => Value::Null,
    };
    let mut fields = diff(&summary(old), &summary(new));
    for field in &mut fields {
        field.path = format!("registries.{registry}.{}", field.path);
    }
    fields
}

fn summarize_hosts(text: &str) -> Value {
    let hosts: DocumentMut = text.parse().unwrap_or_default();
    let server = hosts.get("server").and_then(Item::as_str).map(without_login);
    let mirrors: Vec<_> = children(hosts.get("host")).map(|(url, _)| without_login(url)).collect();
    json!({"server": server, "mirror": (!mirrors.is_empty()).then(|| mirrors.join(" "))})
}

fn without_login(url: &str) -> String {
    let Some((before, host)) = url.rsplit_once('@') else { return url.to_owned() };
    match before.split_once("://") {
        Some((scheme, _)) => format!("{scheme}://{host}"),
        None => host.to_owned(),
    }
}

/// Describes the changed logins in `config.toml`. A login that the spec no longer has is named by its server.
pub fn of_logins(old: &str, new: &str, registries: &BTreeMap<String, RegistrySetup>) -> Vec<FieldChange> {
    let old = logins(old);
    let new = logins(new);
    let servers: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let describe = |server: &String| {
        let owner = registries.iter().find(|(name, registry)| login_host(name, registry) == *server);
        let name = without_login(owner.map_or(server, |(name, _)| name));
        let mut field =
            FieldChange::new(format!("registries.{name}.login"), json!(old.get(server)), json!(new.get(server)));
        field.redact();
        field
    };
    servers.into_iter().filter(|server| old.get(*server) != new.get(*server)).map(describe).collect()
}

/// Returns the user name and password for each server.
fn logins(config: &str) -> BTreeMap<String, [Option<String>; 2]> {
    let config: DocumentMut = config.parse().unwrap_or_default();
    let mut logins = BTreeMap::new();
    for (_, plugin) in children(config.get("plugins")) {
        for (server, settings) in children(plugin.get("registry").and_then(|registry| registry.get("configs"))) {
            if let Some(auth) = settings.get("auth") {
                let part = |name| auth.get(name).and_then(Item::as_str).map(str::to_owned);
                logins.insert(server.to_owned(), ["username", "password"].map(part));
            }
        }
    }
    logins
}

fn children(table: Option<&Item>) -> impl Iterator<Item = (&str, &Item)> {
    table.and_then(Item::as_table_like).into_iter().flat_map(|table| table.iter())
}

#[cfg(test)]
mod tests {
    use keelyard_model::node_files::MachineTraits;

    use super::super::containerd_config::{DesiredConfig, edit, host_files};
    use super::*;

    fn registry(mirror: &str, password: &str) -> RegistrySetup {
        RegistrySetup { mirror: Some(mirror.into()), ca: None, login: Some(("me".into(), password.into())) }
    }

    #[test]
    fn a_new_mirror_names_its_registry() {
        let file = |mirror| host_files("/certs.d", "docker.io", &registry(mirror, "")).remove(0);
        let (path, old) = file("https://a.example");
        let (_, new) = file("https://me:hunter2@b.example");
        let expected = FieldChange::new("registries.docker.io.mirror", "https://a.example", "https://b.example");
        assert_eq!(of_host_file(&path, Some(&old), Some(&new)), [expected]);
        assert_eq!(of_host_file(&path, Some(&old), None).len(), 2);
        assert_eq!(of_host_file("/certs.d/quay.io/ca.crt", None, Some("PEM"))[0].path, "registries.quay.io.ca");
    }

    #[test]
    fn a_new_password_names_its_registry_and_is_not_shown() {
        let registries = |password| BTreeMap::from([("docker.io".to_owned(), registry("https://a.example", password))]);
        let config = |password| {
            let conditions = MachineTraits::default();
            let wanted = DesiredConfig {
                pause_image: "pause".into(),
                conditions: &conditions,
                registries: &registries(password),
                uses_bin_dirs: false,
            };
            edit("", 3, &wanted).unwrap().0
        };
        let changed = FieldChange::new("registries.docker.io.login", "(secret)", "(secret)");
        assert_eq!(of_logins(&config("old"), &config("new"), &registries("new")), [changed]);
        assert_eq!(of_logins(&config("old"), &config("old"), &registries("old")), []);
        let removed = FieldChange::new("registries.a.example.login", "(secret)", Value::Null);
        assert_eq!(of_logins(&config("old"), "", &BTreeMap::new()), [removed]);
    }
}
