//! `open`: a port of this machine that leads to a Service, by way of a node.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result};
use keelyard_kube::Kind;
use keelyard_kube::object::text;
use keelyard_model::catalog::monitoring;
use keelyard_model::node_files::paths;
use keelyard_provider::Machine;
use tokio::net::{TcpListener, TcpStream};

use crate::{Cluster, refuse};

pub struct Tunnel {
    listener: TcpListener,
    machine: Arc<dyn Machine>,
    /// As the node reaches it.
    target: String,
}

impl Cluster {
    /// Without a port, it takes Prometheus's own if that is free.
    pub async fn open_prometheus(&self, port: Option<u16>) -> Result<Tunnel> {
        if self.spec().monitoring().is_none() {
            refuse!("{} has no Prometheus; add `addons: [monitoring]` to its spec, and apply that", self.spec().name);
        }
        let api = self.connect(&self.keys().await?).await?;
        let service = api.get(&Kind::SERVICE, monitoring::NAMESPACE, monitoring::PROMETHEUS).await?;
        let service = service.context("Prometheus's Service is missing; `keelyard apply` makes it")?;
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = match (bind(port.unwrap_or(monitoring::WEB.port)).await, port) {
            (Ok(listener), _) => listener,
            (Err(_), None) => bind(0).await?,
            (Err(error), Some(port)) => refuse!("cannot listen on port {port}: {error}; choose another"),
        };
        let target = format!("{}:{}", text(&service["spec"]["clusterIP"]), monitoring::WEB.port);
        Ok(Tunnel { listener, machine: self.answering_machine().await?, target })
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

impl Tunnel {
    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.listener.local_addr()?)
    }

    /// Goes on until it is dropped.
    pub async fn serve(self) -> Result<()> {
        loop {
            let (client, _) = self.listener.accept().await?;
            let mut relay = self.machine.command(&[paths::NODE_PROGRAM, "relay", &self.target], false);
            let relay = relay.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
            tokio::spawn(carry(client, relay));
        }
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
