//! Times keelyard against stock kubeadm on the same binaries and images, in pairs of runs. It needs root.
//!
//! `cargo bench --bench speed -- [local|hosts|many|features|released|rollout]... [--runs N]`

mod cost;
mod rollout;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use keelyard_bundle::Bundle;
use keelyard_spec::{BundleSource, release};
use keelyard_testbed::{Host, HostSetup, StandaloneApiServer, Testbed, count_ssh_commands, in_parallel, kubeadm};

use self::cost::{Cost, KEELYARD, NODE_BINARY, Watched, measure};

#[derive(Parser)]
struct Arguments {
    #[arg(default_values = ["local", "many", "hosts", "features"])]
    scenarios: Vec<Scenario>,
    /// How many pairs of runs each scenario gets.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Given by `cargo bench`, and not by `cargo test --all-targets`.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Scenario {
    /// 1 + 2 local nodes, from before they boot.
    Local,
    /// 1 + 20 local nodes, against 1 + 2.
    Many,
    /// 3 + 2 running SSH hosts that have the bundle.
    Hosts,
    /// 1 + 2 local nodes, against the same without storage, load balancers and policies.
    Features,
    /// 1 + 2 local nodes, against the release whose binaries are in the directory $KEELYARD_RELEASED.
    Released,
    /// An upgrade of 12 local workers at `maxUnavailable: 25%`, against one at a time.
    Rollout,
}

const WITHOUT_FEATURES: &str =
    "storage: {enabled: false}\nnetwork: {policies: false, loadBalancer: {enabled: false}}\n";

/// The results of one pair of runs, by name.
type Figures = Vec<(&'static str, f64)>;

/// A cluster's first apply, its second, and its delete.
struct Lifecycle {
    ready: Cost,
    no_op: Cost,
    delete: Cost,
    /// The most SSH commands that any host got from a further apply. `None` without hosts.
    round_trips: Option<usize>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if !arguments.bench {
        eprintln!("this is a benchmark: run it with `cargo bench`");
        return Ok(());
    }
    let bundle = keelyard_testbed::bundle(release::newest(BundleSource::Packages))?;
    let cores = std::thread::available_parallelism()?;
    let build = if cfg!(debug_assertions) { "debug" } else { "release" };
    println!("Kubernetes {}, {cores} cores, {build} build, pairs of runs: {}", bundle.version, arguments.runs);
    if arguments.scenarios.iter().any(|scenario| !matches!(scenario, Scenario::Hosts | Scenario::Rollout)) {
        eprintln!("filling the cache with a first cluster, which is not timed");
        let on_worker = Lifecycle::local(&bundle, 2, Watched::Worker)?.peak_mb();
        println!("keelyard-node's peak memory on a worker: {on_worker:.1} MB");
    }
    for scenario in arguments.scenarios {
        let mut pairs = Vec::new();
        for run in 1..=arguments.runs {
            let figures = scenario.pair(&bundle, run % 2 == 1)?;
            eprintln!("run {run}: {:.2?}", &figures[..3]);
            pairs.push(figures);
        }
        print_table(scenario.title(), &pairs);
    }
    Ok(())
}

fn print_table(title: &str, pairs: &[Figures]) {
    println!("\n{title:<40} {:>8} {:>8} {:>8}", "median", "least", "most");
    for (row, (name, _)) in pairs[0].iter().enumerate() {
        let mut values: Vec<_> = pairs.iter().map(|figures| figures[row].1).collect();
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
        println!("{name:<40} {median:>8.2} {:>8.2} {:>8.2}", values[0], values[last]);
    }
}

impl Scenario {
    fn title(self) -> &'static str {
        match self {
            Self::Local => "local, 1 + 2 nodes",
            Self::Many => "local, 1 + 20 nodes",
            Self::Hosts => "hosts, 3 + 2 nodes",
            Self::Features => "local, with and without features",
            Self::Released => "local, against the release",
            Self::Rollout => "local, an upgrade of 12 workers",
        }
    }

    /// The two take turns to go first, so that neither always finds the machine warm.
    fn pair(self, bundle: &Bundle, baseline_first: bool) -> Result<Figures> {
        if self == Self::Rollout {
            return rollout::pair(bundle, baseline_first);
        }
        let earlier = baseline_first.then(|| self.baseline(bundle)).transpose()?;
        let lifecycle = match self {
            Self::Local | Self::Features | Self::Released => Lifecycle::local(bundle, 2, Watched::Keelyard)?,
            Self::Rollout => unreachable!("it times upgrades, and no start"),
            Self::Many => Lifecycle::local(bundle, 20, Watched::Keelyard)?,
            Self::Hosts => {
                let bed = hosts_with(bundle, 5)?;
                Lifecycle::on(&bed, KEELYARD.as_ref(), bundle, &bed.spec(&[0, 1, 2], &[3, 4]), Watched::Keelyard)?
            }
        };
        let baseline = match earlier {
            Some(seconds) => seconds,
            None => self.baseline(bundle)?,
        };
        let ready = lifecycle.ready.seconds;
        let mut figures = vec![("keelyard to Ready (s)", ready)];
        figures.extend(match self {
            Self::Many => {
                [("1 + 2 nodes to Ready (s)", baseline), ("time per node, ratio", (ready / 21.0) / (baseline / 3.0))]
            }
            Self::Features => [("without them to Ready (s)", baseline), ("with / without", ready / baseline)],
            Self::Released => [("the release to Ready (s)", baseline), ("keelyard / the release", ready / baseline)],
            Self::Rollout => unreachable!("it times upgrades, and no start"),
            Self::Local | Self::Hosts => [("kubeadm to Ready (s)", baseline), ("keelyard / kubeadm", ready / baseline)],
        });
        if self == Self::Local {
            let floor = floor(bundle)?;
            figures.extend([("bare etcd and API server (s)", floor), ("that / kubeadm", floor / baseline)]);
        }
        figures.extend([
            ("apply with nothing to do (s)", lifecycle.no_op.seconds),
            ("that / the first apply", lifecycle.no_op.seconds / ready),
            ("delete (s)", lifecycle.delete.seconds),
            ("that / the first apply", lifecycle.delete.seconds / ready),
            ("keelyard's peak memory (MB)", lifecycle.peak_mb()),
        ]);
        if let Some(count) = lifecycle.round_trips {
            figures.push(("round trips to a host with nothing to do", count as f64));
        }
        Ok(figures)
    }

    /// The seconds that keelyard's are compared with.
    fn baseline(self, bundle: &Bundle) -> Result<f64> {
        Ok(match self {
            Self::Local => kubeadm::baseline(bundle, 1, 2)?.dns_answers.as_secs_f64(),
            Self::Rollout => unreachable!("it times upgrades, and no start"),
            Self::Many => Lifecycle::local(bundle, 2, Watched::Keelyard)?.ready.seconds,
            Self::Features => {
                let nodes = local_nodes(2) + WITHOUT_FEATURES;
                Lifecycle::of(KEELYARD.as_ref(), bundle, &nodes, Watched::Keelyard)?.ready.seconds
            }
            Self::Released => {
                Lifecycle::of(&released_binary()?, bundle, &local_nodes(2), Watched::Keelyard)?.ready.seconds
            }
            Self::Hosts => {
                let timings = kubeadm::baseline(bundle, 3, 2)?;
                (timings.dns_answers - timings.booted).as_secs_f64()
            }
        })
    }
}

impl Lifecycle {
    fn local(bundle: &Bundle, workers: u32, watched: Watched) -> Result<Self> {
        Self::of(KEELYARD.as_ref(), bundle, &local_nodes(workers), watched)
    }

    fn of(binary: &Path, bundle: &Bundle, nodes: &str, watched: Watched) -> Result<Self> {
        Self::on(&[], binary, bundle, nodes, watched)
    }

    /// `hosts` are those that `nodes` names, if any.
    fn on(hosts: &[Host], binary: &Path, bundle: &Bundle, nodes: &str, watched: Watched) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let id = std::process::id();
        let version = bundle.version;
        let spec =
            format!("name: speed-{id}\nstate: state\nkubernetes: {{source: packages, version: {version}}}\n{nodes}");
        fs_err::write(directory.path().join("cluster.yaml"), spec)?;
        ensure!(Command::new("sync").status()?.success(), "sync failed");

        let run = |verb| measure(binary, directory.path(), verb, watched);
        // Counting slows sshd down, so it gets an apply of its own.
        let count_round_trips = || -> Result<Option<usize>> {
            if hosts.is_empty() {
                return Ok(None);
            }
            let (applied, commands) = count_ssh_commands(hosts, || run("apply"))?;
            applied.map(|_| commands.into_iter().max())
        };
        let applies = run("apply").and_then(|first| Ok((first, run("apply")?, count_round_trips()?)));
        let delete = run("delete");
        if delete.is_err() {
            eprintln!("a cluster may be left: run `keelyard delete` in {}", directory.keep().display());
        }
        let (ready, no_op, round_trips) = applies?;
        Ok(Self { ready, no_op, delete: delete?, round_trips })
    }

    fn peak_mb(&self) -> f64 {
        self.ready.peak_mb.max(self.no_op.peak_mb).max(self.delete.peak_mb)
    }
}

fn local_nodes(workers: u32) -> String {
    let pools = format!("[{{name: control, role: control-plane}}, {{name: workers, count: {workers}}}]");
    format!("provider: {{local: {{uplink: false}}}}\nfirewall: {{enabled: true}}\npools: {pools}\n")
}

fn released_binary() -> Result<PathBuf> {
    let directory =
        std::env::var_os("KEELYARD_RELEASED").context("set KEELYARD_RELEASED to the release's directory")?;
    Ok(fs_err::canonicalize(directory)?.join("keelyard"))
}

/// No cluster can be Ready sooner than its API server alone.
fn floor(bundle: &Bundle) -> Result<f64> {
    let server = StandaloneApiServer::start(bundle, env!("CARGO_TARGET_TMPDIR").as_ref());
    Ok(tokio::runtime::Runtime::new()?.block_on(server)?.took.as_secs_f64())
}

/// As kubeadm's hosts are: containerd runs and has the images, and the binaries are on the disk.
fn hosts_with(bundle: &Bundle, count: usize) -> Result<Testbed> {
    let cache = keelyard_testbed::cache()?;
    let (binary, image) = tokio::runtime::Runtime::new()?.block_on(cache.node_image(bundle, NODE_BINARY.as_ref()))?;
    let binaries: Vec<_> = bundle.files.values().chain([&binary]).collect();
    let images: Vec<_> = bundle.images.iter().chain([&image]).collect();
    let bed = Testbed::with(&vec![HostSetup { containerd: true, ..HostSetup::default() }; count])?;
    in_parallel(&bed, |host| host.preload(&binaries, &images))?;
    Ok(bed)
}
