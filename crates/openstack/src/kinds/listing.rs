//! One listing of each collection, however many servers there are. All services are asked at once.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::try_join_all;
use futures::try_join;
use keelyard_engine::ProviderError;

use super::listener::ListenerReply;
use super::member::MemberReply;
use super::monitor::MonitorReply;
use super::nova::{self, ServerReply};
use super::pool::PoolReply;
use super::router::RouterReply;
use super::security_group::SecurityGroupReply;
use super::server_group::{self, ServerGroupReply};
use super::{API, FloatingIpReply, LoadBalancerReply, PortReply, RecordSetReply, SubnetReply, octavia};
use crate::api::Service::{Designate, Neutron, Octavia};
use crate::api::{Client, CommonFields, IgnoreStatus};
use crate::{Openstack, ownership};

/// How long a cluster whose spec no longer names a DNS zone waits for Designate.
const UNUSED_DESIGNATE_TIMEOUT: Duration = Duration::from_secs(3);

/// What the project has. Only the servers and the load balancers are narrowed to the cluster's own.
pub struct Listing {
    pub(super) networks: Vec<CommonFields>,
    pub(super) subnets: Vec<SubnetReply>,
    pub(super) routers: Vec<RouterReply>,
    pub(super) security_groups: Vec<SecurityGroupReply>,
    pub(super) ports: Vec<PortReply>,
    pub(super) floating_ips: Vec<FloatingIpReply>,
    pub(super) servers: Vec<ServerReply>,
    pub(super) server_groups: Vec<ServerGroupReply>,
    pub(super) octavia: OctaviaListing,
    pub(super) record_sets: Vec<RecordSetReply>,
}

#[derive(Default)]
pub(super) struct OctaviaListing {
    pub load_balancers: Vec<LoadBalancerReply>,
    pub listeners: Vec<ListenerReply>,
    pub pools: Vec<PoolReply>,
    /// The members of each pool, with the pool's id.
    pub members: Vec<(String, Vec<MemberReply>)>,
    pub monitors: Vec<MonitorReply>,
}

impl Listing {
    pub(super) async fn fetch(cloud: &Openstack) -> Result<Self, ProviderError> {
        let api = cloud.api()?;
        // Log in once first. Otherwise each listing would try a wrong password in turn, and Keystone might lock the
        // user out.
        api.session().await?;
        let (
            networks,
            subnets,
            routers,
            security_groups,
            ports,
            floating_ips,
            (servers, server_groups),
            octavia,
            record_sets,
        ) = try_join!(
            api.list_own(Neutron, "networks"),
            api.list_own(Neutron, "subnets"),
            api.list_own(Neutron, "routers"),
            api.list_own(Neutron, "security-groups"),
            api.list_own(Neutron, "ports"),
            api.list_own(Neutron, "floatingips"),
            servers_and_groups(cloud),
            load_balancers_and_children(cloud),
            record_sets(cloud),
        )?;
        Ok(Self {
            networks,
            subnets,
            routers,
            security_groups,
            ports,
            floating_ips,
            servers,
            server_groups,
            octavia,
            record_sets,
        })
    }
}

/// The list of server groups has no links to its pages, so it is read until the cluster's group or an empty page.
async fn servers_and_groups(cloud: &Openstack) -> Result<(Vec<ServerReply>, Vec<ServerGroupReply>), ProviderError> {
    let api = cloud.api()?;
    let (servers, mut page) = try_join!(nova::list(api, &cloud.id, &[]), server_group::page(api, 0))?;
    let mut groups: Vec<ServerGroupReply> = Vec::new();
    loop {
        page.retain(|new| groups.iter().all(|known| known.id != new.id));
        let is_complete = page.is_empty() || page.iter().any(|group| group.holds_any_of(&servers));
        groups.extend(page);
        if is_complete {
            return Ok((servers, groups));
        }
        page = server_group::page(api, groups.len()).await?;
    }
}

/// The load balancers come first. They name the pools whose members are listed, and a cluster that has none needs no
/// more.
async fn load_balancers_and_children(cloud: &Openstack) -> Result<OctaviaListing, ProviderError> {
    let api = cloud.api()?;
    let mut load_balancers: Vec<LoadBalancerReply> = octavia::list(api, "lbaas/loadbalancers").await?;
    load_balancers.retain(|load_balancer| cloud.logical_name_of(&load_balancer.common).is_some());
    if load_balancers.is_empty() {
        return Ok(OctaviaListing::default());
    }

    let own_pools = load_balancers.iter().flat_map(|load_balancer| &load_balancer.pools);
    let member_listings: Vec<_> = own_pools.map(|pool| members_of(api, &pool.id)).collect();
    let (listeners, pools, members, monitors) = try_join!(
        octavia::list(api, "lbaas/listeners"),
        octavia::list(api, "lbaas/pools"),
        try_join_all(member_listings),
        octavia::list(api, "lbaas/healthmonitors"),
    )?;
    Ok(OctaviaListing { load_balancers, listeners, pools, members, monitors })
}

async fn members_of(api: &Client, pool_id: &str) -> Result<(String, Vec<MemberReply>), ProviderError> {
    let members = api.list(Octavia, &format!("lbaas/pools/{pool_id}/members"), &[]).await.ignore_status(&[404])?;
    Ok((pool_id.to_owned(), members.unwrap_or_default()))
}

async fn record_sets(cloud: &Openstack) -> Result<Vec<RecordSetReply>, ProviderError> {
    let api = cloud.api()?;
    let wants_record = cloud.spec.api_dns().is_some_and(|dns| dns.zone.is_some());
    let may_have_record = wants_record || cloud.has_used_designate.load(Ordering::Relaxed);
    if !may_have_record || !api.session().await?.has(Designate) {
        return Ok(Vec::new());
    }
    let description = ownership::description(&cloud.id, API);
    let filter = [("description", description.as_str())];
    let listing = api.list(Designate, "recordsets", &filter);
    if wants_record {
        return listing.await;
    }
    // An earlier spec may have left a record. But the user may have given up the zone because Designate fails.
    let answer = tokio::time::timeout(UNUSED_DESIGNATE_TIMEOUT, listing).await;
    Ok(answer.ok().and_then(Result::ok).unwrap_or_default())
}
