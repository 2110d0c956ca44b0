//! The provider against real sshd hosts. No Kubernetes runs on them.

#![cfg(test)]

mod claims;
mod flows;
mod logins;
mod machines;
mod preflight;

use std::collections::BTreeMap;
use std::sync::Arc;

use keelyard_bundle::NoProgress;
use keelyard_hosts::Hosts;
use keelyard_provider::{Machine, MachineProvider, NodeEndpoint, ProviderConfig};
use keelyard_spec::{SpecContext, parse, yaml};
use keelyard_testbed::Testbed;
use serde_json::{Value, json};

const ID: &str = "0123456789ab";

/// The inputs of a provider. Each call of [`Self::provider`] is like a new run of keelyard, with new connections.
#[derive(Clone)]
struct TestSpec {
    id: &'static str,
    spec: Value,
    known: Vec<NodeEndpoint>,
}

impl TestSpec {
    /// The first of these hosts is the control plane.
    fn new(bed: &Testbed, hosts: &[usize]) -> Self {
        let pools = bed.pools(&hosts[..1], &hosts[1..]);
        let spec = json!({"name": "demo", "provider": {"hosts": bed.provider()}, "pools": pools});
        Self { id: ID, spec, known: Vec::new() }
    }

    fn settings(&mut self) -> &mut Value {
        &mut self.spec["provider"]["hosts"]
    }

    fn provider(&self) -> Hosts {
        let file = yaml::decode("cluster.yaml", self.spec.to_string().as_bytes(), &yaml::YamlLimits::SPEC).unwrap();
        let spec = parse(&file, &SpecContext::new("/", "/"), None).unwrap().spec;
        Hosts::new(ProviderConfig { id: self.id.to_owned(), spec, known_nodes: self.known.clone() }).unwrap()
    }

    /// Claims the hosts, and records their places.
    async fn apply(&mut self) -> Vec<Arc<dyn Machine>> {
        let provider = self.provider();
        let survey = provider.survey().await.unwrap();
        provider.create(&survey, &BTreeMap::new(), Arc::new(NoProgress)).await.unwrap();
        self.known = survey.node_endpoints;
        self.known.iter().map(|place| provider.machine(place).unwrap()).collect()
    }

    async fn survey_error(&self) -> String {
        format!("{:#}", self.provider().survey().await.unwrap_err())
    }
}

async fn output(machine: &Arc<dyn Machine>, args: &[&str]) -> String {
    String::from_utf8(machine.run(args, &[]).await.unwrap()).unwrap()
}

#[track_caller]
fn assert_one_line_has(text: &str, fragments: &[&str]) {
    let found = text.lines().any(|line| fragments.iter().all(|fragment| line.contains(fragment)));
    assert!(found, "no line has all of {fragments:?}:\n{text}");
}

/// Polls until the condition is true.
async fn eventually(what: &str, condition: impl Fn() -> bool) {
    for _ in 0..600 {
        if condition() {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    panic!("timed out waiting until {what}");
}
