//! A grant: who may do what through a cloud's API.

use std::collections::BTreeSet;

use keelyard_spec::Role;
use serde_json::{Value, json};

use crate::object::items;

/// One set of permissions. Each grant is a resource of its own, so that a move to another principal adds before it
/// removes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    /// The name is unique among the grants of one principal.
    pub name: String,
    /// The service or add-on that needs the grant.
    pub purpose: String,
    pub principal: Principal,
    pub permissions: CloudPermissions,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Principal {
    /// The machines with this role, and so every process in their host network.
    Machines(Role),
    /// Under IRSA, the role [`CloudNames::addon_role`](super::Names::addon_role), which tokens for these subjects may
    /// assume. For an entry of `serviceAccountRoles`, `addon` is a name made from its service account.
    ServiceAccounts { addon: String, subjects: Vec<String> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CloudPermissions {
    /// AWS: a policy document.
    Iam(Value),
    /// The ARN of an AWS managed policy to attach.
    Managed(String),
    /// GCE: a custom role on the project.
    CustomRole(Vec<String>),
    /// GCE: `roles/iam.serviceAccountUser` on the cluster's own service accounts, without which no disk is attached.
    UseNodeAccounts,
    /// GCE: `roles/storage.objectUser` on the bucket, under [`gcs_condition`].
    Objects { bucket: String, prefix: String },
}

impl CloudPermissions {
    pub(crate) fn custom_role<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let unique: BTreeSet<&str> = names.into_iter().collect();
        Self::CustomRole(unique.into_iter().map(str::to_owned).collect())
    }

    /// Each action or permission, by the name that the cloud gives it.
    pub fn actions(&self) -> Vec<String> {
        match self {
            Self::Iam(document) => allowed_actions(document),
            Self::Managed(name) => vec![name.clone()],
            Self::CustomRole(names) => names.clone(),
            Self::UseNodeAccounts => vec!["iam.serviceAccounts.actAs".to_owned()],
            Self::Objects { bucket, prefix } => vec![format!("storage.objects.* on gs://{bucket}/{prefix}")],
        }
    }
}

/// An IAM condition that allows the objects under a prefix. It also allows listing, which cannot be limited to a
/// prefix.
pub fn gcs_condition(bucket: &str, prefix: &str) -> String {
    let bucket = format!("projects/_/buckets/{bucket}");
    format!(
        "resource.name == {} || resource.name.startsWith({})",
        json!(bucket),
        json!(format!("{bucket}/objects/{prefix}"))
    )
}

/// The actions that an AWS policy document allows on at least one resource.
fn allowed_actions(document: &Value) -> Vec<String> {
    let mut allowed = BTreeSet::new();
    for statement in items(&document["Statement"]).iter().filter(|statement| statement["Effect"] == "Allow") {
        allowed.extend(strings(&statement["Action"]).into_iter().map(str::to_owned));
        let excepted = strings(&statement["NotAction"]);
        if !excepted.is_empty() {
            allowed.insert(format!("everything but {}", excepted.join(" and ")));
        }
    }
    allowed.into_iter().collect()
}

/// IAM accepts a single string in place of a list.
fn strings(value: &Value) -> Vec<&str> {
    value.as_str().into_iter().chain(items(value).iter().filter_map(Value::as_str)).collect()
}
