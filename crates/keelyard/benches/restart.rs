//! Times `stop` and `start` against the `up` that made the same cluster. It needs root.
//!
//! `cargo bench --bench restart`

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

const RUNS: usize = 5;

fn main() -> Result<()> {
    if !std::env::args().any(|argument| argument == "--bench") {
        eprintln!("this is a benchmark: run it with `cargo bench`");
        return Ok(());
    }
    eprintln!("filling the cache with a first cluster, which is not timed");
    one_run()?;
    let runs = (0..RUNS).map(|_| one_run()).collect::<Result<Vec<_>>>()?;
    println!("{:<20} {:>8} {:>8} {:>8}", "local, 1 + 2 nodes", "median", "least", "most");
    for (column, name) in ["up (s)", "stop (s)", "start (s)", "start / up"].into_iter().enumerate() {
        let mut values: Vec<_> = runs.iter().map(|run| run[column]).collect();
        values.sort_by(f64::total_cmp);
        println!("{name:<20} {:>8.2} {:>8.2} {:>8.2}", values[RUNS / 2], values[0], values[RUNS - 1]);
    }
    Ok(())
}

fn one_run() -> Result<[f64; 4]> {
    let state = tempfile::tempdir()?;
    let time = |verb| seconds_of(verb, state.path());
    let timed = || anyhow::Ok((time("up")?, time("stop")?, time("start")?));
    let times = timed();
    if let Err(error) = time("delete") {
        return Err(error.context(format!("a cluster may be left; its state is in {}", state.keep().display())));
    }
    let (up, stop, start) = times?;
    Ok([up, stop, start, start / up])
}

fn seconds_of(verb: &str, state: &Path) -> Result<f64> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_keelyard"));
    command.args([verb, "--yes", "--name", &format!("restart-{}", std::process::id())]).env("KEELYARD_STATE", state);
    let began = Instant::now();
    let output = command.output().context("cannot run keelyard")?;
    ensure!(output.status.success(), "keelyard {verb} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(began.elapsed().as_secs_f64())
}
