//! The small services that run on a node, and the clients that phases share with them.

pub mod agent;
pub mod api_proxy;
pub mod api_vip;
pub mod backup;
pub(crate) mod certificate_expiry;
pub mod credential_provider;
pub mod etcd;
pub(crate) mod etcd_members;
pub mod failover;
pub mod load_balancer;
pub mod maintenance;
pub mod metadata_proxy;
pub mod metrics;
pub mod netfilter;
pub mod pod_network;
pub mod port_forwarder;
pub mod probe;
pub mod storage;
