//! `provider.local.ports`: a `keelyard-node` on this machine forwards loopback ports to load balancers.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use keelyard_spec::LocalPort;
use serde::{Deserialize, Serialize};

use crate::host::processes::{self, Process};
use crate::host::{cgroups, files, tool, wait_until};
use crate::layout::Layout;

const NODES_FLAG: &str = "--nodes";
/// The forwarder's first line, once it has bound every port.
const READY: &str = "listening";

#[derive(Serialize, Deserialize)]
pub struct Forwarder {
    pub ports: Vec<LocalPort>,
    /// `None` while it starts, and if the run that started it was killed.
    process: Option<Process>,
}

impl Forwarder {
    pub fn is_running(&self) -> bool {
        self.process.as_ref().is_some_and(Process::is_alive)
    }

    fn may_hold(&self, port: u16) -> bool {
        self.process.as_ref().is_none_or(Process::is_alive) && self.ports.iter().any(|own| own.host == port)
    }
}

fn record(layout: &Layout) -> PathBuf {
    layout.run.join("ports.json")
}

fn cgroup(layout: &Layout) -> String {
    format!("{}/ports", layout.tag())
}

/// Returns `None` if there is no record of a forwarder.
pub fn observe(layout: &Layout) -> Option<Forwarder> {
    files::load_volatile(&record(layout))
}

/// Describes each wanted port that another process has bound.
pub fn problems(layout: &Layout, wanted: &[LocalPort]) -> Vec<String> {
    let own = observe(layout);
    let is_own = |port: &u16| own.as_ref().is_some_and(|own| own.may_hold(*port));
    let is_in_use = |port: &u16| {
        TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
    };
    let problem = |port| {
        format!(
            "provider.local.ports: the port {port} of this machine is in use: choose another `host`, \
             or stop the process that `ss -ltnp sport = :{port}` shows"
        )
    };
    wanted.iter().map(|port| port.host).filter(|port| !is_own(port)).filter(is_in_use).map(problem).collect()
}

/// `binary` is `keelyard-node`.
pub fn start(layout: &Layout, binary: &Path, ports: &[LocalPort]) -> Result<()> {
    stop(layout)?;
    files::save_volatile(&record(layout), &Forwarder { ports: ports.to_vec(), process: None })?;
    let log = layout.run.join("ports.log");
    let output = std::fs::File::from(fs_err::File::create(&log)?);
    let mut command = tool::detached(binary);
    command.arg("forward-ports");
    command.args(ports.iter().map(argument)).arg(NODES_FLAG).arg(layout.disks());
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
    let mut child = command.spawn().context("cannot start to forward provider.local.ports")?;
    let pid = child.id();
    wait_until("provider.local.ports to open", 60, || match child.try_wait()? {
        Some(status) => {
            files::remove(&record(layout))?;
            bail!("cannot forward provider.local.ports ({status}): {}", files::log_tail(&log))
        }
        None => Ok(fs_err::read(&log)?.starts_with(READY.as_bytes())),
    })?;
    // Reap the child, so that it does not stay a zombie if it exits before keelyard.
    std::thread::spawn(move || child.wait());
    cgroups::adopt(&cgroup(layout), pid)?;
    files::save_volatile(
        &record(layout),
        &Forwarder { ports: ports.to_vec(), process: Process::find(pid.cast_signed()) },
    )
}

fn argument(LocalPort { host, to, service }: &LocalPort) -> String {
    match service {
        Some(service) => format!("{host}:{to}:{service}"),
        None => format!("{host}:{to}"),
    }
}

pub fn stop(layout: &Layout) -> Result<()> {
    if !record(layout).exists() {
        return Ok(());
    }
    // Find the forwarder by its arguments, which contain the cluster's id, because a killed run may not have moved it
    // into its cgroup.
    processes::kill_by_last_args(&[NODES_FLAG, &layout.disks().to_string_lossy()])?;
    cgroups::remove(&cgroup(layout))?;
    Ok(files::remove(&record(layout))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_port_is_a_problem_unless_the_clusters_own_forwarder_holds_it() {
        let directory = tempfile::tempdir().unwrap();
        let layout = Layout { run: directory.path().to_owned(), ..crate::testing::layout(directory.path()) };
        let other = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let ports = vec![LocalPort { host: other.local_addr().unwrap().port(), to: 80, service: None }];
        assert!(
            problems(&layout, &ports)[0].contains(&format!("the port {} of this machine is in use", ports[0].host))
        );

        let process = Process::find(std::process::id().cast_signed());
        files::save_volatile(&record(&layout), &Forwarder { ports: ports.clone(), process }).unwrap();
        assert_eq!(problems(&layout, &ports), [""; 0]);
    }
}
