//! Probes the connections between hosts. It uses bash and systemd's tools, so that nothing is uploaded to a host
//! before that host is accepted.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use keelyard_provider::Machine;
use keelyard_spec::Protocol;
use keelyard_ssh::SshSession;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Child;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::time::{Instant, timeout, timeout_at};

use super::connections::Connection;
use crate::claim::cause;

/// The seconds that each attempt waits for a reply. The second attempt is for lost packets and busy hosts.
const ATTEMPT_TIMEOUTS_SECONDS: [u64; 2] = [2, 6];
/// How long a listener has to report a datagram, at the least.
const REPORT_TIMEOUT: Duration = Duration::from_secs(1);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);

pub struct ProbeResults<'a> {
    pub closed: Vec<Connection<'a>>,
    /// One warning for each host on which the probe itself failed. Their connections are not among the closed ones.
    pub warnings: Vec<String>,
}

/// `sessions` has every host that the connections name. Every port is free again when this returns.
pub async fn probe_all<'a>(
    sessions: &BTreeMap<&str, SshSession>,
    connections: Vec<Connection<'a>>,
) -> ProbeResults<'a> {
    let mut warnings = Vec::new();
    // Each connection is keyed by the output line that reports its success.
    let mut pending: BTreeMap<String, Connection<'a>> =
        connections.into_iter().map(|connection| (arrival(&connection), connection)).collect();

    let (report, mut arrivals) = mpsc::unbounded_channel();
    let mut starts = Vec::new();
    for (name, args) in listener_arguments(&pending) {
        starts.push(listen(&sessions[name], args, report.clone()));
    }
    let mut listeners = Vec::new();
    for (session, started) in join_all(starts).await {
        match started {
            Ok(listener) => listeners.push(listener),
            Err(error) => {
                warnings.push(probe_failure_warning("to", session, &error));
                pending.retain(|_, connection| connection.to.name() != session.name());
            }
        }
    }

    for seconds in ATTEMPT_TIMEOUTS_SECONDS {
        let deadline = Instant::now() + Duration::from_secs(seconds);
        let mut attempts = Vec::new();
        for (name, targets) in targets_by_sender(&pending) {
            attempts.push(connect(&sessions[name], seconds, targets));
        }
        for (session, result) in join_all(attempts).await {
            match result {
                Ok(output) => {
                    for line in output.lines() {
                        pending.remove(line);
                    }
                }
                Err(error) => {
                    warnings.push(probe_failure_warning("from", session, &error));
                    pending.retain(|_, connection| connection.from.name() != session.name());
                }
            }
        }
        let deadline = deadline.max(Instant::now() + REPORT_TIMEOUT);
        while pending.values().any(|connection| connection.protocol == Protocol::Udp)
            && let Ok(Some(line)) = timeout_at(deadline, arrivals.recv()).await
        {
            pending.remove(&line);
        }
    }

    let stops: Vec<_> = listeners.into_iter().map(stop).collect();
    join_all(stops).await;
    ProbeResults { closed: pending.into_values().collect(), warnings }
}

fn target(connection: &Connection) -> String {
    format!("{}:{}", connection.to.place.address, connection.port_and_protocol())
}

fn arrival(connection: &Connection) -> String {
    format!("{} {}", connection.from.name(), target(connection))
}

/// The arguments of `listen.sh`, by the host's name.
fn listener_arguments<'a>(connections: &BTreeMap<String, Connection<'a>>) -> BTreeMap<&'a str, Vec<String>> {
    let mut ports = BTreeMap::<_, BTreeSet<String>>::new();
    for connection in connections.values().filter(|connection| !connection.is_served()) {
        let host = (connection.to.name(), connection.to.place.address);
        ports.entry(host).or_default().insert(connection.port_and_protocol());
    }
    let mut args = BTreeMap::new();
    for ((name, address), ports) in ports {
        args.insert(name, std::iter::once(address.to_string()).chain(ports).collect());
    }
    args
}

fn targets_by_sender<'a>(connections: &BTreeMap<String, Connection<'a>>) -> BTreeMap<&'a str, Vec<String>> {
    let mut targets = BTreeMap::<_, Vec<String>>::new();
    for connection in connections.values() {
        targets.entry(connection.from.name()).or_default().push(target(connection));
    }
    targets
}

fn probe_failure_warning(direction: &str, session: &SshSession, error: &anyhow::Error) -> String {
    format!("{}: connections {direction} it were not tried: {}", session.name(), cause(session, error))
}

/// Returns once the host listens. Each line that it receives by UDP goes to `report`.
async fn listen(
    session: &SshSession,
    args: Vec<String>,
    report: UnboundedSender<String>,
) -> (&SshSession, Result<Child>) {
    let start = async {
        let mut command_line = vec!["sh", "-c", include_str!("../scripts/listen.sh"), "sh"];
        for argument in &args {
            command_line.push(argument);
        }
        let mut command = session.command(&command_line, false);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn()?;
        // Datagrams from elsewhere need not be text.
        let mut lines = BufReader::new(child.stdout.take().context("ssh has no output")?).split(b'\n');
        if lines.next_segment().await?.is_none() {
            let output = child.wait_with_output().await?;
            return Err(session.failure(output.status, &String::from_utf8_lossy(&output.stderr)));
        }
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_segment().await {
                let _ = report.send(String::from_utf8_lossy(&line).into_owned());
            }
        });
        Ok(child)
    };
    (session, timeout(COMMAND_TIMEOUT, start).await.context("its listeners do not start").flatten())
}

async fn stop(mut listener: Child) {
    drop(listener.stdin.take());
    let _ = timeout(COMMAND_TIMEOUT, listener.wait()).await;
}

/// Returns a line for each TCP connection that was made.
async fn connect(session: &SshSession, seconds: u64, targets: Vec<String>) -> (&SshSession, Result<String>) {
    let seconds = seconds.to_string();
    let script = include_str!("../scripts/connect.sh");
    let mut command_line = vec!["bash", "--norc", "-c", script, "bash", &seconds, session.name()];
    for target in &targets {
        command_line.push(target);
    }
    let output = timeout(COMMAND_TIMEOUT, session.run(&command_line, &[])).await.context("the command hangs").flatten();
    (session, output.map(|output| String::from_utf8_lossy(&output).into_owned()))
}
