//! Reads and changes service accounts, custom roles and policies.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use keelyard_engine::Failure;
use keelyard_spec::{Location, Role as NodeRole};
use reqwest::Method;
use serde_json::{Value, json};

use crate::Gce;
use crate::api::{Service, items_of, unless_missing};
use crate::home::owner;
use crate::json::{items, name_in, text, texts, without_nulls};
use crate::observe::Found;
use crate::resource::{Account, Binding, Role, Scope};

/// The one that has conditions. A policy that is read in an older one and written back loses them.
const POLICY_VERSION: u32 = 3;

/// What a policy says, however its entries are ordered and grouped.
fn grants<'a>(entries: impl Iterator<Item = &'a Value>) -> BTreeSet<String> {
    let each = |entry: &'a Value| items(&entry["members"]).map(|one| json!([entry["role"], entry["condition"], one]));
    entries.flat_map(each).map(|grant| grant.to_string()).collect()
}

impl Gce {
    async fn iam(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value, Failure> {
        self.api.call(Service::Iam, method, path, &[], body.as_ref()).await
    }

    fn account_path(&self, name: &str) -> String {
        self.home.in_project(&format!("serviceAccounts/{}", self.home.email(name)))
    }

    fn role_path(&self, name: &str) -> String {
        self.home.in_project(&format!("roles/{name}"))
    }

    pub(crate) async fn observe_access(&self) -> Result<Vec<Found>, Failure> {
        let names: Vec<String> = NodeRole::ALL.iter().map(|role| self.home.account(*role)).collect();
        let paths: Vec<String> = names.iter().map(|name| self.account_path(name)).collect();
        let accounts = paths.iter().map(|path| async move { unless_missing(self.iam(Method::GET, path, None).await) });
        let mut scopes: Vec<Scope> = names.iter().cloned().map(Scope::Account).chain([Scope::Project]).collect();
        if let Location::Gs { bucket, .. } = &self.spec.backups.to {
            scopes.push(Scope::Bucket(bucket.clone()));
        }
        let (accounts, bindings): (Vec<_>, Vec<_>) =
            (accounts.collect(), scopes.iter().map(|scope| self.bindings(scope, &names)).collect());
        let roles = self.home.in_project("roles");
        let query = [("view", "FULL"), ("pageSize", "1000")];
        let roles = self.api.pages(Service::Iam, Method::GET, &roles, &query, None, items_of("roles"));
        let (accounts, bindings, roles) = tokio::try_join!(try_join_all(accounts), try_join_all(bindings), roles)?;

        let mut found: Vec<Found> = Vec::new();
        for (name, item) in names.into_iter().zip(accounts) {
            let Some(item) = item else { continue };
            let account =
                Account { name, display_name: text(&item["displayName"]), disabled: item["disabled"] == true };
            found.push((account.into(), owner(&item)));
        }
        for item in roles.iter().filter(|item| item["deleted"] != true) {
            let (name, permissions) = (name_in(&item["name"]), texts(&item["includedPermissions"]));
            if name.starts_with(&self.home.role_prefix()) {
                let stage = item["stage"].as_str().unwrap_or("ALPHA").to_owned();
                found.push((Role { name, permissions, stage }.into(), owner(item)));
            }
        }
        found.extend(bindings.into_iter().flatten().map(|binding| (binding.into(), Some(self.home.id.clone()))));
        Ok(found)
    }

    /// The role of a policy's entry, if it is one that keelyard gives. Others that the user gave to the cluster's
    /// accounts, such as to pull images, are left alone.
    fn own_role(&self, scope: &Scope, entry: &Value) -> Option<String> {
        let role = entry["role"].as_str()?;
        let is_own = match scope {
            Scope::Project => {
                return role.starts_with(&self.role_path(&self.home.role_prefix())).then(|| name_in(&entry["role"]));
            }
            Scope::Account(_) => role == Binding::ACCOUNT_USER,
            Scope::Bucket(_) => role == Binding::OBJECT_USER && entry["condition"]["title"] == self.home.mark(),
        };
        is_own.then(|| role.to_owned())
    }

    fn member(&self, account: &str) -> String {
        format!("serviceAccount:{}", self.home.email(account))
    }

    async fn bindings(&self, scope: &Scope, accounts: &[String]) -> Result<Vec<Binding>, Failure> {
        let policy = unless_missing(self.policy(scope).await)?.unwrap_or_default();
        let mut conditions = BTreeMap::<_, BTreeSet<String>>::new();
        for entry in items(&policy["bindings"]) {
            let Some(role) = self.own_role(scope, entry) else { continue };
            let members = texts(&entry["members"]);
            for account in accounts.iter().filter(|account| members.contains(&self.member(account))) {
                let condition = entry["condition"].get("expression").map(text);
                conditions.entry((account.clone(), role.clone())).or_default().extend(condition);
            }
        }
        let binding = |((account, role), conditions)| Binding { scope: scope.clone(), account, role, conditions };
        Ok(conditions.into_iter().map(binding).collect())
    }

    async fn policy(&self, scope: &Scope) -> Result<Value, Failure> {
        let (api, version) = (&self.api, POLICY_VERSION.to_string());
        match scope {
            Scope::Project => {
                let path = format!("projects/{}:getIamPolicy", self.home.settings.project);
                let wish = json!({"options": {"requestedPolicyVersion": POLICY_VERSION}});
                api.call(Service::Projects, Method::POST, &path, &[], Some(&wish)).await
            }
            Scope::Account(name) => {
                let path = format!("{}:getIamPolicy", self.account_path(name));
                api.call(Service::Iam, Method::POST, &path, &[("options.requestedPolicyVersion", &version)], None).await
            }
            Scope::Bucket(name) => {
                let path = format!("b/{name}/iam");
                api.call(Service::Storage, Method::GET, &path, &[("optionsRequestedPolicyVersion", &version)], None)
                    .await
            }
        }
    }

    /// The policy's `etag` makes this fail, and so start anew, if anybody else has changed it meanwhile.
    pub(crate) async fn set_binding(&self, binding: &Binding, is_wanted: bool) -> Result<(), Failure> {
        let _turn = self.policy_turn.lock().await;
        let mut policy = self.policy(&binding.scope).await?;
        let member = self.member(&binding.account);
        // What is left of an account that was deleted by hand.
        let former = format!("deleted:{member}?");
        let mut entries: Vec<Value> = items(&policy["bindings"]).cloned().collect();
        for entry in &mut entries {
            if self.own_role(&binding.scope, entry).is_some_and(|role| role == binding.role) {
                let others =
                    items(&entry["members"]).map(text).filter(|one| *one != member && !one.starts_with(&former));
                entry["members"] = others.collect();
            }
        }
        entries.retain(|entry| items(&entry["members"]).next().is_some());
        if is_wanted {
            let role = if binding.has_custom_role() { self.role_path(&binding.role) } else { binding.role.clone() };
            let condition = |expression| json!({"title": self.home.mark(), "expression": expression});
            let conditions = binding.conditions.iter().map(condition);
            for condition in conditions.chain(binding.conditions.is_empty().then_some(Value::Null)) {
                entries.push(without_nulls(json!({"role": role, "members": [member], "condition": condition})));
            }
        }
        if grants(entries.iter()) == grants(items(&policy["bindings"])) {
            return Ok(());
        }
        policy["bindings"] = entries.into();
        policy["version"] = POLICY_VERSION.into();
        let (service, method, path, body) = match &binding.scope {
            Scope::Project => {
                let path = format!("projects/{}:setIamPolicy", self.home.settings.project);
                (Service::Projects, Method::POST, path, json!({"policy": policy}))
            }
            Scope::Account(name) => {
                let path = format!("{}:setIamPolicy", self.account_path(name));
                (Service::Iam, Method::POST, path, json!({"policy": policy}))
            }
            Scope::Bucket(name) => (Service::Storage, Method::PUT, format!("b/{name}/iam"), policy),
        };
        self.api.call(service, method, &path, &[], Some(&body)).await.map(drop)
    }

    pub(crate) async fn create_account(&self, account: &Account) -> Result<(), Failure> {
        let fields = json!({"displayName": account.display_name, "description": self.home.mark()});
        let body = json!({"accountId": account.name, "serviceAccount": fields});
        self.iam(Method::POST, &self.home.in_project("serviceAccounts"), Some(body)).await?;
        // Even IAM itself may not know it at first. The engine's deadline ends this.
        while unless_missing(self.iam(Method::GET, &self.account_path(&account.name), None).await)?.is_none() {
            tokio::time::sleep(crate::POLL_PAUSE).await;
        }
        Ok(())
    }

    pub(crate) async fn enable_account(&self, account: &Account) -> Result<(), Failure> {
        self.iam(Method::POST, &format!("{}:enable", self.account_path(&account.name)), Some(json!({}))).await.map(drop)
    }

    pub(crate) async fn delete_account(&self, account: &Account) -> Result<(), Failure> {
        unless_missing(self.iam(Method::DELETE, &self.account_path(&account.name), None).await).map(drop)
    }

    pub(crate) async fn put_role(&self, role: &Role) -> Result<(), Failure> {
        let path = self.role_path(&role.name);
        let fields = json!({
            "title": role.name,
            "description": self.home.mark(),
            "includedPermissions": role.permissions,
            "stage": role.stage,
        });
        let Some(present) = unless_missing(self.iam(Method::GET, &path, None).await)? else {
            let body = json!({"roleId": role.name, "role": fields});
            return self.iam(Method::POST, &self.home.in_project("roles"), Some(body)).await.map(drop);
        };
        // A deleted role keeps its id for weeks.
        if present["deleted"] == true {
            self.set_deleted(&path, false).await?;
        }
        let mask = [("updateMask", "includedPermissions,stage")];
        self.api.call(Service::Iam, Method::PATCH, &path, &mask, Some(&fields)).await.map(drop)
    }

    pub(crate) async fn delete_role(&self, role: &Role) -> Result<(), Failure> {
        unless_missing(self.set_deleted(&self.role_path(&role.name), true).await).map(drop)
    }

    /// IAM refuses either if it is done already, as it is when a reply was lost.
    async fn set_deleted(&self, path: &str, deleted: bool) -> Result<(), Failure> {
        let outcome = match deleted {
            true => self.iam(Method::DELETE, path, None).await,
            false => self.iam(Method::POST, &format!("{path}:undelete"), Some(json!({}))).await,
        };
        let Err(failure) = outcome else { return Ok(()) };
        let is_deleted = self.iam(Method::GET, path, None).await?["deleted"] == true;
        if is_deleted == deleted { Ok(()) } else { Err(failure) }
    }
}
