//! Reads instances, firewall rules and load balancers back, for the [`Region`] that boots the machines.

use std::net::{Ipv4Addr, SocketAddrV4};

use anyhow::Result;
use keelyard_kube::object::{items, text};
use serde_json::Value;

use super::paths::{attribute, name_of, path_in};
use super::store::Store;
use super::{Gce, PROJECT, metadata};
use crate::cloud::{
    CloudView, HealthCheck, IngressPeer, IngressRule, Instance, LoadBalancer, METADATA, Region, SERVICES,
};
use crate::mutex::lock;
use crate::web;

/// Where Google publishes the keys that sign identity tokens.
const KEYS_HOST: &str = "www.googleapis.com";
/// An address in the range of Google's health checks. It exists only in the region's own router.
const CHECKER: Ipv4Addr = Ipv4Addr::new(35, 191, 0, 1);

impl Gce {
    /// From now on, each instance gets a machine, which can reach a metadata server and the API.
    pub fn run_in(&self, region: &Region) -> Result<()> {
        let [for_api, for_view] = [(); 2].map(|()| self.project.clone());
        region.serve(SERVICES, 80, web::router(move |request| Some(for_api.reply(&request))))?;
        region.serve_https_page(KEYS_HOST, self.project.signer.keys().to_string())?;
        region.serve(METADATA, 80, metadata::router(self.project.clone()))?;
        region.add_name("metadata.google.internal", METADATA);
        region.set_env("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE", &format!("http://{SERVICES}/compute/v1/"));
        region.watch(move || view(&lock(&for_view.state).compute));
        Ok(())
    }
}

fn texts(list: &Value) -> Vec<String> {
    items(list).iter().map(|item| text(item).to_owned()).collect()
}

fn view(store: &Store) -> Result<CloudView> {
    let running = store.of_kind("instances").filter(|(_, item)| item["status"] == "RUNNING");
    let instances = running.map(|(_, item)| instance(store, item)).collect::<Result<_>>()?;
    let balancers =
        store.of_kind("forwardingRules").map(|(_, item)| balancers(store, item)).collect::<Result<Vec<_>>>()?;
    Ok(CloudView { instances, balancers: balancers.concat() })
}

fn instance(store: &Store, item: &Value) -> Result<Instance> {
    let name = text(&item["name"]);
    let zone = name_of(text(&item["zone"]));
    let interface = &item["networkInterfaces"][0];
    let tags = texts(&item["tags"]["items"]);
    let mut ingress = Vec::new();
    let applies = |rule: &&Value| {
        rule["network"] == interface["network"]
            && rule["disabled"] != true
            && texts(&rule["targetTags"]).iter().any(|tag| tags.contains(tag))
    };
    for rule in store.of_kind("firewalls").map(|(_, rule)| rule).filter(applies) {
        let mut peers = Vec::from_iter(texts(&rule["sourceTags"]).into_iter().map(IngressPeer::Group));
        for range in texts(&rule["sourceRanges"]) {
            peers.push(IngressPeer::Range(range.parse()?));
        }
        for allowed in items(&rule["allowed"]) {
            let protocol = IngressRule::protocol_named(text(&allowed["IPProtocol"]))?;
            let ports = text(&allowed["ports"][0]);
            let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
            let ports = first.parse().ok().zip(last.parse().ok());
            ingress.extend(peers.iter().map(|from| IngressRule { protocol, ports, from: from.clone() }));
        }
    }
    Ok(Instance {
        id: text(&item["id"]).to_owned(),
        hostname: name.to_owned(),
        node_names: vec![name.to_owned()],
        provider_id: format!("gce://{PROJECT}/{zone}/{name}"),
        zone: Some(zone.to_owned()),
        address: text(&interface["networkIP"]).parse()?,
        public_address: text(&interface["accessConfigs"][0]["natIP"]).parse().ok(),
        user_data: attribute(item, "user-data").unwrap_or_default().into(),
        groups: tags,
        ingress,
    })
}

/// A load balancer for each port. They pass packets through, so the instances' firewall rules see the client's address.
fn balancers(store: &Store, rule: &Value) -> Result<Vec<LoadBalancer>> {
    let path = |reference: &Value| path_in(text(reference)).unwrap_or_default();
    let service = &store.all[&path(&rule["backendService"])];
    let check = &store.all[&path(&service["healthChecks"][0])]["httpsHealthCheck"];
    let members =
        items(&service["backends"]).iter().filter_map(|backend| store.members.get(&path(&backend["group"]))).flatten();
    let addresses = members.map(|member| text(&store.all[member]["networkInterfaces"][0]["networkIP"]).parse());
    let addresses = addresses.collect::<Result<Vec<Ipv4Addr>, _>>()?;
    let balancer = |port: String| {
        let port = port.parse()?;
        Ok(LoadBalancer {
            name: None,
            address: SocketAddrV4::new(text(&rule["IPAddress"]).parse()?, port),
            is_public: rule["loadBalancingScheme"] == "EXTERNAL",
            groups: Vec::new(),
            ingress: None,
            targets: addresses.iter().map(|address| SocketAddrV4::new(*address, port)).collect(),
            own_address: CHECKER,
            keeps_client_address: true,
            check: HealthCheck {
                port: Some(check["port"].to_string().parse()?),
                page: Some(("https".into(), text(&check["requestPath"]).into())),
            },
        })
    };
    texts(&rule["ports"]).into_iter().map(balancer).collect()
}
