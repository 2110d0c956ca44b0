//! What is looked up once and kept in [`Choices::notes`](keelyard_cloud::Choices::notes). The keys are a stored format.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use keelyard_spec::Pool;

pub const PROJECT: &str = "project";
pub const REGION: &str = "region";
/// Its id, or empty if the cluster has none.
pub const EXTERNAL_NETWORK: &str = "externalNetwork";
pub const EXTERNAL_NETWORK_ASKED: &str = "externalNetworkAsked";
/// Of a lent network.
pub const SUBNET: &str = "subnet";
pub const SUBNET_RANGE: &str = "subnetRange";
/// Octavia's provider, or empty if the cluster has no load balancer.
pub const BALANCER: &str = "loadBalancer";
/// Before a name in the spec; the value is its id.
pub const FLAVOR: &str = "flavor:";
pub const GROUP: &str = "securityGroup:";

pub fn flavor(pool: &Pool) -> String {
    format!("{FLAVOR}{}", pool.machine_type.as_deref().unwrap_or_default())
}

pub fn group(asked: &str) -> String {
    format!("{GROUP}{asked}")
}

#[derive(Clone, Copy)]
pub struct Notes<'a>(pub &'a BTreeMap<String, String>);

impl<'a> Notes<'a> {
    pub fn get(self, key: &str) -> Option<&'a str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn require(self, key: &str) -> Result<&'a str> {
        self.get(key).with_context(|| format!("`{key}` has not been looked up on OpenStack"))
    }
}
