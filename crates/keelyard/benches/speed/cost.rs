//! The time and memory of one command.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

pub const KEELYARD: &str = env!("CARGO_BIN_EXE_keelyard");
pub const NODE_BINARY: &str = env!("CARGO_BIN_EXE_keelyard-node");

/// Whose memory is watched.
#[derive(Clone, Copy)]
pub enum Watched {
    Keelyard,
    /// Every `keelyard-node` on the local node workers-1. Finding them takes time, so this is for runs that are not
    /// timed.
    Worker,
}

pub struct Cost {
    pub seconds: f64,
    pub peak_mb: f64,
}

pub fn measure(binary: &Path, directory: &Path, verb: &str, watched: Watched) -> Result<Cost> {
    let log = directory.join("log");
    let output = fs_err::File::create(&log)?.into_parts().0;
    let mut command = Command::new(binary);
    command
        .args([verb, "--yes"])
        .current_dir(directory)
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(output);
    let binary_size = fs_err::metadata(NODE_BINARY)?.len();
    let start = Instant::now();
    let mut child = command.spawn().context("cannot run keelyard")?;
    let own = Path::new("/proc").join(child.id().to_string());
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || sender.send((child.wait(), start.elapsed())));

    let mut peak_bytes = 0;
    let (status, time) = loop {
        peak_bytes = peak_bytes.max(match watched {
            Watched::Keelyard => bytes(&own, "VmHWM:").unwrap_or(0),
            Watched::Worker => resident_on_worker(binary_size)?,
        });
        match receiver.recv_timeout(Duration::from_millis(25)) {
            Err(RecvTimeoutError::Timeout) => {}
            outcome => break outcome?,
        }
    };
    ensure!(status?.success(), "keelyard {verb} failed:\n{}", fs_err::read_to_string(log)?);
    Ok(Cost { seconds: time.as_secs_f64(), peak_mb: peak_bytes as f64 / 1e6 })
}

/// Each process's anonymous memory, plus the binary's pages once. The binary runs under several names, so it is
/// recognised by its size.
fn resident_on_worker(binary_size: u64) -> Result<u64> {
    let is_wanted = |process: &Path| {
        std::fs::metadata(process.join("exe")).is_ok_and(|binary| binary.len() == binary_size)
            && std::fs::read_to_string(process.join("cgroup")).is_ok_and(|groups| groups.contains("/workers-1/"))
    };
    let all = fs_err::read_dir("/proc")?.flatten().map(|entry| entry.path());
    let found: Vec<_> = all.filter(|process| is_wanted(process)).collect();
    let each = |field| found.iter().filter_map(move |process| bytes(process, field));
    Ok(each("RssAnon:").sum::<u64>() + each("RssFile:").max().unwrap_or(0))
}

fn bytes(process: &Path, field: &str) -> Option<u64> {
    let status = std::fs::read_to_string(process.join("status")).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().next()?;
    Some(kib.parse::<u64>().ok()? * 1024)
}
