//! Compares `keelyard plan` with `tofu plan` on the same unchanged cluster of each cloud.
//!
//! `cargo bench --bench tofu -- [aws|gce|openstack]... [--runs N]`
//!
//! It needs root, and on `PATH` the tools that `scripts/test --clouds` installs.
#![allow(clippy::unwrap_used, dead_code, reason = "it uses a part of the tests' helpers, which fail by panicking")]

#[path = "../tests/harness/mod.rs"]
mod harness;
#[path = "../tests/openstack/services/mod.rs"]
mod services;
#[path = "../tests/contract/tofu.rs"]
mod tofu;

use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use keelyard_testbed::cloud::Region;
use keelyard_testbed::gce::{self, Gce};
use keelyard_testbed::moto::Moto;
use serde_json::{Value, json};

use self::services::Services;

/// How many times faster `keelyard plan` is to be.
const TARGET_RATIO: f64 = 5.0;

#[derive(Parser)]
struct Arguments {
    #[arg(default_values = ["aws", "gce", "openstack"])]
    clouds: Vec<Cloud>,
    /// How often each plan is measured.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Given by `cargo bench`, and not by `cargo test --all-targets`.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Cloud {
    Aws,
    Gce,
    Openstack,
}

/// The median times of a plan with no change.
struct Medians {
    keelyard: Duration,
    tofu: Duration,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    if !arguments.bench {
        return ExitCode::SUCCESS;
    }
    println!("Medians of {}\n{:10} {:>12} {:>9} {:>6}", arguments.runs, "", "keelyard (s)", "tofu (s)", "ratio");
    let mut is_met = true;
    for cloud in arguments.clouds {
        // Terraform's providers also try outside hosts, so everything runs in a sealed network namespace.
        Region::run(&[], |_| {
            let Medians { keelyard, tofu } = measure_on(cloud, arguments.runs);
            let ratio = tofu.div_duration_f64(keelyard);
            let name = format!("{cloud:?}");
            println!("{name:10} {:12.2} {:9.2} {ratio:6.1}", keelyard.as_secs_f64(), tofu.as_secs_f64());
            is_met &= ratio >= TARGET_RATIO;
        });
    }
    println!("The target is a ratio of at least {TARGET_RATIO}: {}.", if is_met { "met" } else { "missed" });
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn measure_on(cloud: Cloud, runs: u16) -> Medians {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    match cloud {
        Cloud::Aws => {
            let moto = Moto::start_strict().unwrap();
            let settings = json!({"region": Moto::REGION, "zones": ["us-east-1a", "us-east-1b"]});
            write_spec(directory, "aws", settings, &json!({}));
            measure(directory, &Moto::env_at(moto.url()), runs)
        }
        Cloud::Gce => {
            let emulator = Gce::start().unwrap();
            let settings = json!({"project": gce::PROJECT, "region": gce::REGION, "zones": gce::ZONES});
            write_spec(directory, "gce", settings, &json!({}));
            measure(directory, &Gce::env_at(emulator.origin()), runs)
        }
        Cloud::Openstack => {
            let services = Services::start();
            fs_err::copy(services.clouds_file(), directory.join("clouds.yaml")).unwrap();
            let settings = json!({"cloud": "member", "externalNetwork": "public"});
            write_spec(directory, "openstack", settings, &json!({"machineType": "small", "image": "debian"}));
            measure(directory, &[], runs)
        }
    }
}

/// Three control-plane nodes and three workers, as in the examples. Both pools get the fields of `machine`.
fn write_spec(directory: &Path, cloud: &str, mut settings: Value, machine: &Value) {
    settings["managedBy"] = json!("terraform");
    let pools = [("control", "control-plane"), ("workers", "worker")].map(|(name, role)| {
        let mut pool = machine.clone();
        pool["name"] = json!(name);
        pool["role"] = json!(role);
        pool["count"] = json!(3);
        pool
    });
    let spec = json!({
        "name": "compared",
        "provider": {cloud: settings},
        "firewall": {"sshAccess": ["203.0.113.0/24"], "apiAccess": ["203.0.113.0/24"]},
        "pools": pools,
    });
    fs_err::write(directory.join("cluster.yaml"), spec.to_string()).unwrap();
}

fn measure(directory: &Path, environment: &[(String, String)], runs: u16) -> Medians {
    keelyard(directory, environment, "render terraform --out module");
    tofu::run(directory, environment, "init");
    tofu::run(directory, environment, "apply -auto-approve -parallelism=40");
    keelyard(directory, environment, "apply --yes --only infrastructure");

    // The two take turns, so that other load on the machine falls on both.
    let mut keelyard_times = Vec::new();
    let mut tofu_times = Vec::new();
    for _ in 0..runs {
        let started = Instant::now();
        let plan = keelyard(directory, environment, "plan --only infrastructure -o json");
        keelyard_times.push(started.elapsed());
        assert_eq!(serde_json::from_slice::<Value>(&plan).unwrap()["changes"], json!([]));

        // With this flag, a plan that has changes fails.
        let started = Instant::now();
        tofu::run(directory, environment, "plan -detailed-exitcode");
        tofu_times.push(started.elapsed());
    }
    Medians { keelyard: median(keelyard_times), tofu: median(tofu_times) }
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

/// The standard output of a command that must succeed.
fn keelyard(directory: &Path, environment: &[(String, String)], args: &str) -> Vec<u8> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_keelyard"));
    command.args(args.split(' ')).current_dir(directory).env_clear().envs(environment.iter().cloned());
    command.envs(["HOME", "KEELYARD_STATE", "KEELYARD_CACHE"].map(|name| (name, directory.join(name))));
    let output = command.output().unwrap();
    assert!(output.status.success(), "`keelyard {args}` failed:\n{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}
