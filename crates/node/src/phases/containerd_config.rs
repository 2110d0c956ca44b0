//! Edits containerd's `config.toml` for Kubernetes, and keeps the host's other settings.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use keelyard_model::node_files::{MachineTraits, paths};
use keelyard_protocol::RegistrySetup;
use keelyard_spec::ANY_REGISTRY;
use toml_edit::{Array, DocumentMut, Item, Table, TableLike, Value};

pub const REGISTRIES: &str = "/etc/containerd/certs.d";
/// containerd reads this directory for a registry that has none of its own.
pub const DEFAULT_DIRECTORY: &str = "_default";

pub struct DesiredConfig<'a> {
    pub pause_image: String,
    pub conditions: &'a MachineTraits,
    pub registries: &'a BTreeMap<String, RegistrySetup>,
    /// Whether containerd is known to read `bin_dirs`, which replaces the deprecated `bin_dir`.
    pub uses_bin_dirs: bool,
}

/// Returns the new text, and the host's own registry directory if the file names one. `version` applies to a file that
/// names no version.
pub fn edit(before: &str, version: i64, wanted: &DesiredConfig) -> Result<(String, Option<String>)> {
    let mut config: DocumentMut = before.parse().context("containerd's config.toml is not TOML")?;
    let version = match config.get("version").and_then(Item::as_integer) {
        Some(named @ 2..) => named,
        _ if config.contains_key("plugins") => {
            bail!("containerd's config.toml has the format of version 1; convert it with `containerd config migrate`")
        }
        _ => version,
    };
    config["version"] = toml_edit::value(version);
    if let Some(disabled) = config.get_mut("disabled_plugins").and_then(Item::as_array_mut) {
        disabled.retain(|plugin| !plugin.as_str().is_some_and(|name| name.split('.').any(|part| part == "cri")));
    }

    let (runtime, images) = match version {
        2 => ("io.containerd.grpc.v1.cri", "io.containerd.grpc.v1.cri"),
        _ => ("io.containerd.cri.v1.runtime", "io.containerd.cri.v1.images"),
    };
    let host_directory = lookup(&config, &["plugins", images, "registry", "config_path"]).and_then(Item::as_str);
    // containerd 2 reads a list of directories as one path.
    let has_several = host_directory.is_some_and(|list| list.contains(':'));
    let host_directory =
        host_directory.and_then(|list| list.split(':').next()).filter(|path| !path.is_empty()).map(str::to_owned);
    let is_listed = |path: &[&str]| lookup(&config, path).and_then(Item::as_array).is_some_and(|list| !list.is_empty());
    let has_bin_dirs = is_listed(&["plugins", runtime, "cni", "bin_dirs"]);
    let old_mirrors = lookup(&config, &["plugins", images, "registry", "mirrors"]).and_then(Item::as_table_like);
    if !wanted.registries.is_empty() && old_mirrors.is_some_and(|mirrors| !mirrors.is_empty()) {
        bail!("containerd's config.toml has `registry.mirrors`, which rules out `registries`; move them into the spec");
    }

    let mut set = |path: &[&str], value: Value| set(&mut config, &[&["plugins"], path].concat(), value);
    let pause: &[&str] = if version == 2 { &[images, "sandbox_image"] } else { &[images, "pinned_images", "sandbox"] };
    set(pause, wanted.pause_image.as_str().into())?;
    if has_bin_dirs || wanted.uses_bin_dirs {
        set(&[runtime, "cni", "bin_dirs"], Array::from_iter([paths::CNI_BIN]).into())?;
    } else {
        set(&[runtime, "cni", "bin_dir"], paths::CNI_BIN.into())?;
    }
    set(&[runtime, "cni", "conf_dir"], paths::CNI_CONFIG.into())?;
    let runc = [runtime, "containerd", "runtimes", "runc"];
    set(&[&runc[..], &["runtime_type"]].concat(), "io.containerd.runc.v2".into())?;
    set(&[&runc[..], &["options", "SystemdCgroup"]].concat(), wanted.conditions.uses_systemd_cgroups().into())?;
    if wanted.conditions.lacks_sys_resource {
        set(&[runtime, "restrict_oom_score_adj"], true.into())?;
    }
    if wanted.conditions.lacks_hugetlb {
        set(&[runtime, "disable_hugetlb_controller"], true.into())?;
    }
    if !wanted.registries.is_empty() && (host_directory.is_none() || has_several) {
        set(&[images, "registry", "config_path"], host_directory.as_deref().unwrap_or(REGISTRIES).into())?;
    }
    for (host, registry) in wanted.registries {
        if let Some((user, password)) = &registry.login {
            let server = &login_host(host, registry);
            set(&[images, "registry", "configs", server, "auth", "username"], user.as_str().into())?;
            set(&[images, "registry", "configs", server, "auth", "password"], password.as_str().into())?;
        }
    }
    Ok((config.to_string(), host_directory))
}

/// Returns the config at `path` with absolute imports, so that it also works from another directory.
pub fn moved_from(path: &str, text: &str) -> Result<String> {
    let mut config: DocumentMut = text.parse().with_context(|| format!("containerd's config {path} is not TOML"))?;
    let directory = Path::new(path).parent().unwrap_or(Path::new("/"));
    if let Some(imports) = config.get_mut("imports").and_then(Item::as_array_mut) {
        let absolute =
            imports.iter().filter_map(Value::as_str).map(|import| directory.join(import).display().to_string());
        *imports = absolute.collect();
    }
    Ok(config.to_string())
}

/// containerd asks for credentials by the host that it talks to.
pub fn login_host(host: &str, registry: &RegistrySetup) -> String {
    let server = registry.mirror.clone().unwrap_or_else(|| server_url(host));
    server.split("://").last().and_then(|rest| rest.split('/').next()).unwrap_or(host).to_owned()
}

/// Returns the path and text of each file that tells containerd how to reach one registry.
pub fn host_files(directory: &str, host: &str, registry: &RegistrySetup) -> Vec<(String, String)> {
    let quoted = |text: &str| Value::from(text).to_string();
    let name = if host == ANY_REGISTRY { DEFAULT_DIRECTORY } else { host };
    let ca_path = format!("{directory}/{name}/ca.crt");
    let ca = if registry.ca.is_some() { format!("ca = {}\n", quoted(&ca_path)) } else { String::new() };
    // With no `server`, containerd falls back on the registry that the image names.
    let server = if host == ANY_REGISTRY { String::new() } else { format!("server = {}\n", quoted(&server_url(host))) };
    let mut hosts = format!("{server}{ca}");
    if let Some(mirror) = &registry.mirror {
        hosts += &format!("\n[host.{}]\ncapabilities = [\"pull\", \"resolve\"]\n{ca}", quoted(mirror));
        // A mirror that serves the API below a path of its own gives all of that path.
        if mirror.split('/').any(|part| part == "v2") {
            hosts += "override_path = true\n";
        }
    }
    let mut files = Vec::new();
    if let Some(pem) = &registry.ca {
        files.push((ca_path, pem.clone()));
    }
    files.push((format!("{directory}/{name}/hosts.toml"), hosts));
    files
}

fn server_url(host: &str) -> String {
    let server = if host == "docker.io" { "registry-1.docker.io" } else { host };
    format!("https://{server}")
}

fn lookup<'a>(config: &'a DocumentMut, path: &[&str]) -> Option<&'a Item> {
    path.iter().try_fold(config.as_item(), |item, key| item.get(key))
}

fn set(config: &mut DocumentMut, path: &[&str], value: Value) -> Result<()> {
    let (key, tables) = path.split_last().context("a setting needs a name")?;
    let mut table: &mut dyn TableLike = config.as_table_mut();
    for name in tables {
        let mut implicit = Table::new();
        implicit.set_implicit(true);
        let inner = table.entry(name).or_insert(Item::Table(implicit)).as_table_like_mut();
        table = inner.with_context(|| format!("`{name}` in containerd's config.toml is not a table"))?;
    }
    table.insert(key, Item::Value(value));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(before: &str, version: i64, registries: &BTreeMap<String, RegistrySetup>) -> Result<DocumentMut> {
        let conditions = &MachineTraits::default();
        let wanted =
            DesiredConfig { pause_image: "pause:1".into(), conditions, registries, uses_bin_dirs: version >= 3 };
        Ok(edit(before, version, &wanted)?.0.parse()?)
    }

    #[test]
    fn dockers_file_gets_its_cri_back_and_keeps_the_rest() {
        let config = edited("# mine\ndisabled_plugins = [\"cri\"]\nroot = \"/data\"\n", 2, &BTreeMap::new()).unwrap();
        assert!(config["disabled_plugins"].as_array().unwrap().is_empty() && config.to_string().contains("# mine"));
        assert_eq!(config["root"].as_str(), Some("/data"));
        let cri = &config["plugins"]["io.containerd.grpc.v1.cri"];
        assert_eq!(cri["sandbox_image"].as_str(), Some("pause:1"));
        assert_eq!(cri["containerd"]["runtimes"]["runc"]["options"]["SystemdCgroup"].as_bool(), Some(true));
    }

    #[test]
    fn version_3_has_other_names() {
        let config = edited("", 3, &BTreeMap::new()).unwrap();
        let plugins = &config["plugins"];
        assert_eq!(plugins["io.containerd.cri.v1.images"]["pinned_images"]["sandbox"].as_str(), Some("pause:1"));
        assert_eq!(plugins["io.containerd.cri.v1.runtime"]["cni"]["conf_dir"].as_str(), Some(paths::CNI_CONFIG));
        assert!(plugins.get("io.containerd.grpc.v1.cri").is_none());
        let cni = &plugins["io.containerd.cri.v1.runtime"]["cni"];
        assert_eq!((cni["bin_dirs"][0].as_str(), cni.get("bin_dir").is_some()), (Some(paths::CNI_BIN), false));
    }

    #[test]
    fn a_config_from_another_directory_keeps_its_imports() {
        let moved = moved_from("/usr/share/containerd/config.toml", "imports = ['conf.d/*.toml', '/etc/a.toml']\n");
        assert_eq!(moved.unwrap(), "imports = [\"/usr/share/containerd/conf.d/*.toml\", \"/etc/a.toml\"]\n");
    }

    #[test]
    fn a_version_1_file_with_settings_is_refused() {
        assert!(edited("[plugins.cri]\n", 2, &BTreeMap::new()).unwrap_err().to_string().contains("config migrate"));
    }

    #[test]
    fn a_mirror_of_every_registry_is_containerds_default_and_names_no_server() {
        let registry =
            RegistrySetup { mirror: Some("https://cache.example".into()), ca: Some("PEM".into()), login: None };
        let (path, text) = host_files("/c", ANY_REGISTRY, &registry).remove(1);
        assert_eq!(path, "/c/_default/hosts.toml");
        let hosts: DocumentMut = text.parse().unwrap();
        assert!(hosts.get("server").is_none());
        assert_eq!(hosts["host"]["https://cache.example"]["ca"].as_str(), Some("/c/_default/ca.crt"));
    }

    #[test]
    fn a_password_stays_text_and_goes_to_the_mirror_alone() {
        let password = "a\"\n[x]\\";
        let mirror = Some("https://mirror.example:5000/v2/hub".to_owned());
        let registry = RegistrySetup { mirror, ca: Some("PEM".into()), login: Some(("me".into(), password.into())) };
        let config = edited("", 2, &BTreeMap::from([("docker.io".to_owned(), registry.clone())])).unwrap();
        let logins = config["plugins"]["io.containerd.grpc.v1.cri"]["registry"]["configs"].as_table().unwrap();
        assert_eq!((logins.len(), logins["mirror.example:5000"]["auth"]["password"].as_str()), (1, Some(password)));
        let hosts: DocumentMut = host_files("/c", "docker.io", &registry)[1].1.parse().unwrap();
        assert_eq!(hosts["host"]["https://mirror.example:5000/v2/hub"]["ca"].as_str(), Some("/c/docker.io/ca.crt"));
    }
}
