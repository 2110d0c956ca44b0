//! Real connections, from nodes, from their pods and from outside, against what the flows allow.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use keelyard_kube::object::{holds, name, text};
use keelyard_kube::{Api, Kind, Scope};
use keelyard_model::{Blueprint, Site};
use keelyard_protocol::probe::{self, Outcome, Port, Probed, Target};
use keelyard_spec::Protocol;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Child;

use super::{Check, Verdict};
use crate::live::Live;
use crate::record::NodeRecord;
use crate::remote::Remote;
use crate::snapshot::{NodeSnapshot, Snapshot};
use crate::together;

pub const POD_TRAFFIC: &str = "pod traffic";
const NAMESPACE: &str = "kube-system";
const LABEL: &str = "keelyard.io/probe";
const POD_PORT: u16 = 8080;
/// Outlasts one lost SYN, or a closed port could not be told from a busy machine.
const SILENCE: Duration = Duration::from_millis(2500);
/// Ports that nothing has asked for, unless a rule does.
const CANARIES: [u16; 3] = [22, 80, 9999];

/// The running twin.
pub struct Twin {
    pub site: Site,
    nodes: Vec<Node>,
    timeout: Duration,
}

struct Node {
    record: NodeRecord,
    remote: Remote,
}

impl Twin {
    pub fn of(live: &Live, snapshot: &Snapshot, timeout: Duration) -> Result<Self> {
        let node = |node: &NodeSnapshot| Ok(Node { record: node.record.clone(), remote: live.remote(&node.record)? });
        let nodes = snapshot.nodes.iter().map(node).collect::<Result<_>>()?;
        Ok(Self { site: live.site(snapshot)?, nodes, timeout })
    }
}

impl Node {
    fn name(&self) -> &str {
        self.record.name()
    }
}

pub async fn probe(twin: &Twin, api: &Api, expected: &Blueprint) -> Result<Vec<Check>> {
    let ports = ports_worth_trying(expected);
    let listeners = together(twin.nodes.iter().map(|node| listen(node, &ports))).await?;
    let targets_from = |own: Option<Ipv4Addr>| -> Vec<Target> {
        let all = listeners.iter().flat_map(|(_, targets)| targets);
        all.filter(|target| Some(target.address.ip()) != own.map(IpAddr::V4)).copied().collect()
    };
    let judge = |from: &str, shown: &str, probed: &[Probed]| judge(expected, &twin.site, from, shown, probed);

    let from_node = async |node: &Node| {
        let targets = targets_from(Some(node.record.place.address));
        if targets.is_empty() {
            return Ok(Vec::new());
        }
        let words = connect_words(&targets);
        let answer = node.remote.run(&words.iter().map(String::as_str).collect::<Vec<_>>(), &[]).await?;
        let pool = &node.record.place.node.pool;
        judge(pool, node.name(), &serde_json::from_slice::<Vec<Probed>>(&answer)?)
    };
    let from_outside = async {
        let targets = targets_from(None);
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
        socket.connect(targets.first().context("the twin has no node")?.address)?;
        judge(&socket.local_addr()?.ip().to_string(), "outside", &probe::connect(&targets, SILENCE).await)
    };
    let from_pods = async {
        if expected.tunnel().is_none() {
            return Ok(vec![Check::new(POD_TRAFFIC, Verdict::NotRun, "with `cni: none` the twin has no pod network")]);
        }
        let pods = start_pods(twin, api, "listen", |_| {
            vec!["probe".into(), "listen".into(), "--seconds=900".into(), POD_PORT.to_string()]
        })
        .await?;
        let address = |pod: &Value| text(&pod["status"]["podIP"]).parse().ok().map(|ip| SocketAddr::new(ip, POD_PORT));
        let peers: Vec<_> =
            pods.iter().filter_map(address).map(|address| Target { address, protocol: probe::Protocol::Tcp }).collect();
        start_pods(twin, api, "connect", |node| {
            connect_words(&[peers.clone(), targets_from(Some(node.record.place.address))].concat())
        })
        .await?;
        let (mut checks, mut cut_off) = (Vec::new(), Vec::new());
        for node in &twin.nodes {
            let said = api.logs(NAMESPACE, &pod_name("connect", node), None, 1).await?;
            let probed: Vec<Probed> = serde_json::from_str(&said).with_context(|| format!("a probe said: {said}"))?;
            let (to_pods, to_nodes) = probed.split_at(peers.len().min(probed.len()));
            cut_off.extend(to_pods.iter().any(|one| one.outcome != Outcome::Answered).then(|| node.name()));
            checks.extend(judge(&node.record.place.node.pool, &format!("pods on {}", node.name()), to_nodes)?);
        }
        let all = api.list(&Kind::POD, &Scope::namespace(NAMESPACE).labels(LABEL)).await?;
        together(all.iter().map(|pod| api.delete_exactly(pod))).await?;
        checks.push(pod_traffic(expected, &cut_off));
        anyhow::Ok(checks)
    };
    let (nodes, outside, pods) = tokio::join!(together(twin.nodes.iter().map(from_node)), from_outside, from_pods);
    let pods = pods.unwrap_or_else(|error| vec![Check::of(POD_TRAFFIC, Err(error))]);
    for (mut listener, _) in listeners {
        // It ends when its input closes. An add-on may need its ports next.
        drop(listener.stdin.take());
        listener.wait().await?;
    }
    Ok([nodes?.concat(), outside?, pods].concat())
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

fn connect_words(targets: &[Target]) -> Vec<String> {
    let start = ["probe".to_owned(), "connect".to_owned(), format!("--timeout-ms={}", SILENCE.as_millis())];
    start.into_iter().chain(targets.iter().map(Target::to_string)).collect()
}

/// One check for each node that was called.
fn judge(expected: &Blueprint, site: &Site, from: &str, shown: &str, probed: &[Probed]) -> Result<Vec<Check>> {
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

fn pod_traffic(expected: &Blueprint, cut_off: &[&str]) -> Check {
    if cut_off.is_empty() {
        return Check::new(POD_TRAFFIC, Verdict::Passed, "pods on every node reach pods on every node");
    }
    let carries = |flow: &&keelyard_model::Flow| {
        expected.tunnel().is_some_and(|tunnel| flow.carries(tunnel.protocol, tunnel.port))
    };
    let flows: Vec<_> = expected.flows().iter().filter(carries).map(|flow| format!("{flow}")).collect();
    let detail =
        format!("pods on {} do not reach all others; they need the flow {}", cut_off.join(", "), flows.join(", or "));
    Check::new(POD_TRAFFIC, Verdict::Failed, detail)
}

fn pod_name(job: &str, node: &Node) -> String {
    format!("keelyard-{job}-{}", node.name())
}

/// One on each node. Returns once all of them listen, or have finished connecting.
async fn start_pods(twin: &Twin, api: &Api, job: &str, words: impl Fn(&Node) -> Vec<String>) -> Result<Vec<Value>> {
    let start = async |node: &Node| {
        let mut container =
            json!({"name": "probe", "image": twin.site.node_image, "imagePullPolicy": "Never", "args": words(node)});
        if job == "listen" {
            container["startupProbe"] =
                json!({"tcpSocket": {"port": POD_PORT}, "periodSeconds": 1, "failureThreshold": 60});
        }
        let spec = json!({
            "nodeName": node.name(), "restartPolicy": "Never", "tolerations": [{"operator": "Exists"}],
            "automountServiceAccountToken": false, "terminationGracePeriodSeconds": 0, "containers": [container],
        });
        let metadata = json!({"name": pod_name(job, node), "namespace": NAMESPACE, "labels": {LABEL: job}});
        api.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).await
    };
    together(twin.nodes.iter().map(start)).await?;
    let is_done = |pod: &&Value| match job {
        "listen" => holds(pod, "Ready"),
        _ => matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed"),
    };
    let check = |pods: &[Value]| match pods.iter().find(|pod| !is_done(pod)) {
        None if pods.len() == twin.nodes.len() => Ok(pods.to_vec()),
        waiting => Err(format!("{} is not running", waiting.map_or("one", name))),
    };
    let scope = Scope::namespace(NAMESPACE).labels(&format!("{LABEL}={job}"));
    api.wait_for(&Kind::POD, &scope, twin.timeout, "the probing pods", check).await
}
