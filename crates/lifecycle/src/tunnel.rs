//! `open`: forwards a local port to a Service, through a node.

mod service;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use keelyard_kube::object::{self, text};
use keelyard_kube::{Kind, ListScope};
use keelyard_model::catalog::monitoring;
use keelyard_model::node_files::paths;
use keelyard_provider::Machine;
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};

pub use self::service::ServiceName;
use self::service::{ServicePort, choose_port, choose_service, ready_endpoints};
use crate::access::ApiConnection;
use crate::{Cluster, Refused, Reporter, abbreviate_list, refuse};

const PROMETHEUS: &str = "prometheus";
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;
/// If looking up the endpoints takes longer than this, a connection uses the previous route.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Tunnel {
    listener: TcpListener,
    api: ApiConnection,
    service: Value,
    port: ServicePort,
    /// Keyed by the node's name.
    machines: BTreeMap<String, Arc<dyn Machine>>,
    /// The machine that is used for an endpoint that is on none of keelyard's nodes.
    control_plane: Arc<dyn Machine>,
    observer: Arc<dyn Reporter>,
}

/// A machine, and the address that it connects to.
type Route = (Arc<dyn Machine>, SocketAddr);

impl Cluster {
    /// Without a `local_port`, it listens on the Service's own port if that is free and unprivileged.
    pub async fn open_service(&self, wanted: &ServiceName, local_port: Option<u16>) -> Result<Tunnel> {
        let api = self.connect(&self.keys().await?).await?;
        let services = api.list(&Kind::SERVICE, &ListScope::all()).await?;
        let service = self.find_service(wanted, &services)?.clone();
        let port = choose_port(&service, wanted.port.as_deref()).map_err(Refused)?;
        let listener = listen(local_port, port.number).await?;
        let machines = self.nodes().map(|node| Ok((node.name().to_owned(), self.machine(node)?)));
        let machines = machines.collect::<Result<_>>()?;
        let control_plane = self.reachable_control_plane().await?;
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
            abbreviate_list(&Vec::from_iter(names.iter().map(String::as_str)))
        )
    }

    async fn reachable_control_plane(&self) -> Result<Arc<dyn Machine>> {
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

    /// Serves until it is dropped. It looks up a ready pod for each connection, so it survives a rollout.
    pub async fn serve(self) -> Result<()> {
        let mut route = self.find_route().await?;
        if route.is_none() {
            self.warn_of_no_pod();
        }
        loop {
            let (client, _) = self.listener.accept().await?;
            if let Ok(Ok(found)) = tokio::time::timeout(LOOKUP_TIMEOUT, self.find_route()).await {
                if found.is_none() && route.is_some() {
                    self.warn_of_no_pod();
                }
                route = found;
            }
            let Some((machine, target)) = &route else { continue };
            let mut relay = machine.command(&[paths::NODE_BINARY, "relay", &target.to_string()], false);
            let relay = relay.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
            tokio::spawn(copy_streams(client, relay));
        }
    }

    /// The route starts on the pod's own node, because no NetworkPolicy blocks traffic from there.
    async fn find_route(&self) -> Result<Option<Route>> {
        let metadata = &self.service["metadata"];
        let label = format!("kubernetes.io/service-name={}", text(&metadata["name"]));
        let scope = ListScope::namespace(text(&metadata["namespace"])).labels(&label);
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

async fn copy_streams(mut client: TcpStream, mut relay: tokio::process::Child) -> Option<()> {
    let (mut from_client, mut to_client) = client.split();
    let mut input = relay.stdin.take()?;
    // The relay on the node exits when its stdin is closed.
    let up = async move { tokio::io::copy(&mut from_client, &mut input).await.map(drop) };
    tokio::select! {
        _ = tokio::io::copy(relay.stdout.as_mut()?, &mut to_client) => {}
        () = async { _ = up.await; std::future::pending().await } => {}
    }
    relay.wait().await.ok().map(drop)
}
