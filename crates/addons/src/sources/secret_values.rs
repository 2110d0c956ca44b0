//! Replaces the references in a chart's values with what their variables and files hold.

use std::env::{self, VarError};
use std::io::{self, Read};
use std::path::Path;

use keelyard_model::SECRET_PLACEHOLDER;
use keelyard_spec::helm_values::{FROM_ENV, FROM_FILE, LITERAL, RELATIVE_TO, SecretSource};
use keelyard_spec::yaml::{self, YamlLimits};
use keelyard_spec::{InvalidValue, Severity, Spec};
use serde_json::Value;

use super::findings::AddonFindings;
use super::references::{self, ValueForm, ValueSite};
use super::values::MergedValues;
use crate::secrets::redaction::remember_value;

/// Kubernetes' limit for a whole Secret or ConfigMap.
const MAX_BYTES: usize = 1 << 20;
const MAX_TOTAL_BYTES: usize = 16 << 20;

/// What to do about a secret value that cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MissingSecrets {
    /// The objects are to be applied.
    Refuse,
    /// Ports and firewall rules will be derived from the objects, so the chart must render with a placeholder.
    UsePlaceholder,
    /// The objects are only checked or shown, so a chart that refuses the placeholder is left out.
    UsePlaceholderOrSkip,
}

/// It holds secrets, so it is not `Debug`.
pub(super) struct ResolvedValues {
    /// What the chart gets.
    pub values: Value,
    /// The same with other text for each secret value. `None` if there is no secret value.
    pub scrambled: Option<Value>,
    /// Whether a placeholder may be why the chart fails, and the chart may then be left out.
    pub may_be_skipped: bool,
}

/// `defaults` returns the chart's own values, and is called only if they matter.
pub(super) fn resolve(
    merged: &MergedValues,
    defaults: impl FnOnce() -> Value,
    missing: MissingSecrets,
    findings: &mut AddonFindings<'_>,
) -> ResolvedValues {
    let sites = references::find(&merged.values);
    let defaults = if sites.iter().any(|site| site.key().is_some()) { defaults() } else { Value::Null };
    let mut values = Value::Object(merged.values.clone());
    let mut secrets = Vec::new();
    let mut total_bytes = 0;
    let mut has_placeholder = false;
    for site in &sites {
        let Some(value) = values.pointer_mut(&site.pointer) else { continue };
        match &site.form {
            ValueForm::Literal => remove_key(value, LITERAL),
            ValueForm::Reference(_) if site.is_declared_in(&defaults) => remove_key(value, RELATIVE_TO),
            ValueForm::Lookalike(_) if site.is_declared_in(&defaults) => {}
            ValueForm::Lookalike(key) => merged.report_at(site, Severity::Warning, lookalike(site, key), findings),
            ValueForm::Variable(name) => merged.report_at(site, Severity::Warning, unexpanded(site, name), findings),
            ValueForm::Reference(source) => match read(source) {
                Ok(secret) => {
                    total_bytes += secret.len();
                    *value = secret.as_str().into();
                    secrets.push((&site.pointer, secret));
                }
                Err(why) => {
                    *value = SECRET_PLACEHOLDER.into();
                    has_placeholder = true;
                    let (severity, problem) = unavailable(site, source, why, missing);
                    merged.report_at(site, severity, problem, findings);
                }
            },
        }
        if total_bytes > MAX_TOTAL_BYTES {
            let message = format!("its secret values are over the limit of {} MiB in all", MAX_TOTAL_BYTES >> 20);
            findings.error("helm", message).fix("check that they name the right files");
            break;
        }
    }
    let scrambled = if secrets.is_empty() {
        None
    } else {
        let mut scrambled = values.clone();
        for (pointer, secret) in secrets {
            if let Some(value) = scrambled.pointer_mut(pointer) {
                *value = scramble(&secret).into();
            }
        }
        Some(scrambled)
    };
    ResolvedValues {
        values,
        scrambled,
        may_be_skipped: has_placeholder && missing == MissingSecrets::UsePlaceholderOrSkip,
    }
}

/// Registers a stored spec's secret values for redaction, as far as this machine can read them.
pub fn learn_secret_values(spec: &Spec) {
    let charts = spec.addons.iter().filter_map(|addon| addon.helm.as_ref());
    for site in charts.flat_map(|chart| references::find(&super::values::readable(chart))) {
        if let ValueForm::Reference(source) = site.form {
            // Reading a value is enough to have it remembered.
            let _ = read(&source);
        }
    }
}

fn remove_key(mapping: &mut Value, key: &str) {
    if let Some(mapping) = mapping.as_object_mut() {
        mapping.remove(key);
    }
}

fn lookalike(site: &ValueSite, key: &str) -> InvalidValue {
    let key = key.escape_debug();
    if site.pointer.is_empty() {
        return InvalidValue {
            cause: format!("the chart gets `{key}` as one of its own values"),
            fix: "put it below the key of one value; a whole file of values is named in `valuesFiles`".to_owned(),
        };
    }
    InvalidValue {
        cause: format!(
            "the value {} is no reference, so the chart gets the mapping with `{key}` as it is",
            site.path()
        ),
        fix: format!("for a secret value, write exactly `{{{FROM_ENV}: NAME}}` or `{{{FROM_FILE}: PATH}}`"),
    }
}

fn unexpanded(site: &ValueSite, name: &str) -> InvalidValue {
    InvalidValue {
        cause: format!("the value {} holds `${{{name}}}`, which keelyard does not expand", site.path()),
        fix: format!("to take the whole value from that variable, write `{{{FROM_ENV}: {name}}}`"),
    }
}

fn unavailable(
    site: &ValueSite,
    source: &SecretSource,
    why: InvalidValue,
    missing: MissingSecrets,
) -> (Severity, InvalidValue) {
    let cause = format!("the value {} comes from {source}, which {}", site.path(), why.cause);
    let key = site.key().unwrap_or_default();
    let fix = format!("{}; if `{key}` is the chart's own key, add `{LITERAL}: true` beside it", why.fix);
    match missing {
        MissingSecrets::Refuse => (Severity::Error, InvalidValue { cause, fix }),
        MissingSecrets::UsePlaceholder | MissingSecrets::UsePlaceholderOrSkip => (
            Severity::Warning,
            InvalidValue { cause: cause + "; a placeholder is used, but applying it needs the value", fix },
        ),
    }
}

/// The error's cause follows the word "which", and quotes nothing of the value.
fn read(source: &SecretSource) -> Result<String, InvalidValue> {
    let secret = match source {
        SecretSource::Env(name) => variable(name)?,
        SecretSource::File(path) => file_text(path)?,
    };
    // CI systems give an empty value for a secret that they lack, and a chart would then run with no password.
    if secret.is_empty() {
        return Err(invalid("is empty", "give it the value, or write \"\" in place of the reference"));
    }
    remember_value(&secret);
    Ok(secret)
}

fn variable(name: &str) -> Result<String, InvalidValue> {
    env::var(name).map_err(|error| match error {
        VarError::NotUnicode(_) => invalid("is not UTF-8", "encode the value with base64"),
        VarError::NotPresent if name.starts_with('$') => invalid("is not set", "write the name alone, with no `$`"),
        VarError::NotPresent if env::var_os("SUDO_UID").is_some() => {
            invalid("is not set", &format!("export it, and pass it on with `sudo --preserve-env={name}`"))
        }
        VarError::NotPresent => invalid("is not set", "export it"),
    })
}

fn file_text(path: &Path) -> Result<String, InvalidValue> {
    let bytes = file_bytes(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => invalid("does not exist", "name a file, relative to the one that has the reference"),
        _ => invalid(&format!("cannot be read: {error}"), "name a regular file that you may read"),
    })?;
    if bytes.len() > MAX_BYTES {
        return Err(invalid("is larger than the limit of 1 MiB", "check that this is the right file"));
    }
    // The decoder's own error would quote the text.
    let file =
        yaml::decode("", &bytes, &YamlLimits::SPEC).map_err(|_| invalid("is not text", "encode it with base64"))?;
    Ok(without_trailing_newline(file.text()).to_owned())
}

fn file_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let path = match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(below_home), Some(home)) => home.join(below_home),
        _ => path.to_owned(),
    };
    // Opening a pipe would hang.
    if !std::fs::metadata(&path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    std::fs::File::open(&path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// `echo` and editors end a password with a line break. Text of several lines, such as a key, needs its last one.
fn without_trailing_newline(text: &str) -> &str {
    let trimmed = text.trim_end_matches('\n');
    if trimmed.contains('\n') { text } else { trimmed }
}

fn invalid(cause: &str, fix: &str) -> InvalidValue {
    InvalidValue { cause: cause.to_owned(), fix: fix.to_owned() }
}

/// Other text of the same form, so that it passes the same checks: digits stay digits, and hex stays hex.
///
/// The result is easily reversed, so it must be shown no more than the value itself.
fn scramble(secret: &str) -> String {
    let next = |character: char| match character {
        '9' => '0',
        'f' => 'a',
        'F' => 'A',
        'z' => 'g',
        'Z' => 'G',
        _ if character.is_ascii_alphanumeric() => char::from(character as u8 + 1),
        _ if !character.is_ascii() => 'x',
        _ => character,
    };
    let scrambled: String = secret.chars().map(next).collect();
    if scrambled == secret { scrambled + "x" } else { scrambled }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("secret");
        let read_back = |bytes: &[u8]| {
            fs_err::write(&path, bytes).unwrap();
            read(&SecretSource::File(path.clone())).map_err(|why| why.cause)
        };
        let utf16: Vec<u8> = "\u{FEFF} päss \r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [" päss ".as_bytes(), " päss \n\n".as_bytes(), "\u{FEFF} päss \r\n".as_bytes(), &utf16] {
            assert_eq!(read_back(bytes).unwrap(), " päss ");
        }
        assert_eq!(read_back(b"first\r\nlast\r\n").unwrap(), "first\nlast\n");
        assert_eq!(read_back(b"\n").unwrap_err(), "is empty");
        assert_eq!(read_back(b"hunter2\xFF").unwrap_err(), "is not text");
        assert!(read_back(&vec![b'a'; MAX_BYTES + 1]).unwrap_err().contains("1 MiB"));
        assert!(read(&SecretSource::File(directory.path().into())).unwrap_err().cause.contains("not a regular file"));
    }

    #[test]
    fn scrambled_text_always_differs_and_keeps_its_form() {
        for (secret, scrambled) in [("09af-AF", "10ba-BA"), ("gz:GZ", "hg:HG"), ("пä", "xx"), ("!?", "!?x")] {
            assert_eq!(scramble(secret), scrambled);
        }
    }
}
