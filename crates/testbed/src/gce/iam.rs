//! Service accounts, custom roles and policies.

use std::collections::{BTreeMap, BTreeSet};

use keelyard_kube::object::{items, text};
use serde_json::{Value, json};

use super::PROJECT;
use super::error::{ApiError, ApiResult};
use super::paths::name_of;
use super::store::page;
use crate::web::HttpRequest;

#[derive(Default)]
pub struct Iam {
    /// Accounts and roles, by path. A deleted role stays.
    pub all: BTreeMap<String, Value>,
    /// The IAM policies, by the path of their resource.
    pub policies: BTreeMap<String, Value>,
    /// Whether a new account takes time to propagate.
    pub is_slow: bool,
    /// By a new account's path, the statuses of the next calls about it, from the last to the first.
    late_statuses: BTreeMap<String, Vec<u16>>,
    /// The new accounts that the next listing lacks.
    unlisted: BTreeSet<String>,
    deleted_accounts: BTreeSet<String>,
}

/// A project's limit on custom roles. Deleted roles count too.
const MAX_ROLES: usize = 300;

fn account_path(email: &str) -> String {
    format!("projects/{PROJECT}/serviceAccounts/{email}")
}

impl Iam {
    pub fn has_account(&self, email: &str) -> bool {
        self.all.contains_key(&account_path(email))
    }

    /// Whether a custom role on the project gives the account this permission.
    pub fn allows(&self, email: &str, permission: &str) -> bool {
        let member = json!(format!("serviceAccount:{email}"));
        let bindings =
            self.policies.get(&format!("projects/{PROJECT}")).map_or(&[][..], |policy| items(&policy["bindings"]));
        let own = bindings.iter().filter(|binding| items(&binding["members"]).contains(&member));
        let mut roles = own.filter_map(|binding| self.all.get(text(&binding["role"])));
        roles.any(|role| items(&role["includedPermissions"]).contains(&json!(permission)))
    }

    pub fn answer(&mut self, verb: &str, path: &str, mut body: Value, request: &HttpRequest) -> ApiResult {
        let path = path.split(':').next().unwrap_or(path).trim_end_matches("/iam");
        let path = &path.replace("projects/-/", &format!("projects/{PROJECT}/"));
        self.require_known(verb, path)?;
        match verb {
            "create" if name_of(path) == "roles" => {
                if self.all.keys().filter(|path| path.contains("/roles/")).count() >= MAX_ROLES {
                    return Err(ApiError::new(
                        429,
                        "rateLimitExceeded",
                        "Maximum number of roles reached. Maximum is: 300",
                    ));
                }
                self.create(format!("{path}/{}", text(&body["roleId"])), body["role"].take())
            }
            "list" => self.list(path, request),
            "get" if path.starts_with("b/") => {
                let settings = json!({"uniformBucketLevelAccess": {"enabled": !path.contains("fine-grained")}});
                Ok(json!({"name": name_of(path), "iamConfiguration": settings}))
            }
            "getIamPolicy" | "setIamPolicy" => {
                if path.contains("/serviceAccounts/") && !self.all.contains_key(path) {
                    return Err(ApiError::missing(path));
                }
                let present = self.policies.get(path).cloned().unwrap_or(json!({"etag": "ACAB"}));
                if verb == "getIamPolicy" {
                    Ok(present)
                } else {
                    let mut policy = body.get("policy").unwrap_or(&body).clone();
                    // Google accepts a write without an etag. Only Terraform may do that here: keelyard must always
                    // send one.
                    if policy["etag"].is_null()
                        && request.header("user-agent").is_some_and(|agent| agent.contains("erraform"))
                    {
                        policy["etag"] = present["etag"].clone();
                    }
                    self.set_policy(path, &present, policy)
                }
            }
            _ => self.change(verb, path, &body),
        }
    }

    /// A deleted account answers 403. A new one may answer 403 or 404, even after a call that succeeded.
    fn require_known(&mut self, verb: &str, path: &str) -> Result<(), ApiError> {
        let status = match self.late_statuses.get_mut(path).and_then(Vec::pop) {
            _ if self.deleted_accounts.contains(path) => 403,
            _ if path.starts_with("b/missing") => 404,
            status => status.unwrap_or(200),
        };
        match status {
            403 => {
                let message =
                    format!("Permission 'iam.serviceAccounts.{verb}' denied on resource (or it may not exist).");
                Err(ApiError::new(403, "forbidden", message))
            }
            404 => Err(ApiError::missing(path)),
            _ => Ok(()),
        }
    }

    fn list(&mut self, path: &str, request: &HttpRequest) -> ApiResult {
        let is_accounts = name_of(path) == "serviceAccounts";
        let unlisted = if is_accounts { std::mem::take(&mut self.unlisted) } else { BTreeSet::new() };
        let shows_deleted = request.parameter("showDeleted").is_some_and(|value| value == "true");
        let found = self.all.iter().filter(|(own, _)| own.starts_with(path) && !unlisted.contains(*own));
        let found = found.map(|(_, item)| item).filter(|item| shows_deleted || item["deleted"] != true);
        Ok(page(if is_accounts { "accounts" } else { "roles" }, found.collect(), request))
    }

    pub fn create_account(&mut self, mut body: Value) -> ApiResult {
        let id = text(&body["accountId"]).to_owned();
        let mut account = body["serviceAccount"].take();
        if !(6..=30).contains(&id.len()) {
            return Err(ApiError::invalid(format!("The account id {id} must have 6 to 30 characters")));
        }
        let email = format!("{id}@{PROJECT}.iam.gserviceaccount.com");
        account["email"] = json!(email);
        account["projectId"] = json!(PROJECT);
        account["uniqueId"] = json!("1");
        let path = account_path(&email);
        let account = self.create(path.clone(), account)?;
        self.deleted_accounts.remove(&path);
        if self.is_slow {
            self.late_statuses.insert(path.clone(), vec![403, 404, 200, 404, 403]);
            self.unlisted.insert(path);
        }
        Ok(account)
    }

    fn create(&mut self, path: String, mut item: Value) -> ApiResult {
        if self.all.contains_key(&path) {
            return Err(ApiError::new(409, "alreadyExists", format!("{path} already exists")));
        }
        item["name"] = json!(path);
        self.all.insert(path, item.clone());
        Ok(item)
    }

    fn change(&mut self, verb: &str, path: &str, body: &Value) -> ApiResult {
        let item = self.all.get_mut(path).ok_or_else(|| ApiError::missing(path))?;
        match verb {
            "get" => {}
            "enable" | "disable" => {
                item["disabled"] = json!(verb == "disable");
                return Ok(json!({}));
            }
            "delete" if path.contains("/serviceAccounts/") => {
                self.all.remove(path);
                self.policies.remove(path);
                self.deleted_accounts.insert(path.to_owned());
                self.mark_as_deleted(name_of(path));
                return Ok(json!({}));
            }
            "delete" | "undelete" if (item["deleted"] == true) != (verb == "delete") => {
                item["deleted"] = json!(verb == "delete")
            }
            "patch" => body.as_object().into_iter().flatten().for_each(|(name, value)| item[name] = value.clone()),
            _ => return Err(ApiError::new(400, "failedPrecondition", format!("{verb} is not possible on {path}"))),
        }
        Ok(item.clone())
    }

    /// A deleted account keeps its place in every policy, under a name that a new account does not have.
    fn mark_as_deleted(&mut self, email: &str) {
        let member = format!("serviceAccount:{email}");
        let bindings = self.policies.values_mut().filter_map(|policy| policy.get_mut("bindings")?.as_array_mut());
        let members = bindings.flatten().filter_map(|binding| binding.get_mut("members")?.as_array_mut());
        for entry in members.flatten().filter(|entry| **entry == member) {
            *entry = json!(format!("deleted:{member}?uid=1"));
        }
    }

    fn set_policy(&mut self, path: &str, present: &Value, mut policy: Value) -> ApiResult {
        if policy["etag"] != present["etag"] {
            return Err(ApiError::new(
                409,
                "aborted",
                format!("There were concurrent policy changes since {}", policy["etag"]),
            ));
        }
        for binding in items(&policy["bindings"]) {
            let role = text(&binding["role"]);
            if !role.starts_with("roles/") && self.all.get(role).is_none_or(|found| found["deleted"] == true) {
                return Err(ApiError::invalid(format!("Role ({role}) does not exist in the resource's hierarchy.")));
            }
            if binding["condition"].is_object() && policy["version"] != 3 {
                return Err(ApiError::invalid("A condition needs version 3"));
            }
            let mut accounts =
                items(&binding["members"]).iter().filter_map(|one| text(one).strip_prefix("serviceAccount:"));
            if let Some(email) = accounts.find(|email| !self.has_account(email)) {
                return Err(ApiError::invalid(format!("Service account {email} does not exist.")));
            }
        }
        policy["etag"] = json!(crate::shell::sha256(policy.to_string())[..12]);
        self.policies.insert(path.to_owned(), policy.clone());
        Ok(policy)
    }
}
