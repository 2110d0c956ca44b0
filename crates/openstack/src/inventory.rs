//! The servers and addresses that the cluster has now.

use std::net::Ipv4Addr;

use futures::try_join;
use keelyard_cloud::{Choices, Instance, Inventory};
use keelyard_engine::Failure;
use keelyard_model::cloud::fact;
use keelyard_spec::Role;
use serde_json::Value;

use crate::api::Fields;
use crate::api::Service::{Cinder, Keystone, Neutron, Octavia};
use crate::notes::{self, Notes};
use crate::resources::API;
use crate::{Openstack, marks, settings};

impl Openstack {
    pub(crate) async fn take_inventory(&self, choices: &Choices) -> Result<Inventory, Failure> {
        let (api, cloud, notes) = (self.api()?, settings(&self.spec)?, Notes(&choices.notes));
        // `delete` settles nothing, and must not take another project's emptiness for a job done.
        self.check_place(&mut choices.clone()).await?;
        let (servers, addresses, subnets, balancers) = try_join!(
            self.servers(),
            api.list_own(Neutron, "floatingips"),
            api.list_own(Neutron, "subnets"),
            self.balancers(),
        )?;
        let public = |part: &str| -> Option<Ipv4Addr> {
            let address = addresses.iter().find(|address| marks::part(&self.id, address) == Some(part))?;
            address.text("floating_ip_address").parse().ok().filter(|_| !cloud.common.private_api)
        };

        let instance = |item: &Value| {
            let (node, server) = (marks::node(&self.id, item)?, marks::server(item));
            let slot = choices.slots.iter().find(|slot| slot.node.name == node);
            Some(Instance {
                id: item.id().to_owned(),
                name: slot.map_or(server.name, |slot| slot.name.clone()),
                provider_id: format!("openstack:///{}", item.id()),
                pool: server.pool,
                zone: server.zone,
                address: slot.map(|slot| slot.address).or_else(|| fixed_address(item))?,
                public_address: public(node),
                is_member: false,
                is_outdated: false,
                is_detached: false,
                is_stopped: !["ACTIVE", "BUILD", "REBOOT", "HARD_REBOOT", "MIGRATING"].contains(&item.text("status")),
            })
        };
        let mut instances: Vec<_> =
            servers.iter().filter(|one| marks::why_lost(one).is_none()).filter_map(instance).collect();
        instances.sort_by_key(|instance| instance.address);

        let own = |item: &&Value| marks::part(&self.id, item).is_some();
        let inner = balancers.iter().find(own).and_then(|balancer| balancer.text("vip_address").parse().ok());
        let control_plane = choices.slots.iter().filter(|slot| slot.node.role == Role::ControlPlane);
        let direct: Vec<Option<Ipv4Addr>> = control_plane
            .map(|slot| if cloud.common.private_api { Some(slot.address) } else { public(&slot.node.name) })
            .collect();
        let api_host = match (notes.get(notes::BALANCER), cloud.common.private_api) {
            (Some(_), true) => inner,
            (Some(_), false) => public(API),
            (None, _) => direct.first().copied().flatten(),
        };
        let others = direct.into_iter().chain([inner]).filter(|host| *host != api_host).flatten();

        let session = api.session().await?;
        let subnet = subnets.iter().find(own);
        let facts = [
            (fact::NETWORK, cloud.network_id.as_deref().or(subnet.map(|subnet| subnet.text("network_id")))),
            (fact::SUBNET, notes.get(notes::SUBNET).or(subnet.map(Fields::id))),
            (fact::EXTERNAL_NETWORK, notes.get(notes::EXTERNAL_NETWORK)),
            (fact::AUTH_URL, Some(session.root(Keystone)?)),
            (fact::REGION, Some(session.region.as_str())),
            (fact::INTERFACE, Some(api.interface())),
            (fact::CA, api.ca.as_deref()),
            (fact::LOAD_BALANCERS, notes.get(notes::BALANCER).filter(|_| session.has(Octavia)).map(|_| "true")),
            (fact::VOLUMES, Some(if session.has(Cinder) { "true" } else { "false" })),
        ];
        Ok(Inventory {
            instances,
            api_host: api_host.map(|host| host.to_string()),
            other_api_hosts: others.map(|host| host.to_string()).collect(),
            facts: facts.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.to_owned()))).collect(),
            ..Inventory::default()
        })
    }
}

fn fixed_address(server: &Value) -> Option<Ipv4Addr> {
    let all = server["addresses"].as_object()?.values().filter_map(Value::as_array).flatten();
    all.filter(|one| one["OS-EXT-IPS:type"] != "floating").find_map(|one| one.text("addr").parse().ok())
}
