//! What each minor version of Kubernetes serves, and whether an object fits the schema of its kind.

mod crd;
mod scalars;
pub(crate) mod secret_keys;
mod table;
mod validate;

use std::collections::BTreeSet;

use keelyard_spec::Version;

pub(crate) use self::table::{NEWEST_FROM_SERVER, ResourceKind, SchemaTable};
pub(crate) use self::validate::{SchemaError, Validator};

/// Every `group/version` and `group/version/Kind` that this version serves by default, as Helm takes them.
pub fn api_versions(version: Version) -> Vec<String> {
    let served = SchemaTable::of(version).kinds().filter(|kind| kind.is_on_by_default);
    let names = served.flat_map(|kind| [kind.api_version.to_owned(), format!("{}/{}", kind.api_version, kind.name)]);
    names.collect::<BTreeSet<_>>().into_iter().collect()
}
