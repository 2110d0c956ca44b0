//! Creating, updating and deleting each kind.

mod neutron;
mod nova;
mod octavia;

use keelyard_engine::{Failure, Inputs, Key, Observed};

use crate::Openstack;
use crate::api::into_error;
use crate::resources::{Body, Made, Ref, Resource, kind};

/// A creation, or with `current` an update.
struct Job<'a> {
    desired: &'a Resource,
    current: Option<&'a Made>,
    inputs: &'a Inputs<Made>,
}

impl Job<'_> {
    fn made(&self, kind: &str, part: &str) -> anyhow::Result<&Made> {
        self.inputs.get(&Key::new(kind, part))
    }

    fn id<'s>(&'s self, kind: &str, reference: &'s Ref) -> anyhow::Result<&'s str> {
        match reference {
            Ref::Own(part) => Ok(&self.made(kind, part)?.id),
            Ref::Lent(id) => Ok(id),
        }
    }
}

impl Openstack {
    pub(crate) async fn make(
        &self,
        desired: &Resource,
        current: Option<&Made>,
        inputs: &Inputs<Made>,
    ) -> Result<Made, Failure> {
        let job = Job { desired, current, inputs };
        let made = match &desired.body {
            Body::Network(network) => self.make_network(&job, network).await,
            Body::Subnet(subnet) => self.make_subnet(&job, subnet).await,
            Body::Router(router) => self.make_router(&job, router).await,
            Body::Interface(_) => self.make_interface(&job).await,
            Body::Group(group) => self.make_group(&job, group).await,
            Body::Rule(rule) => self.make_rule(&job, rule).await,
            Body::Port(port) => self.make_port(&job, port).await,
            Body::FloatingIp(address) => self.make_floating_ip(&job, address).await,
            Body::ServerGroup(group) => self.make_server_group(group).await,
            Body::Server(server) => self.make_server(&job, server).await,
            Body::Balancer(balancer) => self.make_balancer(&job, balancer).await,
            Body::Pool(pool) => self.make_pool(&job, pool).await,
            Body::Listener(listener) => self.make_listener(&job, listener).await,
            Body::Monitor(monitor) => self.make_monitor(&job, monitor).await,
            Body::Member(member) => self.make_member(&job, member).await,
        };
        // Most take several calls, and OpenStack would make a second one of the same name.
        made.map_err(|failure| match failure {
            Failure::Fatal(_) => failure,
            passing => Failure::Uncertain(into_error(passing)),
        })
    }

    pub(crate) async fn remove(&self, current: &Observed<Made>) -> Result<(), Failure> {
        let made = &current.outputs;
        match current.key.kind.as_str() {
            kind::SERVER => self.remove_server(&made.id).await,
            kind::SERVER_GROUP => self.remove_server_group(&made.id).await,
            kind::INTERFACE => self.remove_interface(made).await,
            kind::BALANCER => self.remove_balancer(&made.id).await,
            part @ (kind::POOL | kind::LISTENER | kind::MONITOR | kind::MEMBER) => self.remove_part(part, made).await,
            other => self.remove_from_neutron(other, &made.id).await,
        }
    }
}

/// Adds the fields of one JSON object to another.
fn merge(into: &mut serde_json::Value, more: serde_json::Value) {
    if let (Some(into), serde_json::Value::Object(more)) = (into.as_object_mut(), more) {
        into.extend(more);
    }
}
