//! Service accounts, and what they may do.

use std::collections::BTreeSet;
use std::fmt;

use keelyard_engine::{Effect, Key};
use serde::Serialize;

use super::Kind;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    /// What comes before the `@`.
    #[serde(skip)]
    pub name: String,
    pub display_name: String,
    pub disabled: bool,
}

impl Kind for Account {
    const KIND: &str = "service-account";

    fn name(&self) -> String {
        self.name.clone()
    }

    fn on_change(&self, path: &str) -> Effect {
        if path == "disabled" { Effect::Update } else { Effect::Nothing }
    }
}

/// A custom role of the project.
#[derive(Clone, Debug, Serialize)]
pub struct Role {
    #[serde(skip)]
    pub name: String,
    pub permissions: BTreeSet<String>,
    pub stage: String,
}

impl Kind for Role {
    const KIND: &str = "role";

    fn name(&self) -> String {
        self.name.clone()
    }
}

/// What has an IAM policy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Project,
    Account(String),
    Bucket(String),
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Project => f.write_str("the project"),
            Self::Account(name) => f.write_str(name),
            Self::Bucket(name) => write!(f, "gs://{name}"),
        }
    }
}

/// One account's one role in a policy whose other entries are not the cluster's.
#[derive(Clone, Debug, Serialize)]
pub struct Binding {
    #[serde(skip)]
    pub scope: Scope,
    #[serde(skip)]
    pub account: String,
    /// Such as `roles/iam.serviceAccountUser`, or the id of a [`Role`].
    #[serde(skip)]
    pub role: String,
    /// The expressions of the conditions under which it holds. With none, it always does.
    pub conditions: BTreeSet<String>,
}

impl Binding {
    pub const ACCOUNT_USER: &str = "roles/iam.serviceAccountUser";
    pub const OBJECT_USER: &str = "roles/storage.objectUser";

    pub fn has_custom_role(&self) -> bool {
        !self.role.starts_with("roles/")
    }
}

impl Kind for Binding {
    const KIND: &str = "role-binding";

    fn name(&self) -> String {
        format!("{} as {} on {}", self.account, self.role, self.scope)
    }

    fn depends_on(&self) -> Vec<Key> {
        let mut keys = vec![Account::key(&self.account)];
        keys.extend(self.has_custom_role().then(|| Role::key(&self.role)));
        if let Scope::Account(name) = &self.scope {
            keys.push(Account::key(name));
        }
        keys
    }

    fn on_replaced(&self, _: &Key) -> Effect {
        Effect::Update
    }
}
