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
    /// keelyard's own processor time, without that of its children.
    pub cpu_seconds: f64,
}

/// The processor time of a process, in seconds.
pub struct ProcessTime {
    pub own: f64,
    /// The time of the children that have exited.
    pub children: f64,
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
    let mut own_seconds = 0.0;
    let (status, time) = loop {
        peak_bytes = peak_bytes.max(match watched {
            Watched::Keelyard => status_bytes(&own.join("status"), "VmHWM:").unwrap_or(0),
            Watched::Worker => resident_on_worker(binary_size)?,
        });
        if let Some(time) = cpu_seconds(&own) {
            own_seconds = time.own;
        }
        match receiver.recv_timeout(Duration::from_millis(25)) {
            Err(RecvTimeoutError::Timeout) => {}
            outcome => break outcome?,
        }
    };
    ensure!(status?.success(), "keelyard {verb} failed:\n{}", fs_err::read_to_string(log)?);
    Ok(Cost { seconds: time.as_secs_f64(), peak_mb: peak_bytes as f64 / 1e6, cpu_seconds: own_seconds })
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
    let each = |field| found.iter().filter_map(move |process| status_bytes(&process.join("status"), field));
    Ok(each("RssAnon:").sum::<u64>() + each("RssFile:").max().unwrap_or(0))
}

/// Reads a size from a file such as /proc/PID/status.
pub fn status_bytes(file: &Path, field: &str) -> Option<u64> {
    let status = std::fs::read_to_string(file).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().next()?;
    Some(kib.parse::<u64>().ok()? * 1024)
}

pub fn cpu_seconds(process: &Path) -> Option<ProcessTime> {
    /// Linux reports these times in the same unit on every architecture that keelyard runs on.
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = std::fs::read_to_string(process.join("stat")).ok()?;
    let (_, after_name) = stat.rsplit_once(") ")?;
    // utime, stime, cutime and cstime are the fields 14 to 17, and the name is field 2.
    let ticks: Vec<f64> = after_name.split(' ').skip(11).take(4).filter_map(|field| field.parse().ok()).collect();
    let [user, system, children_user, children_system] = ticks[..] else { return None };
    Some(ProcessTime {
        own: (user + system) / TICKS_PER_SECOND,
        children: (children_user + children_system) / TICKS_PER_SECOND,
    })
}
