//! `open`: a port of this machine that leads to a Service, by way of a node.

mod service;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use keelyard_kube::object::{self, text};
use keelyard_kube::{Kind, Scope};
use keelyard_model::catalog::monitoring;
use keelyard_model::node_files::paths;
use keelyard_provider::Machine;
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};

pub use self::service::ServiceName;
use self::service::{ServicePort, choose_port, choose_service, ready_endpoints};
use crate::access::Connection;
use crate::{Cluster, Observer, Refused, refuse, some_of};

const PROMETHEUS: &str = "prometheus";
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;
/// After this, a connection goes where the one before it went.
const LONGEST_LOOKUP: Duration = Duration::from_secs(2);

pub struct Tunnel {
    listener: TcpListener,
    api: Connection,
    service: Value,
    port: ServicePort,
    /// By the node's name.
    machines: BTreeMap<String, Arc<dyn Machine>>,
    /// For an endpoint that is on none of keelyard's nodes.
    control_plane: Arc<dyn Machine>,
    observer: Arc<dyn Observer>,
}

/// A machine, and the address that it connects to.
type Route = (Arc<dyn Machine>, SocketAddr);

impl Cluster {
    /// Without a `local_port`, it takes the Service's own if that is free and needs no privilege.
    pub async fn open_service(&self, wanted: &ServiceName, local_port: Option<u16>) -> Result<Tunnel> {
        let api = self.connect(&self.keys().await?).await?;
        let services = api.list(&Kind::SERVICE, &Scope::all()).await?;
        let service = self.find_service(wanted, &services)?.clone();
        let port = choose_port(&service, wanted.port.as_deref()).map_err(Refused)?;
        let listener = listen(local_port, port.number).await?;
        let machines = self.nodes().map(|node| Ok((node.name().to_owned(), self.machine(node)?)));
        let machines = machines.collect::<Result<_>>()?;
        let control_plane = self.answering_machine().await?;
        Ok(Tunnel { listener, api, service, port, machines, control_plane, observer: self.tools.observer.clone() })
    }

    fn find_service<'a>(&self, wanted: &ServiceName, services: &'a [Value]) -> Result<&'a Value> {
        let cluster = &self.spec().name;
        let is_prometheus = wanted.namespace.is_none() && wanted.name == PROMETHEUS;
        if is_prometheus && self.spec().monitoring().is_some() {
            let namespace = Some(monitoring::NAMESPACE.to_owned());
            let own = ServiceName { namespace, name: monitoring::PROMETHEUS.to_owned(), port: None };
            let found = choose_service(&own, services).map_err(Refused)?;
            return found.context("Prometheus's Service is missing; `keelyard apply` makes it");
        }
        if let Some(service) = choose_service(wanted, services).map_err(Refused)? {
            return Ok(service);
        }
        if is_prometheus {
            refuse!("{cluster} has no Prometheus; add `addons: [monitoring]` to its spec, and apply that");
        }
        let names: Vec<_> = services.iter().map(object::full_name).collect();
        refuse!(
            "{cluster} has no Service {wanted}; it has {}",
            some_of(&Vec::from_iter(names.iter().map(String::as_str)))
        )
    }

    async fn answering_machine(&self) -> Result<Arc<dyn Machine>> {
        let mut failure = anyhow::anyhow!("the cluster has no control-plane node");
        for node in self.record.control_plane() {
            let machine = self.machine(node)?;
            match machine.run(&["true"], &[]).await {
                Ok(_) => return Ok(machine),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

async fn listen(chosen: Option<u16>, service_port: u16) -> Result<TcpListener> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let usual = if service_port < FIRST_UNPRIVILEGED_PORT { 0 } else { service_port };
    match (bind(chosen.unwrap_or(usual)).await, chosen) {
        (Ok(listener), _) => Ok(listener),
        (Err(_), None) => Ok(bind(0).await?),
        (Err(error), Some(port)) => refuse!("cannot listen on port {port}: {error}; choose another"),
    }
}

impl Tunnel {
    pub fn url(&self) -> Result<String> {
        let scheme = if self.port.is_https { "https" } else { "http" };
        Ok(format!("{scheme}://{}", self.listener.local_addr()?))
    }

    /// Goes on until it is dropped. It looks for a pod at each connection, so it outlasts a rollout.
    pub async fn serve(self) -> Result<()> {
        let mut route = self.find_route().await?;
        if route.is_none() {
            self.warn_of_no_pod();
        }
        loop {
            let (client, _) = self.listener.accept().await?;
            if let Ok(Ok(found)) = tokio::time::timeout(LONGEST_LOOKUP, self.find_route()).await {
                if found.is_none() && route.is_some() {
                    self.warn_of_no_pod();
                }
                route = found;
            }
            let Some((machine, target)) = &route else { continue };
            let mut relay = machine.command(&[paths::NODE_PROGRAM, "relay", &target.to_string()], false);
            let relay = relay.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
            tokio::spawn(carry(client, relay));
        }
    }

    /// From the pod's own node, which no NetworkPolicy keeps out.
    async fn find_route(&self) -> Result<Option<Route>> {
        let metadata = &self.service["metadata"];
        let label = format!("kubernetes.io/service-name={}", text(&metadata["name"]));
        let scope = Scope::namespace(text(&metadata["namespace"])).labels(&label);
        let slices = self.api.list(&Kind::ENDPOINT_SLICE, &scope).await?;
        let route = |(node, address): &(&str, SocketAddr)| {
            (self.machines.get(*node).unwrap_or(&self.control_plane).clone(), *address)
        };
        Ok(ready_endpoints(&slices, &self.port).first().map(route))
    }

    fn warn_of_no_pod(&self) {
        let name = object::full_name(&self.service);
        self.observer.warn(&format!("{name} has no ready pod, so connections are closed until it has one"));
    }
}

async fn carry(mut client: TcpStream, mut relay: tokio::process::Child) -> Option<()> {
    let ((mut from_client, mut to_client), mut input) = (client.split(), relay.stdin.take()?);
    // Closing its input is what ends the relay on the node.
    let up = async move { tokio::io::copy(&mut from_client, &mut input).await.map(drop) };
    tokio::select! {
        _ = tokio::io::copy(relay.stdout.as_mut()?, &mut to_client) => {}
        () = async { _ = up.await; std::future::pending().await } => {}
    }
    relay.wait().await.ok().map(drop)
}
