//! The kinds of resources that a cluster has on OpenStack, one in each file.
//!
//! `neutron.rs`, `nova.rs` and `octavia.rs` hold the calls that the kinds of those services share.

mod dns_record;
mod floating_ip;
mod listener;
mod listing;
mod load_balancer;
mod member;
mod monitor;
mod network;
pub mod neutron;
pub mod nova;
pub mod octavia;
mod pool;
mod port;
mod router;
mod router_interface;
mod security_group;
mod security_group_rule;
mod server;
mod server_group;
mod subnet;

use anyhow::{Result, bail};
use keelyard_cloud::terraform::attribute;
use keelyard_cloud::{CloudBackend, Dependencies, FoundResources, ResourceKind};
use keelyard_engine::{ProviderError, ResourceKey};
use serde::Serialize;

pub use self::dns_record::{DnsRecord, DnsTarget, RecordSetReply};
pub use self::floating_ip::{FloatingIp, FloatingIpReply, FloatingIpTarget};
pub use self::listener::Listener;
pub use self::listing::Listing;
pub use self::load_balancer::{LoadBalancer, LoadBalancerReply};
pub use self::member::PoolMember;
pub use self::monitor::HealthMonitor;
pub use self::network::Network;
pub use self::pool::LoadBalancerPool;
pub use self::port::{Port, PortReply};
pub use self::router::Router;
pub use self::router_interface::RouterInterface;
pub use self::security_group::SecurityGroup;
pub use self::security_group_rule::{Remote, SecurityGroupRule};
pub use self::server::{BootVolume, Server};
pub use self::server_group::ServerGroup;
pub use self::subnet::{Subnet, SubnetReply};
use crate::Openstack;
use crate::api::into_error;
use crate::terraform::Exporter;

/// The logical name of the network, the subnet, the router and its interface.
pub const NODES: &str = "nodes";
/// The logical name of the load balancer, its children, its floating IP and the DNS record.
pub const API: &str = "api";
/// The logical name of the server group.
pub const CONTROL_PLANE: &str = "control-plane";

keelyard_cloud::resources!(
    Openstack: Network,
    Subnet,
    Router,
    RouterInterface,
    SecurityGroup,
    SecurityGroupRule,
    Port,
    ServerGroup,
    Server,
    LoadBalancer,
    LoadBalancerPool,
    HealthMonitor,
    PoolMember,
    Listener,
    FloatingIp,
    DnsRecord,
);

impl CloudBackend for Openstack {
    type Listing = Listing;
    type Exporter<'a> = Exporter<'a>;

    fn cluster_id(&self) -> &str {
        &self.id
    }

    async fn list(&self) -> Result<Listing, ProviderError> {
        Listing::fetch(self).await
    }

    /// Most writes take several calls, and OpenStack would create a second resource of the same name.
    fn classify_write_failure(failure: ProviderError) -> ProviderError {
        match failure {
            ProviderError::Fatal(_) => failure,
            transient => ProviderError::Uncertain(into_error(transient)),
        }
    }
}

/// A field that refers to a network, a subnet or a security group, which may be the cluster's own or the user's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub enum Reference {
    /// A resource of the cluster, by its logical name.
    Own(String),
    /// A resource of the user's, by its id.
    PreExisting(String),
    /// The resource refers to nothing, which is only ever observed.
    Missing,
}

impl Reference {
    fn read(found: &FoundResources, id: Option<&str>) -> Self {
        let Some(id) = id else { return Self::Missing };
        found
            .name_of(id)
            .map_or_else(|| Self::PreExisting(id.to_owned()), |logical_name| Self::Own(logical_name.to_owned()))
    }

    fn key<K: ResourceKind>(&self) -> Option<ResourceKey> {
        if let Self::Own(logical_name) = self { Some(K::key(logical_name)) } else { None }
    }

    fn id<K: ResourceKind>(&self, dependencies: &Dependencies<'_>) -> Result<String> {
        match self {
            Self::Own(logical_name) => Ok(dependencies.id::<K>(logical_name)?.to_owned()),
            Self::PreExisting(id) => Ok(id.clone()),
            Self::Missing => bail!("it names no {}", K::KIND),
        }
    }

    /// The id as a Terraform expression.
    fn exported(&self, terraform_type: &str) -> Option<String> {
        match self {
            Self::Own(logical_name) => Some(attribute(terraform_type, logical_name, "id")),
            Self::PreExisting(id) => Some(id.clone()),
            Self::Missing => None,
        }
    }
}

/// The resources that connect the cluster's own subnet to the outside, and to the metadata service.
pub fn router_keys() -> Vec<ResourceKey> {
    vec![Router::key(NODES), RouterInterface::key(NODES)]
}

/// Adds the fields of one JSON object to another.
fn merged(mut fields: serde_json::Value, more: serde_json::Value) -> serde_json::Value {
    if let (Some(fields), serde_json::Value::Object(more)) = (fields.as_object_mut(), more) {
        fields.extend(more);
    }
    fields
}
