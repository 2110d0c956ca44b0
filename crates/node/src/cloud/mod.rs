//! Calls a cloud's APIs with the instance's own identity.

#[cfg(feature = "clouds")]
pub mod aws;
pub mod http;

use std::collections::BTreeMap;

/// The error for what only the cargo feature `clouds` can do. keelyard refuses such a spec before it gets to a node.
#[cfg(not(feature = "clouds"))]
pub fn not_compiled_in(subject: &str) -> anyhow::Error {
    anyhow::anyhow!(
        "{subject} needs a keelyard-node with the clouds, and this one was built without them; \
         run `keelyard apply` with keelyard from its .deb, its tar archive or `cargo install`"
    )
}

/// Environment variables, which may override the endpoints of a cloud's services.
#[derive(Clone, Default)]
pub struct Environment(pub BTreeMap<String, String>);

impl Environment {
    pub fn from_process() -> Self {
        let to_utf8 = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        Self(std::env::vars_os().filter_map(to_utf8).collect())
    }

    /// Returns the value of the first of these variables that is set, without a trailing slash.
    pub(crate) fn first(&self, names: &[&str]) -> Option<String> {
        let value = names.iter().filter_map(|name| self.0.get(*name)).find(|value| !value.is_empty());
        value.map(|value| value.trim_end_matches('/').to_owned())
    }
}
