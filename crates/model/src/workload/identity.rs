//! Checks an object's kind and name, for which no schema has rules.

use super::field::{Field, FieldError};
use crate::Object;

pub(super) fn check(object: &Object) -> Result<(), FieldError> {
    const NAME: &str = "use lower-case letters, digits and `-`; variables are not expanded";
    let invalid = |path: &str, cause: &str, fix: &'static str| -> Result<(), FieldError> {
        Err(Field::root(&object.value).at(path)?.error(cause, fix))
    };
    let is_name = |text: &str| text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
    if !object.kind().chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return invalid("kind", "is not the name of a kind", "use only letters and digits, as in ConfigMap");
    }
    if !object.namespace().is_none_or(is_name) {
        return invalid("metadata.namespace", "is not a valid name", NAME);
    }
    // Other kinds have rules of their own. A Role's name may hold nearly anything.
    let is_core =
        object.group().is_empty() && matches!(object.kind(), "ConfigMap" | "Namespace" | "Secret" | "Service");
    let needs_dns_name = is_core || object.pod_template_path().is_some();
    if needs_dns_name && !is_name(object.name()) {
        return invalid("metadata.name", "is not a valid name", NAME);
    }
    Ok(())
}
