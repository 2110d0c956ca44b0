//! The commands of `keelyard-node` that change nothing on the machine.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, UdpSocket};
use std::process::{Command, Stdio};
use std::time::Duration;

use keelyard_model::catalog::AgentService;
use keelyard_model::node_files::{NodeSettings, paths, units};
use keelyard_model::{Blueprint, ClusterFacts, UserObjects};
use keelyard_node::services::probe::{EchoListeners, ProbeOutcome, ProbeResult};
use keelyard_protocol::{NodeReport, NodeRequest, request};
use keelyard_spec::{NodeAgent, Role, Spans, Spec};
use serde_json::from_value;

use crate::sandbox::{CommandOutput, Sandbox};

fn node(args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_keelyard-node"));
    command.args(args.split_whitespace());
    command
}

#[test]
fn it_knows_every_command_and_flag_that_units_and_manifests_use() {
    let sandbox = Sandbox::with("nodeAgent: daemonSet");
    let spec: Spec = from_value(sandbox.run("render spec -o json").json()).unwrap();
    let spec = Spec { node_agent: NodeAgent::Service, ..spec };
    let blueprint = Blueprint::new(&spec, &Spans::none(), UserObjects::new()).unwrap();
    let agent = AgentService::of(&blueprint, &ClusterFacts::placeholder(&spec), "a").unwrap();
    let Spec { kubernetes, network, .. } = spec;
    let address = [192, 0, 2, 1].into();
    let pod_range = network.pod_cidr;
    let settings = NodeSettings {
        name: "a".into(),
        role: Role::Worker,
        address,
        pod_range,
        kubernetes,
        network,
        cloud: None,
        exposes_metrics: false,
    };
    let all_units = [
        units::kubelet(&settings, &Default::default()),
        units::api_proxy(),
        units::backup(Duration::from_secs(60)),
        units::agent(&agent, Some(pod_range)).replace('"', ""),
    ]
    .concat();
    let mut calls: Vec<_> =
        all_units.lines().filter_map(|line| Some(line.split_once(paths::NODE_BINARY)?.1.to_owned())).collect();
    for object in sandbox.run("render manifests -o json").json()["items"].as_array().unwrap() {
        let container = &object["spec"]["template"]["spec"]["containers"][0];
        if container["image"].as_str().is_some_and(|image| image.contains("keelyard/node")) {
            calls.push(from_value::<Vec<String>>(container["args"].clone()).unwrap().join(" "));
        }
    }
    assert!(calls.len() >= 5, "{calls:?}");
    for call in calls {
        // Arguments are parsed in order, so an unknown one is refused before the help is printed.
        CommandOutput::of(&mut node(&format!("{call} --help")), b"").exits(0);
    }
}

#[test]
fn a_call_is_answered_on_standard_output() {
    let answer = CommandOutput::of(&mut node("call"), &request::Report.encode().unwrap()).json();
    assert_eq!(from_value::<NodeReport>(answer).unwrap().backups.version, 1);
}

#[test]
fn a_silent_dns_server_is_a_failure() {
    let server = UdpSocket::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let mut probe = node(&format!("probe dns 127.0.0.1 a.example 192.0.2.1 --port {port} --seconds 0"));
    CommandOutput::of(&mut probe, b"").exits(1).says(&["did not resolve a.example"]);
}

#[test]
fn a_request_that_cannot_be_read_is_not_quoted() {
    CommandOutput::of(&mut node("call"), br#"{"Converge": {"#).exits(1).says(&["cut short"]);
    let output = CommandOutput::of(&mut node("call"), br#"{"Converge": "private key"}"#).exits(1).says(&["one build"]);
    assert!(!output.stderr.contains("private key"));
}

#[test]
fn a_service_without_its_settings_names_the_file() {
    for command in ["api-proxy", "backup"] {
        CommandOutput::of(&mut node(&format!("{command} --config /no/such.json")), b"")
            .exits(1)
            .says(&["/no/such.json"]);
    }
}

#[test]
fn probes_meet_each_other_until_the_listeners_input_closes() {
    // An address of its own, on which no other test takes a port.
    let address = "127.0.7.1";
    let taken = TcpListener::bind((address, 0)).unwrap();
    let tcp = taken.local_addr().unwrap().port();
    let udp = UdpSocket::bind((address, 0)).unwrap().local_addr().unwrap().port();
    let mut listen = node(&format!("probe listen --address {address} {tcp} {udp}/udp"));
    let mut listener = listen.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(listener.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let listening: EchoListeners = serde_json::from_str(&line).unwrap();
    assert_eq!((listening.in_use[0].number, listening.bound[0].number), (tcp, udp));

    let connect = || -> Vec<ProbeOutcome> {
        let mut command = node(&format!("probe connect --timeout-ms 60000 {address}:{tcp} {address}:{udp}/udp"));
        let probed: Vec<ProbeResult> = from_value(CommandOutput::of(&mut command, b"").json()).unwrap();
        probed.into_iter().map(|probed| probed.outcome).collect()
    };
    assert_eq!(connect(), [ProbeOutcome::Answered, ProbeOutcome::Answered]);
    drop(listener.stdin.take());
    assert!(listener.wait().unwrap().success());
    assert_eq!(connect(), [ProbeOutcome::Answered, ProbeOutcome::Refused]);
}
