//! Times the `keelyard check` process as pools and manifests grow: `cargo bench --bench check`.

use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

const RUNS: usize = 15;
const BUDGET: Duration = Duration::from_millis(100);
/// What ten times the input may cost.
const GROWTH: f64 = 12.0;

fn spec(pools: usize, has_manifest: bool) -> String {
    let mut addons = vec!["metrics-server"];
    addons.extend(has_manifest.then_some("{name: extra, manifest: extra.yaml}"));
    let pool = |index| format!("  - {{name: pool{index}, count: 2, labels: {{tier: t{index}}}}}\n");
    format!(
        "name: demo\nnetwork: {{cni: cilium, podCIDR: 10.128.0.0/12}}\naddons: [{}]
pools:\n  - {{name: control, role: control-plane}}\n{}",
        addons.join(", "),
        (0..pools).map(pool).collect::<String>()
    )
}

/// Each takes a host port, which it shares with a workload on every other pool.
fn workloads(count: usize, pools: usize) -> String {
    let workload = |index| {
        let (tier, port) = (index % pools, 11_000 + index / pools);
        format!(
            "---\napiVersion: apps/v1\nkind: DaemonSet\nmetadata: {{name: agent{index}}}\nspec:\n  template:\n    spec:
      hostNetwork: true\n      nodeSelector: {{tier: t{tier}}}
      containers: [{{name: main, image: agent, ports: [{{containerPort: {port}}}]}}]\n"
        )
    };
    (0..count).map(workload).collect()
}

/// The median.
fn measure(pools: usize, count: usize) -> Result<Duration> {
    let folder = tempfile::tempdir()?;
    fs_err::write(folder.path().join("cluster.yaml"), spec(pools, count > 0))?;
    fs_err::write(folder.path().join("extra.yaml"), workloads(count, pools))?;
    let mut check = Command::new(env!("CARGO_BIN_EXE_keelyard"));
    check.arg("check").current_dir(folder.path()).env("KEELYARD_STATE", folder.path().join("state"));
    let mut times = Vec::new();
    for _ in 0..RUNS {
        let started = Instant::now();
        let output = check.output()?;
        times.push(started.elapsed());
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    times.sort();
    println!("{pools:5}  {count:9}  {:9.1?}", times[RUNS / 2]);
    Ok(times[RUNS / 2])
}

fn main() -> Result<ExitCode> {
    println!("pools  workloads  median of {RUNS}");
    let [plain, more_pools] = [measure(50, 0)?, measure(500, 0)?];
    let [busy, busy_with_more_pools, more_workloads] = [measure(50, 500)?, measure(500, 500)?, measure(50, 5000)?];

    let mut all_met = true;
    let mut verdict = |text: String, met: bool| {
        println!("{text}: {}", if met { "met" } else { "MISSED" });
        all_met &= met;
    };
    verdict(format!("\n50 pools take {plain:.1?}, of {BUDGET:?} allowed"), plain < BUDGET);
    for (what, small, large) in [
        ("pools", plain, more_pools),
        ("pools under 500 workloads", busy, busy_with_more_pools),
        ("workloads", busy, more_workloads),
    ] {
        let growth = large.div_duration_f64(small);
        verdict(format!("ten times the {what} cost {growth:.1} times as much, of {GROWTH} allowed"), growth <= GROWTH);
    }
    Ok(if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
