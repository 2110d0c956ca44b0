//! Handles the requests that keelyard sends to a node.

mod agent;
pub mod backup;
mod etcd;
mod kubelet;
mod reboot;
mod report;
mod reset;
mod reset_network;
mod restore;
mod shutdown;
mod this_node;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use keelyard_model::node_files::{EtcdStart, paths, units};
use keelyard_protocol::etcd::Membership;
use keelyard_protocol::request::{self, Handler, Request};
use keelyard_protocol::{ConvergeReply, NodeReport};
use serde_json::Value;

pub use self::reset::reset;
use self::this_node::ThisNode;
use crate::machine::gate::Permit;
use crate::machine::runtime::node_containerd;
use crate::machine::{node_lock, pods, systemd, wait, wait_reason};
use crate::phases;
use crate::services::{etcd_members, maintenance, probe};

pub async fn handle_request(request: Request) -> Result<Value> {
    request.dispatch(&ThisNode).await
}

impl Handler<request::Converge> for ThisNode {
    async fn handle(&self, request: request::Converge) -> Result<ConvergeReply> {
        // An inspection also takes the lock, because what it observes in the middle of a roll is stale a moment later.
        let _lock = node_lock::acquire()?;
        phases::converge(request).await
    }
}

impl Handler<request::AwaitControlPlane> for ThisNode {
    async fn handle(&self, request: request::AwaitControlPlane) -> Result<()> {
        pods::await_all_ready(request.timeout).await
    }
}

impl Handler<request::AwaitDns> for ThisNode {
    async fn handle(&self, request: request::AwaitDns) -> Result<()> {
        let name = &request.name;
        let resolved = probe::dns(SocketAddr::from((request.server, 53)), name, request.expected, request.timeout);
        wait::during(&format!("cluster DNS at {} does not resolve {name}", request.server), resolved).await
    }
}

impl Handler<request::CurrentWait> for ThisNode {
    async fn handle(&self, _: request::CurrentWait) -> Result<Option<String>> {
        Ok(wait_reason::current(wait_reason::DIRECTORY))
    }
}

impl Handler<request::Members> for ThisNode {
    async fn handle(&self, _: request::Members) -> Result<Membership> {
        etcd_members::list().await
    }
}

impl Handler<request::AddMember> for ThisNode {
    async fn handle(&self, request: request::AddMember) -> Result<EtcdStart> {
        etcd_members::add(Permit::for_task(), &request.name, request.address).await
    }
}

impl Handler<request::PromoteMember> for ThisNode {
    async fn handle(&self, request: request::PromoteMember) -> Result<()> {
        etcd_members::promote(Permit::for_task(), request.address).await
    }
}

impl Handler<request::RemoveMember> for ThisNode {
    async fn handle(&self, request: request::RemoveMember) -> Result<()> {
        etcd_members::remove(Permit::for_task(), &request.name, request.address).await
    }
}

impl Handler<request::StopApiServer> for ThisNode {
    async fn handle(&self, _: request::StopApiServer) -> Result<()> {
        let _lock = node_lock::acquire()?;
        etcd_members::prepare_for_stop(Permit::for_task()).await
    }
}

impl Handler<request::SetDataAside> for ThisNode {
    async fn handle(&self, _: request::SetDataAside) -> Result<()> {
        let _lock = node_lock::acquire()?;
        restore::set_data_aside(Permit::for_task()).await
    }
}

impl Handler<request::RestoreSnapshot> for ThisNode {
    async fn handle(&self, request: request::RestoreSnapshot) -> Result<()> {
        let _lock = node_lock::acquire()?;
        restore::from_snapshot(Permit::for_task(), &request.0).await
    }
}

impl Handler<request::PauseMaintenance> for ThisNode {
    async fn handle(&self, request: request::PauseMaintenance) -> Result<()> {
        maintenance::pause(request.duration)?;
        if request.awaits_current_work {
            node_lock::acquire()?;
        }
        Ok(())
    }
}

impl Handler<request::StoreBackup> for ThisNode {
    async fn handle(&self, request: request::StoreBackup) -> Result<String> {
        backup::store_now(request.to).await
    }
}

impl Handler<request::Report> for ThisNode {
    async fn handle(&self, _: request::Report) -> Result<NodeReport> {
        report::report().await
    }
}

impl Handler<request::Diagnose> for ThisNode {
    async fn handle(&self, _: request::Diagnose) -> Result<BTreeMap<String, String>> {
        Ok(report::diagnose().await)
    }
}

impl Handler<request::LoadImages> for ThisNode {
    async fn handle(&self, request: request::LoadImages) -> Result<()> {
        let _lock = node_lock::acquire()?;
        load_images(&request.sha256)
    }
}

impl Handler<request::Logs> for ThisNode {
    async fn handle(&self, _: request::Logs) -> Result<String> {
        Ok([units::KUBELET, units::CONTAINERD].map(|unit| systemd::log(unit, 8)).join(""))
    }
}

fn load_images(sha256: &str) -> Result<()> {
    let archive = paths::stored(sha256);
    let containerd = node_containerd()?.context("only containerd can load an archive")?;
    let imported = containerd.import(Permit::for_task(), &archive, "user");
    fs_err::remove_file(archive)?;
    imported.map(drop)
}
