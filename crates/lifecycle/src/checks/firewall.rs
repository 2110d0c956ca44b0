//! Real connections, from nodes, from their pods and from outside, against what the flows allow.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use keelyard_model::{Blueprint, ClusterFacts};
use keelyard_protocol::probe::{self, ProbeOutcome, ProbePort, ProbeResult, ProbeTarget};
use keelyard_spec::{Protocol, ProviderKind};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Child;

use super::cluster_under_test::{CONNECT_TIMEOUT, ClusterUnderTest, ProbeNode};
use super::pods::{ProbePod, ProbePods};
use super::{CheckResult, CheckVerdict};
use crate::run_all;

/// Ports that should be closed, unless a rule opens them.
const CANARIES: [u16; 3] = [22, 80, 9999];

/// Returns one check for each pair of a client and a node that it connects to.
pub async fn each_path(cluster: &ClusterUnderTest<'_>, pods: Option<&ProbePods<'_>>) -> Result<Vec<CheckResult>> {
    let mut ports = ports_to_probe(cluster.expected);
    // Whatever the flows say, keelyard never closes the port by which it reaches a host.
    let ssh_ports: BTreeSet<_> = cluster.nodes.iter().flat_map(|node| &node.record.place.ssh_ports).collect();
    ports.retain(|port| !ssh_ports.contains(&port.number));
    let listeners = run_all(cluster.nodes.iter().map(|node| listen(node, &ports))).await?;
    let targets_from = |own: Option<&ProbeNode>| -> Vec<ProbeTarget> {
        let own = own.map(|node| IpAddr::V4(node.record.place.address));
        let all = listeners.iter().flat_map(|(_, targets)| targets);
        all.filter(|target| Some(target.address.ip()) != own).copied().collect()
    };
    let cluster_facts = &ClusterFacts {
        nodes: cluster.nodes.iter().map(|node| node.record.to_cluster_node()).collect(),
        ..cluster.cluster_facts.clone()
    };
    let compare =
        |from: &str, shown: &str, probed: &[ProbeResult]| compare(cluster.expected, cluster_facts, from, shown, probed);

    let from_node =
        async |node: &ProbeNode| compare(node.pool(), node.name(), &node.connect(&targets_from(Some(node))).await?);
    let from_pods = async {
        let Some(pods) = pods else { return Ok(Vec::new()) };
        let from_pod = async |pod: &ProbePod<'_>| {
            let probed = pods.connect(pod, &targets_from(Some(pod.node))).await?;
            compare(pod.node.pool(), &format!("pods on {}", pod.node.name()), &probed)
        };
        run_all(pods.one_per_node().iter().map(from_pod)).await
    };
    let from_outside = async {
        let targets = targets_from(None);
        // Elsewhere the nodes may see this machine under another address, or not at all.
        let is_local = cluster.expected.spec().provider.kind() == ProviderKind::Local;
        if !is_local {
            return Ok(Vec::new());
        }
        let Some(first) = targets.first() else { return Ok(Vec::new()) };
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
        socket.connect(first.address)?;
        compare(&socket.local_addr()?.ip().to_string(), "outside", &probe::connect(&targets, CONNECT_TIMEOUT).await)
    };
    let (nodes, outside, pods) = tokio::join!(run_all(cluster.nodes.iter().map(from_node)), from_outside, from_pods);
    for (mut listener, _) in listeners {
        // The listener exits when its stdin is closed. An add-on may need its ports next.
        drop(listener.stdin.take());
        listener.wait().await?;
    }
    Ok([nodes?.concat(), outside?, pods?.concat()].concat())
}

/// All of [`each_path`] as one check.
pub async fn summary(cluster: &ClusterUnderTest<'_>, pods: Option<&ProbePods<'_>>) -> Result<String> {
    ensure!(cluster.expected.spec().firewall.enabled, super::NotApplicable("`firewall.enabled` is false"));
    let paths = each_path(cluster, pods).await?;
    ensure!(!paths.is_empty(), super::NotApplicable("it needs two nodes"));
    let failed = paths.iter().filter(|path| path.verdict == CheckVerdict::Failed);
    let problems: Vec<_> =
        failed.flat_map(|path| path.detail.lines().map(|line| format!("{}: {line}", path.name))).collect();
    ensure!(
        problems.is_empty(),
        "{}\nAnother firewall probably closes what should be open. If keelyard's rules were changed, `keelyard plan` shows it",
        problems.join("\n")
    );
    Ok(format!("{} paths to the nodes agree with `explain reach`", paths.len()))
}

/// The first and last port of each flow, the ports just outside it, and every port in the ledger.
fn ports_to_probe(blueprint: &Blueprint) -> Vec<ProbePort> {
    let mut numbers: BTreeSet<u16> = CANARIES.into();
    for range in blueprint.flows().iter().filter_map(|flow| flow.ports) {
        numbers.extend([range.start.saturating_sub(1), range.start, range.end, range.end.saturating_add(1)]);
    }
    numbers.extend(blueprint.explain_ports().iter().map(|row| row.port));
    numbers.remove(&0);
    numbers
        .into_iter()
        .flat_map(|number| {
            [probe::ProbeProtocol::Tcp, probe::ProbeProtocol::Udp].map(|protocol| ProbePort { number, protocol })
        })
        .collect()
}

/// Starts a listener on the node. Returns it with the targets that respond unless the firewall blocks them.
async fn listen(node: &ProbeNode, ports: &[ProbePort]) -> Result<(Child, Vec<ProbeTarget>)> {
    #[derive(Deserialize)]
    struct Listening {
        bound: Vec<ProbePort>,
        #[serde(alias = "inUse")]
        in_use: Vec<ProbePort>,
    }
    let address = node.record.place.address;
    let mut args = vec![node.remote.binary_path(), "probe".into(), "listen".into(), format!("--address={address}")];
    args.extend(ports.iter().map(ProbePort::to_string));
    let mut command = node.remote.machine.command(&args.iter().map(String::as_str).collect::<Vec<_>>(), false);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut line = String::new();
    BufReader::new(child.stdout.take().context("the probe has no output")?).read_line(&mut line).await?;
    ensure!(!line.is_empty(), "the probe could not listen on {}", node.name());
    let Listening { bound, in_use } = serde_json::from_str(&line)?;
    // Another process's UDP port does not echo. The tunnel's port is tested by the pods' traffic.
    let answering =
        bound.into_iter().chain(in_use.into_iter().filter(|port| port.protocol == probe::ProbeProtocol::Tcp));
    Ok((
        child,
        answering.map(|port| ProbeTarget { address: (address, port.number).into(), protocol: port.protocol }).collect(),
    ))
}

/// One check for each node that was called.
fn compare(
    expected: &Blueprint,
    cluster_facts: &ClusterFacts,
    from: &str,
    shown: &str,
    probed: &[ProbeResult],
) -> Result<Vec<CheckResult>> {
    let mut checks = Vec::new();
    for to in &cluster_facts.nodes {
        let mut open = 0;
        let mut closed = 0;
        let mut problems = Vec::new();
        for ProbeResult { target, outcome } in probed.iter().filter(|one| one.target.address.ip() == to.address) {
            let protocol = if target.protocol == probe::ProbeProtocol::Tcp { Protocol::Tcp } else { Protocol::Udp };
            let port = target.address.port();
            let verdict = expected.reach_at(Some(cluster_facts), from, &to.pool, port, protocol)?;
            match (verdict.open, *outcome == ProbeOutcome::Answered) {
                (true, true) => open += 1,
                (false, false) => closed += 1,
                (true, false) => problems.push(format!("{port}/{protocol} does not answer, though {}", verdict.why)),
                (false, true) => problems.push(format!("{port}/{protocol} answers, though {}", verdict.why)),
            }
        }
        let name = format!("{shown} to {}", to.name);
        if !problems.is_empty() {
            checks.push(CheckResult::new(name, CheckVerdict::Failed, problems.join("\n")));
        } else if open + closed > 0 {
            checks.push(CheckResult::new(
                name,
                CheckVerdict::Passed,
                format!("{open} open ports answer, {closed} closed ones do not"),
            ));
        }
    }
    Ok(checks)
}
