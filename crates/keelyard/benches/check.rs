//! Times the `keelyard check` process as pools and manifests grow: `cargo bench --bench check`.

use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

const RUNS: usize = 15;
const NO_ADDON_BUDGET: Duration = Duration::from_millis(50);
const POOLS_BUDGET: Duration = Duration::from_millis(100);
const OBJECTS_BUDGET: Duration = Duration::from_secs(2);
const OBJECTS_MB: f64 = 300.0;
/// What ten times the input may cost.
const GROWTH: f64 = 12.0;

fn spec(pools: usize, has_manifest: bool) -> String {
    let mut addons = vec!["metrics-server"];
    if has_manifest {
        addons.push("{name: extra, manifest: extra.yaml}");
    }
    let pool = |index| format!("  - {{name: pool{index}, count: 2, labels: {{tier: t{index}}}}}\n");
    format!(
        "name: demo\nnetwork: {{cni: cilium, podCIDR: 10.128.0.0/12}}\naddons: [{}]
pools:\n  - {{name: control, role: control-plane}}\n{}",
        addons.join(", "),
        (0..pools).map(pool).collect::<String>()
    )
}

/// Each takes a host port, which it shares with a workload on every other pool.
fn daemons(count: usize, pools: usize) -> String {
    let daemon = |index| {
        let tier = index % pools;
        let port = 11_000 + index / pools;
        format!(
            "---\napiVersion: apps/v1\nkind: DaemonSet\nmetadata: {{name: agent{index}}}\nspec:
  selector: {{matchLabels: {{app: agent{index}}}}}\n  template:\n    metadata: {{labels: {{app: agent{index}}}}}\n    spec:
      hostNetwork: true\n      nodeSelector: {{tier: t{tier}}}
      containers: [{{name: main, image: agent, ports: [{{containerPort: {port}}}]}}]\n"
        )
    };
    (0..count).map(daemon).collect()
}

/// One CRD, and applications of ten objects each that refer to one another, all in one namespace.
fn applications(objects: usize) -> String {
    let (definition, application) = include_str!("check.yaml").split_once("# Each application\n").unwrap_or_default();
    let application = |index: usize| {
        application.replace("NAME", &format!("app{index}")).replace("PORT", &(11_000 + index).to_string())
    };
    definition.to_owned() + &(0..objects / 10).map(application).collect::<String>()
}

struct Cost {
    /// The median time.
    time: Duration,
    peak_mb: f64,
}

fn measure(pools: usize, what: &str, manifest: &str) -> Result<Cost> {
    let directory = tempfile::tempdir()?;
    fs_err::write(directory.path().join("cluster.yaml"), spec(pools, !manifest.is_empty()))?;
    fs_err::write(directory.path().join("extra.yaml"), manifest)?;
    let mut check = Command::new(env!("CARGO_BIN_EXE_keelyard"));
    check.arg("check").current_dir(directory.path()).env("KEELYARD_STATE", directory.path().join("state"));
    let mut times = Vec::new();
    for _ in 0..RUNS {
        let started = Instant::now();
        let output = check.output()?;
        times.push(started.elapsed());
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    times.sort();
    let cost = Cost { time: times[RUNS / 2], peak_mb: peak_mb(&mut check)? };
    println!("{pools:5}  {what:20}  {:12.1?}  {:8.0} MB", cost.time, cost.peak_mb);
    Ok(cost)
}

/// Runs the command once more, and reads the kernel's high-water mark of its memory until it ends.
fn peak_mb(command: &mut Command) -> Result<f64> {
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let mut peak_kb = 0.0;
    while child.try_wait()?.is_none() {
        let status = fs_err::read_to_string(format!("/proc/{}/status", child.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        peak_kb = line.and_then(|line| line.trim_end_matches("kB").trim().parse().ok()).unwrap_or(peak_kb);
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(peak_kb * 1024.0 / 1e6)
}

fn main() -> Result<ExitCode> {
    println!("pools  add-on                median of {RUNS}  peak memory");
    let no_addon = measure(1, "none", "")?;
    let plain = measure(50, "none", "")?;
    let more_pools = measure(500, "none", "")?;
    let objects = measure(1, "500 objects", &applications(500))?;
    let more_objects = measure(1, "5,000 objects", &applications(5000))?;
    let busy = measure(50, "500 DaemonSets", &daemons(500, 50))?;
    let busy_with_more_pools = measure(500, "500 DaemonSets", &daemons(500, 500))?;
    let more_daemons = measure(50, "5,000 DaemonSets", &daemons(5000, 50))?;
    println!();

    let mut all_met = true;
    let mut verdict = |text: String, met: bool| {
        println!("{text}: {}", if met { "met" } else { "MISSED" });
        all_met &= met;
    };
    for (what, cost, budget) in [
        ("no add-on", &no_addon, NO_ADDON_BUDGET),
        ("50 pools", &plain, POOLS_BUDGET),
        ("5,000 objects", &more_objects, OBJECTS_BUDGET),
    ] {
        verdict(format!("{what}: {:.1?}, of {budget:?} allowed", cost.time), cost.time < budget);
    }
    let peak_mb = more_objects.peak_mb;
    verdict(format!("5,000 objects: {peak_mb:.0} MB, of {OBJECTS_MB} MB allowed"), peak_mb < OBJECTS_MB);
    for (what, small, large) in [
        ("objects", &objects, &more_objects),
        ("pools", &plain, &more_pools),
        ("pools under 500 DaemonSets", &busy, &busy_with_more_pools),
        ("DaemonSets", &busy, &more_daemons),
    ] {
        let growth = large.time.div_duration_f64(small.time);
        verdict(format!("ten times the {what} cost {growth:.1} times as much, of {GROWTH} allowed"), growth <= GROWTH);
    }
    Ok(if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
