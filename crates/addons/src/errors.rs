//! Classifies the API server's errors, and explains them to the user.

use anyhow::{Error, Result, bail};
use keelyard_kube::object::text;
use keelyard_kube::{Kind, StatusError};

use crate::desired::DesiredObject;
use crate::kinds::is_built_in_group;

/// The server can quote a whole pod template, with the cause at the very end.
const MAX_MESSAGE_LENGTH: usize = 600;

pub(crate) fn is_immutable(error: &Error) -> bool {
    const PHRASES: [&str; 6] = [
        "cannot be changed",
        "is immutable",
        "cannot change roleRef",
        "may not change",
        "updates to statefulset spec",
        "updates to parameters are forbidden",
    ];
    StatusError::of(error)
        .is_some_and(|status| status.code == 422 && PHRASES.iter().any(|phrase| status.message.contains(phrase)))
}

/// Whether the object itself is at fault, whatever else the cluster has or lacks.
pub(crate) fn is_malformed(error: &Error) -> bool {
    StatusError::of(error).is_some_and(|status| {
        // A port or an address may be held by an object that is about to change.
        (matches!(status.code, 400 | 413 | 422) && !status.message.contains("already allocated"))
            || status.message.contains("failed to create typed patch")
            || status.message.contains("failed to convert new object")
    })
}

pub(crate) fn lacks_namespace(error: &Error) -> bool {
    StatusError::of(error).is_some_and(|status| status.code == 404 && status.message.starts_with("namespaces "))
}

pub(crate) fn unknown_kind(desired: &DesiredObject) -> Error {
    let advice = if is_built_in_group(&desired.id) {
        "check the spelling, and that this Kubernetes version has it"
    } else {
        "is its CustomResourceDefinition missing?"
    };
    let id = &desired.id;
    anyhow::anyhow!("cannot apply {id}: the cluster has no kind {} in {}; {advice}", id.kind, id.api_version)
}

pub(crate) fn explain(desired: &DesiredObject, error: &Error) -> String {
    // The message is redacted before it is shortened, which could cut a secret value in two.
    let mut message = crate::secrets::redact(&format!("{error:#}"));
    if desired.id.is(&Kind::SECRET) {
        let values = desired.object["data"].as_object().into_iter().flatten().map(|(_, value)| text(value));
        // Anything shorter is not a secret, and would match the message's own words.
        for value in values.filter(|value| value.len() >= 4) {
            message = message.replace(value, "(hidden)");
        }
    }
    if message.len() > MAX_MESSAGE_LENGTH {
        let start = message.floor_char_boundary(MAX_MESSAGE_LENGTH / 2);
        let end = message.floor_char_boundary(message.len() - MAX_MESSAGE_LENGTH / 2);
        message.replace_range(start..end, " … ");
    }
    if is_immutable(error) {
        message += "\n  This cannot be changed in place. Undo the change, rename the object, \
                    or delete it from the cluster and apply again.";
    }
    format!("add-on {}: {message}", desired.addon())
}

/// Returns every success, or else every failure in one error.
pub(crate) fn all_or_errors<T>(results: impl IntoIterator<Item = Result<T, String>>) -> Result<Vec<T>> {
    let mut successes = Vec::new();
    let mut failures = Vec::new();
    for result in results {
        match result {
            Ok(success) => successes.push(success),
            Err(failure) => failures.push(failure),
        }
    }
    if !failures.is_empty() {
        bail!("{}", failures.join("\n"));
    }
    Ok(successes)
}
