//! The user's settings, from `clouds.yaml`, `secure.yaml` and `OS_*`, as OpenStack's own tools find them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use keelyard_spec::Report;
use keelyard_spec::yaml::{self, Node, YamlLimits};
use serde_json::{Value, json};

use super::Service;

/// The settings that an `OS_*` variable may add to an entry of `clouds.yaml`. A project or a user that is left over
/// from another login must not be added.
const FILLED_FROM_VARIABLES: [&str; 5] =
    ["password", "application_credential_secret", "region_name", "interface", "cacert"];

/// Where settings are looked for.
#[derive(Clone, Default)]
pub struct Environment {
    pub variables: BTreeMap<String, String>,
    /// The search path. The first directory that has a file of some name is the one that counts.
    pub directories: Vec<PathBuf>,
}

impl Environment {
    pub fn from_process() -> Self {
        let variables: BTreeMap<String, String> = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .filter(|(_, value)| !value.is_empty())
            .collect();
        let below = |name: &str, rest: &str| variables.get(name).map(|directory| PathBuf::from(directory).join(rest));
        let directories = [
            Some(".".into()),
            below("XDG_CONFIG_HOME", "openstack"),
            below("HOME", ".config/openstack"),
            Some("/etc/openstack".into()),
        ];
        Self { directories: directories.into_iter().flatten().collect(), variables }
    }

    /// The first document of the file with this stem, or of the one that the variable names.
    fn file(&self, stem: &str, variable: &str) -> Result<Option<(PathBuf, Node)>> {
        let mut usual =
            self.directories.iter().flat_map(|at| ["yaml", "yml", "json"].map(|end| at.join(format!("{stem}.{end}"))));
        let named = self.variables.get(variable).map(PathBuf::from);
        let Some(path) = named.or_else(|| usual.find(|path| path.is_file())) else { return Ok(None) };
        // A report would quote the line, which may hold a password.
        let unquoted = |report: Report| {
            let label = report.errors().find_map(|error| error.labels.first());
            let place = label.map(|label| format!(" at line {}", label.file.line(label.span)));
            anyhow!("{} is not valid YAML{}", path.display(), place.unwrap_or_default())
        };
        let source = yaml::decode(stem, &fs_err::read(&path)?, &YamlLimits::SPEC).map_err(unquoted)?;
        let document = yaml::parse(&source, &YamlLimits::SPEC).map_err(unquoted)?.into_iter().next();
        Ok(document.map(|document| (path, document)))
    }
}

/// The settings, by their names in `clouds.yaml`. Those under `auth` are flattened into the rest.
#[derive(Clone, Default)]
pub struct Config(BTreeMap<String, String>);

impl Config {
    pub fn load(cloud: Option<&str>, environment: &Environment) -> Result<Self> {
        let variables = environment.variables.iter();
        let variables =
            variables.filter_map(|(name, value)| Some((name.strip_prefix("OS_")?.to_lowercase(), value.clone())));
        let variables = Self(variables.collect());
        let Some(name) = cloud.or(variables.get("cloud")) else {
            variables.get("auth_url").context(
                "there are no OpenStack credentials; name an entry of clouds.yaml in provider.openstack.cloud or \
                 OS_CLOUD, or set OS_AUTH_URL and the other OS_* variables",
            )?;
            return Ok(variables);
        };

        let files = [
            environment.file("clouds", "OS_CLIENT_CONFIG_FILE")?,
            environment.file("secure", "OS_CLIENT_SECURE_FILE")?,
        ];
        let entries: Vec<&Node> =
            files.iter().flatten().filter_map(|(_, file)| file.get("clouds")?.get(name)).collect();
        if entries.is_empty() {
            let Some((path, file)) = files.iter().flatten().next() else {
                bail!(
                    "there is no clouds.yaml for the cloud `{name}`; put it in ~/.config/openstack, or name it in OS_CLIENT_CONFIG_FILE"
                );
            };
            let known = file.get("clouds").and_then(Node::as_mapping).unwrap_or_default();
            let known: Vec<&str> = known.iter().map(|entry| &*entry.key).collect();
            bail!("{} has no cloud `{name}`; it has: {}", path.display(), known.join(", "));
        }

        let filling = |(name, _): &(String, String)| FILLED_FROM_VARIABLES.contains(&name.as_str());
        let mut config = Self(variables.0.clone().into_iter().filter(filling).collect());
        let profile = entries.iter().find_map(|entry| entry.get("profile")?.as_str());
        if let Some(profile) = profile {
            let public = environment.file("clouds-public", "OS_CLIENT_VENDOR_FILE")?;
            if let Some(entry) = public.as_ref().and_then(|(_, file)| file.get("public-clouds")?.get(profile)) {
                config.add(entry);
            }
        }
        for entry in &entries {
            config.add(entry);
        }
        let first_region = entries.iter().find_map(|entry| entry.get("regions")?.as_sequence()?.first());
        if let Some(region) = first_region.and_then(|region| region.get("name").unwrap_or(region).as_str()) {
            config.0.entry("region_name".into()).or_insert_with(|| region.to_owned());
        }
        match (config.get("auth_url"), profile) {
            (Some(_), _) => Ok(config),
            (None, None) => bail!("the cloud `{name}` has no auth.auth_url; add it to clouds.yaml"),
            (None, Some(profile)) => bail!(
                "the cloud `{name}` has no auth.auth_url, and keelyard does not know the profiles that are built into \
                 openstacksdk; add the auth_url of `{profile}` to clouds.yaml, or define it in clouds-public.yaml"
            ),
        }
    }

    fn add(&mut self, entry: &Node) {
        for field in [Some(entry), entry.get("auth")].into_iter().flatten().filter_map(Node::as_mapping).flatten() {
            if let Some(text) = field.value.as_str() {
                self.0.insert(field.key.replace('-', "_"), text.to_owned());
            }
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn first(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.get(name))
    }

    fn require(&self, name: &str) -> Result<&str> {
        self.get(name).with_context(|| {
            format!(
                "the OpenStack login lacks `{name}`; put it in clouds.yaml, secure.yaml or OS_{}",
                name.to_uppercase()
            )
        })
    }

    pub fn interface(&self) -> &str {
        self.first(&["interface", "endpoint_type"]).unwrap_or("public").trim_end_matches("URL")
    }

    pub fn verifies_tls(&self) -> bool {
        let is_one_of =
            |name, words: [&str; 3]| self.get(name).is_some_and(|text| words.contains(&&*text.to_lowercase()));
        !is_one_of("verify", ["false", "no", "0"]) && !is_one_of("insecure", ["true", "yes", "1"])
    }

    /// The settings that take the place of the catalog's address for a service that the add-ons call.
    pub fn overrides_of_addon_endpoints(&self) -> Vec<String> {
        let settings =
            [Service::Nova, Service::Neutron, Service::Octavia, Service::Cinder].map(Service::override_setting);
        settings.into_iter().filter(|setting| self.get(setting).is_some()).collect()
    }

    /// The client certificate and its key, as PEM. One file may hold both.
    pub fn client_certificate(&self) -> Result<Option<(String, String)>> {
        let Some(certificate) = self.file("cert")? else { return Ok(None) };
        let key = self.file("key")?.unwrap_or_else(|| certificate.clone());
        Ok(Some((certificate, key)))
    }

    /// The text of the file that a setting names.
    pub fn file(&self, name: &str) -> Result<Option<String>> {
        let Some(path) = self.get(name) else { return Ok(None) };
        let in_home = path.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
        let text = fs_err::read_to_string(in_home.unwrap_or_else(|| path.into()));
        text.map(Some).with_context(|| format!("cannot read the OpenStack setting `{name}`"))
    }

    /// The body that asks Keystone for a token of the project.
    pub fn login(&self) -> Result<Value> {
        let guessed = match (self.get("application_credential_secret"), self.get("password"), self.get("token")) {
            (Some(_), ..) => "applicationcredential",
            (None, None, Some(_)) => "token",
            _ => "password",
        };
        let identity = match self.get("auth_type").unwrap_or(guessed).trim_start_matches("v3") {
            "password" => {
                let mut user = self.user()?;
                user["password"] = self.require("password")?.into();
                json!({"methods": ["password"], "password": {"user": user}})
            }
            "token" => json!({"methods": ["token"], "token": {"id": self.require("token")?}}),
            "applicationcredential" => {
                let mut credential =
                    match (self.get("application_credential_id"), self.get("application_credential_name")) {
                        (None, Some(name)) => json!({"name": name, "user": self.user()?}),
                        _ => json!({"id": self.require("application_credential_id")?}),
                    };
                credential["secret"] = self.require("application_credential_secret")?.into();
                return Ok(credential_login(credential));
            }
            other => bail!("keelyard cannot log in with the auth_type `{other}`; use an application credential"),
        };
        let project = match (self.first(&["project_id", "tenant_id"]), self.get("tenant_name")) {
            (Some(id), _) => json!({"id": id}),
            (None, old) => {
                let name = self.require("project_name").or_else(|error| old.ok_or(error))?;
                json!({"name": name, "domain": self.domain("project")})
            }
        };
        Ok(json!({"auth": {"identity": identity, "scope": {"project": project}}}))
    }

    fn user(&self) -> Result<Value> {
        Ok(match self.get("user_id") {
            Some(id) => json!({"id": id}),
            None => json!({"name": self.require("username")?, "domain": self.domain("user")}),
        })
    }

    fn domain(&self, of: &str) -> Value {
        let mut given = [&format!("{of}_domain"), "domain", "default_domain"].map(|stem| {
            ["id", "name"].into_iter().find_map(|by| Some(json!({by: self.get(&format!("{stem}_{by}"))?})))
        });
        given.iter_mut().find_map(Option::take).unwrap_or_else(|| json!({"id": "default"}))
    }
}

/// An application credential has its project already, and Keystone refuses a scope beside it.
pub fn credential_login(credential: Value) -> Value {
    json!({"auth": {"identity": {"methods": ["application_credential"], "application_credential": credential}}})
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(cloud: Option<&str>, files: &[(&str, &str)], variables: &[(&str, &str)]) -> Result<Config> {
        let directory = tempfile::tempdir()?;
        for (name, text) in files {
            fs_err::write(directory.path().join(name), text)?;
        }
        let variables = variables.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect();
        Config::load(cloud, &Environment { variables, directories: vec![directory.path().into()] })
    }

    const CLOUDS: (&str, &str) = (
        "clouds.yaml",
        "clouds:\n  mine:\n    profile: vendor\n    regions: [{name: east}, west]\n    \
         auth: {username: ada, project_name: 007, user_domain_name: Staff}",
    );
    const PUBLIC: (&str, &str) = ("clouds-public.yaml", "public-clouds: {vendor: {auth: {auth_url: 'https://cloud'}}}");

    #[test]
    fn the_files_are_merged_and_a_stray_project_is_ignored() {
        let secure = ("secure.yaml", "clouds: {mine: {auth: {password: 1.30}}}");
        let variables = [("OS_CLOUD", "mine"), ("OS_PROJECT_ID", "other"), ("OS_PASSWORD", "other")];
        let config = load(None, &[CLOUDS, PUBLIC, secure], &variables).unwrap();
        assert_eq!((config.get("auth_url"), config.get("region_name")), (Some("https://cloud"), Some("east")));
        let login = &config.login().unwrap()["auth"];
        let user = json!({"name": "ada", "domain": {"name": "Staff"}, "password": "1.30"});
        assert_eq!(login["identity"]["password"]["user"], user);
        assert_eq!(login["scope"]["project"], json!({"name": "007", "domain": {"id": "default"}}));
    }

    #[test]
    fn variables_alone_can_give_an_application_credential() {
        let variables = [
            ("OS_AUTH_URL", "https://cloud"),
            ("OS_APPLICATION_CREDENTIAL_ID", "a"),
            ("OS_APPLICATION_CREDENTIAL_SECRET", "b"),
            ("OS_PROJECT_NAME", "unused"),
            ("OS_ENDPOINT_TYPE", "internalURL"),
        ];
        let config = load(None, &[], &variables).unwrap();
        assert_eq!(config.login().unwrap(), credential_login(json!({"id": "a", "secret": "b"})));
        assert_eq!(config.interface(), "internal");
    }

    #[test]
    fn errors_say_what_is_missing_and_quote_no_secret() {
        let error = |cloud, files: &[_]| {
            format!("{:#}", load(cloud, files, &[]).and_then(|config| config.login()).unwrap_err())
        };
        assert!(error(None, &[CLOUDS]).contains("no OpenStack credentials"));
        assert!(error(Some("mine"), &[]).contains("no clouds.yaml"));
        assert!(error(Some("other"), &[CLOUDS]).contains("it has: mine"));
        assert!(error(Some("mine"), &[CLOUDS]).contains("add the auth_url of `vendor`"));
        assert!(error(Some("mine"), &[CLOUDS, PUBLIC]).contains("OS_PASSWORD"));
        let broken = error(Some("mine"), &[CLOUDS, ("secure.yaml", "clouds: {mine: {auth: {password: 'hunter2}}}")]);
        assert!(broken.contains("secure.yaml is not valid YAML") && !broken.contains("hunter2"), "{broken}");
    }
}
