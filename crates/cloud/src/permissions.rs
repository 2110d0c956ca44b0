//! The table of all the calls that keelyard can make to a cloud, from which `explain permissions` is derived.
//!
//! A cloud's client passes each request through [`CallTable::authorize`], so a call that is not in the table cannot be
//! made, and the first test that reaches it fails.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use keelyard_spec::Spec;

/// One row of a cloud's table. A call may have several rows, for permissions that only some specs need.
#[derive(Clone, Copy)]
pub struct ApiCall {
    name: &'static str,
    permissions: &'static [&'static str],
    is_needed: fn(&Spec) -> bool,
}

impl ApiCall {
    /// `name` is what the client passes to [`CallTable::authorize`], such as `ec2:CreateVpc` or
    /// `compute GET projects/*/global/networks/*`. Between slashes, `*` stands for any one segment.
    ///
    /// `permissions` is all that the cloud demands for the call, which may be nothing.
    pub const fn new(name: &'static str, permissions: &'static [&'static str]) -> Self {
        Self { name, permissions, is_needed: |_| true }
    }

    /// Limits the row to the specs for which `is_needed` is true.
    pub const fn when(self, is_needed: fn(&Spec) -> bool) -> Self {
        Self { is_needed, ..self }
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn permissions(&self) -> &'static [&'static str] {
        self.permissions
    }

    fn matches(&self, name: &str) -> bool {
        let mut segments = name.split('/');
        let fits = |pattern: &str| segments.next().is_some_and(|segment| pattern == "*" || pattern == segment);
        self.name.split('/').all(fits) && segments.next().is_none()
    }
}

/// A cloud's table, divided by whether one spec needs each row.
#[derive(Clone)]
pub struct CallTable {
    needed: Vec<ApiCall>,
    other: Vec<ApiCall>,
}

impl CallTable {
    pub fn new<'t>(table: impl IntoIterator<Item = &'t ApiCall>, spec: &Spec) -> Self {
        let (needed, other) = table.into_iter().copied().partition(|call: &ApiCall| (call.is_needed)(spec));
        Self { needed, other }
    }

    /// Refuses a call that is not in the table. `name` holds no query.
    ///
    /// A call that only other specs need is logged and allowed, since it may remove what an earlier spec asked for.
    /// The contract suite fails on that line of the log.
    pub fn authorize(&self, name: &str) -> Result<()> {
        if self.needed.iter().any(|call| call.matches(name)) {
            return Ok(());
        }
        if !self.other.iter().any(|call| call.matches(name)) {
            bail!("`{name}` is missing from keelyard's table of calls; this is a bug in keelyard");
        }
        tracing::info!("{name} is not among the permissions for this spec");
        Ok(())
    }

    /// The rows that the spec needs.
    pub fn needed(&self) -> &[ApiCall] {
        &self.needed
    }

    /// The permissions that the spec needs.
    pub fn permissions(&self) -> BTreeSet<&'static str> {
        self.needed.iter().flat_map(|call| call.permissions).copied().collect()
    }
}

/// What `explain permissions` prints.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OperatorPolicy {
    /// The policy in the cloud's own format, ready to paste. It alone goes to standard output.
    pub document: String,
    /// The same policy as data, for `-o json`.
    pub json: serde_json::Value,
    /// Whole sentences on where to paste it, and on what it cannot express.
    pub notes: Vec<String>,
}

#[cfg(test)]
mod tests {
    use keelyard_spec::{SourceFile, SpecContext};

    use super::*;

    const TABLE: &[ApiCall] = &[
        ApiCall::new("GET projects/*/networks", &["networks.list"]),
        ApiCall::new("POST projects/*/disks", &["disks.create"]),
        ApiCall::new("POST projects/*/disks", &["keys.use"]).when(|spec| spec.name == "encrypted"),
        ApiCall::new("POST projects/*/keys", &["keys.create"]).when(|spec| spec.name == "encrypted"),
    ];

    fn calls(name: &str) -> CallTable {
        let text = format!(
            "{{name: {name}, provider: {{aws: {{region: eu-west-1, zones: [eu-west-1a]}}}},\
             firewall: {{sshAccess: [192.0.2.0/24]}}, pools: [{{name: c, role: control-plane}}]}}"
        );
        let parsed = keelyard_spec::parse(&SourceFile::new("a", text), &SpecContext::new("/", "/"), None).unwrap();
        CallTable::new(TABLE, &parsed.spec)
    }

    #[test]
    fn only_calls_in_the_table_can_be_made() {
        let calls = calls("plain");
        calls.authorize("GET projects/p/networks").unwrap();
        calls.authorize("POST projects/p/keys").unwrap();
        for name in ["DELETE projects/p/networks", "GET projects/p/networks/n", "GET projects/p", ""] {
            assert!(calls.authorize(name).is_err(), "{name}");
        }
    }

    #[test]
    fn a_spec_gets_only_the_permissions_that_it_needs() {
        assert_eq!(calls("plain").permissions(), ["disks.create", "networks.list"].into());
        assert_eq!(
            calls("encrypted").permissions(),
            ["disks.create", "keys.create", "keys.use", "networks.list"].into()
        );
    }
}
