//! Times keelyard against stock kubeadm on the same binaries and images, in pairs of runs. It needs root.
//!
//! `cargo bench --bench speed -- [local|idle|hosts|many|features|released|rollout]... [--runs N]`

mod cost;
mod kubeadm_comparison;
mod rollout;
mod running;
mod usage;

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
    /// The processor time and memory of 1 + 2 local nodes that have nothing to do. A pair takes four minutes.
    Idle,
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
type Figures = Vec<(String, f64)>;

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
    println!("\n{title:<48} {:>8} {:>8} {:>8}", "median", "least", "most");
    for (row, (name, _)) in pairs[0].iter().enumerate() {
        let mut values: Vec<_> = pairs.iter().map(|figures| figures[row].1).collect();
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
        println!("{name:<48} {median:>8.2} {:>8.2} {:>8.2}", values[0], values[last]);
    }
}

impl Scenario {
    fn title(self) -> &'static str {
        match self {
            Self::Local => "local, 1 + 2 nodes",
            Self::Idle => "local, 1 + 2 idle nodes",
            Self::Many => "local, 1 + 20 nodes",
            Self::Hosts => "hosts, 3 + 2 nodes",
            Self::Features => "local, with and without features",
            Self::Released => "local, against the release",
            Self::Rollout => "local, an upgrade of 12 workers",
        }
    }

    /// The two take turns to go first, so that neither always finds the machine warm.
    fn pair(self, bundle: &Bundle, baseline_first: bool) -> Result<Figures> {
        let local = |workers| Lifecycle::local(bundle, workers, Watched::Keelyard);
        let seconds_of = |binary: &Path, nodes: &str| -> Result<f64> {
            Ok(Lifecycle::of(binary, bundle, nodes, Watched::Keelyard)?.ready.seconds)
        };
        let against = |title: &str, own: &dyn Fn() -> Result<Lifecycle>, baseline: &dyn Fn() -> Result<f64>| {
            start_against(title, baseline_first, own, baseline)
        };
        match self {
            Self::Local => {
                let (mut figures, lifecycle) = kubeadm_comparison::start(bundle, baseline_first)?;
                figures.push(("bare etcd and API server (s)".to_owned(), floor(bundle)?));
                figures.extend(lifecycle.figures());
                Ok(figures)
            }
            Self::Idle => kubeadm_comparison::idle(bundle),
            Self::Many => {
                let mut figures = against("1 + 2 nodes", &|| local(20), &|| Ok(local(2)?.ready.seconds))?;
                let (_, ratio) = figures[2];
                figures[2] = ("time per node, ratio".to_owned(), ratio * 3.0 / 21.0);
                Ok(figures)
            }
            Self::Hosts => {
                let kubeadm = || {
                    let (_, timings) = kubeadm::baseline(bundle, 3, 2)?;
                    Ok((timings.dns_answers - timings.booted).as_secs_f64())
                };
                against("kubeadm", &|| Lifecycle::on_hosts(bundle), &kubeadm)
            }
            Self::Features => {
                let nodes = local_nodes(2) + WITHOUT_FEATURES;
                against("without them", &|| local(2), &|| seconds_of(KEELYARD.as_ref(), &nodes))
            }
            Self::Released => {
                against("the release", &|| local(2), &|| seconds_of(&released_binary()?, &local_nodes(2)))
            }
            Self::Rollout => rollout::pair(bundle, baseline_first),
        }
    }
}

/// Compares keelyard's time to Ready with the seconds that `baseline` returns.
fn start_against(
    title: &str,
    baseline_first: bool,
    own: &dyn Fn() -> Result<Lifecycle>,
    baseline: &dyn Fn() -> Result<f64>,
) -> Result<Figures> {
    let earlier = baseline_first.then(baseline).transpose()?;
    let lifecycle = own()?;
    let baseline_seconds = match earlier {
        Some(seconds) => seconds,
        None => baseline()?,
    };
    let mut figures = vec![
        ("keelyard to Ready (s)".to_owned(), lifecycle.ready.seconds),
        (format!("{title} to Ready (s)"), baseline_seconds),
        (format!("keelyard / {title}"), lifecycle.ready.seconds / baseline_seconds),
    ];
    figures.extend(lifecycle.figures());
    Ok(figures)
}

impl Lifecycle {
    fn local(bundle: &Bundle, workers: u32, watched: Watched) -> Result<Self> {
        Self::of(KEELYARD.as_ref(), bundle, &local_nodes(workers), watched)
    }

    fn of(binary: &Path, bundle: &Bundle, nodes: &str, watched: Watched) -> Result<Self> {
        Self::on(&[], binary, bundle, nodes, watched, &mut |_, _| Ok(()))
    }

    fn on_hosts(bundle: &Bundle) -> Result<Self> {
        let hosts = hosts_with(bundle, 5)?;
        let nodes = hosts.spec(&[0, 1, 2], &[3, 4]);
        Self::on(&hosts, KEELYARD.as_ref(), bundle, &nodes, Watched::Keelyard, &mut |_, _| Ok(()))
    }

    /// `hosts` are those that `nodes` names, if any. `when_ready` gets the spec's directory after the first apply.
    fn on(
        hosts: &[Host],
        binary: &Path,
        bundle: &Bundle,
        nodes: &str,
        watched: Watched,
        when_ready: &mut dyn FnMut(&Path, &Cost) -> Result<()>,
    ) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let name = cluster_name();
        let version = bundle.version;
        let spec = format!("name: {name}\nstate: state\nkubernetes: {{source: packages, version: {version}}}\n{nodes}");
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
        let applies = run("apply").and_then(|first| {
            when_ready(directory.path(), &first)?;
            Ok((first, run("apply")?, count_round_trips()?))
        });
        let delete = run("delete");
        if delete.is_err() {
            eprintln!("a cluster may be left: run `keelyard delete` in {}", directory.keep().display());
        }
        let (ready, no_op, round_trips) = applies?;
        Ok(Self { ready, no_op, delete: delete?, round_trips })
    }

    /// The figures of the later commands.
    fn figures(&self) -> Figures {
        let mut figures = vec![
            ("apply with nothing to do (s)", self.no_op.seconds),
            ("that / the first apply", self.no_op.seconds / self.ready.seconds),
            ("delete (s)", self.delete.seconds),
            ("that / the first apply", self.delete.seconds / self.ready.seconds),
            ("keelyard's peak memory (MB)", self.peak_mb()),
        ];
        if let Some(count) = self.round_trips {
            figures.push(("round trips to a host with nothing to do", count as f64));
        }
        figures.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }

    fn peak_mb(&self) -> f64 {
        self.ready.peak_mb.max(self.no_op.peak_mb).max(self.delete.peak_mb)
    }
}

fn cluster_name() -> String {
    format!("speed-{}", std::process::id())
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
