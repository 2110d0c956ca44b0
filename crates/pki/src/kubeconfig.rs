//! Writing and reading kubeconfigs.

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use crate::KeyPair;

/// The CA against which the client verifies the server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KubeconfigCa {
    /// The PEM text of one CA or several.
    Embedded(String),
    File(String),
}

/// How the client authenticates to the server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KubeconfigCredentials {
    Embedded(KeyPair),
    /// The paths of the certificate and the key, which may be the same file.
    Files {
        cert: String,
        key: String,
    },
    /// The path of a bearer token, such as a service account's.
    TokenFile(String),
    /// No user at all, as in the public `cluster-info`.
    Anonymous,
}

/// One cluster, one user and the context that joins them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kubeconfig {
    pub cluster: String,
    pub server: String,
    pub ca: KubeconfigCa,
    /// The name of the user entry. For a [`merge`](Self::merge), no other cluster may use the same name.
    pub user: String,
    pub credentials: KubeconfigCredentials,
    pub context: String,
}

impl Kubeconfig {
    /// A kubeconfig whose context is named `user@cluster`.
    pub fn new(cluster: &str, server: &str, ca: KubeconfigCa, user: &str, credentials: KubeconfigCredentials) -> Self {
        let context = format!("{user}@{cluster}");
        Self { cluster: cluster.into(), server: server.into(), ca, user: user.into(), credentials, context }
    }

    /// A kubeconfig that needs no other file.
    pub fn embedded(cluster: &str, server: &str, ca_pem: &str, user: &str, client: KeyPair) -> Self {
        Self::new(cluster, server, KubeconfigCa::Embedded(ca_pem.into()), user, KubeconfigCredentials::Embedded(client))
    }

    /// Reads the current context of a kubeconfig, or else its first cluster, with no user.
    pub fn parse(text: &str) -> Result<Self> {
        let document = Value::Object(read_document(text)?);
        let string = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let context = string(&document["current-context"]);
        let (cluster, user) = if context.is_empty() {
            (string(&document["clusters"][0]["name"]), String::new())
        } else {
            let names = entry(&document, "context", &context)?;
            (string(&names["cluster"]), string(&names["user"]))
        };
        let endpoint = entry(&document, "cluster", &cluster)?;
        let server = endpoint["server"].as_str().context("the kubeconfig's cluster has no server")?.into();
        let ca = match decode(endpoint, "certificate-authority-data")? {
            Some(pem) => KubeconfigCa::Embedded(pem),
            None => KubeconfigCa::File(
                endpoint["certificate-authority"].as_str().context("the kubeconfig has no CA")?.into(),
            ),
        };
        let credentials = if user.is_empty() {
            KubeconfigCredentials::Anonymous
        } else {
            read_credentials(entry(&document, "user", &user)?)?
        };
        Ok(Self { cluster, server, ca, user, credentials, context })
    }

    pub fn embedded_ca(&self) -> Option<&str> {
        if let KubeconfigCa::Embedded(pem) = &self.ca { Some(pem) } else { None }
    }

    pub fn embedded_client(&self) -> Option<&KeyPair> {
        if let KubeconfigCredentials::Embedded(pair) = &self.credentials { Some(pair) } else { None }
    }

    /// Renders the kubeconfig as YAML.
    pub fn render(&self) -> String {
        let mut text = String::from("apiVersion: v1\nkind: Config\n");
        let entries = self.entries();
        for (list, entry) in &entries {
            text += &format!("{list}:\n{}", list_item(entry, ""));
        }
        if self.credentials != KubeconfigCredentials::Anonymous {
            text += &format!("current-context: {}\n", scalar(&json!(self.context)));
        }
        text
    }

    /// The cluster, context and user entries, each with the name of the list that it belongs in.
    pub(crate) fn entries(&self) -> Vec<(&'static str, Value)> {
        let encode = |pem: &str| BASE64_STANDARD.encode(pem);
        let cluster = match &self.ca {
            KubeconfigCa::Embedded(pem) => json!({"server": self.server, "certificate-authority-data": encode(pem)}),
            KubeconfigCa::File(path) => json!({"server": self.server, "certificate-authority": path}),
        };
        let cluster = ("clusters", json!({"name": self.cluster, "cluster": cluster}));
        let user = match &self.credentials {
            KubeconfigCredentials::Embedded(KeyPair { cert, key }) => {
                json!({"client-certificate-data": encode(cert), "client-key-data": encode(key)})
            }
            KubeconfigCredentials::Files { cert, key } => json!({"client-certificate": cert, "client-key": key}),
            KubeconfigCredentials::TokenFile(path) => json!({"tokenFile": path}),
            KubeconfigCredentials::Anonymous => return vec![cluster],
        };
        let context = json!({"name": self.context, "context": {"cluster": self.cluster, "user": self.user}});
        vec![cluster, ("contexts", context), ("users", json!({"name": self.user, "user": user}))]
    }
}

pub(crate) fn read_document(text: &str) -> Result<Map<String, Value>> {
    // The parser's own message is dropped, because it quotes the text, which holds secrets.
    let document = serde_saphyr::from_str::<Option<Value>>(text).map_err(|error| match error.location() {
        Some(at) => anyhow!("the kubeconfig is not valid YAML at line {}, column {}", at.line(), at.column()),
        None => anyhow!("the kubeconfig is not one valid YAML document"),
    })?;
    match document.unwrap_or_default() {
        Value::Null => Ok(Map::new()),
        Value::Object(fields) => {
            ensure!(fields.get("kind").is_none_or(|kind| kind == "Config"), "not a kubeconfig: its kind is not Config");
            Ok(fields)
        }
        _ => bail!("not a kubeconfig: it has no fields such as `clusters`"),
    }
}

fn entry<'a>(document: &'a Value, kind: &str, name: &str) -> Result<&'a Value> {
    let mut entries = document[format!("{kind}s")].as_array().into_iter().flatten();
    let entry = entries.find(|entry| entry["name"] == name);
    let entry = entry.with_context(|| format!("the kubeconfig has no {kind} named {name:?}"))?;
    Ok(&entry[kind])
}

fn read_credentials(user: &Value) -> Result<KubeconfigCredentials> {
    if let (Some(cert), Some(key)) = (decode(user, "client-certificate-data")?, decode(user, "client-key-data")?) {
        return Ok(KubeconfigCredentials::Embedded(KeyPair { cert, key }));
    }
    match (user["client-certificate"].as_str(), user["client-key"].as_str(), user["tokenFile"].as_str()) {
        (Some(cert), Some(key), _) => Ok(KubeconfigCredentials::Files { cert: cert.into(), key: key.into() }),
        (_, _, Some(path)) => Ok(KubeconfigCredentials::TokenFile(path.into())),
        _ => bail!("the kubeconfig's user has neither a client certificate with its key nor a token file"),
    }
}

fn decode(fields: &Value, name: &str) -> Result<Option<String>> {
    let Some(data) = fields[name].as_str() else { return Ok(None) };
    let bytes = BASE64_STANDARD.decode(data.split_whitespace().collect::<String>()).ok();
    let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
    text.map(Some).with_context(|| format!("the kubeconfig's {name} is not PEM text in base64"))
}

/// Renders one of [`Kubeconfig::entries`] as an item of a YAML block list.
pub(crate) fn list_item(entry: &Value, indent: &str) -> String {
    let mut text = format!("{indent}- name: {}\n", scalar(&entry["name"]));
    for (section, fields) in entry.as_object().into_iter().flatten() {
        let Some(fields) = fields.as_object() else { continue };
        text += &format!("{indent}  {section}:\n");
        text.extend(fields.iter().map(|(name, value)| format!("{indent}    {name}: {}\n", scalar(value))));
    }
    text
}

/// Renders a value on one line. A string is left unquoted only if every version of YAML reads it as that string.
pub(crate) fn scalar(value: &Value) -> String {
    const KEYWORDS: [&str; 11] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null", "nan", "inf"];
    let is_safe_unquoted = |text: &&str| {
        text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-./:=@_".contains(c))
            && !text.ends_with(':')
            && !KEYWORDS.iter().any(|keyword| keyword.eq_ignore_ascii_case(text))
    };
    if let Some(text) = value.as_str().filter(is_safe_unquoted) {
        return text.to_owned();
    }
    // JSON is valid YAML, except for the characters that YAML forbids or reads as line breaks.
    let escape = |c: char| if matches!(c, ' '..='~') { c.to_string() } else { format!("\\U{:08x}", u32::from(c)) };
    value.to_string().chars().map(escape).collect()
}
