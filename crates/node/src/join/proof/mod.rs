//! How a cloud vouches for one of its machines. A new cloud is one implementation of [`Proof`].

mod aws;
mod aws_responses;
mod gce;

use std::net::Ipv4Addr;

use anyhow::Result;
use async_trait::async_trait;

pub use self::gce::{Gce, GceEndpoints};
use super::{Cloud, Denial};
pub use crate::cloud::Environment;
use crate::cloud::web;

#[async_trait]
pub trait Proof: Send + Sync {
    /// On a worker: the name that its Node must have.
    async fn own_name(&self) -> Result<String>;

    /// On a worker: a proof that this machine sent what `binding` stands for.
    async fn make(&self, binding: &str) -> Result<String>;

    /// On the control plane: the machine that made this proof, if it is in the group. `proof` is anybody's text.
    async fn check(&self, proof: &str, binding: &str, group: Group<'_>) -> Result<Member, Denial>;
}

#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub cluster_id: &'a str,
    pub pool: &'a str,
    pub name: &'a str,
    /// GCE: the groups for the pool's other machine types.
    pub extra_names: &'a [String],
}

/// A machine as its cloud describes it.
pub struct Member {
    /// Never given to another machine, as the name may be.
    pub id: String,
    pub name: String,
    pub address: Ipv4Addr,
    pub provider_id: String,
}

pub fn of(cloud: &Cloud, environment: &Environment) -> Result<Box<dyn Proof>> {
    Ok(match cloud {
        Cloud::Aws { region, account, worker_role } => {
            Box::new(aws::Aws::new(region, account, worker_role, environment)?)
        }
        Cloud::Gce { project, metadata_address } => {
            Box::new(Gce::new(project, GceEndpoints::new(*metadata_address, environment))?)
        }
    })
}

/// Whether this can be a Node's name and a part of a URL's path.
fn is_label(text: &str) -> bool {
    (1..=63).contains(&text.len()) && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}
