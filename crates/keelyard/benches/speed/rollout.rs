//! The same upgrade of 12 local workers, in batches of 25% and one at a time.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use keelyard_bundle::Bundle;
use keelyard_spec::{Version, release};
use serde_json::json;

use crate::Figures;
use crate::cost::KEELYARD;

const WORKERS: usize = 12;
const FROM: Version = Version::new(1, 33, 4);
/// As long as CoreDNS takes to terminate. So a drain costs the same wherever the scheduler has put CoreDNS's pods.
const GRACE_SECONDS: u32 = 5;

/// In seconds.
struct Upgrade {
    /// From the drain of the first worker until `apply` returns.
    workers: f64,
    /// Also the uploads, the control plane and the add-ons, which `rollout` has no part in.
    whole: f64,
}

pub fn pair(bundle: &Bundle, baseline_first: bool) -> Result<Figures> {
    let one_at_a_time = || in_new_cluster(bundle, "{}");
    let earlier = baseline_first.then(one_at_a_time).transpose()?;
    let batched = in_new_cluster(bundle, "{maxUnavailable: 25%}")?;
    let serial = earlier.map_or_else(one_at_a_time, Ok)?;
    let figures = [
        ("the workers at 25% (s)", batched.workers),
        ("the workers one at a time (s)", serial.workers),
        ("25% / one at a time", batched.workers / serial.workers),
        ("the whole apply at 25% (s)", batched.whole),
        ("the whole apply one at a time (s)", serial.whole),
        ("25% / one at a time, of the whole", batched.whole / serial.whole),
    ];
    Ok(figures.map(|(name, value)| (name.to_owned(), value)).into())
}

fn in_new_cluster(bundle: &Bundle, rollout: &str) -> Result<Upgrade> {
    let directory = tempfile::tempdir()?;
    let upgrade = create_and_upgrade(bundle, rollout, directory.path());
    let deleted = output(&mut keelyard(directory.path(), "delete --yes"));
    if deleted.is_err() {
        eprintln!("a cluster may be left: run `keelyard delete` in {}", directory.keep().display());
    }
    let upgrade = upgrade?;
    deleted?;
    eprintln!("rollout {rollout}: the workers took {:.1} s of {:.1} s", upgrade.workers, upgrade.whole);
    Ok(upgrade)
}

fn create_and_upgrade(bundle: &Bundle, rollout: &str, directory: &Path) -> Result<Upgrade> {
    let write_spec = |version: Version| {
        let spec = format!(
            "name: speed-{}\nstate: state\nkubernetes: {{source: packages, version: {version}}}\n\
             provider: {{local: {{uplink: false}}}}\n\
             pools: [{{name: control, role: control-plane}}, {{name: workers, count: {WORKERS}, rollout: {rollout}}}]\n",
            std::process::id()
        );
        fs_err::write(directory.join("cluster.yaml"), spec)
    };
    write_spec(FROM)?;
    output(&mut keelyard(directory, "apply --yes"))?;
    start_workload(bundle, directory)?;
    write_spec(bundle.version)?;
    output(&mut keelyard(directory, "bundle fetch"))?;
    time_apply(directory)
}

/// A pod for each worker, which the scheduler spreads. Each ignores SIGTERM, and so uses its grace period up.
fn start_workload(bundle: &Bundle, directory: &Path) -> Result<()> {
    let labels = json!({"app": "work"});
    let container = json!({"name": "work", "image": release::TOOLBOX_IMAGE, "command": ["sleep", "86400"]});
    let pod = json!({"terminationGracePeriodSeconds": GRACE_SECONDS, "containers": [container]});
    let deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "work"},
        "spec": {
            "replicas": WORKERS,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    });
    fs_err::write(directory.join("work.json"), deployment.to_string())?;
    fs_err::write(directory.join("kubeconfig"), output(&mut keelyard(directory, "kubeconfig"))?)?;
    for args in ["create -f work.json", "rollout status deployment/work --timeout 3m"] {
        let mut kubectl = Command::new(&bundle.file("kubectl")?.path);
        kubectl.args(["--kubeconfig", "kubeconfig", "--cache-dir", "kube-cache"]).args(args.split(' '));
        output(kubectl.current_dir(directory).env("NO_PROXY", "*").env("no_proxy", "*"))?;
    }
    Ok(())
}

fn time_apply(directory: &Path) -> Result<Upgrade> {
    let began = Instant::now();
    let mut child = keelyard(directory, "apply --yes -v").stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let mut log = String::new();
    let mut first_drain = None;
    for line in BufReader::new(child.stderr.take().context("keelyard has no output")?).lines() {
        let line = line?;
        if line.contains(" action=drain nodes=workers-") {
            first_drain.get_or_insert_with(Instant::now);
        }
        log += &format!("{line}\n");
    }
    ensure!(child.wait()?.success(), "the upgrade failed:\n{log}");
    let first_drain = first_drain.with_context(|| format!("no worker was drained:\n{log}"))?;
    let upgrade = Upgrade { workers: first_drain.elapsed().as_secs_f64(), whole: began.elapsed().as_secs_f64() };
    eprint!("{log}");
    Ok(upgrade)
}

fn keelyard(directory: &Path, args: &str) -> Command {
    let mut command = Command::new(KEELYARD);
    command.args(args.split(' ')).current_dir(directory).stdin(Stdio::null());
    command
}

fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}
