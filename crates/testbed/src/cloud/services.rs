//! A fake of the cloud controller manager's service controller. Each Service of type LoadBalancer gets a load balancer
//! in the router.
//!
//! Like the real one it sends to the NodePort of every node that lacks the exclusion label, cordoned or not.

use std::net::{Ipv4Addr, SocketAddrV4};

use anyhow::Result;
use keelyard_kube::{Api, Kind, ListScope, Node, node};
use serde_json::{Value, json};

use super::shared::Shared;
use super::{CloudView, HealthCheck, IngressPeer, IngressRule, LoadBalancer};
use crate::mutex::lock;

/// A load balancer's address is this plus its NodePort. No cloud's emulator uses the range.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);
const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);
const TCP: u8 = 6;

pub async fn reconcile(shared: &Shared, api: &Api) -> Result<()> {
    let mut services = api.list(&Kind::SERVICE, &ListScope::all()).await?;
    services.retain(|service| service["spec"]["type"] == "LoadBalancer");
    let nodes: Vec<Node> = if services.is_empty() { Vec::new() } else { api.list_typed(&ListScope::all()).await? };
    let included = nodes.iter().filter(|object| !node::is_excluded_from_load_balancers(object));
    let addresses: Vec<_> = included.filter_map(node::internal_address).collect();

    let mut balancers = Vec::new();
    for mut service in services {
        let Some(balancer) = balancer_of(&service, &addresses) else { continue };
        if service["status"]["loadBalancer"]["ingress"].is_null() {
            let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": balancer.address.ip()}]}}});
            service["apiVersion"] = "v1".into();
            service["kind"] = "Service".into();
            api.merge_patch_subresource(&service, "status", &status).await?;
        }
        balancers.push(balancer);
    }
    *lock(&shared.service_balancers) = balancers;
    Ok(())
}

/// The load balancer for the Service's first port.
fn balancer_of(service: &Value, nodes: &[Ipv4Addr]) -> Option<LoadBalancer> {
    let port = |field: &str| u16::try_from(service["spec"]["ports"][0][field].as_u64()?).ok();
    let node_port = port("nodePort")?;
    let address = Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + u32::from(node_port));
    Some(LoadBalancer {
        name: None,
        address: SocketAddrV4::new(address, port("port")?),
        is_public: true,
        groups: Vec::new(),
        ingress: None,
        targets: nodes.iter().map(|node| SocketAddrV4::new(*node, node_port)).collect(),
        own_address: OWN_ADDRESS,
        keeps_client_address: false,
        check: HealthCheck::default(),
    })
}

/// Adds the load balancers, and the rules that a controller would create for them. They are removed together with the
/// cluster's last machine.
pub fn add_to(view: &mut CloudView, balancers: &[LoadBalancer]) {
    if view.instances.is_empty() {
        return;
    }
    for balancer in balancers {
        for target in &balancer.targets {
            let ports = Some((target.port(), target.port()));
            let rule = IngressRule { protocol: Some(TCP), ports, from: IngressPeer::Range(OWN_ADDRESS.into()) };
            if let Some(instance) = view.instances.iter_mut().find(|instance| instance.address == *target.ip()) {
                instance.ingress.push(rule);
            }
        }
        view.balancers.push(balancer.clone());
    }
}
