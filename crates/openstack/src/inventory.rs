//! The servers and addresses that the cluster has. It is all in what was observed, so this makes no call.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use anyhow::Result;
use keelyard_cloud::{CloudChoices, CloudInstance, CloudInventory, Existing, Outputs, is_placeholder};
use keelyard_engine::ObservedResource;
use keelyard_model::cloud::fact;
use keelyard_spec::Role;

use crate::api::Service::{Cinder, Keystone, Octavia};
use crate::api::Session;
use crate::design::addresses;
use crate::kinds::{API, FloatingIp, LoadBalancer, Network, Port, Server, Subnet};
use crate::{Openstack, notes};

type Observation = [ObservedResource<Outputs>];

impl Openstack {
    pub(crate) fn take_inventory(
        &self,
        session: &Session,
        choices: &CloudChoices,
        observed: &Observation,
    ) -> Result<CloudInventory> {
        let chosen_addresses = addresses_chosen_by_neutron(choices, observed)?;
        let mut choices = choices.clone();
        choices.set_addresses(&chosen_addresses);

        let is_private = self.settings.common.private_api;
        let mut floating_ips: BTreeMap<&str, Ipv4Addr> = BTreeMap::new();
        if !is_private {
            floating_ips
                .extend(Outputs::all::<FloatingIp>(observed).map(|one| (&*one.resource.logical_name, one.attributes)));
        }

        let slots: BTreeMap<&str, _> = choices.slots.iter().map(|slot| (slot.node.name.as_str(), slot)).collect();
        let instance = |Existing { resource: server, id, attributes }: &Existing<Server>| {
            let slot = slots.get(server.logical_name.as_str());
            Some(CloudInstance {
                id: id.clone(),
                name: slot.map_or(&server.name, |slot| &slot.name).clone(),
                provider_id: format!("openstack:///{id}"),
                pool: server.pool.clone(),
                zone: server.zone.clone(),
                address: slot.map(|slot| slot.address).or(attributes.address)?,
                public_address: floating_ips.get(server.logical_name.as_str()).copied(),
                is_group_member: false,
                is_outdated: false,
                is_detached: false,
                is_stopped: attributes.is_stopped,
            })
        };
        let usable = Outputs::all::<Server>(observed).filter(|server| server.resource.unusable.is_none());
        let mut instances: Vec<CloudInstance> = usable.filter_map(instance).collect();
        instances.sort_by_key(|instance| instance.address);

        let virtual_ip = Outputs::all::<LoadBalancer>(observed).find_map(|one| one.attributes.address);
        let mut direct: Vec<Option<Ipv4Addr>> = Vec::new();
        for slot in choices.slots.iter().filter(|slot| slot.node.role == Role::ControlPlane) {
            let own = Some(slot.address).filter(|address| !is_placeholder(*address));
            direct.push(if is_private { own } else { floating_ips.get(slot.node.name.as_str()).copied() });
        }
        let api_host = match (choices.get(&notes::LOAD_BALANCER)?.flatten(), is_private) {
            (Some(_), true) => virtual_ip,
            (Some(_), false) => floating_ips.get(API).copied(),
            (None, _) => direct.first().copied().flatten(),
        };
        let others = direct.into_iter().chain([virtual_ip]).filter(|host| *host != api_host).flatten();

        Ok(CloudInventory {
            api_host: api_host.map(|host| host.to_string()),
            other_api_hosts: others.map(|host| host.to_string()).collect(),
            facts: self.facts(session, &choices, observed)?,
            warnings: self.collect_warnings(&choices, observed)?,
            instances,
            chosen_addresses,
            ..CloudInventory::default()
        })
    }

    fn facts(
        &self,
        session: &Session,
        choices: &CloudChoices,
        observed: &Observation,
    ) -> Result<BTreeMap<String, String>> {
        let api = self.api()?;
        let own_network = Outputs::all::<Network>(observed).next().map(|network| network.id.clone());
        let own_subnet = Outputs::all::<Subnet>(observed).next().map(|subnet| subnet.id.clone());
        let stored_provider = choices.get(&notes::LOAD_BALANCER)?.flatten();
        let chosen_provider = if session.has(Octavia) { stored_provider } else { None };
        // Where a flavor or Terraform left it to the cloud, only the API's load balancer tells which provider works.
        let working_provider =
            Outputs::all::<LoadBalancer>(observed).find_map(|one| one.resource.provider_name.clone());
        let flavor = match &self.settings.load_balancer.flavor {
            Some(requested) => choices.get(&notes::LOAD_BALANCER_FLAVORS.of(requested))?,
            None => None,
        };
        let true_if = |condition: bool| condition.then(|| true.to_string());
        let facts = [
            (fact::NETWORK, self.settings.network_id.clone().or(own_network)),
            (fact::SUBNET, choices.get(&notes::SUBNET)?.or(own_subnet)),
            (fact::EXTERNAL_NETWORK, choices.get(&notes::EXTERNAL_NETWORK)?.flatten()),
            (fact::AUTH_URL, Some(session.root(Keystone)?.to_owned())),
            (fact::REGION, Some(session.region.clone())),
            (fact::INTERFACE, Some(api.config.interface().to_owned())),
            (fact::CA, api.ca.clone()),
            (fact::TLS_INSECURE, true_if(!api.config.verifies_tls())),
            (fact::LOAD_BALANCERS, true_if(chosen_provider.is_some())),
            (fact::LOAD_BALANCER_PROVIDER, chosen_provider.map(|chosen| working_provider.unwrap_or(chosen))),
            (fact::LOAD_BALANCER_FLAVOR, flavor),
            (fact::VOLUMES, Some(session.has(Cinder).to_string())),
            (fact::VOLUME_TOPOLOGY, true_if(choices.has(&notes::VOLUME_ZONES))),
        ];
        Ok(facts.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect())
    }
}

/// On another project's network: by node, the address of its port, or a placeholder while it has none.
fn addresses_chosen_by_neutron(choices: &CloudChoices, observed: &Observation) -> Result<BTreeMap<String, Ipv4Addr>> {
    let mut chosen = BTreeMap::new();
    if choices.get(&notes::SHARED_NETWORK)? != Some(true) {
        return Ok(chosen);
    }
    let of_ports: BTreeMap<&str, Ipv4Addr> = Outputs::all::<Port>(observed)
        .filter_map(|port| Some((&*port.resource.logical_name, port.attributes.address?)))
        .collect();
    let mut taken: BTreeSet<Ipv4Addr> = choices.slots.iter().map(|slot| slot.address).collect();
    for slot in &choices.slots {
        let address = match of_ports.get(slot.node.name.as_str()) {
            Some(address) => *address,
            None if is_placeholder(slot.address) => slot.address,
            None => addresses::placeholder(&slot.node.name, |address| taken.contains(&address)),
        };
        taken.insert(address);
        chosen.insert(slot.node.name.clone(), address);
    }
    Ok(chosen)
}
