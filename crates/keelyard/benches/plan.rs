//! Measures the `keelyard plan` process for a large cluster on an emulated cloud. It needs `moto_server` on `PATH`.
//!
//! `cargo bench --bench plan -- [gce|aws]... [--pools N] [--workers N] [--runs N]`

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use keelyard_testbed::gce::{self, Gce};
use keelyard_testbed::moto::Moto;
use keelyard_testbed::web::HttpServer;
use serde_json::{Value, json};

#[derive(Parser)]
struct Arguments {
    #[arg(default_values = ["gce", "aws"])]
    clouds: Vec<Cloud>,
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..))]
    pools: u16,
    /// The number of workers in each pool.
    #[arg(long, default_value_t = 100)]
    workers: u16,
    /// How often each plan is measured.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Given by `cargo bench`, and not by `cargo test --all-targets`.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Cloud {
    Gce,
    Aws,
}

/// What has passed between keelyard and the emulator.
#[derive(Default)]
struct Traffic {
    calls: AtomicUsize,
    reply_bytes: AtomicUsize,
}

struct Cost {
    time: Duration,
    /// keelyard's own CPU time, without the emulator's.
    cpu_time: Duration,
    calls: usize,
    reply_bytes: usize,
    peak_bytes: usize,
}

struct User<'a> {
    directory: &'a Path,
    environment: Vec<(String, String)>,
    traffic: &'a Traffic,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if !arguments.bench {
        return Ok(());
    }
    let Arguments { pools, workers, runs, .. } = arguments;
    for cloud in &arguments.clouds {
        println!("\n{cloud:?}: {pools} pools of {workers} workers; of {runs} runs, the one with the median time");
        match cloud {
            Cloud::Gce => {
                let provider = json!({"gce": {"project": gce::PROJECT, "region": gce::REGION, "zones": gce::ZONES}});
                let emulator = Gce::start()?;
                measure(&arguments, provider, emulator.origin(), Gce::env_at)?;
            }
            Cloud::Aws => {
                let provider = json!({"aws": {"region": Moto::REGION, "zones": ["us-east-1a", "us-east-1b"]}});
                let emulator = Moto::start_strict()?;
                measure(&arguments, provider, emulator.url(), Moto::env_at)?;
            }
        }
    }
    Ok(())
}

fn spec(arguments: &Arguments, provider: Value) -> Value {
    let workers = (1..=arguments.pools).map(|pool| json!({"name": format!("pool{pool}"), "count": arguments.workers}));
    let control = json!({"name": "control", "role": "control-plane", "count": 3});
    json!({
        "name": "large",
        "provider": provider,
        "network": {"podCIDR": "100.64.0.0/10"},
        "firewall": {"sshAccess": ["203.0.113.0/24"], "apiAccess": ["203.0.113.0/24"]},
        "pools": Vec::from_iter([control].into_iter().chain(workers)),
    })
}

fn measure(
    arguments: &Arguments,
    provider: Value,
    origin: &str,
    env_at: fn(&str) -> Vec<(String, String)>,
) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let traffic = Arc::new(Traffic::default());
    let counted = traffic.clone();
    let origin = origin.to_owned();
    let proxy = HttpServer::start(move |request| {
        let reply = request.send(&origin).ok()?;
        counted.calls.fetch_add(1, Relaxed);
        counted.reply_bytes.fetch_add(reply.body.len(), Relaxed);
        Some(reply)
    })?;
    fs_err::write(directory.path().join("cluster.yaml"), spec(arguments, provider).to_string())?;
    let user = User { directory: directory.path(), environment: env_at(proxy.origin()), traffic: &traffic };

    println!(
        "{:24} {:>8} {:>13} {:>6} {:>12} {:>11}",
        "", "time (s)", "processor (s)", "calls", "replies (MB)", "memory (MB)"
    );
    let (cost, changes) = user.plan(arguments.runs)?;
    ensure!(changes > arguments.pools.into(), "the first plan has only {changes} changes");
    show(&format!("plan with {changes} changes"), &cost);
    show("apply (once)", &user.run("apply --yes --only infrastructure")?);
    let (cost, changes) = user.plan(arguments.runs)?;
    ensure!(changes == 0, "the plan after apply has {changes} changes");
    show("plan with no change", &cost);
    Ok(())
}

fn show(title: &str, cost: &Cost) {
    let [time, cpu_time] = [cost.time, cost.cpu_time].map(|time| time.as_secs_f64());
    let [replies, memory] = [cost.reply_bytes, cost.peak_bytes].map(|bytes| bytes as f64 / 1e6);
    println!("{title:24} {time:8.2} {cpu_time:13.2} {:6} {replies:12.1} {memory:11.0}", cost.calls);
}

impl User<'_> {
    /// The median run, and the number of changes.
    fn plan(&self, runs: u16) -> Result<(Cost, usize)> {
        let mut costs =
            (0..runs).map(|_| self.run("plan --only infrastructure -o json")).collect::<Result<Vec<_>>>()?;
        costs.sort_by_key(|cost| cost.time);
        let plan: Value = serde_json::from_slice(&fs_err::read(self.directory.join("stdout"))?)?;
        Ok((costs.swap_remove(costs.len() / 2), plan["changes"].as_array().context("this is no plan")?.len()))
    }

    fn run(&self, args: &str) -> Result<Cost> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_keelyard"));
        command.args(args.split(' ')).current_dir(self.directory).env_clear().envs(self.environment.clone());
        command.envs(["HOME", "KEELYARD_STATE", "KEELYARD_CACHE"].map(|name| (name, self.directory.join(name))));
        let file = |name| fs_err::File::create(self.directory.join(name)).map(fs_err::File::into_file);
        command.stdin(Stdio::null()).stdout(file("stdout")?).stderr(file("stderr")?);

        let cpu_time = children_cpu_time()?;
        let started = Instant::now();
        let mut child = command.spawn()?;
        let mut peak_bytes = 0;
        let status = loop {
            std::thread::sleep(Duration::from_millis(5));
            peak_bytes = high_water_mark(child.id()).unwrap_or(peak_bytes);
            if let Some(status) = child.try_wait()? {
                break status;
            }
        };
        ensure!(
            status.success(),
            "keelyard {args} failed:\n{}",
            fs_err::read_to_string(self.directory.join("stderr"))?
        );
        Ok(Cost {
            time: started.elapsed(),
            cpu_time: children_cpu_time()? - cpu_time,
            calls: self.traffic.calls.swap(0, Relaxed),
            reply_bytes: self.traffic.reply_bytes.swap(0, Relaxed),
            peak_bytes,
        })
    }
}

/// The CPU time of the child processes that have exited.
fn children_cpu_time() -> Result<Duration> {
    let stat = fs_err::read_to_string("/proc/self/stat")?;
    // `cutime` and `cstime`, in hundredths of a second.
    let fields = stat.rsplit_once(')').context("/proc/self/stat names no program")?.1.split_whitespace().skip(13);
    Ok(Duration::from_millis(10 * fields.take(2).map(str::parse::<u64>).sum::<Result<u64, _>>()?))
}

fn high_water_mark(process: u32) -> Option<usize> {
    let status = fs_err::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kib.parse::<usize>().ok()? * 1024)
}
