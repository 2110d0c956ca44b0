//! Times the engine's plan and apply for 100 and 1,000 single machines: `cargo bench --bench apply`.
//!
//! The fake cloud responds at once, so the benchmark measures only the engine.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use keelyard_engine::{
    CallLimits, ChangeEffect, ObservedResource, ProviderError, Resource, ResourceInputs, ResourceKey, ResourceProvider,
    apply, plan,
};
use serde::Serialize;

const OWNER: &str = "benchmark";
const MACHINES: [usize; 2] = [100, 1000];
const RULES: usize = 30;
const RUNS: usize = 15;
/// The largest allowed slowdown for ten times as many machines. Sorted maps add a logarithmic factor, and a quadratic
/// loop would give 100.
const MAX_SLOWDOWN: f64 = 15.0;

#[derive(Serialize)]
struct FakeResource {
    #[serde(skip)]
    key: ResourceKey,
    #[serde(skip)]
    dependencies: Vec<ResourceKey>,
    image: u32,
}

impl Resource for FakeResource {
    fn key(&self) -> ResourceKey {
        self.key.clone()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        self.dependencies.clone()
    }

    fn on_change(&self, _: &str) -> ChangeEffect {
        ChangeEffect::Replace
    }

    fn on_replaced(&self, _: &ResourceKey) -> ChangeEffect {
        ChangeEffect::Replace
    }
}

/// Each call yields once, so that calls overlap as they do on a network.
struct InstantCloud;

#[async_trait]
impl ResourceProvider for InstantCloud {
    type Resource = FakeResource;
    type Outputs = ();

    async fn observe(&self) -> Result<Vec<ObservedResource<()>>, ProviderError> {
        Ok(Vec::new())
    }

    async fn create(&self, _: &FakeResource, _: &ResourceInputs<()>) -> Result<(), ProviderError> {
        tokio::task::yield_now().await;
        Ok(())
    }

    async fn update(
        &self,
        _: &FakeResource,
        _: &ObservedResource<()>,
        _: &ResourceInputs<()>,
    ) -> Result<(), ProviderError> {
        tokio::task::yield_now().await;
        Ok(())
    }

    async fn delete(&self, _: &ObservedResource<()>) -> Result<(), ProviderError> {
        tokio::task::yield_now().await;
        Ok(())
    }
}

/// Models a cluster on OpenStack: each server has a port, which depends on the network and on every rule.
fn cluster(machines: usize, image: u32) -> Vec<FakeResource> {
    let network = ResourceKey::new("network", "nodes");
    let mut items = vec![FakeResource { key: network.clone(), dependencies: Vec::new(), image: 0 }];
    for number in 0..RULES {
        items.push(FakeResource {
            key: ResourceKey::new("rule", number.to_string()),
            dependencies: vec![network.clone()],
            image: 0,
        });
    }
    let shared = Vec::from_iter(items.iter().map(FakeResource::key));
    for number in 0..machines {
        let port = ResourceKey::new("port", format!("workers-{number}"));
        items.push(FakeResource {
            key: ResourceKey::new("server", &port.name),
            dependencies: vec![port.clone()],
            image,
        });
        items.push(FakeResource { key: port, dependencies: shared.clone(), image: 0 });
    }
    items
}

/// The median times of the plan and of the apply that lead from `before` to `after`.
async fn measure(before: &[FakeResource], after: &[FakeResource]) -> Result<[Duration; 2]> {
    let observed = before.iter().map(|item| ObservedResource::from_resource(item, Some(OWNER.to_owned()), ()));
    let observed = observed.collect::<Result<Vec<_>, _>>()?;
    let limits = CallLimits { concurrency: 16, ..CallLimits::default() };
    let mut plans = Vec::new();
    let mut applies = Vec::new();
    for _ in 0..RUNS {
        let started = Instant::now();
        let mut work = plan(after, &observed, OWNER)?;
        plans.push(started.elapsed());

        let started = Instant::now();
        let report = apply(&InstantCloud, &mut work, &limits, |_| {}).await.into_result()?;
        applies.push(started.elapsed());
        ensure!(!report.done.is_empty() && report.done.len() == work.plan().changes.len(), "changes were left undone");
    }
    Ok([plans, applies].map(|mut times| {
        times.sort();
        times[RUNS / 2]
    }))
}

/// The image of the machines before and after, or `None` for no cluster.
const SCENARIOS: [(&str, Option<u32>, Option<u32>); 3] =
    [("create", None, Some(1)), ("replace", Some(1), Some(2)), ("delete", Some(1), None)];

async fn run() -> Result<ExitCode> {
    let [few, many] = MACHINES;
    println!("Medians of {RUNS}\n{:16} {few:>10} {many:>10} {:>6}", "machines", "ratio");
    let mut is_linear = true;
    for (scenario, before, after) in SCENARIOS {
        let mut times = Vec::new();
        for machines in MACHINES {
            let items = |image: Option<u32>| image.map(|image| cluster(machines, image)).unwrap_or_default();
            times.push(measure(&items(before), &items(after)).await?);
        }
        for (index, stage) in ["plan", "apply"].into_iter().enumerate() {
            let small = times[0][index];
            let large = times[1][index];
            let ratio = large.div_duration_f64(small);
            println!("{scenario:8} {stage:7} {small:>10.1?} {large:>10.1?} {ratio:6.1}");
            is_linear &= ratio <= MAX_SLOWDOWN;
        }
    }
    println!("The target is a ratio of at most {MAX_SLOWDOWN}: {}.", if is_linear { "met" } else { "missed" });
    Ok(if is_linear { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn main() -> Result<ExitCode> {
    // `cargo bench` passes `--bench`, and `cargo test --all-targets` does not.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(ExitCode::SUCCESS);
    }
    tokio::runtime::Builder::new_current_thread().enable_time().build()?.block_on(run())
}
