//! An emulator of one project on Google Cloud. It shares no code with the provider.
//!
//! Every request of keelyard's and every reply is checked against Google's discovery documents. It refuses to delete
//! what is in use and to use what is not ready, and its operations end late.

mod compute;
pub mod concealment_check;
mod discovery;
mod dns;
mod error;
mod faults;
mod iam;
mod machines;
mod metadata;
mod paths;
mod permissions;
mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use keelyard_kube::object::{items, text};
use serde_json::{Value, json};

use self::discovery::{Discovery, Method};
use self::dns::Dns;
use self::error::{ApiError, ApiResult};
pub use self::faults::InjectedFaults;
use self::iam::Iam;
pub use self::metadata::Signer;
use self::paths::{kind_of, name_of, scope_of, url};
use self::store::Store;
use crate::mutex::lock;
use crate::web::{HttpReply, HttpRequest, HttpServer};

pub const PROJECT: &str = "test-project";
pub const REGION: &str = "us-central1";
pub const ZONES: [&str; 2] = ["us-central1-a", "us-central1-b"];
pub const DNS_ZONE: &str = "example-zone";
pub const DNS_DOMAIN: &str = "example.test";
pub const USERS_TOKEN: &str = "the-users-token";
/// The token of the test itself, which may do anything.
const OWNERS_TOKEN: &str = "the-owners-token";
/// A machine's token is this prefix and the email address of its service account.
const MACHINES_TOKEN: &str = "token-of-";
const OPERATION_TIME: Duration = Duration::from_millis(60);

/// The running emulator.
///
/// # Panics
/// When it is dropped, if a request or a reply did not fit its API.
pub struct Gce {
    project: Arc<Project>,
    server: HttpServer,
}

struct Project {
    discovery: Discovery,
    signer: Signer,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    compute: Store,
    iam: Iam,
    dns: Dns,
    /// The user's permissions, or `None` if the user may do anything.
    users_permissions: Option<BTreeSet<String>>,
    /// The permissions that the user's requests needed and lacked.
    missing_permissions: BTreeSet<String>,
    /// Each operation's start time and target, by its path.
    operations: BTreeMap<String, (Instant, String)>,
    /// An operation's path, by the `requestId` that began it.
    requests: BTreeMap<String, String>,
    /// The error code with which new instances are refused.
    shortage: Option<&'static str>,
    schema_violations: Vec<String>,
}

impl Gce {
    pub fn start() -> Result<Self> {
        let project =
            Arc::new(Project { discovery: Discovery::load()?, signer: Signer::new()?, state: Mutex::default() });
        let served = project.clone();
        Ok(Self { project, server: HttpServer::start(move |request| Some(served.reply(&request)))? })
    }

    pub fn origin(&self) -> &str {
        self.server.origin()
    }

    /// The environment variables that point keelyard and Terraform to the emulator at this origin.
    pub fn env_at(origin: &str) -> Vec<(String, String)> {
        let endpoints = [
            ("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE", "compute/v1/"),
            ("CLOUDSDK_API_ENDPOINT_OVERRIDES_IAM", "iam/"),
            ("CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDRESOURCEMANAGER", "resources/"),
            ("CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE", "storage/v1/"),
            ("CLOUDSDK_API_ENDPOINT_OVERRIDES_DNS", "dns/v1/"),
            ("GOOGLE_DNS_CUSTOM_ENDPOINT", "dns/v1/"),
            ("GOOGLE_COMPUTE_CUSTOM_ENDPOINT", "compute/v1/"),
            ("GOOGLE_IAM_CUSTOM_ENDPOINT", "iam/v1/"),
            ("GOOGLE_IAM_BETA_CUSTOM_ENDPOINT", "iam/v1/"),
            ("GOOGLE_RESOURCE_MANAGER_CUSTOM_ENDPOINT", "resources/v1/"),
            ("GOOGLE_STORAGE_CUSTOM_ENDPOINT", "storage/v1/"),
        ];
        let login = [("GOOGLE_OAUTH_ACCESS_TOKEN", USERS_TOKEN), ("NO_GCE_CHECK", "true")];
        let endpoints = endpoints.into_iter().map(|(name, path)| (name.to_owned(), format!("{origin}/{path}")));
        endpoints.chain(login.map(|(name, value)| (name.to_owned(), value.to_owned()))).collect()
    }

    /// Calls Compute Engine as the owner, at a path that starts with `projects/`. Returns once the operation is done.
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        self.call_any(method, &format!("/compute/v1/{path}"), body)
    }

    /// Calls any API as the owner, at a path such as `/iam/v1/projects/p/roles`.
    pub fn call_any(&self, method: &str, target: &str, body: &Value) -> Result<Value> {
        let request = HttpRequest::new(method, target).with_header("authorization", &format!("Bearer {OWNERS_TOKEN}"));
        let reply = self.project.reply(&if body.is_null() { request } else { request.with_body(body.to_string()) });
        if method != "GET" && target.starts_with("/compute/") {
            std::thread::sleep(OPERATION_TIME);
        }
        Ok(serde_json::from_str(&reply.ok()?)?)
    }

    /// Every resource, account, role, role binding and DNS record, by its path.
    pub fn all_resources(&self) -> BTreeMap<String, Value> {
        let state = lock(&self.project.state);
        let mut all = state.compute.all.clone();
        all.extend(state.dns.records.clone());
        all.extend(state.iam.all.clone().into_iter().filter(|(_, item)| item["deleted"] != true));
        for (path, policy) in &state.iam.policies {
            for binding in items(&policy["bindings"]) {
                let path = |member| {
                    format!("bindings/{}", json!([path, binding["role"], member]).to_string().replace('/', " "))
                };
                all.extend(items(&binding["members"]).iter().map(|member| (path(member), binding.clone())));
            }
        }
        all
    }

    /// From now on, new instances are refused with this error code, such as `QUOTA_EXCEEDED`.
    pub fn set_shortage(&self, reason: Option<&'static str>) {
        lock(&self.project.state).shortage = reason;
    }

    pub fn inject_faults(&self, change: impl FnOnce(&mut InjectedFaults)) {
        change(&mut lock(&self.project.state).compute.faults);
    }

    /// From now on, IAM and Compute Engine each fail a few calls about a new service account.
    pub fn slow_down_iam(&self) {
        lock(&self.project.state).iam.is_slow = true;
    }

    /// From now on the user has only these permissions.
    pub fn limit_user_to(&self, permissions: BTreeSet<String>) {
        lock(&self.project.state).users_permissions = Some(permissions);
    }

    /// The permissions that the user's refused requests lacked.
    pub fn missing_permissions(&self) -> BTreeSet<String> {
        lock(&self.project.state).missing_permissions.clone()
    }

    pub fn signer(&self) -> &Signer {
        &self.project.signer
    }
}

impl Drop for Gce {
    fn drop(&mut self) {
        let schema_violations = lock(&self.project.state).schema_violations.join("\n");
        assert!(
            schema_violations.is_empty() || std::thread::panicking(),
            "these do not fit Google's API:\n{schema_violations}"
        );
    }
}

impl Project {
    fn reply(&self, request: &HttpRequest) -> HttpReply {
        let (status, body) = match self.answer(request) {
            Ok(body) => (200, body),
            Err(ApiError { status, reason, message }) => (
                status,
                json!({"error": {"code": status, "message": message, "errors": [{"reason": reason, "message": message}]}}),
            ),
        };
        HttpReply::new(status, body.to_string()).with_header("content-type", "application/json")
    }

    fn answer(&self, request: &HttpRequest) -> ApiResult {
        let is_terraform = request.header("user-agent").is_some_and(|agent| agent.contains("erraform"));
        let violation = |error: anyhow::Error| {
            eprintln!("{} {}: {error}", request.method, request.target);
            lock(&self.state).schema_violations.push(error.to_string());
            ApiError::invalid(error.to_string())
        };
        let method = self.discovery.method(request).map_err(violation)?;
        let mut body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        if is_terraform {
            body = method.normalized(body);
        } else {
            method.check_request(request, &body).map_err(violation)?;
        }
        let answer = lock(&self.state).answer(&method, body, request)?;
        method.check_reply(&answer).map_err(violation)?;
        Ok(answer)
    }
}

impl State {
    fn answer(&mut self, method: &Method, body: Value, request: &HttpRequest) -> ApiResult {
        // A resource can be named by its id too.
        let name = name_of(&method.path);
        let by_id = name.parse::<u64>().ok().and_then(|_| self.compute.all.iter().find(|(_, item)| item["id"] == name));
        let path = by_id.map_or(&method.path, |(path, _)| path).clone();
        let id = method.id();
        let path = path.as_str();
        let verb = id.rsplit('.').next().unwrap_or_default();
        self.authorize(id, path, &body, request)?;
        let running = self.operations.values().filter(|(began, _)| began.elapsed() < OPERATION_TIME);
        self.compute.unready = running.map(|(_, target)| target.clone()).collect();
        match verb {
            "testIamPermissions" => {
                let held = items(&body["permissions"]).iter().filter(|name| self.user_may(text(name)));
                Ok(json!({"permissions": Vec::from_iter(held)}))
            }
            "getEffectiveOrgPolicy" => Ok(self.compute.faults.effective_policy(text(&body["constraint"]))),
            "create" if id.contains(".serviceAccounts.") => {
                let account = self.iam.create_account(body)?;
                let attempts = if self.iam.is_slow { 3 } else { 0 };
                self.compute.faults.unknown_accounts.insert(text(&account["email"]).to_owned(), attempts);
                Ok(account)
            }
            _ if id.starts_with("dns.") => self.dns.answer(id, path, &body, request),
            _ if !id.starts_with("compute.") => self.iam.answer(verb, path, body, request),
            _ if id.contains("Operations.") => self.operation(path.trim_end_matches("/wait")),
            _ if ["get", "list", "aggregatedList"].iter().any(|start| verb.starts_with(start)) => {
                self.compute.read(verb, path, request)
            }
            _ => self.start_operation(verb, path, body, request),
        }
    }

    fn user_may(&self, permission: &str) -> bool {
        self.users_permissions.as_ref().is_none_or(|held| held.contains(permission))
    }

    fn authorize(&mut self, id: &str, path: &str, body: &Value, request: &HttpRequest) -> Result<(), ApiError> {
        let token =
            request.header("authorization").and_then(|header| header.strip_prefix("Bearer ")).unwrap_or_default();
        let mut lacking = permissions::needed(id, body, self.compute.all.get(path));
        match token.strip_prefix(MACHINES_TOKEN) {
            _ if token == OWNERS_TOKEN => return Ok(()),
            _ if token == USERS_TOKEN => {
                lacking.retain(|permission| !self.user_may(permission));
                self.missing_permissions.extend(lacking.clone());
            }
            Some(email) => lacking.retain(|permission| !self.iam.allows(email, permission)),
            None => return Err(ApiError::new(401, "authError", "Request had invalid authentication credentials.")),
        }
        match lacking.first() {
            Some(permission) => Err(ApiError::new(403, "forbidden", format!("Required '{permission}' permission"))),
            None => Ok(()),
        }
    }

    fn start_operation(&mut self, verb: &str, path: &str, body: Value, request: &HttpRequest) -> ApiResult {
        let request_id = request.parameter("requestId");
        if let Some(earlier) = request_id.as_ref().and_then(|id| self.requests.get(id)) {
            return self.operation(earlier);
        }
        let accounts = items(&body.get("properties").unwrap_or(&body)["serviceAccounts"]).iter();
        if let Some(email) = accounts.map(|account| text(&account["email"])).find(|email| !self.iam.has_account(email))
        {
            return Err(ApiError::invalid(format!("The service account {email} was not found")));
        }
        if path.ends_with("/instances")
            && let Some(code) = self.shortage
        {
            let error =
                json!({"errors": [{"code": code, "message": "Quota 'CPUS' exceeded. Limit: 0.0 in the region."}]});
            return Ok(json!({"name": "refused", "status": "DONE", "httpErrorStatusCode": 403, "error": error}));
        }
        let is_new_instance = verb == "insert" && path.ends_with("/instances");
        if is_new_instance && let Some(denial) = self.compute.faults.deny(&body) {
            return Ok(
                json!({"name": "refused", "status": "DONE", "httpErrorStatusCode": denial.status, "error": denial.errors()}),
            );
        }
        let target = self.compute.write(verb, path, body, request)?;
        let operation = format!("{}/operations/operation-{}", scope_of(&target), self.compute.next_serial());
        self.operations.insert(operation.clone(), (Instant::now(), target));
        if let Some(id) = request_id {
            self.requests.insert(id, operation.clone());
        }
        self.operation(&operation)
    }

    fn operation(&self, path: &str) -> ApiResult {
        let (began, target) = self.operations.get(path).ok_or_else(|| ApiError::missing(path))?;
        let status = if began.elapsed() < OPERATION_TIME { "RUNNING" } else { "DONE" };
        let scope = scope_of(path);
        let mut operation =
            json!({"name": name_of(path), "selfLink": url(path), "targetLink": url(target), "status": status});
        if let Some(item) = self.compute.all.get(target) {
            operation["targetId"] = item["id"].clone();
        }
        if let Some(field) = kind_of(&scope).strip_suffix('s').filter(|field| ["zone", "region"].contains(field)) {
            operation[field] = url(&scope);
        }
        Ok(operation)
    }
}
