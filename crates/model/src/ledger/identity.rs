//! Slips in an object's kind or name. A workload with one would pass the ledger unread, and fail in a built cluster.

use super::field::{Field, Flaw};
use crate::Object;

/// The API version and kind of all that is read here, and the fix for another spelling.
macro_rules! kinds {
    ($($version:literal: $($kind:literal)+;)+) => {
        [$($(($version, $kind, concat!("write `apiVersion: ", $version, "` and `kind: ", $kind, "`")),)+)+]
    };
}

const KINDS: &[(&str, &str, &str)] = &kinds! {
    "v1": "ConfigMap" "Namespace" "Pod" "ReplicationController" "Secret" "Service";
    "apps/v1": "DaemonSet" "Deployment" "ReplicaSet" "StatefulSet";
    "batch/v1": "CronJob" "Job";
};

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
    // A group with a dot may be anybody's, with kinds and rules of its own.
    let known = KINDS.iter().find(|(_, kind, _)| kind.eq_ignore_ascii_case(object.kind()));
    let Some(&(version, kind, fix)) = known.filter(|_| !object.group().contains('.')) else { return Ok(()) };
    require(object.kind() == kind, "kind", "is not spelt as Kubernetes spells it", fix)?;
    require(object.api_version() == version, "apiVersion", "is not the one that Kubernetes has for this kind", fix)?;
    require(is_name(object.name()), "metadata.name", "is not a valid name", NAME)
}
