//! The same resources, for Terraform's OpenStack provider.

mod neutron;
mod octavia;

use std::collections::BTreeMap;

use anyhow::Result;
use keelyard_cloud::terraform::{Block, Module, address, attribute};
use keelyard_cloud::{Design, Image};
use keelyard_engine::{Observed, Resource as _};
use keelyard_model::ports;
use keelyard_spec::OpenstackProvider;

use crate::resources::*;
use crate::{marks, notes, settings};

const MACHINES: &str = "machines";
const SERVER_GROUP: &str = "openstack_compute_servergroup_v2";
/// Stands for whichever of Octavia's providers the cloud uses by default.
const DEFAULT_PROVIDER: &str = "default";

struct Exporter<'a> {
    module: Module,
    id: &'a str,
    /// The resource at hand.
    part: &'a str,
    /// What it waits for.
    after: Vec<String>,
    /// If it is to be imported.
    existing: Option<&'a Made>,
}

pub fn module(mut design: Design, existing: &[Observed<Made>]) -> Result<Module> {
    let cloud = settings(design.spec())?.clone();
    let source = "terraform-provider-openstack/openstack";
    let mut module = Module::new(source, ">= 1.31.0, < 4.0.0", |provider| provider.set("cloud", &cloud.cloud));
    look_up_the_rest(&mut module, &mut design, &cloud);
    let resources = wanted(&design)?;
    let mut exporter = Exporter { module, id: &design.id, part: "", after: Vec::new(), existing: None };
    for resource @ Resource { part, after, body, status: _, failure: _ } in &resources {
        let awaited = after.iter().filter_map(|key| match key.kind.as_str() {
            kind::INTERFACE => Some(address(neutron::INTERFACE, &key.name)),
            kind::PORT => Some(address(neutron::PORT, &key.name)),
            _ => None,
        });
        (exporter.part, exporter.after) = (part, awaited.collect());
        exporter.existing = existing.iter().find(|one| one.key == resource.key()).map(|one| &one.outputs);
        exporter.export(body);
    }
    exporter.outputs(&resources, &cloud);
    Ok(exporter.module)
}

/// A UUID, or a flavor's number.
fn is_id(text: &str) -> bool {
    let is_uuid = text.len() == 36 && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    is_uuid || text.parse::<u32>().is_ok()
}

/// Fills what has not been settled with expressions.
fn look_up_the_rest(module: &mut Module, Design { blueprint, choices, .. }: &mut Design, cloud: &OpenstackProvider) {
    let by_name = |module: &mut Module, kind: &str, asked: &str| match is_id(asked) {
        true => asked.to_owned(),
        false => module.look_up(Block::data(kind, asked).set("name", asked), "id"),
    };
    for pool in choices.without_image(blueprint.spec()) {
        let id = by_name(module, "openstack_images_image_v2", pool.image.as_deref().unwrap_or_default());
        choices.images.insert(pool.name.clone(), Image { asked: Image::asked_by(pool), id });
    }
    let known = &mut choices.notes;
    for pool in &blueprint.spec().pools {
        let asked = pool.machine_type.as_deref().unwrap_or_default();
        known.entry(notes::flavor(pool)).or_insert_with(|| by_name(module, "openstack_compute_flavor_v2", asked));
    }
    for asked in cloud.security_groups.control_plane.iter().chain(&cloud.security_groups.workers) {
        known.entry(notes::group(asked)).or_insert_with(|| by_name(module, "openstack_networking_secgroup_v2", asked));
    }
    known.entry(notes::EXTERNAL_NETWORK.to_owned()).or_insert_with(|| match &cloud.external_network {
        Some(asked) => by_name(module, neutron::NETWORK, asked),
        None => module.look_up(Block::data(neutron::NETWORK, "external").set("external", true), "id"),
    });
    known.entry(notes::BALANCER.to_owned()).or_insert_with(|| DEFAULT_PROVIDER.to_owned());
}

impl Exporter<'_> {
    fn export(&mut self, body: &Body) {
        match body {
            Body::Network(one) => self.network(one),
            Body::Subnet(one) => self.subnet(one),
            Body::Router(one) => self.router(one),
            Body::Interface(one) => self.interface(one),
            Body::Group(one) => self.group(one),
            Body::Rule(one) => self.rule(one),
            Body::Port(one) => self.port(one),
            Body::FloatingIp(one) => self.floating_ip(one),
            Body::ServerGroup(one) => self.server_group(one),
            Body::Server(one) => self.server(one),
            Body::Balancer(one) => self.balancer(one),
            Body::Pool(one) => self.pool(one),
            Body::Listener(one) => self.listener(one),
            Body::Monitor(one) => self.monitor(one),
            Body::Member(one) => self.member(one),
        }
    }

    fn block(&self, kind: &str) -> Block {
        Block::resource(kind, self.part).set("depends_on", &self.after)
    }

    /// With the description that says whose it is.
    fn marked(&self, kind: &str, name: &str) -> Block {
        self.block(kind).set("name", name).set("description", marks::description(self.id, self.part))
    }

    fn add(&mut self, subject: &'static str, block: Block) {
        self.module.add_resource(subject, block, self.existing.map(|made| made.id.clone()));
    }

    fn server_group(&mut self, ServerGroup { name, policy }: &ServerGroup) {
        self.add(MACHINES, self.block(SERVER_GROUP).set("name", name).set("policies", [policy]));
    }

    fn server(&mut self, server: &Server) {
        // The labels, the pool and the login are in the metadata.
        let Server {
            name,
            flavor,
            image,
            boot_volume,
            zone,
            group,
            user_data,
            labels: _,
            pool: _,
            login: _,
            has_port: _,
        } = server;
        let volume = boot_volume.as_ref().map(|Volume { size_gb, kind }| {
            let device = Block::new("block_device").set("source_type", "image").set("uuid", image).set("boot_index", 0);
            let device = device.set("destination_type", "volume").set("volume_size", size_gb).set("volume_type", kind);
            device.set("delete_on_termination", true)
        });
        let user_data = self.module.file(format!("user-data/{}.txt", self.part), user_data);
        let of_birth = marks::OF_BIRTH.map(|key| format!("metadata[\"{key}\"]"));
        let for_good = ["image_id", "flavor_id", "user_data", "block_device", "network", "scheduler_hints"];
        let block = self
            .block("openstack_compute_instance_v2")
            .set("name", name)
            .set("flavor_id", flavor)
            .set("image_id", volume.is_none().then_some(image))
            .set("availability_zone", zone)
            .set("user_data", user_data)
            .set("metadata", marks::metadata(self.id, self.part, server))
            .nest_all(volume)
            .nest(Block::new("network").set("port", attribute(neutron::PORT, self.part, "id")))
            .nest_all(
                group
                    .iter()
                    .map(|group| Block::new("scheduler_hints").set("group", attribute(SERVER_GROUP, group, "id"))),
            )
            .ignoring(
                "It is a node. Replace one at a time, with -replace, and run `keelyard apply` in between.",
                &Vec::from_iter(for_good.into_iter().chain(of_birth.iter().map(String::as_str))),
            );
        self.add(MACHINES, block);
    }

    fn outputs(&mut self, resources: &[Resource], cloud: &OpenstackProvider) {
        let each = |wanted: &str, kind: &str, field: &str| {
            let parts = resources.iter().filter(|one| one.kind() == wanted).map(|one| one.part.as_str());
            BTreeMap::from_iter(parts.map(|part| (part, attribute(kind, part, field))))
        };
        let public = each(kind::FLOATING_IP, neutron::FLOATING_IP, "address");
        let host = public.get(API).cloned().or(each(kind::BALANCER, octavia::BALANCER, "vip_address").remove(API));
        let network = cloud.network_id.clone().unwrap_or_else(|| attribute(neutron::NETWORK, NODES, "id"));
        self.module.output("cluster_id", "What every resource of the cluster is marked with", self.id);
        self.module.output(
            "api_endpoint",
            "The Kubernetes API",
            host.map(|host| format!("https://{host}:{}", ports::API_SERVER.port)),
        );
        self.module.output("floating_ips", "Of the API and the control plane", public);
        self.module.output("network_id", "The nodes' network", network);
        self.module.output(
            "security_group_ids",
            "For rules that let nodes in elsewhere",
            each(kind::GROUP, neutron::GROUP, "id"),
        );
    }
}
