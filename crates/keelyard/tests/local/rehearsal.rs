//! `rehearse`.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use keelyard_bundle::{NoProgress, Progress, Task};
use keelyard_lifecycle::{CheckVerdict, CommandContext, LoadPurpose, Reporter};
use keelyard_spec::{Location, SourceFile, SpecContext};
use serde_json::{Value, json};

use crate::harness::{Cluster, run, web};

#[test]
#[ignore = "needs root"]
fn a_cloud_spec_is_rehearsed_and_what_cannot_run_is_not_called_passed() {
    let cluster = Cluster::new(
        "cloud",
        "provider: {aws: {region: eu-west-1, zones: [eu-west-1a]}}
network: {cni: cilium}
firewall: {sshAccess: [203.0.113.0/24], rules: [{name: db, from: web, to: db, protocol: tcp, ports: 5432}]}
pools:
  - {name: control, role: control-plane, count: 3}
  - {name: web, count: 40}
  - {name: db, count: 3, taints: ['db=yes:NoSchedule']}
addons: [{name: metrics-server}, {name: web, manifest: web.yaml}]",
    );
    cluster.write("web.yaml", &json!({"apiVersion": "v1", "kind": "List", "items": web()}).to_string());
    let result = cluster.keelyard("rehearse -o json").json();
    let verdict = |name: &str| {
        let found = result["checks"].as_array().unwrap().iter().find(|check| check["name"] == name);
        found.map_or(Value::Null, |check| check["verdict"].clone())
    };
    for name in ["web-1 to db-1", "pods on db-1 to control-1", "outside to web-1", "pod traffic", "DNS", "add-on web"] {
        assert_eq!(verdict(name), "passed", "{name}: {result:#}");
    }
    for name in ["add-on cilium", "add-on metrics-server"] {
        assert_eq!(verdict(name), "not-run", "{name}: {result:#}");
    }
    assert_eq!(cluster.keelyard("list -o json").json(), json!([]));
}

/// Drops the tunnel's packets on the twin's worker, once the twin is up and before it is probed.
struct TunnelBreaker {
    state: PathBuf,
}

impl Progress for TunnelBreaker {
    fn start(&self, label: &str, total: Option<u64>) -> Box<dyn Task> {
        NoProgress.start(label, total)
    }
}

impl Reporter for TunnelBreaker {
    fn step(&self, text: &str) {
        if text != "probing ports and pods" {
            return;
        }
        let rules = "add table inet fault
            add chain inet fault in { type filter hook input priority -10; }
            add rule inet fault in udp dport 8472 drop";
        let mut command = Command::new(env!("CARGO_BIN_EXE_keelyard"));
        command.args(["exec", "workers-1", "--name", "test-broken-twin", "--", "nft", rules]);
        run(command.env("KEELYARD_STATE", &self.state).env_remove("KEELYARD_PASSPHRASE"), "").ok();
    }

    fn warn(&self, _: &str) {}

    fn is_interactive(&self) -> bool {
        false
    }

    fn confirm(&self, _: &str, _: &keelyard_lifecycle::PlanSummary) -> anyhow::Result<()> {
        Ok(())
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_rehearsal_without_pod_traffic_fails_and_names_the_flow() {
    let directory = tempfile::tempdir().unwrap();
    let tools = CommandContext {
        cache: keelyard_testbed::cache().unwrap(),
        node_binary: env!("CARGO_BIN_EXE_keelyard-node").into(),
        passphrase: None,
        owner: None,
        timeout: CommandContext::DEFAULT_TIMEOUT,
        observer: Arc::new(TunnelBreaker { state: directory.path().into() }),
    };
    let file = SourceFile::new("cluster.yaml", "{name: test-broken, state: .}");
    let context = SpecContext::new(directory.path(), directory.path());
    let downloader = keelyard_lifecycle::Downloader::of(&tools);
    let loaded = keelyard_lifecycle::load(&file, &context, LoadPurpose::Describe, &downloader).await.unwrap();
    let state = Location::Directory(directory.path().into());
    let result = keelyard_lifecycle::rehearse(&tools, &loaded, &state, false).await.unwrap();
    let failed: Vec<_> = result.checks.iter().filter(|check| check.verdict == CheckVerdict::Failed).collect();
    assert!(!result.passed && failed.len() == 1, "{result:#?}");
    assert!(failed[0].name == "pod traffic" && failed[0].detail.contains("8472/udp"), "{result:#?}");
}
