//! The Terraform export, with the real OpenTofu and the real providers. The caller has a network namespace of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde_json::{Value, json};

use crate::cloud::Cloud;
use crate::cluster::{APPLY, Cluster, DELETE};
use crate::proxy::{Faults, Proxy};

pub const RENDER: &str = "render terraform --out module";
const ODD_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAILFDXRyJ6uz8bmRzu2CEAgLgPRJpz76SOCLdqOaz9bwW ${var.a} %{if} $HOME";

/// A round trip through Terraform. `spec` sets every field. `override_file` is put beside the exported files.
pub struct RoundTrip<'a> {
    pub cloud: &'a dyn Cloud,
    pub spec: Value,
    pub override_file: String,
}

impl RoundTrip<'_> {
    pub fn cluster<'p>(&self, proxy: &'p Proxy) -> Cluster<'p> {
        let mut cluster = Cluster::new(self.cloud, proxy);
        cluster.spec = self.spec.clone();
        cluster.set_provider(&json!({"ssh": {"authorizedKeys": [ODD_KEY]}}));
        fs_err::create_dir(cluster.path("module")).unwrap();
        fs_err::write(cluster.path("module/mine_override.tf"), &self.override_file).unwrap();
        cluster
    }

    /// Exports the cluster and runs `tofu apply`. Then neither tool may have anything to change.
    pub fn starts_in_terraform(&self) {
        let before = self.cloud.all_resources();
        let proxy = Proxy::start(self.cloud.origins(), self.cloud.wire_protocol(), Faults::None);
        let mut cluster = self.cluster(&proxy);
        cluster.set_provider(&json!({"managedBy": "terraform"}));
        cluster.run(RENDER);
        assert_eq!(proxy.stats().calls, 0, "the export asked the cloud");
        let first = files(&cluster.path("module"));
        cluster.run(RENDER);
        assert_eq!(files(&cluster.path("module")), first, "a second export differs");
        let all = String::from_iter(first.into_values());
        assert!(!all.contains("PRIVATE KEY") && !all.contains("provisioner") && all.contains("${var.a} %{if} $HOME"));

        for args in ["init", "fmt -check -diff", "validate", "apply -auto-approve -parallelism=40"] {
            tofu(&cluster, args);
        }
        cluster.assert_no_changes("after `tofu apply`");
        let writes = proxy.stats().writes.len();
        cluster.run(APPLY);
        assert_eq!(proxy.stats().writes[writes..], [""; 0]);
        assert_eq!(planned(&cluster), BTreeSet::new(), "after `tofu apply`");
        cluster.assert_no_changes("after `keelyard apply`");

        // A change that would replace a control-plane machine is left to the user, and every other change to Terraform.
        let writes = proxy.stats().writes.len();
        let machines = self.cloud.all_resources();
        cluster.spec["firewall"]["sshAccess"] = json!(["198.51.100.0/24"]);
        cluster.spec["pools"][0]["os"] = json!("debian");
        cluster.set_provider(&json!({"ssh": {"authorizedKeys": []}}));
        cluster.run(APPLY);
        assert!(cluster.stderr().contains("out of date"), "{}", cluster.stderr());
        cluster.refuses(DELETE, &["tofu destroy"]);
        assert_eq!((proxy.stats().writes.len(), self.cloud.all_resources()), (writes, machines));
        cluster.run(RENDER);
        let changes = planned(&cluster);
        let changes_a_rule =
            |change: &String| ["_rule.", "rule_v2.", "firewall."].iter().any(|part| change.contains(part));
        let deletes_control_plane =
            |change: &String| ["instance", "control", "delete"].iter().all(|part| change.contains(part));
        assert!(changes.iter().any(changes_a_rule), "{changes:#?}");
        assert!(!changes.iter().any(deletes_control_plane), "{changes:#?}");

        tofu(&cluster, "destroy -auto-approve -parallelism=40 -refresh=false");
        cluster.run(DELETE);
        assert_eq!(self.cloud.all_resources(), before);
    }

    /// Runs `keelyard apply` and an import. Then Terraform may plan only the changes that `harmless` accepts.
    pub fn is_handed_over(&self, harmless: impl Fn(&str) -> bool) {
        let proxy = Proxy::start(self.cloud.origins(), self.cloud.wire_protocol(), Faults::None);
        let cluster = self.cluster(&proxy);
        cluster.run(APPLY);
        cluster.run(&format!("{RENDER} --import"));
        tofu(&cluster, "init");
        tofu(&cluster, "fmt -check -diff");
        let changes = planned(&cluster);
        assert!(changes.iter().all(|change| harmless(change)), "after the import: {changes:#?}");
        if !changes.is_empty() {
            let before = self.cloud.all_resources();
            tofu(&cluster, "apply -parallelism=40 plan");
            assert_eq!((planned(&cluster), self.cloud.all_resources()), (BTreeSet::new(), before));
            cluster.assert_no_changes("after Terraform took over");
        }
        cluster.run(DELETE);
    }
}

fn files(directory: &Path) -> BTreeMap<PathBuf, String> {
    let paths = fs_err::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| {
            if path.is_dir() { files(&path) } else { [(path.clone(), fs_err::read_to_string(path).unwrap())].into() }
        })
        .collect()
}

/// Terraform's planned changes, each as its address and its action. With `SHOW_PLANS` set, the plan is printed.
pub fn planned(cluster: &Cluster) -> BTreeSet<String> {
    let lines = tofu(cluster, "plan -json -parallelism=40 -out=plan");
    let events = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let changes = events.filter(|event| event["type"] == "planned_change").map(|mut event| event["change"].take());
    let changes = changes.filter(|change| !["noop", "import"].contains(&change["action"].as_str().unwrap()));
    let line = |change: Value| {
        format!("{} {}", change["resource"]["addr"], change["action"]).replace("replace", "delete and create")
    };
    let changes = BTreeSet::from_iter(changes.map(line));
    if !changes.is_empty() && std::env::var_os("SHOW_PLANS").is_some() {
        eprintln!("{}", tofu(cluster, "show plan"));
    }
    changes
}

#[track_caller]
pub fn tofu(cluster: &Cluster, args: &str) -> String {
    let began = Instant::now();
    let output = crate::tofu::run(&cluster.path(""), &cluster.environment, args);
    eprintln!("    tofu {args}: {:.0?}", began.elapsed());
    output
}
