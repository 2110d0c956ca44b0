//! Real connections, from nodes, from their pods and from outside, against what the flows allow.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use keelyard_model::{Blueprint, Site};
use keelyard_protocol::probe::{self, Outcome, Port, Probed, Target};
use keelyard_spec::{Protocol, ProviderKind};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Child;

use super::pods::{ProbePod, ProbePods};
use super::subject::{Node, SILENCE, Subject};
use super::{Check, Verdict};
use crate::together;

/// Ports that nothing has asked for, unless a rule does.
const CANARIES: [u16; 3] = [22, 80, 9999];

/// One check for each caller and each node that it calls.
pub async fn each_path(subject: &Subject<'_>, pods: Option<&ProbePods<'_>>) -> Result<Vec<Check>> {
    let mut ports = ports_worth_trying(subject.expected);
    // Whatever the flows say, keelyard never closes the port by which it reaches a host.
    let ssh_ports: BTreeSet<_> = subject.nodes.iter().flat_map(|node| &node.record.place.ssh_ports).collect();
    ports.retain(|port| !ssh_ports.contains(&port.number));
    let listeners = together(subject.nodes.iter().map(|node| listen(node, &ports))).await?;
    let targets_from = |own: Option<&Node>| -> Vec<Target> {
        let own = own.map(|node| IpAddr::V4(node.record.place.address));
        let all = listeners.iter().flat_map(|(_, targets)| targets);
        all.filter(|target| Some(target.address.ip()) != own).copied().collect()
    };
    let site =
        &Site { nodes: subject.nodes.iter().map(|node| node.record.on_site()).collect(), ..subject.site.clone() };
    let compare = |from: &str, shown: &str, probed: &[Probed]| compare(subject.expected, site, from, shown, probed);

    let from_node =
        async |node: &Node| compare(node.pool(), node.name(), &node.connect(&targets_from(Some(node))).await?);
    let from_pods = async {
        let Some(pods) = pods else { return Ok(Vec::new()) };
        let from_pod = async |pod: &ProbePod<'_>| {
            let probed = pods.connect(pod, &targets_from(Some(pod.node))).await?;
            compare(pod.node.pool(), &format!("pods on {}", pod.node.name()), &probed)
        };
        together(pods.one_per_node().iter().map(from_pod)).await
    };
    let from_outside = async {
        let targets = targets_from(None);
        // Elsewhere the nodes may see this machine under another address, or not at all.
        let is_local = subject.expected.spec().provider.kind() == ProviderKind::Local;
        let Some(first) = targets.first().filter(|_| is_local) else { return Ok(Vec::new()) };
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
        socket.connect(first.address)?;
        compare(&socket.local_addr()?.ip().to_string(), "outside", &probe::connect(&targets, SILENCE).await)
    };
    let (nodes, outside, pods) = tokio::join!(together(subject.nodes.iter().map(from_node)), from_outside, from_pods);
    for (mut listener, _) in listeners {
        // It ends when its input closes. An add-on may need its ports next.
        drop(listener.stdin.take());
        listener.wait().await?;
    }
    Ok([nodes?.concat(), outside?, pods?.concat()].concat())
}

/// All of [`each_path`] as one check.
pub async fn summary(subject: &Subject<'_>, pods: Option<&ProbePods<'_>>) -> Result<String> {
    ensure!(subject.expected.spec().firewall.enabled, super::NotApplicable("`firewall.enabled` is false"));
    let paths = each_path(subject, pods).await?;
    ensure!(!paths.is_empty(), super::NotApplicable("it needs two nodes"));
    let failed = paths.iter().filter(|path| path.verdict == Verdict::Failed);
    let faults: Vec<_> =
        failed.flat_map(|path| path.detail.lines().map(|line| format!("{}: {line}", path.name))).collect();
    ensure!(
        faults.is_empty(),
        "{}\nAnother firewall probably closes what should be open. If keelyard's rules were changed, `keelyard plan` shows it",
        faults.join("\n")
    );
    Ok(format!("{} paths to the nodes agree with `explain reach`", paths.len()))
}

/// Each end of each flow and the ports just outside it, and every port in the ledger.
fn ports_worth_trying(blueprint: &Blueprint) -> Vec<Port> {
    let mut numbers: BTreeSet<u16> = CANARIES.into();
    for range in blueprint.flows().iter().filter_map(|flow| flow.ports) {
        numbers.extend([range.start.saturating_sub(1), range.start, range.end, range.end.saturating_add(1)]);
    }
    numbers.extend(blueprint.explain_ports().iter().map(|row| row.port));
    numbers.remove(&0);
    numbers
        .into_iter()
        .flat_map(|number| [probe::Protocol::Tcp, probe::Protocol::Udp].map(|protocol| Port { number, protocol }))
        .collect()
}

/// The listener, and the places on the node at which something answers if the firewall lets it.
async fn listen(node: &Node, ports: &[Port]) -> Result<(Child, Vec<Target>)> {
    #[derive(Deserialize)]
    struct Listening {
        bound: Vec<Port>,
        #[serde(alias = "inUse")]
        in_use: Vec<Port>,
    }
    let address = node.record.place.address;
    let mut words = vec![node.remote.program_path(), "probe".into(), "listen".into(), format!("--address={address}")];
    words.extend(ports.iter().map(Port::to_string));
    let mut command = node.remote.machine.command(&words.iter().map(String::as_str).collect::<Vec<_>>(), false);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut line = String::new();
    BufReader::new(child.stdout.take().context("the probe has no output")?).read_line(&mut line).await?;
    ensure!(!line.is_empty(), "the probe could not listen on {}", node.name());
    let Listening { bound, in_use } = serde_json::from_str(&line)?;
    // Another program's UDP port does not echo. The tunnel's is tried by the pods.
    let answering = bound.into_iter().chain(in_use.into_iter().filter(|port| port.protocol == probe::Protocol::Tcp));
    Ok((
        child,
        answering.map(|port| Target { address: (address, port.number).into(), protocol: port.protocol }).collect(),
    ))
}

/// One check for each node that was called.
fn compare(expected: &Blueprint, site: &Site, from: &str, shown: &str, probed: &[Probed]) -> Result<Vec<Check>> {
    let mut checks = Vec::new();
    for to in &site.nodes {
        let (mut open, mut closed, mut faults) = (0, 0, Vec::new());
        for Probed { target, outcome } in probed.iter().filter(|one| one.target.address.ip() == to.address) {
            let protocol = if target.protocol == probe::Protocol::Tcp { Protocol::Tcp } else { Protocol::Udp };
            let port = target.address.port();
            let verdict = expected.reach_at(Some(site), from, &to.pool, port, protocol)?;
            match (verdict.open, *outcome == Outcome::Answered) {
                (true, true) => open += 1,
                (false, false) => closed += 1,
                (true, false) => faults.push(format!("{port}/{protocol} does not answer, though {}", verdict.why)),
                (false, true) => faults.push(format!("{port}/{protocol} answers, though {}", verdict.why)),
            }
        }
        let name = format!("{shown} to {}", to.name);
        if !faults.is_empty() {
            checks.push(Check::new(name, Verdict::Failed, faults.join("\n")));
        } else if open + closed > 0 {
            checks.push(Check::new(
                name,
                Verdict::Passed,
                format!("{open} open ports answer, {closed} closed ones do not"),
            ));
        }
    }
    Ok(checks)
}
