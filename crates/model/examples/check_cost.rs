//! Times the work of `check` as pools and manifests grow: `cargo run --release -p keelyard-model --example check_cost`.

use std::time::{Duration, Instant};

use keelyard_model::{Blueprint, UserObjects, manifest};
use keelyard_spec::{Context, Report, SourceFile};

fn spec(pools: usize) -> String {
    let pool = |index| format!("  - {{name: pool{index}, count: 2, labels: {{tier: t{index}}}}}\n");
    format!(
        "name: demo\nnetwork: {{cni: cilium, podCIDR: 10.128.0.0/12}}
addons: [{{name: metrics-server}}, {{name: extra, manifest: extra.yaml}}]
pools:\n  - {{name: control, role: control-plane}}\n{}",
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

fn check(spec: &str, workloads: &str) -> Result<Duration, Report> {
    let start = Instant::now();
    let parsed = keelyard_spec::parse(&SourceFile::new("cluster.yaml", spec), &Context::new("/srv", "/root"), None)?;
    let objects = UserObjects::from([("extra".to_owned(), manifest::parse("extra.yaml", workloads.as_bytes())?)]);
    Blueprint::new(&parsed.spec, &parsed.spans, objects)?;
    Ok(start.elapsed())
}

fn main() -> Result<(), Report> {
    println!("pools  workloads  best of 9");
    for (pools, count) in [(50, 0), (500, 0), (50, 500), (500, 500), (50, 5000)] {
        let (spec, workloads) = (spec(pools), workloads(count, pools));
        let best = (0..9).try_fold(Duration::MAX, |best, _| check(&spec, &workloads).map(|time| best.min(time)))?;
        println!("{pools:5}  {count:9}  {best:9.1?}");
    }
    Ok(())
}
