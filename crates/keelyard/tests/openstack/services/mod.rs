//! Starts the services, and calls them with no code of the provider's.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use keelyard_testbed::web::HttpRequest;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{eventually, run};

pub const KEYSTONE: &str = "http://127.0.0.1:5000/v3";
pub const GLANCE: &str = "http://127.0.0.1:9292/v2";
pub const NEUTRON: &str = "http://127.0.0.1:9696/v2.0";
pub const NOVA: &str = "http://127.0.0.1:8774/v2.1";
pub const OCTAVIA: &str = "http://127.0.0.1:9876/v2/lbaas";

pub struct Services {
    pub member: Login,
    pub admin: Login,
    pub directory: TempDir,
    tools: PathBuf,
    python: Child,
}

#[derive(Clone)]
pub struct Login {
    token: String,
    pub user: String,
}

impl Services {
    /// Their ports are fixed, so the caller has a network namespace of its own.
    pub fn start() -> Self {
        let path = std::env::var_os("PATH").unwrap();
        let tools = std::env::split_paths(&path).find(|directory| directory.join("nova-compute").exists());
        let tools = tools.expect("OpenStack is not on PATH; scripts/test --all installs it");
        let directory = TempDir::new().unwrap();

        let mut command = Command::new("unshare");
        command.args(["--pid", "--fork", "--kill-child", "--mount-proc"]).arg(tools.join("python"));
        command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/openstack/services/cloud.py"));
        command.arg(directory.path()).env_clear().env("PATH", path).env("PYTHONDONTWRITEBYTECODE", "1");
        let mut python = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(python.stdout.take().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "ready\n", "the services did not start");
        let clouds: Value =
            serde_json::from_slice(&fs_err::read(directory.path().join("clouds.yaml")).unwrap()).unwrap();
        let [member, admin] = ["member", "admin"].map(|name| Login::new(&clouds["clouds"][name]["auth"]));
        Self { member, admin, directory, tools, python }
    }

    pub fn clouds_file(&self) -> PathBuf {
        self.directory.path().join("clouds.yaml")
    }

    /// The JSON output of the official client.
    pub fn openstack(&self, args: &str) -> Value {
        let mut command = Command::new(self.tools.join("openstack"));
        command.args(["--os-cloud", "member"]).args(args.split(' ')).args(["--format", "json"]).env_clear();
        command.env("OS_CLIENT_CONFIG_FILE", self.clouds_file()).env("HOME", self.directory.path());
        run(command.env("PYTHONDONTWRITEBYTECODE", "1"), "").json()
    }
}

impl Drop for Services {
    fn drop(&mut self) {
        drop(self.python.stdin.take());
        self.python.wait().unwrap();
    }
}

impl Login {
    fn new(auth: &Value) -> Self {
        let domain = json!({"id": "default"});
        let user = json!({"name": auth["username"], "password": auth["password"], "domain": domain});
        let body = json!({"auth": {
            "identity": {"methods": ["password"], "password": {"user": user}},
            "scope": {"project": {"name": auth["project_name"], "domain": domain}},
        }});
        let request = HttpRequest::new("POST", "/auth/tokens").with_header("content-type", "application/json");
        let reply = request.with_body(body.to_string()).send(KEYSTONE).unwrap();
        let token = reply.headers["x-subject-token"].to_str().unwrap().to_owned();
        let body: Value = serde_json::from_slice(&reply.body).unwrap();
        Self { token, user: text(&body["token"]["user"]["id"]) }
    }

    pub fn try_call(&self, method: &str, service: &str, path: &str, body: Value) -> anyhow::Result<Value> {
        let mut request = HttpRequest::new(method, format!("/{path}")).with_header("x-auth-token", &self.token);
        request =
            request.with_header("openstack-api-version", "compute 2.46").with_header("accept", "application/json");
        if !body.is_null() {
            request = request.with_header("content-type", "application/json").with_body(body.to_string());
        }
        Ok(serde_json::from_str(&request.send(service)?.ok()?).unwrap_or_default())
    }

    #[track_caller]
    pub fn call(&self, method: &str, service: &str, path: &str, body: Value) -> Value {
        self.try_call(method, service, path, body).unwrap()
    }

    /// Returns the only list in the reply.
    #[track_caller]
    pub fn list(&self, service: &str, path: &str) -> Vec<Value> {
        let answer = self.call("GET", service, path, Value::Null);
        let mut lists = answer.as_object().unwrap().iter().filter(|(name, _)| !name.ends_with("links"));
        lists.find_map(|(_, list)| list.as_array()).unwrap().clone()
    }

    /// Returns the new item's id.
    #[track_caller]
    pub fn create(&self, service: &str, collection: &str, fields: Value) -> String {
        let item = collection.trim_end_matches('s').replace('-', "_");
        text(&self.call("POST", service, collection, json!({&item: fields}))[item]["id"])
    }

    pub fn await_balancers(&self) {
        eventually("load balancers at rest", || {
            let all = self.list(OCTAVIA, "loadbalancers");
            all.iter().find(|one| one["provisioning_status"] != "ACTIVE").map_or(Ok(()), |one| Err(one.to_string()))
        });
    }
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The item whose name contains `part`.
#[track_caller]
pub fn named(all: Vec<Value>, part: &str) -> Value {
    all.into_iter().find(|item| text(&item["name"]).contains(part)).expect(part)
}
