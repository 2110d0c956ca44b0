//! Times observing and planning the upgrade of a large simulated cluster: `cargo bench --bench planner`.
#![allow(clippy::unwrap_used, dead_code, reason = "it uses a part of the simulation, which fails by panicking")]

#[path = "../tests/simulation/backend/mod.rs"]
mod backend;
#[path = "../tests/simulation/invariants.rs"]
mod invariants;
#[path = "../tests/simulation/operator.rs"]
mod operator;
#[path = "../tests/simulation/shape.rs"]
mod shape;
#[path = "../tests/simulation/trace.rs"]
mod trace;
#[path = "../tests/simulation/world/mod.rs"]
mod world;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use keelyard_lifecycle::PlanSummary;
use operator::{Command, Operator};
use shape::{NEW, Platform, Shape};

const RUNS: usize = 7;
const WORKERS: [u32; 2] = [500, 5000];
const MAX_DURATION: Duration = Duration::from_secs(1);
const MAX_MEGABYTES: u64 = 150;
/// The largest factor by which the time may grow for ten times as many nodes.
const MAX_GROWTH: f64 = 12.0;

/// A running cluster, and the upgrade that concerns every one of its nodes.
fn prepare(platform: Platform, workers: u32) -> (Operator, Command) {
    let shape = Shape { workers, ..Shape::new(platform, 3) };
    let mut operator = Operator::new(shape);
    operator.checks_invariants = false;
    operator.succeed(&Command::Apply(shape));
    let upgrade = Shape { version: NEW, ..shape };
    // Reading the spec has a benchmark of its own.
    upgrade.desired();
    (operator, Command::Apply(upgrade))
}

fn time_plan((operator, command): &mut (Operator, Command)) -> Duration {
    let began = Instant::now();
    let summary = PlanSummary::from(&operator.plan(command).unwrap());
    let took = began.elapsed();
    let drains = summary.steps.iter().filter(|step| step.action == "drain").count();
    assert_eq!(drains, operator.world.machines.len());
    took
}

/// The peak memory of the whole process, which includes the simulated clusters.
fn peak_megabytes() -> u64 {
    let status = fs_err::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim().trim_end_matches(" kB").parse::<u64>().unwrap() / 1024
}

fn median<T: PartialOrd + Copy>(mut values: Vec<T>) -> T {
    values.sort_by(|one, other| one.partial_cmp(other).unwrap());
    values[values.len() / 2]
}

fn main() -> ExitCode {
    let mut meets_targets = true;
    for platform in [Platform::Machines, Platform::Groups] {
        let mut clusters = WORKERS.map(|workers| prepare(platform, workers));
        let pairs: Vec<[Duration; 2]> = (0..RUNS).map(|_| clusters.each_mut().map(time_plan)).collect();
        let small = median(pairs.iter().map(|[small, _]| *small).collect());
        let large = median(pairs.iter().map(|[_, large]| *large).collect());
        let growth = median(pairs.iter().map(|[small, large]| large.div_duration_f64(*small)).collect());
        let peak = peak_megabytes();
        println!(
            "{platform:?}: {small:.0?} for 500 workers, {large:.0?} for 5,000 ({growth:.1} times), {peak} MB at most"
        );
        meets_targets &= large < MAX_DURATION && growth <= MAX_GROWTH && peak < MAX_MEGABYTES;
    }
    if meets_targets { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
