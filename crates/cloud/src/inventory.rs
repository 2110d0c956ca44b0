//! The instances and endpoints that a cluster has on a cloud.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

#[derive(Clone, Debug, Default)]
pub struct CloudInventory {
    /// Single machines and the members of scaling groups, except those that are terminating or terminated.
    pub instances: Vec<CloudInstance>,
    /// The size that each scaling group is set to, by pool.
    pub group_sizes: BTreeMap<String, u32>,
    /// The name or address at which users reach the API, once that exists.
    pub api_host: Option<String>,
    /// Other names and addresses that lead to the API servers.
    pub other_api_hosts: Vec<String>,
    /// What add-ons and the join service must know, under the keys of [`keelyard_model::cloud::fact`].
    pub facts: BTreeMap<String, String>,
    /// If the cloud chooses the slots' addresses, this holds each node's present address or a
    /// [placeholder](crate::is_placeholder). The slots are updated from it.
    pub chosen_addresses: BTreeMap<String, Ipv4Addr>,
    /// Warnings that every plan shows.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CloudInstance {
    /// The cloud's id, which is never reused for another machine.
    pub id: String,
    /// The Node's name in Kubernetes. For a single machine, it is its slot's name.
    pub name: String,
    /// The Node's `spec.providerID`.
    pub provider_id: String,
    pub pool: String,
    pub zone: Option<String>,
    pub address: Ipv4Addr,
    pub public_address: Option<Ipv4Addr>,
    /// Whether a scaling group created it.
    pub is_group_member: bool,
    /// Whether it is a member that was created from another template than its group has now.
    pub is_outdated: bool,
    /// Whether it is a member that its group no longer counts.
    pub is_detached: bool,
    /// Whether it is neither running nor starting.
    pub is_stopped: bool,
}
