//! Changes etcd's membership and leadership from a control-plane node, through the node's own member.

use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use keelyard_model::node_files::{ControlPlaneComponent, EtcdStart, etcd_client_url, etcd_peer_url, paths};
use keelyard_protocol::etcd::{EtcdHealth, EtcdMember, Membership};

use super::etcd::{Client, EtcdAccess, MemberChange, check_quorum};
use crate::machine::gate::Permit;
use crate::machine::{pods, wait};

pub const TIMEOUT: Duration = Duration::from_secs(120);

pub fn own_access() -> EtcdAccess {
    EtcdAccess::from_pki(vec![etcd_client_url(Ipv4Addr::LOCALHOST)], Path::new(paths::ETCD_PKI))
}

pub fn client() -> Result<Client> {
    Client::new(&own_access())
}

pub async fn list() -> Result<Membership> {
    let client = client()?;
    let members = client.members().await?;
    Ok(Membership { healthy: client.healthy(&members).await, members })
}

pub async fn health() -> Result<EtcdHealth> {
    client()?.health().await
}

pub async fn add(permit: Permit, name: &str, address: Ipv4Addr) -> Result<EtcdStart> {
    pods::await_ready(ControlPlaneComponent::Etcd, TIMEOUT).await?;
    let client = client()?;
    let url = etcd_peer_url(address);
    // A member that has started has a name. Its machine has lost the data, so it can only come back as a new member.
    let is_stale = |member: &EtcdMember| member.name == name || (member.has_peer_url(&url) && !member.name.is_empty());
    if client.members().await?.iter().any(is_stale) {
        remove(permit, name, address).await?;
    }
    let joined = client.add_learner(&url, TIMEOUT).await?;
    Ok(EtcdStart { initial_cluster: joined.initial_cluster(name), joins: true })
}

pub async fn promote(_: Permit, address: Ipv4Addr) -> Result<()> {
    let client = client()?;
    let url = etcd_peer_url(address);
    let members = client.members().await?;
    let member = members
        .iter()
        .find(|member| member.has_peer_url(&url))
        .with_context(|| format!("{url} is not an etcd member"))?;
    let reason = format!("the etcd learner at {address} has not caught up with the leader");
    wait::during(&reason, client.promote(member.id, TIMEOUT)).await
}

pub async fn remove(_: Permit, name: &str, address: Ipv4Addr) -> Result<()> {
    let Membership { members, healthy } = list().await?;
    for member in members.iter().filter(|member| member.name == name || member.has_peer_url(&etcd_peer_url(address))) {
        check_quorum(&members, &healthy, member.id, MemberChange::Remove)?;
        client()?.remove(member.id, TIMEOUT).await?;
    }
    Ok(())
}

/// Stops this node's API server and moves etcd's leadership away, so that stopping the member disrupts no client.
pub async fn prepare_for_stop(permit: Permit) -> Result<()> {
    pods::stop(permit, ControlPlaneComponent::ApiServer).await?;
    transfer_leadership(permit).await
}

/// Moves etcd's leadership to another healthy member, if this node's member is the leader.
pub async fn transfer_leadership(_: Permit) -> Result<()> {
    let client = client()?;
    let Ok(own) = client.status(client.endpoint()).await else { return Ok(()) };
    if own.is_leader() {
        let Membership { members, healthy } = list().await?;
        let can_lead = |member: &&EtcdMember| member.id != own.id && !member.is_learner && healthy.contains(&member.id);
        if let Some(next) = members.iter().find(can_lead) {
            client.move_leader(next.id, Duration::from_secs(15)).await?;
        }
    }
    Ok(())
}

pub async fn defragment(_: Permit) -> Result<()> {
    client()?.defragment().await
}
