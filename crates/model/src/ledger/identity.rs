//! Slips in an object's kind or name, which no schema shows.

use super::field::{Field, Flaw};
use crate::Object;

pub(super) fn check(object: &Object) -> Result<(), Flaw> {
    const NAME: &str = "use lower-case letters, digits and `-`; variables are not expanded";
    let require = |holds: bool, path, cause, fix| match holds {
        true => Ok(()),
        false => Err(Field::root(&object.value).at(path)?.flaw(cause, fix)),
    };
    let is_name = |text: &str| text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
    let is_word = object.kind().chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    require(is_word, "kind", "is not the name of a kind", "use only letters and digits, as in ConfigMap")?;
    require(object.namespace().is_none_or(is_name), "metadata.namespace", "is not a valid name", NAME)?;
    // Other kinds have rules of their own. A Role's name may hold nearly anything.
    let is_core =
        object.group().is_empty() && matches!(object.kind(), "ConfigMap" | "Namespace" | "Secret" | "Service");
    let needs_dns_name = is_core || object.pod_template_path().is_some();
    require(!needs_dns_name || is_name(object.name()), "metadata.name", "is not a valid name", NAME)
}
