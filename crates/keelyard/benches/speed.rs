//! Times keelyard against stock kubeadm on the same programs and images, in pairs of runs. It needs root.
//!
//! `cargo bench --bench speed -- [local|hosts]... [--runs N]`

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use keelyard_bundle::Bundle;
use keelyard_spec::{Source, release};
use keelyard_testbed::{Bed, Setup, in_parallel, kubeadm};

const KEELYARD: &str = env!("CARGO_BIN_EXE_keelyard");
const NODE_PROGRAM: &str = env!("CARGO_BIN_EXE_keelyard-node");

#[derive(Parser)]
struct Arguments {
    #[arg(default_values = ["local", "hosts"])]
    scenarios: Vec<Scenario>,
    /// How many pairs of runs each scenario gets.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Given by `cargo bench`, and not by `cargo test --all-targets`.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Scenario {
    /// 1 + 2 local nodes, from before they boot.
    Local,
    /// 3 + 2 running SSH hosts that have the bundle.
    Hosts,
}

/// Seconds, and MB for the memory.
struct Pair {
    kubeadm: f64,
    ready: f64,
    no_op: f64,
    delete: f64,
    memory: f64,
}

type Figure = (&'static str, fn(&Pair) -> f64);

const FIGURES: [Figure; 6] = [
    ("kubeadm to Ready (s)", |pair| pair.kubeadm),
    ("keelyard to Ready (s)", |pair| pair.ready),
    ("keelyard / kubeadm", |pair| pair.ready / pair.kubeadm),
    ("apply with nothing to do (s)", |pair| pair.no_op),
    ("delete (s)", |pair| pair.delete),
    ("keelyard's peak memory (MB)", |pair| pair.memory),
];

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if !arguments.bench {
        eprintln!("this is a benchmark: run it with `cargo bench`");
        return Ok(());
    }
    let bundle = keelyard_testbed::bundle(release::newest(Source::Packages))?;
    let cores = std::thread::available_parallelism()?;
    let build = if cfg!(debug_assertions) { "debug" } else { "release" };
    println!("Kubernetes {}, {cores} cores, {build} build, pairs of runs: {}", bundle.version, arguments.runs);
    for scenario in arguments.scenarios {
        if let Scenario::Local = scenario {
            eprintln!("filling the cache with a first cluster, which is not measured");
            scenario.keelyard(&bundle)?;
        }
        let mut pairs = Vec::new();
        for run in 1..=arguments.runs {
            let pair = scenario.pair(&bundle, run % 2 == 1)?;
            eprintln!("run {run}: kubeadm {:.1} s, keelyard {:.1} s", pair.kubeadm, pair.ready);
            pairs.push(pair);
        }
        print_table(scenario.title(), &pairs);
    }
    Ok(())
}

fn print_table(title: &str, pairs: &[Pair]) {
    println!("\n{title:<30} {:>8} {:>8} {:>8}", "median", "least", "most");
    for (name, figure) in FIGURES {
        let mut values: Vec<_> = pairs.iter().map(figure).collect();
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
        println!("{name:<30} {median:>8.2} {:>8.2} {:>8.2}", values[0], values[last]);
    }
}

impl Scenario {
    fn title(self) -> &'static str {
        match self {
            Self::Local => "local, 1 + 2 nodes",
            Self::Hosts => "hosts, 3 + 2 nodes",
        }
    }

    /// The two take turns to go first, so that neither always finds the machine warm.
    fn pair(self, bundle: &Bundle, kubeadm_first: bool) -> Result<Pair> {
        let earlier = kubeadm_first.then(|| self.kubeadm(bundle)).transpose()?;
        let [ready, no_op, delete] = self.keelyard(bundle)?;
        Ok(Pair {
            kubeadm: earlier.map_or_else(|| self.kubeadm(bundle), Ok)?.as_secs_f64(),
            ready: ready.time.as_secs_f64(),
            no_op: no_op.time.as_secs_f64(),
            delete: delete.time.as_secs_f64(),
            memory: ready.peak_bytes.max(no_op.peak_bytes).max(delete.peak_bytes) as f64 / 1e6,
        })
    }

    fn kubeadm(self, bundle: &Bundle) -> Result<Duration> {
        match self {
            Self::Local => Ok(kubeadm::baseline(bundle, 1, 2)?.dns_answers),
            Self::Hosts => kubeadm::baseline(bundle, 3, 2).map(|timings| timings.dns_answers - timings.booted),
        }
    }

    /// The first apply, the second, and delete.
    fn keelyard(self, bundle: &Bundle) -> Result<[Cost; 3]> {
        let (bed, nodes) = match self {
            Self::Local => (None, "provider: {local: {uplink: false}}\n".to_owned()),
            Self::Hosts => {
                let bed = hosts_with(bundle, 5)?;
                let nodes = bed.spec(&[0, 1, 2], &[3, 4]);
                (Some(bed), nodes)
            }
        };
        let folder = tempfile::tempdir()?;
        let (id, version) = (std::process::id(), bundle.version);
        let spec =
            format!("name: speed-{id}\nstate: state\nkubernetes: {{source: packages, version: {version}}}\n{nodes}");
        fs_err::write(folder.path().join("cluster.yaml"), spec)?;
        ensure!(Command::new("sync").status()?.success(), "sync failed");

        let applies = measure(folder.path(), "apply").and_then(|first| Ok((first, measure(folder.path(), "apply")?)));
        let delete = measure(folder.path(), "delete");
        if delete.is_err() && bed.is_none() {
            eprintln!("a cluster may be left: run `keelyard delete` in {}", folder.keep().display());
        }
        let (first, second) = applies?;
        Ok([first, second, delete?])
    }
}

/// As kubeadm's hosts are: containerd runs and has the images, and the programs are on the disk.
fn hosts_with(bundle: &Bundle, count: usize) -> Result<Bed> {
    let cache = keelyard_testbed::cache()?;
    let (program, image) = tokio::runtime::Runtime::new()?.block_on(cache.node_image(bundle, NODE_PROGRAM.as_ref()))?;
    let programs: Vec<_> = bundle.files.values().chain([&program]).collect();
    let images: Vec<_> = bundle.images.iter().chain([&image]).collect();
    let bed = Bed::with(&vec![Setup { containerd: true, ..Setup::default() }; count])?;
    in_parallel(&bed, |host| host.preload(&programs, &images))?;
    Ok(bed)
}

struct Cost {
    time: Duration,
    peak_bytes: u64,
}

fn measure(folder: &Path, verb: &str) -> Result<Cost> {
    let log = folder.join("log");
    let output = fs_err::File::create(&log)?.into_parts().0;
    let mut command = Command::new(KEELYARD);
    command.args([verb, "--yes"]).current_dir(folder).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
    let start = Instant::now();
    let mut child = command.spawn().context("cannot run keelyard")?;
    let id = child.id();
    let (ended, end) = mpsc::channel();
    std::thread::spawn(move || ended.send((child.wait(), start.elapsed())));

    let mut peak_bytes = 0;
    let (status, time) = loop {
        peak_bytes = peak_bytes.max(high_water_mark(id).unwrap_or(0));
        match end.recv_timeout(Duration::from_millis(25)) {
            Err(RecvTimeoutError::Timeout) => {}
            outcome => break outcome?,
        }
    };
    ensure!(status?.success(), "keelyard {verb} failed:\n{}", fs_err::read_to_string(log)?);
    Ok(Cost { time, peak_bytes })
}

/// The most memory that the process has had so far, without its children's.
fn high_water_mark(process: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kib.parse::<u64>().ok()? * 1024)
}
