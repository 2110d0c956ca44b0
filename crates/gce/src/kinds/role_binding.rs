//! One account's one role, in an IAM policy whose other entries are not the cluster's.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow};
use futures::future::try_join_all;
use keelyard_cloud::terraform::Block;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ProviderError, ResourceKey};
use keelyard_spec::Location;
use serde::Serialize;

use super::service_account::{self, AccountReply};
use super::{CustomRole, Listing, ServiceAccount};
use crate::Gce;
use crate::policy::{IamCondition, IamPolicy, PolicyBinding, PolicyScope, not_known_yet};
use crate::project::{Project, is_pre_existing_account};
use crate::terraform::{Exporter, ROLES_FILE};

/// What IAM puts before a policy's member once its account is deleted.
const DELETED: &str = "deleted:";

#[derive(Clone, Debug, Serialize)]
pub struct RoleBinding {
    #[serde(skip)]
    pub scope: PolicyScope,
    #[serde(skip)]
    pub account: String,
    /// Such as `roles/iam.serviceAccountUser`, or the id of a [`CustomRole`].
    #[serde(skip)]
    pub role: String,
    /// The expressions of the conditions under which the binding applies. With none, it always applies.
    pub conditions: BTreeSet<String>,
}

/// The cluster's accounts, and every policy in which it may have a binding.
pub async fn list_accounts_and_policies(
    gce: &Gce,
) -> Result<(Vec<AccountReply>, Vec<(PolicyScope, IamPolicy)>), ProviderError> {
    let mut scopes = vec![PolicyScope::Project];
    if let Location::Gs { bucket, .. } = &gce.spec.backups.to {
        scopes.push(PolicyScope::Bucket(bucket.clone()));
    }
    scopes.extend(gce.pre_existing_accounts_in_use().into_iter().map(PolicyScope::Account));
    let of_accounts = async {
        let accounts = service_account::list(gce).await?;
        let scopes = accounts
            .iter()
            .map(|account| PolicyScope::Account(gce.project.account_with_email(&account.email)))
            .collect();
        let policies = policies_of(gce, scopes).await?;
        Ok::<_, ProviderError>((accounts, policies))
    };
    let (mut policies, (accounts, more_policies)) = tokio::try_join!(policies_of(gce, scopes), of_accounts)?;
    policies.extend(more_policies);
    Ok((accounts, policies))
}

async fn policies_of(gce: &Gce, scopes: Vec<PolicyScope>) -> Result<Vec<(PolicyScope, IamPolicy)>, ProviderError> {
    let read = |scope: PolicyScope| async move {
        match (gce.policy(&scope).await?, scope) {
            // The account has just been listed, so it exists.
            (None, PolicyScope::Account(name)) if gce.project.is_own_account(&name) => Err(not_known_yet(&name)),
            (policy, scope) => Ok(policy.map(|policy| (scope, policy))),
        }
    };
    let reads: Vec<_> = scopes.into_iter().map(read).collect();
    Ok(try_join_all(reads).await?.into_iter().flatten().collect())
}

impl RoleBinding {
    pub const ACCOUNT_USER: &str = "roles/iam.serviceAccountUser";
    pub const OBJECT_USER: &str = "roles/storage.objectUser";

    /// Where nothing else shows that keelyard granted a role, its condition is this expression, and the condition's
    /// title names the cluster. The same role, granted by the user, is therefore never revoked.
    const ALWAYS: &str = "true";
    /// A new account does not inherit the roles of a deleted one of the same name. A binding that names the deleted one
    /// is read with this among its conditions, so that `apply` repairs it and `delete` removes it.
    const FOR_DELETED_ACCOUNT: &str = "only for the deleted account of this name";

    pub fn new(scope: PolicyScope, account: String, role: &str, condition: Option<String>) -> Self {
        let mut binding = Self { scope, account, role: role.to_owned(), conditions: BTreeSet::from_iter(condition) };
        if binding.conditions.is_empty() && !binding.evidently_belongs_to_cluster() {
            binding.conditions.insert(Self::ALWAYS.to_owned());
        }
        binding
    }

    /// Whether both the account and its role, or what that role is on, are the cluster's own.
    fn evidently_belongs_to_cluster(&self) -> bool {
        let is_own_right = match &self.scope {
            PolicyScope::Project => self.has_custom_role(),
            PolicyScope::Account(name) => !is_pre_existing_account(name),
            PolicyScope::Bucket(_) => false,
        };
        is_own_right && !is_pre_existing_account(&self.account)
    }

    fn has_custom_role(&self) -> bool {
        !self.role.starts_with("roles/")
    }

    fn role_path(&self, project: &Project) -> String {
        if self.has_custom_role() { project.role_path(&self.role) } else { self.role.clone() }
    }

    /// The condition of each entry that the binding has in the policy.
    fn each_condition(&self, project: &Project) -> Vec<Option<IamCondition>> {
        if self.conditions.is_empty() {
            return vec![None];
        }
        self.conditions.iter().map(|expression| Some(IamCondition::new(project.owner_tag(), expression))).collect()
    }

    /// The cluster's bindings in this policy.
    pub fn all_in(project: &Project, scope: &PolicyScope, policy: &IamPolicy) -> Vec<Self> {
        let mut conditions = BTreeMap::<(String, String), BTreeSet<String>>::new();
        for entry in &policy.bindings {
            for member in &entry.members {
                let Some(email) = email_of(member) else { continue };
                let account = project.account_with_email(email);
                if belongs_to_cluster(project, scope, entry, &account) {
                    let role = entry.role.strip_prefix(&project.role_path("")).unwrap_or(&entry.role);
                    let found = conditions.entry((account, role.to_owned())).or_default();
                    found.extend(entry.condition.as_ref().map(|condition| condition.expression.clone()));
                    if member.starts_with(DELETED) {
                        found.insert(Self::FOR_DELETED_ACCOUNT.to_owned());
                    }
                }
            }
        }
        let binding = |((account, role), conditions)| Self { scope: scope.clone(), account, role, conditions };
        conditions.into_iter().map(binding).collect()
    }

    /// The policy with or without this binding.
    fn applied_to(&self, project: &Project, mut policy: IamPolicy, is_wanted: bool) -> IamPolicy {
        let email = project.email(&self.account);
        let member = format!("serviceAccount:{email}");
        let role = self.role_path(project);
        for entry in &mut policy.bindings {
            if entry.role == role && belongs_to_cluster(project, &self.scope, entry, &self.account) {
                entry.members.retain(|other| email_of(other) != Some(email.as_str()));
            }
        }
        policy.bindings.retain(|entry| !entry.members.is_empty());
        if is_wanted {
            for condition in self.each_condition(project) {
                // Terraform reads only the first entry with a given role and condition.
                match policy.bindings.iter_mut().find(|entry| entry.role == role && entry.condition == condition) {
                    Some(entry) => entry.members.push(member.clone()),
                    None => policy.bindings.push(PolicyBinding {
                        role: role.clone(),
                        members: vec![member.clone()],
                        condition,
                    }),
                }
            }
        }
        policy
    }

    /// The policy's `etag` makes this fail, and so be retried, if anybody else has changed the policy meanwhile.
    async fn set(&self, gce: &Gce, is_wanted: bool) -> Result<Handle, ProviderError> {
        let _lock = gce.policy_lock.lock().await;
        let present = match (gce.policy(&self.scope).await?, &self.scope) {
            (Some(policy), _) => policy,
            (None, _) if !is_wanted => return Ok(Handle::new(self.name())),
            (None, PolicyScope::Account(name)) if gce.project.is_own_account(name) => return Err(not_known_yet(name)),
            (None, scope) => return Err(anyhow!("{scope} does not exist, or you may not see it").into()),
        };
        let wanted = self.applied_to(&gce.project, present.clone(), is_wanted);
        if wanted.grants() != present.grants() {
            gce.set_policy(&self.scope, wanted).await?;
        }
        Ok(Handle::new(self.name()))
    }
}

/// The address of a member that is a service account, or was one, as in `deleted:serviceAccount:ADDRESS?uid=1`.
fn email_of(member: &str) -> Option<&str> {
    member.trim_start_matches(DELETED).strip_prefix("serviceAccount:")?.split('?').next()
}

/// Whether keelyard granted this entry's role to the account. What the user granted to the cluster's accounts is left
/// alone.
fn belongs_to_cluster(project: &Project, scope: &PolicyScope, entry: &PolicyBinding, account: &str) -> bool {
    if entry.condition.as_ref().is_some_and(|condition| condition.title == project.owner_tag()) {
        return true;
    }
    let is_own_right = match scope {
        PolicyScope::Project => entry.role.starts_with(&project.role_path(&project.role_prefix())),
        PolicyScope::Account(name) => project.is_own_account(name) && entry.role == RoleBinding::ACCOUNT_USER,
        PolicyScope::Bucket(_) => false,
    };
    is_own_right && project.is_own_account(account)
}

impl ResourceKind for RoleBinding {
    type Cloud = Gce;
    type Attributes = ();

    const KIND: &'static str = "role-binding";
    const UPDATABLE: &'static [&'static str] = &["conditions"];

    fn name(&self) -> String {
        format!("{} as {} on {}", self.account, self.role, self.scope)
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        let mut keys = Vec::from_iter(ServiceAccount::key_if_own(&self.account));
        if self.has_custom_role() {
            keys.push(CustomRole::key(&self.role));
        }
        if let PolicyScope::Account(name) = &self.scope {
            keys.extend(ServiceAccount::key_if_own(name));
        }
        keys
    }

    fn on_replaced(&self, _: &ResourceKey) -> ChangeEffect {
        ChangeEffect::Update
    }

    fn read(gce: &Gce, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for (scope, policy) in &listing.policies {
            for binding in Self::all_in(&gce.project, scope, policy) {
                let handle = Handle::new(binding.name());
                found.add(binding, handle)?;
            }
        }
        Ok(())
    }

    async fn create(&self, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        self.set(gce, true).await
    }

    async fn update(&self, _: &Existing<Self>, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        self.set(gce, true).await
    }

    async fn delete(current: &Existing<Self>, gce: &Gce) -> Result<(), ProviderError> {
        current.resource.set(gce, false).await.map(drop)
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { scope, account, role, conditions: _ } = self;
        let project = &exporter.project;
        let (kind, field, scope_label) = match scope {
            PolicyScope::Project => ("google_project_iam_member", "project", "project"),
            PolicyScope::Account(name) => {
                ("google_service_account_iam_member", "service_account_id", exporter.account_label(name))
            }
            PolicyScope::Bucket(_) => ("google_storage_bucket_iam_member", "bucket", "bucket"),
        };
        let (target, target_id) = match scope {
            PolicyScope::Project => (project.id().to_owned(), project.id().to_owned()),
            PolicyScope::Account(name) => {
                let path = project.account_path(name);
                (exporter.account_attribute(name, "name").unwrap_or_else(|| path.clone()), path)
            }
            PolicyScope::Bucket(name) => (name.clone(), format!("b/{name}")),
        };
        let role_reference = if self.has_custom_role() {
            exporter.refer(CustomRole::TERRAFORM_TYPE, role, "name")
        } else {
            role.clone()
        };
        let account_label = exporter.account_label(account);
        let member =
            exporter.account_attribute(account, "member").unwrap_or_else(|| format!("serviceAccount:{account}"));
        let label =
            format!("{account_label} as {} on {scope_label}", exporter.label(role.trim_start_matches("roles/")));
        let id = format!("{target_id} {} serviceAccount:{}", self.role_path(project), project.email(account));

        for (index, condition) in self.each_condition(project).into_iter().enumerate() {
            let label = if index == 0 { label.clone() } else { format!("{label} {index}") };
            let mut block =
                Block::resource(kind, &label).set(field, &target).set("role", &role_reference).set("member", &member);
            let mut id = id.clone();
            if let Some(IamCondition { title, expression, .. }) = condition {
                id = format!("{id} {title}");
                block = block.nest(Block::new("condition").set("title", title).set("expression", expression));
            }
            exporter.module.add_resource(ROLES_FILE, block, import.map(|_| id));
        }
    }
}
