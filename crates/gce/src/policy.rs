//! Reads and writes the IAM policies of the project, of service accounts and of buckets.

use std::collections::BTreeSet;
use std::fmt;

use keelyard_engine::ProviderError;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::Gce;
use crate::api::{Iam, ResourceManager, Storage, ignore_not_found, is_denied_or_missing};

/// The policy version that has conditions. A policy that is read in an older version and written back loses them.
const POLICY_VERSION: u32 = 3;
const MAX_TESTED_PERMISSIONS: usize = 100;

/// A resource that has an IAM policy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PolicyScope {
    Project,
    Account(String),
    Bucket(String),
}

impl fmt::Display for PolicyScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Project => f.write_str("the project"),
            Self::Account(name) => f.write_str(name),
            Self::Bucket(name) => write!(f, "gs://{name}"),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct IamPolicy {
    /// It is required here, since a write without it would overwrite the changes of others.
    etag: String,
    #[serde(default)]
    version: u32,
    #[serde(default)]
    pub bindings: Vec<PolicyBinding>,
    /// Other fields, such as `auditConfigs`, which are written back as they came.
    #[serde(flatten)]
    other_fields: Map<String, Value>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PolicyBinding {
    pub role: String,
    #[serde(default)]
    pub members: Vec<String>,
    pub condition: Option<IamCondition>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct IamCondition {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub title: String,
    pub expression: String,
    pub description: Option<String>,
    pub location: Option<String>,
}

impl IamCondition {
    pub fn new(title: String, expression: &str) -> Self {
        Self { title, expression: expression.to_owned(), description: None, location: None }
    }
}

impl IamPolicy {
    /// Each role, member and condition, however the entries are ordered and grouped.
    pub fn grants(&self) -> BTreeSet<(&String, &String, &Option<IamCondition>)> {
        let mut grants = BTreeSet::new();
        for entry in &self.bindings {
            grants.extend(entry.members.iter().map(|member| (&entry.role, member, &entry.condition)));
        }
        grants
    }
}

pub fn not_known_yet(account: &str) -> ProviderError {
    ProviderError::NotYet { last_seen: format!("IAM has not caught up with a change to the service account {account}") }
}

#[derive(Deserialize)]
struct PermissionsReply {
    #[serde(default)]
    permissions: BTreeSet<String>,
}

impl Gce {
    /// Returns the permissions that the caller lacks on the project. The call itself needs no permission.
    pub(crate) async fn missing_permissions(&self, permissions: &[&str]) -> Result<Vec<String>, ProviderError> {
        let mut missing = Vec::new();
        for chunk in permissions.chunks(MAX_TESTED_PERMISSIONS) {
            let request = ResourceManager.post(format!("projects/{}", self.project.id())).verb("testIamPermissions");
            let held: PermissionsReply = self.api.send(request.body(json!({"permissions": chunk}))).await?;
            missing.extend(chunk.iter().filter(|name| !held.permissions.contains(**name)).map(ToString::to_string));
        }
        Ok(missing)
    }

    /// `None` if IAM does not know the service account that this call was about. It may say so with a 403, which can
    /// mean nothing else if the caller has the call's permission on the whole project.
    pub(crate) async fn ignore_unknown_account<T>(
        &self,
        result: Result<T, ProviderError>,
        verb: &str,
    ) -> Result<Option<T>, ProviderError> {
        if result.as_ref().is_err_and(is_denied_or_missing) {
            let permission = format!("iam.serviceAccounts.{verb}");
            if self.missing_permissions(&[&permission]).await?.is_empty() {
                return Ok(None);
            }
        }
        ignore_not_found(result)
    }

    /// `None` if the account or the bucket is not known.
    pub(crate) async fn policy(&self, scope: &PolicyScope) -> Result<Option<IamPolicy>, ProviderError> {
        let request = match scope {
            PolicyScope::Project => ResourceManager
                .post(format!("projects/{}", self.project.id()))
                .verb("getIamPolicy")
                .body(json!({"options": {"requestedPolicyVersion": POLICY_VERSION}})),
            PolicyScope::Account(name) => Iam
                .post(self.project.account_path(name))
                .verb("getIamPolicy")
                .query("options.requestedPolicyVersion", POLICY_VERSION),
            PolicyScope::Bucket(name) => {
                Storage.get(format!("b/{name}/iam")).query("optionsRequestedPolicyVersion", POLICY_VERSION)
            }
        };
        let result = self.api.send(request).await;
        match scope {
            PolicyScope::Account(_) => self.ignore_unknown_account(result, "getIamPolicy").await,
            PolicyScope::Project | PolicyScope::Bucket(_) => ignore_not_found(result),
        }
    }

    pub(crate) async fn set_policy(&self, scope: &PolicyScope, mut policy: IamPolicy) -> Result<(), ProviderError> {
        policy.version = POLICY_VERSION;
        let request = match scope {
            PolicyScope::Project => ResourceManager
                .post(format!("projects/{}", self.project.id()))
                .verb("setIamPolicy")
                .body(json!({"policy": policy})),
            PolicyScope::Account(name) => {
                Iam.post(self.project.account_path(name)).verb("setIamPolicy").body(json!({"policy": policy}))
            }
            PolicyScope::Bucket(name) => Storage.put(format!("b/{name}/iam")).body(json!(policy)),
        };
        let result = self.api.execute(request).await;
        let PolicyScope::Account(name) = scope else { return result };
        // The account's policy has just been read, so the account exists.
        self.ignore_unknown_account(result, "setIamPolicy").await?.ok_or_else(|| not_known_yet(name))
    }
}
