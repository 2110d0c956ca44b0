//! Handles the requests about etcd's health, its space and its recovery.

use std::time::Duration;

use anyhow::Result;
use keelyard_protocol::etcd::{EtcdHealth, LogPosition, SnapshotFreshness};
use keelyard_protocol::request::{self, Handler};

use super::restore;
use super::this_node::ThisNode;
use crate::machine::gate::Permit;
use crate::machine::node_lock;
use crate::services::etcd_members::{self, TIMEOUT, client};

impl Handler<request::ReadEtcdHealth> for ThisNode {
    async fn handle(&self, _: request::ReadEtcdHealth) -> Result<EtcdHealth> {
        etcd_members::health().await
    }
}

impl Handler<request::ReadEtcdFreshness> for ThisNode {
    async fn handle(&self, _: request::ReadEtcdFreshness) -> Result<SnapshotFreshness> {
        client()?.freshness().await
    }
}

impl Handler<request::PrefillEtcd> for ThisNode {
    async fn handle(&self, request: request::PrefillEtcd) -> Result<()> {
        /// This is bounded, because the step that explains an etcd which does not start comes later.
        const START_TIMEOUT: Duration = Duration::from_secs(30);
        client()?.prefill(&request.entries, START_TIMEOUT).await
    }
}

impl Handler<request::CompactEtcd> for ThisNode {
    async fn handle(&self, _: request::CompactEtcd) -> Result<()> {
        client()?.compact(TIMEOUT).await
    }
}

impl Handler<request::DefragmentEtcd> for ThisNode {
    async fn handle(&self, _: request::DefragmentEtcd) -> Result<()> {
        let _lock = node_lock::acquire()?;
        etcd_members::defragment(Permit::for_task()).await
    }
}

impl Handler<request::DisarmEtcdAlarms> for ThisNode {
    async fn handle(&self, _: request::DisarmEtcdAlarms) -> Result<()> {
        client()?.disarm_nospace(TIMEOUT).await
    }
}

impl Handler<request::ReadEtcdLog> for ThisNode {
    async fn handle(&self, _: request::ReadEtcdLog) -> Result<Option<LogPosition>> {
        Ok(restore::read_log()?.map(|log| log.position()))
    }
}

impl Handler<request::StopControlPlane> for ThisNode {
    async fn handle(&self, _: request::StopControlPlane) -> Result<()> {
        let _lock = node_lock::acquire()?;
        restore::stop_control_plane(Permit::for_task()).await
    }
}

impl Handler<request::ForceNewEtcdCluster> for ThisNode {
    async fn handle(&self, request: request::ForceNewEtcdCluster) -> Result<()> {
        let _lock = node_lock::acquire()?;
        restore::force_new_cluster(Permit::for_task(), &request.0.name).await
    }
}
