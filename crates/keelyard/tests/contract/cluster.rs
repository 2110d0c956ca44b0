//! A user with a spec, a state directory and the command line.

use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cloud::Cloud;
use crate::proxy::Proxy;

pub const APPLY: &str = "apply --yes --only infrastructure";
pub const DELETE: &str = "delete --yes";

/// This timeout only turns a hang into a failure.
const TIMEOUT: Duration = Duration::from_secs(900);

/// A cluster's spec and state. All clusters have the same name, and each has its own state.
pub struct Cluster<'a> {
    pub spec: Value,
    pub environment: Vec<(String, String)>,
    proxy: &'a Proxy,
    directory: TempDir,
}

impl<'a> Cluster<'a> {
    pub fn new(cloud: &dyn Cloud, proxy: &'a Proxy) -> Self {
        let directory = TempDir::new().unwrap();
        let mut spec = cloud.spec();
        spec["name"] = json!("contract.example");
        Self { spec, environment: cloud.environment(proxy, directory.path()), proxy, directory }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Sets fields of `provider.<cloud>`.
    pub fn set_provider(&mut self, fields: &Value) {
        let settings = self.spec["provider"].as_object_mut().unwrap().values_mut().next().unwrap();
        settings.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    }

    pub fn workers(&mut self) -> &mut Value {
        &mut self.spec["pools"].as_array_mut().unwrap().last_mut().unwrap()["count"]
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn run(&self, args: &str) -> String {
        let status = self.wait(self.start(args), args).expect("the proxy was disconnected");
        self.assert_success(args, status);
        self.read_output("stdout")
    }

    /// Runs a command that must succeed, and must make no call that `explain permissions` omits for this spec.
    #[track_caller]
    pub fn run_within_permissions(&self, args: &str) {
        self.run(&format!("{args} -v"));
        self.assert_within_permissions();
    }

    /// The last command must have run with `-v` or `-vv`.
    #[track_caller]
    pub fn assert_within_permissions(&self) {
        let log = self.stderr();
        let omitted = Vec::from_iter(log.lines().filter(|line| line.contains("is not among the permissions")));
        assert!(omitted.is_empty(), "`explain permissions` omits calls that were made: {omitted:#?}");
    }

    #[track_caller]
    pub fn refuses(&self, args: &str, reasons: &[&str]) {
        let status = self.wait(self.start(args), args).expect("the proxy was disconnected");
        let output = self.stderr();
        assert!(
            !status.success() && reasons.iter().all(|reason| output.contains(reason)),
            "{reasons:?} are not in:\n{output}"
        );
    }

    /// The last command's standard error.
    pub fn stderr(&self) -> String {
        self.read_output("stderr")
    }

    /// Kills the command once the cloud has received this many writes. Returns false if it succeeded with fewer.
    #[track_caller]
    pub fn kill_after(&self, writes: usize, args: &str) -> bool {
        self.proxy.cut_after(writes);
        let status = self.wait(self.start(args), args);
        self.proxy.reconnect();
        match status {
            Some(status) => {
                self.assert_success(args, status);
                false
            }
            None => true,
        }
    }

    #[track_caller]
    pub fn plan(&self) -> Vec<Value> {
        let writes = self.proxy.stats().writes.len();
        let plan: Value = serde_json::from_str(&self.run("plan --only infrastructure -o json")).unwrap();
        assert_eq!(self.proxy.stats().writes[writes..], [""; 0], "a plan changed the cloud");
        plan["changes"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn assert_no_changes(&self, when: &str) {
        let changes = self.plan();
        assert!(changes.is_empty(), "{when}, the plan has changes: {:#}", json!(changes));
    }

    fn start(&self, args: &str) -> Child {
        fs_err::write(self.path("cluster.yaml"), self.spec.to_string()).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_keelyard"));
        command.args(args.split_whitespace()).current_dir(self.directory.path()).env_clear();
        for (variable, directory) in [("HOME", "home"), ("KEELYARD_STATE", "state"), ("KEELYARD_CACHE", "cache")] {
            command.env(variable, self.path(directory));
        }
        command.env("PATH", std::env::var_os("PATH").unwrap()).envs(self.environment.clone());
        let file = |name| fs_err::File::create(self.path(name)).unwrap().into_file();
        command.stdin(Stdio::null()).stdout(file("stdout")).stderr(file("stderr")).spawn().unwrap()
    }

    /// Waits for the command. Returns `None` if it was killed because the proxy was disconnected.
    fn wait(&self, mut child: Child, args: &str) -> Option<ExitStatus> {
        let started = Instant::now();
        loop {
            let status = child.try_wait().unwrap();
            let is_cut = self.proxy.is_cut();
            let is_late = started.elapsed() > TIMEOUT;
            if is_cut || is_late {
                child.kill().unwrap();
                child.wait().unwrap();
                assert!(is_cut, "`{args}` hangs:\n{}", self.read_output("stderr"));
                return None;
            }
            if status.is_some() {
                return status;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    #[track_caller]
    fn assert_success(&self, args: &str, status: ExitStatus) {
        assert!(
            status.success(),
            "`{args}` failed ({status}):\n{}{}",
            self.read_output("stdout"),
            self.read_output("stderr")
        );
    }

    fn read_output(&self, stream: &str) -> String {
        fs_err::read_to_string(self.path(stream)).unwrap()
    }
}
