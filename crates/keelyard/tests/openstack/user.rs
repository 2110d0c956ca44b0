//! A member of the project, with a spec and the command line.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cloud::Cloud;
pub use crate::cluster::{APPLY, DELETE};
use crate::harness::{CommandOutput, run};
use crate::services::{Services, items, text};

pub struct User {
    pub spec: Value,
    pub environment: Vec<(&'static str, String)>,
    directory: TempDir,
}

impl User {
    /// One server, in the region that has no Octavia.
    pub fn new(services: &Services, name: &str) -> Self {
        let mut spec = services.spec();
        spec["name"] = json!(name);
        spec["provider"]["openstack"] = json!({"cloud": "without-octavia"});
        spec["pools"][1]["count"] = json!(0);
        spec["cloudLabels"] = json!({});
        let environment = vec![("OS_CLIENT_CONFIG_FILE", services.clouds_file().display().to_string())];
        Self { spec, environment, directory: TempDir::new().unwrap() }
    }

    pub fn provider(&mut self) -> &mut Value {
        &mut self.spec["provider"]["openstack"]
    }

    pub fn keelyard(&self, args: &str) -> CommandOutput {
        let directory = self.directory.path();
        fs_err::write(directory.join("cluster.yaml"), self.spec.to_string()).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_keelyard"));
        command.args(args.split(' ')).current_dir(directory).env_clear().env("HOME", directory);
        run(command.env("PATH", std::env::var_os("PATH").unwrap()).envs(self.environment.clone()), "")
    }

    /// Each change as in `create server control-1`.
    #[track_caller]
    pub fn plan(&self) -> Vec<String> {
        let plan = self.keelyard("plan --only infrastructure -o json").json();
        let line = |change: &Value| ["action", "kind", "name"].map(|field| text(&change[field])).join(" ");
        items(&plan["changes"]).iter().map(line).collect()
    }

    #[track_caller]
    pub fn apply(&self) {
        self.keelyard(APPLY).ok();
        assert_eq!(self.plan(), [""; 0]);
    }
}
