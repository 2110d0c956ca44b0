//! A stand-in for one project on Google Cloud. It shares no code with the provider.
//!
//! Every request of keelyard's and every reply is checked against Google's discovery documents. It refuses to delete
//! what is in use and to use what is not ready, and its operations end late.

pub mod check;
mod compute;
mod discovery;
mod iam;
mod machines;
mod metadata;
mod store;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use keelyard_kube::object::{items, text};
use serde_json::{Value, json};

use self::discovery::{Discovery, Method};
use self::iam::Iam;
pub use self::metadata::Signer;
use self::store::{Store, kind_of, scope_of, url};
use crate::cloud::lock;
use crate::web::{Reply, Request, Server};

pub const PROJECT: &str = "test-project";
pub const REGION: &str = "us-central1";
pub const ZONES: [&str; 2] = ["us-central1-a", "us-central1-b"];
pub const USERS_TOKEN: &str = "the-users-token";
/// A machine's token is this and its account's address.
const MACHINES_TOKEN: &str = "token-of-";
const OPERATION_TIME: Duration = Duration::from_millis(60);

type Answer = Result<Value, Refusal>;

struct Refusal {
    status: u16,
    reason: &'static str,
    message: String,
}

impl Refusal {
    fn new(status: u16, reason: &'static str, message: impl Into<String>) -> Self {
        Self { status, reason, message: message.into() }
    }

    fn invalid(message: impl Into<String>) -> Self {
        Self::new(400, "invalid", message)
    }

    fn missing(path: &str) -> Self {
        Self::new(404, "notFound", format!("The resource '{path}' was not found"))
    }
}

/// # Panics
/// When it is dropped, if a request or a reply did not fit its API.
pub struct Gce {
    project: Arc<Project>,
    server: Server,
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
    /// By path: when it began, and what it changes.
    operations: BTreeMap<String, (Instant, String)>,
    /// An operation's path, by the `requestId` that began it.
    requests: BTreeMap<String, String>,
    /// The reason with which the next machine is refused.
    shortage: Option<&'static str>,
    misfits: Vec<String>,
}

impl Gce {
    pub fn start() -> Result<Self> {
        let project =
            Arc::new(Project { discovery: Discovery::load()?, signer: Signer::new()?, state: Mutex::default() });
        let served = project.clone();
        Ok(Self { project, server: Server::start(move |request| Some(served.reply(&request)))? })
    }

    pub fn origin(&self) -> &str {
        self.server.origin()
    }

    /// What leads keelyard and Terraform to the stand-in at this origin.
    pub fn env_at(origin: &str) -> Vec<(String, String)> {
        let endpoints = [
            ("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE", "compute/v1/"),
            ("CLOUDSDK_API_ENDPOINT_OVERRIDES_IAM", "iam/"),
            ("CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDRESOURCEMANAGER", "resources/"),
            ("CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE", "storage/v1/"),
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

    /// A call to Compute Engine as the user, with a path from `projects/` on. It returns when its operation has ended.
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        let request = Request::new(method, format!("/compute/v1/{path}"))
            .with_header("authorization", &format!("Bearer {USERS_TOKEN}"));
        let reply = self.project.reply(&if body.is_null() { request } else { request.with_body(body.to_string()) });
        if method != "GET" {
            std::thread::sleep(OPERATION_TIME);
        }
        Ok(serde_json::from_str(&reply.ok()?)?)
    }

    /// Every resource, account, role and role binding, by its path.
    pub fn everything(&self) -> BTreeMap<String, Value> {
        let state = lock(&self.project.state);
        let mut all = state.compute.all.clone();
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

    /// From now on an instance is refused for this reason, such as `QUOTA_EXCEEDED`.
    pub fn run_short(&self, reason: Option<&'static str>) {
        lock(&self.project.state).shortage = reason;
    }

    pub fn signer(&self) -> &Signer {
        &self.project.signer
    }
}

impl Drop for Gce {
    fn drop(&mut self) {
        let misfits = lock(&self.project.state).misfits.join("\n");
        assert!(misfits.is_empty() || std::thread::panicking(), "these do not fit Google's API:\n{misfits}");
    }
}

impl Project {
    fn reply(&self, request: &Request) -> Reply {
        let (status, body) = match self.answer(request) {
            Ok(body) => (200, body),
            Err(Refusal { status, reason, message }) => (
                status,
                json!({"error": {"code": status, "message": message, "errors": [{"reason": reason, "message": message}]}}),
            ),
        };
        Reply::new(status, body.to_string()).with_header("content-type", "application/json")
    }

    fn answer(&self, request: &Request) -> Answer {
        let is_terraform = request.header("user-agent").is_some_and(|agent| agent.contains("erraform"));
        let misfit = |error: anyhow::Error| {
            eprintln!("{} {}: {error}", request.method, request.target);
            lock(&self.state).misfits.push(error.to_string());
            Refusal::invalid(error.to_string())
        };
        let method = self.discovery.method(request).map_err(misfit)?;
        let mut body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        if is_terraform {
            body = method.tidied(body);
        } else {
            method.check_request(request, &body).map_err(misfit)?;
        }
        let answer = lock(&self.state).answer(&method, body, request)?;
        method.check_reply(&answer).map_err(misfit)?;
        Ok(answer)
    }
}

impl State {
    fn answer(&mut self, method: &Method, body: Value, request: &Request) -> Answer {
        // An id serves in place of a name.
        let name = store::name_of(&method.path);
        let by_id = name.parse::<u64>().ok().and_then(|_| self.compute.all.iter().find(|(_, item)| item["id"] == name));
        let path = by_id.map_or(&method.path, |(path, _)| path).clone();
        let (id, path) = (method.id(), path.as_str());
        let verb = id.rsplit('.').next().unwrap_or_default();
        self.authorize(id, request)?;
        let running = self.operations.values().filter(|(began, _)| began.elapsed() < OPERATION_TIME);
        self.compute.unready = running.map(|(_, target)| target.clone()).collect();
        match verb {
            _ if !id.starts_with("compute.") => self.iam.answer(verb, path, body, request),
            _ if id.contains("Operations.") => self.operation(path.trim_end_matches("/wait")),
            _ if ["get", "list", "aggregatedList"].iter().any(|start| verb.starts_with(start)) => {
                self.compute.read(verb, path, request)
            }
            _ => self.operate(verb, path, body, request),
        }
    }

    fn authorize(&self, id: &str, request: &Request) -> Result<(), Refusal> {
        let token =
            request.header("authorization").and_then(|header| header.strip_prefix("Bearer ")).unwrap_or_default();
        let permission = id.replace(".listManagedInstances", ".list");
        match token.strip_prefix(MACHINES_TOKEN) {
            _ if token == USERS_TOKEN => Ok(()),
            Some(email) if self.iam.allows(email, &permission) => Ok(()),
            Some(_) => Err(Refusal::new(403, "forbidden", format!("Required '{permission}' permission"))),
            None => Err(Refusal::new(401, "authError", "Request had invalid authentication credentials.")),
        }
    }

    fn operate(&mut self, verb: &str, path: &str, body: Value, request: &Request) -> Answer {
        let request_id = request.parameter("requestId");
        if let Some(earlier) = request_id.as_ref().and_then(|id| self.requests.get(id)) {
            return self.operation(earlier);
        }
        let accounts = items(&body.get("properties").unwrap_or(&body)["serviceAccounts"]).iter();
        if let Some(email) = accounts.map(|account| text(&account["email"])).find(|email| !self.iam.has_account(email))
        {
            return Err(Refusal::invalid(format!("The service account {email} was not found")));
        }
        if let Some(code) = self.shortage.filter(|_| path.ends_with("/instances")) {
            let error =
                json!({"errors": [{"code": code, "message": "Quota 'CPUS' exceeded. Limit: 0.0 in the region."}]});
            return Ok(json!({"name": "refused", "status": "DONE", "httpErrorStatusCode": 403, "error": error}));
        }
        let target = self.compute.write(verb, path, body, request)?;
        let operation = format!("{}/operations/operation-{}", scope_of(&target), self.compute.next_serial());
        self.operations.insert(operation.clone(), (Instant::now(), target));
        self.requests.extend(request_id.map(|id| (id, operation.clone())));
        self.operation(&operation)
    }

    fn operation(&self, path: &str) -> Answer {
        let (began, target) = self.operations.get(path).ok_or_else(|| Refusal::missing(path))?;
        let (status, scope) = (if began.elapsed() < OPERATION_TIME { "RUNNING" } else { "DONE" }, scope_of(path));
        let mut operation =
            json!({"name": store::name_of(path), "selfLink": url(path), "targetLink": url(target), "status": status});
        if let Some(item) = self.compute.all.get(target) {
            operation["targetId"] = item["id"].clone();
        }
        if let Some(field) = kind_of(&scope).strip_suffix('s').filter(|field| ["zone", "region"].contains(field)) {
            operation[field] = url(&scope);
        }
        Ok(operation)
    }
}
