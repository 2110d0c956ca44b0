//! The pod network, Services and cluster DNS.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::join_all;
use keelyard_kube::object::text;
use keelyard_model::{Blueprint, Flow};
use keelyard_protocol::probe::{ProbeOutcome, ProbeResult};
use keelyard_spec::{NodeAgent, Protocol};

use super::NotApplicable;
use super::cluster_under_test::ProbeNode;
use super::pods::{NAMESPACE, PORT, ProbePod, ProbePods, SERVICE_PORT, eventually, tcp};
use crate::run_all;

/// How long kube-proxy and CoreDNS may take to learn of a Service.
pub(super) const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(15);
const TRANSFER_MEGABYTES: usize = 8;
const SERVICE: &str = "probe";

pub(super) fn all_answered(probed: &[ProbeResult]) -> bool {
    probed.iter().all(|one| one.outcome == ProbeOutcome::Answered)
}

pub async fn pod_traffic(pods: &ProbePods<'_>) -> Result<String> {
    let targets: Vec<_> = pods.all().iter().map(|pod| tcp(pod.address, PORT)).collect();
    let replies = run_all(pods.one_per_node().iter().map(|pod| pods.connect(pod, &targets))).await?;
    let mut broken = Vec::new();
    for (from, probed) in pods.all().iter().zip(replies) {
        let unreachable = pods.all().iter().zip(probed).filter(|(_, probed)| probed.outcome != ProbeOutcome::Answered);
        broken.extend(unreachable.map(|(to, _)| (from.node.name(), to.node.name())));
    }
    broken.sort_unstable();
    broken.dedup();
    ensure!(broken.is_empty(), "{}", why_pods_are_cut_off(pods.cluster.expected, &broken));
    Ok("pods on every node reach pods on every node".to_owned())
}

/// `broken` has the client's and the server's node for each connection that failed.
fn why_pods_are_cut_off(expected: &Blueprint, broken: &[(&str, &str)]) -> String {
    let pairs: Vec<_> = broken.iter().map(|(from, to)| format!("{from} to {to}")).collect();
    let pairs = crate::abbreviate_list(&pairs.iter().map(String::as_str).collect::<Vec<_>>());
    let carries_tunnel =
        |flow: &&Flow| expected.tunnel().is_some_and(|tunnel| flow.carries(tunnel.protocol, tunnel.port));
    let flows: Vec<_> = expected.flows().iter().filter(carries_tunnel).map(Flow::to_string).collect();
    let cause = if broken.iter().any(|(from, to)| from == to) {
        let service = match expected.spec().node_agent {
            NodeAgent::DaemonSet => "keelyard-netfilter",
            NodeAgent::Service => "keelyard-agent",
        };
        format!(
            "Even pods on one node are cut off, so a firewall on it probably drops forwarded packets. See `nft list \
             ruleset` and `journalctl -u {service}` there"
        )
    } else if flows.is_empty() {
        "The pod network's routes or tunnel between those nodes probably do not work".to_owned()
    } else {
        format!("Something between those nodes probably blocks the tunnel. They need the flow {}", flows.join(", or "))
    };
    format!("pods do not connect from {pairs}\n{cause}")
}

/// Each node sends to the next, so that every node sends and receives packets of the full size.
pub async fn large_transfer(pods: &ProbePods<'_>) -> Result<String> {
    let ring = pods.one_per_node();
    ensure!(ring.len() > 1, NotApplicable("it needs two nodes"));
    let transfer = async |(from, to): (&ProbePod<'_>, &ProbePod<'_>)| {
        let args =
            ["probe", "transfer", &format!("--megabytes={TRANSFER_MEGABYTES}"), &format!("{}:{PORT}", to.address)];
        let failed = pods.exec(from, &args.map(str::to_owned)).await.is_err();
        failed.then(|| format!("{} and {}", from.node.name(), to.node.name()))
    };
    let pairs = ring.iter().zip(ring.iter().cycle().skip(1));
    let stalled: Vec<_> = join_all(pairs.map(transfer)).await.into_iter().flatten().collect();
    if !stalled.is_empty() {
        bail!(
            "connections open, but data stalls between {}\nThe path between those nodes probably has a smaller MTU \
             than their interfaces. Give the interfaces the path's MTU",
            stalled.join(", and between ")
        );
    }
    Ok(format!("{TRANSFER_MEGABYTES} MB went from each node's pod to the next and back"))
}

pub async fn service(pods: &ProbePods<'_>) -> Result<String> {
    let created = pods.create_service(SERVICE, "NodePort").await?;
    let target = [tcp(text(&created["spec"]["clusterIP"]).parse()?, SERVICE_PORT)];
    let try_from = async |pod: &ProbePod<'_>| {
        let attempt = async || {
            let cause = "kube-proxy there may be down, or may not reach the API";
            ensure!(
                all_answered(&pods.connect(pod, &target).await?),
                "a pod on {} does not reach it; {cause}",
                pod.node.name()
            );
            Ok(())
        };
        eventually(PROPAGATION_TIMEOUT, attempt).await
    };
    run_all(pods.one_per_node().iter().map(try_from)).await?;
    Ok("its cluster IP answers pods on every node".to_owned())
}

/// The Service that [`service`] created: its cluster IP and its node port.
async fn service_addresses(pods: &ProbePods<'_>) -> Result<(Ipv4Addr, u16)> {
    let stored = pods
        .cluster
        .api
        .get(&keelyard_kube::Kind::SERVICE, NAMESPACE, SERVICE)
        .await?
        .context("the Service is gone")?;
    let node_port = serde_json::from_value(stored["spec"]["ports"][0]["nodePort"].clone())?;
    Ok((text(&stored["spec"]["clusterIP"]).parse()?, node_port))
}

pub async fn dns(pods: &ProbePods<'_>) -> Result<String> {
    let (address, _) = service_addresses(pods).await?;
    let spec = pods.cluster.expected.spec();
    let server = spec.network.dns_address();
    let name = format!("{SERVICE}.{NAMESPACE}.svc.{}", spec.kubernetes.cluster_domain);
    let args = [
        "probe",
        "dns",
        &format!("--seconds={}", PROPAGATION_TIMEOUT.as_secs()),
        &server.to_string(),
        &name,
        &address.to_string(),
    ];
    let args = args.map(str::to_owned);
    let resolve = async |pod: &ProbePod<'_>| {
        let cause = "CoreDNS may be down, or a NetworkPolicy in kube-system may shut it off";
        pods.exec(pod, &args)
            .await
            .with_context(|| format!("a pod on {} cannot resolve a Service; {cause}", pod.node.name()))
    };
    run_all(pods.one_per_node().iter().map(resolve)).await?;
    Ok("pods on every node resolve a new Service".to_owned())
}

pub async fn node_port(pods: &ProbePods<'_>) -> Result<String> {
    let cluster = pods.cluster;
    let (_, port) = service_addresses(pods).await?;
    let try_pair = async |(to, next): (&ProbeNode, &ProbeNode)| {
        let is_open =
            cluster.expected.reach_at(Some(&cluster.cluster_facts), next.pool(), to.pool(), port, Protocol::Tcp)?.open;
        // A node can always call itself, whatever `nodePortAccess` says.
        let from = if is_open { next } else { to };
        let attempt = async || {
            let probed = from.connect(&[tcp(to.record.place.address, port)]).await?;
            let cause = "a firewall that is not keelyard's may block the range of node ports";
            ensure!(all_answered(&probed), "{} does not reach port {port} of {}; {cause}", from.name(), to.name());
            Ok(())
        };
        eventually(PROPAGATION_TIMEOUT, attempt).await
    };
    run_all(cluster.nodes.iter().zip(cluster.nodes.iter().cycle().skip(1)).map(try_pair)).await?;
    Ok("it answers on every node".to_owned())
}

#[cfg(test)]
mod tests {
    use keelyard_model::UserObjects;
    use keelyard_spec::Spans;

    use super::*;
    use crate::record::tests::spec;

    #[test]
    fn the_likely_cause_is_the_tunnel_unless_pods_on_one_node_are_cut_off_too() {
        let blueprint = Blueprint::new(&spec("name: a"), &Spans::none(), UserObjects::new()).unwrap();
        let between = why_pods_are_cut_off(&blueprint, &[("a", "b")]);
        assert!(between.contains("from a to b") && between.contains("8472/udp"), "{between}");
        let within = why_pods_are_cut_off(&blueprint, &[("a", "a"), ("a", "b")]);
        assert!(within.contains("forwarded packets") && within.contains("-u keelyard-agent"), "{within}");
    }
}
